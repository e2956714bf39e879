"""Means whose unit of replication is stated."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from tidycircuits.frames import Frame, Names, Row, per_group
from tidycircuits.inference.resampling import UNBOUNDED, Floats, Limits, bounded, mean_interval
from tidycircuits.inference.verbs import apply


def estimate_mean(
    data: Frame, value: str, *, unit: Names = None, by: Names = None, conf_level: float = 0.95
) -> pl.DataFrame:
    """Mean of `value` with a t interval: one row per `by` group.

    Rows that share a `unit` are averaged first, so 500 prompts scored on one circuit give n = 1.
    """
    return apply(
        data,
        lambda part: [_mean_row(part[value].to_numpy(), conf_level, "unit")],
        values=[value],
        unit=unit,
        by=by,
        constants={"term": value, "conf_level": conf_level},
    )


def over_draws(values: Floats, conf_level: float, limits: Limits = UNBOUNDED) -> Row:
    """A result row for the mean of one value per draw, whose interval stays within `limits`."""
    row = _mean_row(np.sort(values).astype(float), conf_level, "draw")
    return {**bounded(row, *limits), "unit": "draw"}


def draw_means(
    rows: pl.DataFrame,
    keys: Sequence[str],
    terms: dict[str, pl.Expr],
    conf_level: float,
    lacking: str = "it is undefined for these circuits",
    limits: Mapping[str, Limits] | None = None,
) -> pl.DataFrame:
    """Per group and term, the mean over draws of an expression that aggregates one draw's rows.

    A term that is undefined in any draw is null, for the reason `lacking`. `limits` has the range
    of each term that has one.
    """
    per_draw = rows.group_by(*keys, "draw").agg(
        expression.cast(pl.Float64).alias(f"_{i}") for i, expression in enumerate(terms.values())
    )

    def each(part: pl.DataFrame) -> list[Row]:
        found = []
        for i, term in enumerate(terms):
            values, row = part[f"_{i}"].to_numpy(), {"reason": lacking}
            if np.isfinite(values).all():
                row = over_draws(values, conf_level, (limits or {}).get(term, UNBOUNDED))
            found.append({"term": term} | row)
        return found

    return per_group(per_draw, keys, each, conf_level)


def _mean_row(values: Floats, conf_level: float, unit: str) -> Row:
    reason = None
    if len(values) == 1:
        reason = f"one {unit} gives no interval"
    elif np.ptp(values) < 1e-12:
        reason = f"degenerate: every {unit} gives the same value"
    labels = {"conf_level": conf_level, "method": "t interval", "reason": reason}
    return mean_interval(values, conf_level) | labels
