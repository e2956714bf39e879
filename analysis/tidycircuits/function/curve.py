"""How faithful are a method's best edges at each size? MIB's curve, and the areas under it."""

import polars as pl

from tidycircuits.design import CELL, OWN_CONDITION, OWN_DRAW, group_keys, refuse_repeats, view
from tidycircuits.frames import Frame, Names
from tidycircuits.function.results import TEST, VALUE, beside, whole_mean, with_model
from tidycircuits.inference.mean import draw_means
from tidycircuits.shapes import shapes
from tidycircuits_schemas.graph import curve_sizes

_F, _FRACTION = pl.col("f"), pl.col("fraction")
_LACKING = (
    "needs the model's shape, every size of the curve, and different logit differences for the "
    "full model and the empty circuit"
)


def faithfulness_curve(
    metrics: Frame, *, models: Frame | None = None, by: Names = None, conf_level: float = 0.95
) -> pl.DataFrame:
    """`faithfulness` at each `fraction` of the graph's edges, from results of the kind `curve`.

    It is the mean logit difference on the circuit's own condition, scaled so that the empty
    circuit gives 0 and the model 1. Conditions are averaged, and the unit is the draw.
    """
    points, keys = _points(metrics, models, by)
    terms = {"faithfulness": whole_mean(_F)}
    return draw_means(points, [*keys, "fraction"], terms, conf_level, _LACKING)


def curve_areas(
    metrics: Frame, *, models: Frame | None = None, by: Names = None, conf_level: float = 0.95
) -> pl.DataFrame:
    """MIB's two areas, by trapezoids over the fractions 0.001 to 1 on a linear axis.

    cpr   under the faithfulness f; higher is better
    cmd   under |1 − f|; lower is better

    Each circuit has its own areas. Conditions are averaged, and the unit is the draw.
    """
    points, keys = _points(metrics, models, by)
    heights: dict[str, pl.Expr] = {"cpr": _F, "cmd": (1 - _F).abs()}
    areas = points.group_by(*dict.fromkeys([*keys, *CELL])).agg(
        pl.when(_F.is_not_null().all())
        .then((_FRACTION.diff() * (y + y.shift()) / 2).sum())
        .alias(name)
        for name, y in heights.items()
    )
    return draw_means(
        areas, keys, {t: whole_mean(pl.col(t)) for t in heights}, conf_level, _LACKING
    )


def _points(metrics: Frame, models: Frame | None, by: Names) -> tuple[pl.DataFrame, list[str]]:
    """A row per curve and fraction, in order, and the group keys."""
    rows = view(metrics, "logit_diff", "resample", "edge", "test")
    measured = rows.filter(OWN_CONDITION, OWN_DRAW, kind="curve")
    keys = group_keys(by, measured.with_columns(size=pl.lit(None, pl.Int64)))
    curve = list(dict.fromkeys([*keys, "model", *CELL, *TEST]))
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
    points = measured.select(curve).unique().join(grid, "model", "left")
    points = with_model(beside(points, measured, [*curve, "size"], value=VALUE.mean()), rows)
    points = beside(points, rows.filter(kind="empty"), ["model", *TEST], empty=VALUE.mean())
    whole, empty = pl.col("whole"), pl.col("empty")
    value = VALUE.fill_null(pl.when(fraction=1).then(whole).when(size=0).then(empty))
    scaled = pl.when(whole != empty).then((value - empty) / (whole - empty))
    return points.with_columns(f=scaled).sort("fraction"), keys
