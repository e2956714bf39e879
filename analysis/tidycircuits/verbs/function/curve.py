"""How faithful are a method's best edges at each size? MIB's curve, and the areas under it."""

import polars as pl

from tidycircuits.core.design import OWN_CONDITION, OWN_DRAW, refuse_repeats, view
from tidycircuits.core.frames import Frame, Names, names
from tidycircuits.core.groups import CELL, group_keys
from tidycircuits.core.means import Term
from tidycircuits.core.scale import metric_named
from tidycircuits.core.shapes import shapes
from tidycircuits.stats.arrays import NOT_NEGATIVE, UNBOUNDED
from tidycircuits.verbs.function.results import (
    NAN,
    TEST,
    UNDEFINED,
    VALUE,
    beside,
    whole_mean,
    with_scaled,
)
from tidycircuits.verbs.function.terms import term_means
from tidycircuits_schemas.graph import curve_sizes
from tidycircuits_schemas.kinds.metrics import CURVE_OF_AREA

_LACKING = "needs the model's shape, and every size of the curve"


def faithfulness_curve(
    metrics: Frame,
    *,
    models: Frame | None = None,
    by: Names = None,
    metric: str = "faithfulness",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """`faithfulness` at each `fraction` of the graph's edges, from results of the kind `curve`.

    It is the `metric` on the circuit's own condition, scaled so that the empty circuit gives 0 and
    the model 1; by default the logit difference, or KL for a task without wrong answers.
    A row per group and fraction. Conditions are averaged, and the unit is the draw.
    """
    points, keys = _points(metrics, models, by, metric)
    terms = {"faithfulness": Term(whole_mean(VALUE), lacking=_LACKING)}
    return term_means(points, [*keys, "fraction"], terms, conf_level)


def curve_areas(
    metrics: Frame,
    *,
    models: Frame | None = None,
    by: Names = None,
    metric: str = "faithfulness",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """MIB's two areas, by trapezoids over the fractions 0.001 to 1 on a linear axis.

    cpr   under the faithfulness f of the curve whose `selection` is `signed`; higher is better
    cmd   under |1 − f| of the curve whose `selection` is `magnitude`; lower is better

    An area is null without its curve. Results that name no `selection` serve for both.
    A row per group and area. Each set of scores has its own areas. Conditions are averaged, and
    the unit is the draw.
    """
    points, keys = _points(metrics, models, by, metric)
    if "selection" not in names(by):  # the two areas of one set of scores belong together
        keys = [key for key in keys if key != "selection"]
    scored = list(dict.fromkeys([*keys, *CELL]))
    curves = points.group_by(*dict.fromkeys([*scored, "selection"])).agg(
        VALUE.mean(), UNDEFINED.min(), cpr=_area_under(VALUE), cmd=_area_under((1 - VALUE).abs())
    )
    curves = curves.with_columns(ranking="selection")  # an aggregation cannot filter by its key
    areas = curves.group_by(scored).agg(
        VALUE.mean(), UNDEFINED.min(), *map(_from_its_curve, CURVE_OF_AREA)
    )
    limits = {"cpr": UNBOUNDED, "cmd": NOT_NEGATIVE}
    terms = {
        area: Term(whole_mean(pl.col(area)), limits[area], f"{_LACKING} with selection {selection}")
        for area, selection in CURVE_OF_AREA.items()
    }
    return term_means(areas, keys, terms, conf_level)


def _from_its_curve(area: str) -> pl.Expr:
    """Of one set of scores' curves, the area of the one that MIB takes it from."""
    ranking = pl.col("ranking")
    of_its_own = pl.col(area).filter(ranking == CURVE_OF_AREA[area]).first()
    of_an_unnamed = pl.col(area).filter(ranking.is_null()).first()
    return pl.coalesce(of_its_own, of_an_unnamed).alias(area)


def _area_under(height: pl.Expr) -> pl.Expr:
    """Null if a point is missing."""
    trapezoids = pl.col("fraction").diff() * (height + height.shift()) / 2
    return pl.when(height.is_not_null().all()).then(trapezoids.sum())


def _points(
    metrics: Frame, models: Frame | None, by: Names, metric: str
) -> tuple[pl.DataFrame, list[str]]:
    """A row per curve and fraction, in order, with its faithfulness as `value`; and the keys."""
    rows = with_scaled(view(metrics, metric, "resample", "edge", "test"), metric_named(metric))
    rows = rows.with_columns(value=pl.col("scaled").fill_null(NAN))
    measured = rows.filter(OWN_CONDITION, OWN_DRAW, kind="curve")
    keys = group_keys(by, measured.with_columns(size=pl.lit(None, pl.Int64)))
    curve = list(dict.fromkeys([*keys, "model", "selection", *CELL, *TEST]))
    refuse_repeats(measured, [*curve, "size"])
    grid = pl.DataFrame(
        [
            (model["model"], fraction, size)
            for model in shapes(measured["model"].unique(), models).to_dicts()
            for fraction, size in curve_sizes(model["n_edges"]).items()
        ],
        {"model": pl.String, "fraction": pl.Float64, "size": pl.Int64},
        orient="row",
    )
    curves = measured.group_by(curve).agg(UNDEFINED.min(), has_scale=VALUE.is_not_nan().any())
    points = curves.join(grid, "model", "left")
    points = beside(points, measured, [*curve, "size"], value=VALUE.mean())
    # All edges are the model and none the empty circuit, so these two need no results of their own.
    ends = pl.when(~pl.col("has_scale")).then(NAN).when(fraction=1).then(1).when(size=0).then(0)
    return points.with_columns(VALUE.fill_null(ends)).sort("fraction"), keys
