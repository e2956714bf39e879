"""Which measures differ between conditions, and which change with the size of the model?"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.caveats import NO_WIDTH
from tidycircuits.core.design import HOW_TO_RANK
from tidycircuits.core.frames import Frame, Names, Row, names, require
from tidycircuits.core.shapes import shapes
from tidycircuits.stats.arrays import TIE
from tidycircuits.stats.resampling import t_interval
from tidycircuits.verbs.general.fdr import adjust_fdr
from tidycircuits.verbs.general.ranks import jonckheere, kruskal_wallis
from tidycircuits.verbs.general.samples import apply, need, single
from tidycircuits.verbs.general.units import DRAW_KEYS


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
    rows, by = require(data, [*names(by), "condition"], names(values)), names(by)
    if "rank" not in rows.columns:
        rows = rows.with_columns(rank=pl.lit(None, pl.Int64))
    index = dict.fromkeys([*by, "condition", "rank", *(name for name in DRAW_KEYS if name in rows)])
    long = rows.unpivot(names(values), index=list(index), variable_name="measure")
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
    both = [
        part.with_columns(term=pl.lit(term), unit=pl.col("unit").replace("row", "circuit"))
        for term, part in (("difference", difference), ("trend", trend))
    ]
    return adjust_fdr(pl.concat(both), family=["measure", "term"])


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
    rows, values = with_parameters(data, models), names(values)
    require(rows, names(by), values)
    long = rows.unpivot(
        values,
        index=[*names(by), "model", "n_parameters"],
        variable_name="measure",
        value_name="_value",
    )

    def compute(part: pl.DataFrame) -> Row:
        x, y = np.log10(part["n_parameters"].to_numpy()), part["_value"].to_numpy()
        need(np.ptp(x), "needs two models of known and different size")
        fit = stats.linregress(x, y)
        row: Row = {"n": len(x), "estimate": fit.slope if np.ptp(y) else 0.0}
        if len(x) < 3 or not np.ptp(y):
            return row | {"reason": "an interval needs three models whose values vary"}
        if abs(fit.rvalue) > 1 - TIE:
            return row | {"reason": NO_WIDTH}
        row |= t_interval(fit.slope, fit.stderr, len(x) - 2, conf_level)
        return row | {"statistic": fit.rvalue, "p_value": fit.pvalue}

    constants = {
        "term": "slope",
        "conf_level": conf_level,
        "method": "least squares on log10 parameters",
    }
    return apply(
        long,
        single(compute),
        values=["_value", "n_parameters"],
        unit="model",
        by=[*names(by), "measure"],
        constants=constants,
    )


def with_parameters(data: Frame, models: Frame | None) -> pl.DataFrame:
    """`data` with each model's `n_parameters`, from its own column, from `models` or by name."""
    rows = require(data, ["model"])
    if "n_parameters" in rows.columns:
        return rows
    return rows.join(
        shapes(rows["model"].unique(), models).select("model", "n_parameters"),
        "model",
        "left",
        maintain_order="left",
    )
