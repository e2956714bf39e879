"""Size against faithfulness, over a sweep of thresholds."""

from collections.abc import Sequence

import polars as pl

from tidycircuits.core.design import CIRCUIT, view
from tidycircuits.core.frames import Frame, Names, names, require, window
from tidycircuits.core.groups import SETTINGS
from tidycircuits.verbs.function.results import VALUE, beside, with_model
from tidycircuits_schemas.errors import InputError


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
    numbers = ["n_edges", "kl", "retention"]
    if size_range:
        numbers.append("edge_fraction")
    rows = require(sweep, names(by), numbers)
    keys = names(by)
    if not keys and "model" in rows:
        keys = ["model"]
    scope = window(keys)
    ties = [name for name in ("threshold", "size") if name in rows.columns]
    rows = rows.with_row_index("_row").drop_nulls(["n_edges", "kl"]).sort("n_edges", "kl", *ties)

    kl = pl.col("kl")
    retention = pl.col("retention")
    faithful = ((retention >= min_retention) & (kl < max_kl)).fill_null(False)
    best = pl.lit(None, pl.Boolean)
    if size_range:
        smallest, largest = size_range
        in_range = pl.when(pl.col("edge_fraction").is_between(smallest, largest)).then(retention)
        best = pl.int_range(pl.len()).eq_missing(in_range.arg_max()).over(scope)
    marked = rows.with_columns(
        on_front=(kl < kl.cum_min().shift(fill_value=float("inf"))).over(scope),
        smallest_faithful=(faithful & (faithful.cum_sum() == 1)).over(scope),
        best_in_range=best,
    )
    return marked.sort("_row").drop("_row")


def swept_thresholds(metrics: Frame, circuits: pl.DataFrame, models: pl.DataFrame) -> pl.DataFrame:
    """The input of `pareto_front` from a study's sweeps, which are judged on validation prompts.

    A size is tried on every condition, and its row has the worst of them in each column.
    """
    accuracy = view(metrics, "accuracy", "resample", "edge", "validation")
    kl = view(metrics, "kl", "resample", "edge", "validation")
    on = list(CIRCUIT)
    whole = pl.col("whole")
    rows = with_model(accuracy.filter(kind="sweep"), accuracy)
    rows = beside(rows, kl, on, kl=VALUE.mean())
    rows = beside(rows, circuits.rename({"method": "discovery"}), on, n_edges=pl.max("n_edges"))
    return (
        beside(rows, models, ["model"], total=pl.max("n_edges"))
        .select(
            *SETTINGS,
            "n_edges",
            edge_fraction=pl.col("n_edges") / pl.col("total"),
            kl="kl",
            retention=pl.when(whole > 0).then(VALUE / whole),
        )
        .group_by(SETTINGS)
        .agg(pl.max("n_edges", "edge_fraction", "kl"), pl.min("retention"))
        .sort(SETTINGS)
    )
