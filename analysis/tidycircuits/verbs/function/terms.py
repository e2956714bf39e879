"""The terms of a functional verb in any metric: their direction, their range and their gaps.

Here null marks an evaluation that was not made, and NaN one that has no value in the metric. A
mean skips a null but never a NaN, and the column `undefined` carries its reason to the result.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from tidycircuits.core.caveats import NO_WIDTH, holding_estimate, noted
from tidycircuits.core.design import evaluated_under, measured
from tidycircuits.core.frames import Frame, Row, per_group
from tidycircuits.core.scale import metric_values
from tidycircuits.stats.arrays import NOT_NEGATIVE, TIE, UNBOUNDED, Floats, Limits
from tidycircuits.stats.resampling import bounded
from tidycircuits.verbs.function.results import TEST, VALUE
from tidycircuits.verbs.general.mean import over_draws
from tidycircuits_schemas.kinds.metrics import Metric

NAN = pl.lit(math.nan)
GAIN = pl.col("gain")
UNDEFINED = pl.col("undefined")


class Term(NamedTuple):
    per_draw: pl.Expr  # aggregates the rows of one draw
    limits: Limits = UNBOUNDED
    lacking: str = "it is undefined for these circuits"  # why it would be null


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
    rows = rows.with_columns(chance=chance)
    return rows.with_columns(gain="scaled" if metric.chance is None else "value")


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


def term_means(
    rows: pl.DataFrame, keys: Sequence[str], terms: Mapping[str, Term], conf_level: float
) -> pl.DataFrame:
    """Per group and term, the mean over the draws in which it has a value, with a t interval.

    A draw is left out, as the reason then says, if the term or all of its `value`s are NaN. A null
    in any other draw makes the term null.
    """
    per_draw = rows.group_by(*keys, "draw").agg(
        *(term.per_draw.cast(pl.Float64).alias(f"_{name}") for name, term in terms.items()),
        undefined=UNDEFINED.filter(VALUE.is_nan()).min().fill_null(UNDEFINED.min()),
        valueless=VALUE.is_nan().all(),
    )

    def each(draws: pl.DataFrame) -> Iterator[Row]:
        for name, term in terms.items():
            yield {"term": name} | _mean(draws, pl.col(f"_{name}"), term, conf_level)

    return per_group(per_draw, keys, each, conf_level)


def _mean(draws: pl.DataFrame, value: pl.Expr, term: Term, conf_level: float) -> Row:
    is_undefined = (value.is_nan() | pl.col("valueless")).fill_null(False)
    undefined = draws.filter(is_undefined)["undefined"].sort(nulls_last=True).first()
    values = draws.filter(~is_undefined).select(value).to_series()
    if values.is_empty():
        return {"reason": undefined or term.lacking}
    if values.has_nulls():
        return {"reason": term.lacking}
    row = mean_of_draws(values.to_numpy(), conf_level, term.limits)
    if len(values) < len(draws):
        return noted(row, left_out(str(undefined or term.lacking)))
    return row


def left_out(why: str) -> str:
    return f"incomplete draws are left out: {why}"


def mean_of_draws(values: Floats, conf_level: float, limits: Limits = UNBOUNDED) -> Row:
    """The result row for the mean of one value per draw."""
    return finished(over_draws(values, conf_level), limits)


def finished(row: Row, limits: Limits = UNBOUNDED) -> Row:
    """A row whose interval lies within `limits` and holds the estimate.

    If the interval has no width, the reason says so.
    """
    row = holding_estimate(bounded(row, *limits), "the resamples are skewed")
    is_point = row.get("conf_high", math.inf) - row.get("conf_low", 0) < TIE
    if is_point and "degenerate" not in (row.get("reason") or ""):
        return noted(row, NO_WIDTH)
    return row
