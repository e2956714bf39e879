"""Means with the draw, or another stated unit, as the replicate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from tidycircuits.core.driver import per_group
from tidycircuits.core.groups import Group
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.stats.arrays import TIE, UNBOUNDED, Floats, Limits
from tidycircuits.stats.intervals import Interval, mean_interval


class Term(NamedTuple):
    """What is averaged over draws."""

    per_draw: pl.Expr  # aggregates the rows of one draw
    limits: Limits = UNBOUNDED
    lacking: str = "it is undefined for these circuits"  # why it would be null
    most: pl.Expr | None = None  # a draw's upper limit, where that depends on its rows


def mean_row(values: Floats, conf_level: float, unit: str, noise: float = TIE) -> Result:
    """A mean with its t interval. Values that are at most `noise` apart count as equal."""
    row = Result(n=len(values), conf_level=conf_level, method="t interval")
    if len(values) == 1:
        return replace(row, estimate=float(values[0]), reason=f"one {unit} gives no interval")
    if np.ptp(values) <= noise:
        value = float(values[0])
        point = row.with_interval(Interval(value, value, value, std_error=0.0))
        return point.noted(f"degenerate: every {unit} gives the same value")
    return row.with_interval(mean_interval(values, conf_level))


def over_draws(values: Floats, conf_level: float, limits: Limits = UNBOUNDED) -> Result:
    """The mean of one value per draw, with an interval that stays within `limits`."""
    row = mean_row(np.sort(values).astype(float), conf_level, "draw")
    return replace(row.within(limits), unit="draw")


def draw_means(
    rows: pl.DataFrame, keys: Sequence[str], terms: Mapping[str, Term], conf_level: float
) -> pl.DataFrame:
    """Per group and term, the mean over draws. A term that is undefined in any draw is null."""
    columns = {}
    for name, term in terms.items():
        columns[f"_value {name}"] = term.per_draw.cast(pl.Float64)
        if term.most is not None:
            columns[f"_most {name}"] = term.most.cast(pl.Float64)
    per_draw = rows.group_by(*keys, "draw").agg(**columns)

    def mean_of(draws: pl.DataFrame, name: str) -> Result:
        term = terms[name]
        values = draws[f"_value {name}"].to_numpy()
        need(np.isfinite(values).all(), term.lacking)
        low, high = term.limits
        if term.most is not None:
            high = draws[f"_most {name}"].fill_null(high).to_numpy().max()
        return over_draws(values, conf_level, (low, high))

    def each(group: Group) -> Iterator[Result]:
        for name in terms:
            yield replace(attempt(mean_of, group.rows, name), term=name)

    return per_group(per_draw, keys, each, Result(conf_level=conf_level))
