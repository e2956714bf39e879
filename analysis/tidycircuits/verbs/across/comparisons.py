"""Which measures differ between conditions, and which change with the size of the model?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import scipy  # which loads a subpackage only when it is used

from tidycircuits.core.design import HOW_TO_RANK
from tidycircuits.core.frames import Frame, Names, names, require
from tidycircuits.core.result import NO_WIDTH, Result, need
from tidycircuits.core.shapes import shapes
from tidycircuits.stats.arrays import TIE
from tidycircuits.stats.intervals import t_interval
from tidycircuits.verbs.general.draws import DRAW_KEYS
from tidycircuits.verbs.general.fdr import adjust_fdr
from tidycircuits.verbs.general.ranks import jonckheere, kruskal_wallis
from tidycircuits.verbs.general.samples import one_row, per_sample


def compare_conditions(
    data: Frame,
    values: Sequence[str],
    *,
    by: Names = "model",
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """For each `measure`, whether conditions differ (`difference`) and follow their rank (`trend`).

    These are `kruskal_wallis` and `jonckheere`, whose unit is the row: a circuit. Each measure's
    test is one family across the `by` groups, within which `p_adjusted` holds. A measure that is
    constant, or has one value per draw, is not tested. `as_published` goes to `kruskal_wallis`.
    """
    by = names(by)
    rows = require(data, [*by, "condition"], names(values))
    if "rank" not in rows.columns:
        rows = rows.with_columns(rank=pl.lit(None, pl.Int64))
    draw_keys = [name for name in DRAW_KEYS if name in rows]
    index = list(dict.fromkeys([*by, "condition", "rank", *draw_keys]))
    long = rows.unpivot(names(values), index=index, variable_name="measure")
    keys = [*by, "measure"]
    difference = kruskal_wallis(
        long,
        "value",
        group="condition",
        by=keys,
        as_published=as_published,
        conf_level=conf_level,
        seed=seed,
    )
    trend = jonckheere(long, "value", by=keys, conf_level=conf_level, seed=seed)
    if rows["rank"].is_null().all():
        trend = trend.with_columns(reason=pl.lit(f"needs ranks; {HOW_TO_RANK}"))
    both = pl.concat(
        [
            difference.with_columns(term=pl.lit("difference")),
            trend.with_columns(term=pl.lit("trend")),
        ]
    )
    both = both.with_columns(pl.col("unit").replace("row", "circuit"))
    return adjust_fdr(both, family=["measure", "term"])


def size_trend(
    data: Frame,
    values: Names = "estimate",
    *,
    models: Frame | None = None,
    by: Names = None,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The change in each of `values` per tenfold parameters: a least-squares slope.

    The unit is the model, whose rows are averaged first, so three models give a wide interval.
    `data` may be any table with a `model` column, or a verb's result with by="term".
    """
    values = names(values)
    rows = require(with_parameters(data, models), names(by), values)
    long = rows.unpivot(
        values,
        index=[*names(by), "model", "n_parameters"],
        variable_name="measure",
        value_name="_value",
    )

    def estimate(sample: pl.DataFrame) -> Result:
        x = np.log10(sample["n_parameters"].to_numpy())
        y = sample["_value"].to_numpy()
        need(np.ptp(x), "needs two models of known and different size")
        fit = scipy.stats.linregress(x, y)
        row = Result(n=len(x), estimate=fit.slope if np.ptp(y) else 0.0)
        if len(x) < 3 or not np.ptp(y):
            return row.noted("an interval needs three models whose values vary")
        if abs(fit.rvalue) > 1 - TIE:
            return row.noted(NO_WIDTH)
        row = row.with_interval(t_interval(fit.slope, fit.stderr, len(x) - 2, conf_level))
        return replace(row, statistic=fit.rvalue, p_value=fit.pvalue)

    return per_sample(
        long,
        one_row(estimate),
        Result(term="slope", conf_level=conf_level, method="least squares on log10 parameters"),
        values=["_value", "n_parameters"],
        unit="model",
        by=[*names(by), "measure"],
    )


def with_parameters(data: Frame, models: Frame | None) -> pl.DataFrame:
    """`data` with each model's `n_parameters`, from its own column, from `models` or by name."""
    rows = require(data, ["model"])
    if "n_parameters" in rows.columns:
        return rows
    sizes = shapes(rows["model"].unique(), models).select("model", "n_parameters")
    return rows.join(sizes, "model", "left", maintain_order="left")
