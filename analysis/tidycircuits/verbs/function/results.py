"""The evaluations that a functional verb looks at, and other results put beside them.

Here null marks an evaluation that was not made, and NaN one that has no value in the metric. The
column `undefined` then says why.
"""

import math
from dataclasses import replace

import polars as pl

from tidycircuits.core.design import (
    OWN_CONDITION,
    OWN_DRAW,
    evaluated_under,
    measured,
    refuse_repeats,
)
from tidycircuits.core.frames import Frame, Names, window
from tidycircuits.core.groups import CELL, group_keys
from tidycircuits.core.scale import metric_values
from tidycircuits.stats.arrays import NOT_NEGATIVE, TIE, UNBOUNDED, Limits
from tidycircuits_schemas.kinds.metrics import Metric

TEST = ("test_condition", "test_draw")
VALUE = pl.col("value")
GAIN = pl.col("gain")
UNDEFINED = pl.col("undefined")
NAN = pl.lit(math.nan)


def scores(
    metrics: Frame, metric: Metric, ablation: str, granularity: str, split: str
) -> pl.DataFrame:
    """The rows of `design.view`, with NaN for a value that is undefined, and `with_gains`."""
    rows = measured(metrics, metric.name, split).with_columns(VALUE.fill_null(NAN))
    return with_gains(rows, metric).filter(evaluated_under(ablation, granularity))


def with_gains(rows: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """`rows` with the columns of which ratios are taken. In each, higher is better.

    scaled   for a metric that is not bounded, the value from the empty circuit (0) to the model (1)
    chance   the test set's chance level, or else the metric's
    gain     the value, so that a ratio of accuracies is a plain one; in KL, where 0 is the best
             score and not the lack of any, `scaled`
    """
    if not metric.is_bounded:
        rows = with_scaled(rows, metric)
    chance = pl.lit(metric.chance, pl.Float64)
    if "chance" in rows.columns:
        chance = pl.col("chance").cast(pl.Float64).mean().over("model", *TEST).fill_null(chance)
    return rows.with_columns(chance=chance, gain="scaled" if metric.chance is None else "value")


def with_scaled(rows: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """`rows` with the faithfulness in their own metric as `scaled`."""
    if metric.bases:
        return rows.with_columns(scaled=VALUE)
    rows = rows.with_row_index("_row")
    known = rows.filter(VALUE.is_not_nan()).drop("undefined")
    scaled = metric_values(known, replace(metric, bases=(metric.name,)))
    scaled = scaled.select("_row", scaled=VALUE, _why=UNDEFINED)
    rows = rows.join(scaled, "_row", "left", maintain_order="left")
    rows = rows.with_columns(pl.col("scaled").fill_null(NAN), UNDEFINED.fill_null(pl.col("_why")))
    return rows.drop("_row", "_why")


def ratio_of(gain: pl.Expr, reference: pl.Expr) -> pl.Expr:
    """One gain over another, or null unless that is positive. NaN passes, as the largest float."""
    return pl.when(reference > TIE).then(gain / reference)


def ratio_limits(metric: Metric) -> Limits:
    """A ratio of gains cannot be negative where no gain can be."""
    return NOT_NEGATIVE if metric.low == metric.chance else UNBOUNDED


def own_results(rows: pl.DataFrame, by: Names) -> tuple[pl.DataFrame, list[str]]:
    """Each discovered circuit's result on its own test set in one view, and the group keys."""
    own = rows.filter(OWN_CONDITION, OWN_DRAW, kind="discovered")
    keys = group_keys(by, own)
    refuse_repeats(own, [*keys, *CELL])
    return own, keys


def beside(
    rows: pl.DataFrame, others: pl.DataFrame, on: list[str], /, **aggregates: pl.Expr
) -> pl.DataFrame:
    """`rows` with `aggregates` of the `others` that agree in `on`, or with nulls.

    If both have the column `undefined`, a row without a reason of its own takes one of theirs.
    """
    if "undefined" not in rows.columns or "undefined" not in others.columns:
        return rows.join(others.group_by(on).agg(**aggregates), on, "left", nulls_equal=True)
    theirs = others.group_by(on).agg(**aggregates, _theirs=UNDEFINED.min())
    both = rows.join(theirs, on, "left", nulls_equal=True)
    return both.with_columns(undefined=pl.coalesce("undefined", "_theirs")).drop("_theirs")


def with_model(own: pl.DataFrame, rows: pl.DataFrame, **more: pl.Expr) -> pl.DataFrame:
    """`own` with the full model's result as `whole`, whichever method that was stored with."""
    full = rows.filter(VALUE.is_not_nan(), kind="full")
    return beside(own, full, ["model", *TEST], whole=VALUE.mean(), **more)


def measured_draws(rows: pl.DataFrame, keys: list[str], *columns: str) -> pl.DataFrame:
    """A study may run a control in only some draws: a group that has `columns` keeps those."""
    has_control = pl.any_horizontal(pl.col(columns).is_not_null())
    in_draw = has_control.any().over(*keys, "draw")
    in_group = has_control.any().over(window(keys))
    return rows.filter(in_draw | ~in_group)


def whole_mean(expression: pl.Expr) -> pl.Expr:
    """A mean that is null if any of its values is."""
    return pl.when(expression.is_not_null().all()).then(expression.mean())


def first_undefined(rows: pl.DataFrame) -> str | None:
    """Why some rows have no value: the first reason in the alphabet, whatever their order."""
    return min(rows["undefined"].drop_nulls().unique(), default=None)
