"""What the general verbs share: the sample of a group, and contrasts between its levels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from tidycircuits.core.driver import Columns, per_group
from tidycircuits.core.frames import (
    Frame,
    Names,
    check_choice,
    names,
    natural,
    require,
    varying,
    window,
)
from tidycircuits.core.groups import Group
from tidycircuits.core.ranges import range_of
from tidycircuits.core.result import NO_WIDTH, Result, Undefined, attempt, need
from tidycircuits.stats.arrays import SIGNED_SHARE, TIE, Floats, difference_limits, tied
from tidycircuits.stats.exact import Alternative
from tidycircuits.stats.intervals import Fit, t_interval
from tidycircuits.verbs.general.draws import (
    DRAW_KEYS,
    cannot_vary_with,
    draws_of,
    first_rows,
    varying_within,
)
from tidycircuits_schemas.errors import InputError

RowsOfSample = Callable[[pl.DataFrame], Iterable[Result]]
Comparison = Callable[[pl.DataFrame, pl.DataFrame], Result]  # of a level and its reference

CONTRAST = {"level": pl.String, "reference": pl.String}
CONSTANT = "degenerate: the values do not vary"


def per_sample(
    data: Frame,
    compute: RowsOfSample,
    defaults: Result,
    *,
    values: Sequence[str],
    labels: Iterable[str | None] = (),
    unit: Names = None,
    by: Names,
    inner: Columns | None = None,
    extra: Columns | None = None,
    complete: bool = True,
    merge_draws: bool = True,
    estimates: Literal["mean", "difference"] | None = None,
) -> pl.DataFrame:
    """`per_group` for any table: `compute` gets the sample of each `by` group.

    A sample has the `labels`, and the `values` as floats. Rows that share a `unit` are averaged,
    values that differ only by rounding are made equal, and it is sorted, so that the order of the
    rows cannot matter. The keys are `by` and no more, since these verbs also compare models.

    complete      rows that lack any of the values are left out
    merge_draws   a single measure that has one value per draw comes with one row per draw
    estimates     what the rows estimate of the measure, so that intervals can be cut to its range
    """
    keys = names(by)
    units = names(unit)
    measures = list(dict.fromkeys(values))
    label_columns = [
        name for name in dict.fromkeys([*labels, *units]) if name and name not in measures
    ]
    rows = require(data, [*keys, *label_columns], measures)
    rows = rows.with_columns(pl.col(measures).cast(pl.Float64))
    if taken := set(keys) & {*(inner or {}), *(extra or {})}:
        raise InputError(f"results have a column {min(taken)!r} of their own; rename yours")

    columns = [*label_columns, *measures]
    needed = columns if complete else label_columns
    if not units:
        columns = list(dict.fromkeys([*columns, *_draw_columns(rows)]))

    def rows_of(group: Group) -> Iterable[Result]:
        sample = group.rows.select(columns).drop_nulls(needed)
        need(len(sample), "every value is missing", n=0)
        if units and label_columns:
            sample = sample.group_by(label_columns).mean()
        sample = sample.with_columns(_tied(sample[name]) for name in measures).sort(columns)

        if merge_draws and len(values) == 1:
            results = _with_draws_merged(compute, sample, values[0], label_columns)
        else:
            results = compute(sample)
        if estimates is None:
            return results
        limits = range_of(group.rows, values[0])
        if estimates == "difference":
            limits = difference_limits(limits)
        return [row.within(limits) for row in results]

    if defaults.unit is None:
        defaults = replace(defaults, unit=" and ".join(units) or "row")
    noise = _noise(rows.drop_nulls(needed), keys, measures)
    return per_group(rows, keys, rows_of, defaults, inner=inner, extra=extra, noise=noise)


def _draw_columns(rows: pl.DataFrame) -> list[str]:
    """What tells the draws apart."""
    if "draw" not in rows:
        return []
    return ["draw", *varying(rows, [name for name in DRAW_KEYS if name in rows])]


def _tied(column: pl.Series) -> pl.Series:
    return pl.Series(column.name, tied(column.to_numpy()), nan_to_null=True)


def _noise(rows: pl.DataFrame, keys: Sequence[str], measures: Sequence[str]) -> float:
    """What rounding leaves over. It is less than usual if all of some group's values are tiny."""
    if not measures:
        return TIE
    largest = pl.max_horizontal(pl.col(measures).abs()).max().over(window(keys))
    least_scale = rows.select(largest.filter(largest > 0).min()).item()
    return TIE * min(float(least_scale or 1), 1)


def _with_draws_merged(
    compute: RowsOfSample, sample: pl.DataFrame, value: str, labels: Sequence[str]
) -> Iterable[Result]:
    """A value per draw is one unit, and is not compared between rows that share the draw."""
    draws = draws_of(sample, value)
    if draws is None:
        return compute(sample)
    within_draws = varying_within(sample, labels, draws)
    if not within_draws:
        return [replace(row, unit="draw") for row in compute(first_rows(sample, draws))]
    undefined = Undefined(cannot_vary_with(within_draws[0])).row
    return [replace(undefined, term=row.term, columns=row.columns) for row in compute(sample)]


def one_row(estimate: Callable[[pl.DataFrame], Result]) -> RowsOfSample:
    return lambda sample: [attempt(estimate, sample)]


def contrasts(
    group: str, levels: Sequence[Any] | None, comparisons: Mapping[str, Comparison]
) -> RowsOfSample:
    """A row for each term of `comparisons`: of two `levels` of `group`, or else of every two."""
    if levels is not None and len(levels) != 2:
        raise InputError(f"levels must be two values of {group}: one, and its reference")

    def rows_of(sample: pl.DataFrame) -> Iterator[Result]:
        present = [str(level) for level in sorted(sample[group].unique(), key=natural)]
        level_of_row = pl.Series([str(level) for level in sample[group]])

        def row_of(pair: tuple[str, ...], compare: Comparison) -> Result:
            need(pair, f"{group} has only one level")
            need(set(pair) <= set(present), f"{group} has only the levels {', '.join(present)}")
            first, second = (sample.filter(level_of_row == level) for level in pair)
            return compare(first, second)

        pairs = [tuple(map(str, levels))] if levels else list(combinations(present, 2))
        for pair in pairs or [()]:  # with no pair, each term still has a row that says why
            names_of_pair = dict(zip(CONTRAST, pair, strict=False))
            for term, compare in comparisons.items():
                yield replace(attempt(row_of, pair, compare), term=term, columns=names_of_pair)

    return rows_of


def paired_differences(first: pl.DataFrame, second: pl.DataFrame, value: str, pair: str) -> Floats:
    """First minus second for each `pair` that both have, with its repeats averaged."""
    a, b = (rows.group_by(pair).agg(pl.col(value).mean()) for rows in (first, second))
    both = a.join(b, pair).sort(pair).drop(pair).to_numpy()
    need(len(both), f"no {pair} has both levels")
    minuend, subtrahend = both.T
    return tied(minuend - subtrahend, np.abs(both).max())


def with_jackknife_interval(row: Result, fit: Fit, conf_level: float, too_few: str) -> Result:
    """The row of a correlation with its interval, or with the reason why there is none."""
    if not fit.df:
        return row.noted(too_few)
    if fit.std_error < TIE:
        return row.noted(NO_WIDTH)
    row = row.with_interval(t_interval(*fit, conf_level))
    return row.within(SIGNED_SHARE).reconciled(conf_level)


def method_of(test: str, alternative: Alternative, interval: str) -> str:
    """A row's `method`, where the test and the interval are separate procedures."""
    if alternative == "two-sided":
        return f"{test}; {interval}"
    return f"{test}, one-sided; two-sided {interval}"


def check_alternative(alternative: str) -> None:
    check_choice("alternative", alternative, get_args(Alternative))
