"""Size against faithfulness, and whether the conclusions depend on the threshold."""

from collections.abc import Sequence

import polars as pl

from tidycircuits.core.design import CIRCUIT, view
from tidycircuits.core.frames import Frame, Names, key_columns, names, require, window
from tidycircuits.core.groups import SETTINGS
from tidycircuits.verbs.function.results import VALUE, beside, with_model
from tidycircuits.verbs.verdict.verbs import verdict
from tidycircuits_schemas.errors import InputError

_SWEPT = ("threshold", "size")


def pareto_front(
    sweep: Frame,
    *,
    by: Names = None,
    min_retention: float = 0.8,
    max_kl: float = 0.5,
    size_range: Sequence[float] | None = None,
) -> pl.DataFrame:
    """Mark, in a row per setting with `n_edges`, `kl` and `retention`, the front and two choices.

    on_front            no other setting is as small and as faithful, and better in one of the two
    smallest_faithful   the smallest with at least `min_retention` and a KL below `max_kl`
    best_in_range       the best retention whose `edge_fraction` lies within `size_range`

    The rules only advise: neither gives the paper's choices. A group is `by`, or else the model.
    """
    if size_range is not None and len(size_range) != 2:
        raise InputError("size_range must be two fractions of the graph, such as 0.15 and 0.35")
    rows = require(
        sweep, names(by), ["n_edges", "kl", "retention", *["edge_fraction"] * bool(size_range)]
    )
    scope = window(names(by) or ["model"] * ("model" in rows))
    ties = [name for name in _SWEPT if name in rows.columns]
    rows = rows.with_row_index("_row").drop_nulls(["n_edges", "kl"]).sort("n_edges", "kl", *ties)
    kl, retention = pl.col("kl"), pl.col("retention")
    faithful = ((retention >= min_retention) & (kl < max_kl)).fill_null(False)
    best = pl.lit(None, pl.Boolean)
    if size_range:
        inside = pl.when(pl.col("edge_fraction").is_between(size_range[0], size_range[1])).then(
            retention
        )
        best = pl.int_range(pl.len()).eq_missing(inside.arg_max()).over(scope)
    marked = rows.with_columns(
        on_front=(kl < kl.cum_min().shift(fill_value=float("inf"))).over(scope),
        smallest_faithful=(faithful & (faithful.cum_sum() == 1)).over(scope),
        best_in_range=best,
    )
    return marked.sort("_row").drop("_row")


def swept_thresholds(metrics: Frame, circuits: pl.DataFrame, models: pl.DataFrame) -> pl.DataFrame:
    """The input of `pareto_front` from a study's sweeps, which are judged on validation prompts."""
    accuracy, kl = (view(metrics, m, "resample", "edge", "validation") for m in ("accuracy", "kl"))
    on, whole = list(CIRCUIT), pl.col("whole")
    rows = beside(with_model(accuracy.filter(kind="sweep"), accuracy), kl, on, kl=VALUE.mean())
    rows = beside(rows, circuits.rename({"method": "discovery"}), on, n_edges=pl.max("n_edges"))
    return (
        beside(rows, models, ["model"], total=pl.max("n_edges"))
        .sort(SETTINGS)
        .select(
            *SETTINGS,
            "n_edges",
            edge_fraction=pl.col("n_edges") / pl.col("total"),
            kl="kl",
            retention=pl.when(whole > 0).then(VALUE / whole),
        )
    )


def threshold_robustness(
    edges: Frame,
    metrics: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    outcomes: Frame | None = None,
    prompts: Frame | None = None,
    metric: str = "accuracy",
    rule: str = "pairwise",
    margin: float | None = None,
    chance: float | None = None,
    ablation: str = "resample",
    seed: int = 0,
) -> pl.DataFrame:
    """The `verdict` at each threshold or size, for methods that were run at more than one.

    `holds` says whether all of a model's and method's verdicts are the same.
    """
    rows = verdict(
        edges,
        metrics,
        by=by,
        circuits=circuits,
        outcomes=outcomes,
        prompts=prompts,
        metric=metric,
        rule=rule,
        margin=margin,
        chance=chance,
        ablation=ablation,
        seed=seed,
    )
    scope = window([name for name in key_columns(rows) if name not in _SWEPT])
    return rows.filter(pl.len().over(scope) > 1).with_columns(
        holds=pl.col("verdict").n_unique().over(scope) == 1
    )
