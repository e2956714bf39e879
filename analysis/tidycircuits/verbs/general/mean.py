"""Means whose unit of replication is stated."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from tidycircuits.core import means
from tidycircuits.core.frames import NOISE, Frame, Names, Row, per_group
from tidycircuits.core.result import Result
from tidycircuits.stats.arrays import UNBOUNDED, Floats, Limits
from tidycircuits.stats.resampling import bounded, mean_interval
from tidycircuits.verbs.general.samples import one_row, per_sample


def estimate_mean(
    data: Frame, value: str, *, unit: Names = None, by: Names = None, conf_level: float = 0.95
) -> pl.DataFrame:
    """Mean of `value` with a t interval: one row per `by` group.

    Rows that share a `unit` are averaged first, so 500 prompts scored on one circuit give n = 1.
    The interval of a metric or a feature is cut to its range.

    >>> scores = pl.DataFrame({"draw": [1, 1, 2, 2, 3, 3], "score": [3, 5, 4, 6, 5, 7]})
    >>> row = tc.estimate_mean(scores, "score", unit="draw").row(0, named=True)
    >>> row["n"], row["estimate"], round(row["conf_low"], 2), round(row["conf_high"], 2)
    (3, 5.0, 2.52, 7.48)
    """

    def estimate(sample: pl.DataFrame) -> Result:
        return means.mean_row(sample[value].to_numpy(), conf_level, "unit", noise=0)

    return per_sample(
        data,
        one_row(estimate),
        Result(term=value, conf_level=conf_level),
        values=[value],
        unit=unit,
        by=by,
        estimates="mean",
    )


def over_draws(values: Floats, conf_level: float, limits: Limits = UNBOUNDED) -> Row:
    """A result row for the mean of one value per draw, whose interval stays within `limits`."""
    row = mean_row(np.sort(values).astype(float), conf_level, "draw")
    return {**bounded(row, *limits), "unit": "draw"}


def draw_means(
    rows: pl.DataFrame,
    keys: Sequence[str],
    terms: dict[str, pl.Expr],
    conf_level: float,
    lacking: str = "it is undefined for these circuits",
    limits: Mapping[str, Limits] | None = None,
    most: Mapping[str, pl.Expr] | None = None,
) -> pl.DataFrame:
    """Per group and term, the mean over draws of an expression that aggregates one draw's rows.

    A term that is undefined in any draw is null, for the reason `lacking`. `limits` has the range
    of each term that has one, and `most` the upper limit of each whose limit depends on the rows.
    """
    limits, most = limits or {}, most or {}
    per_draw = rows.group_by(*keys, "draw").agg(
        *(value.cast(pl.Float64).alias(f"_{i}") for i, value in enumerate(terms.values())),
        *(limit.cast(pl.Float64).alias(f"_most {term}") for term, limit in most.items()),
    )

    def each(part: pl.DataFrame) -> list[Row]:
        found = []
        for i, term in enumerate(terms):
            values, row = part[f"_{i}"].to_numpy(), {"reason": lacking}
            if np.isfinite(values).all():
                low, high = limits.get(term, UNBOUNDED)
                if term in most:
                    high = part[f"_most {term}"].fill_null(high).to_numpy().max()
                row = over_draws(values, conf_level, (low, high))
            found.append({"term": term} | row)
        return found

    return per_group(per_draw, keys, each, conf_level)


def mean_row(values: Floats, conf_level: float, unit: str, noise: float = NOISE) -> Row:
    """A mean with its t interval. Values that are at most `noise` apart count as equal."""
    row: Row = {**mean_interval(values, conf_level), "conf_level": conf_level, "reason": None}
    if len(values) == 1:
        row["reason"] = f"one {unit} gives no interval"
    elif np.ptp(values) <= noise:
        row |= dict.fromkeys(["estimate", "conf_low", "conf_high"], float(values[0]))
        row |= {"std_error": 0.0, "reason": f"degenerate: every {unit} gives the same value"}
    return row | {"method": "t interval"}
