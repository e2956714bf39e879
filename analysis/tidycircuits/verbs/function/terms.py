"""The terms of a functional verb: means over the draws in which the metric has a value.

A mean skips a null but never a NaN, and the column `undefined` carries its reason to the result.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from tidycircuits.core.driver import per_group
from tidycircuits.core.groups import Group
from tidycircuits.core.means import Term, over_draws
from tidycircuits.core.result import NO_WIDTH, Result, attempt, need
from tidycircuits.stats.arrays import TIE, UNBOUNDED, Floats, Limits
from tidycircuits.verbs.function.results import UNDEFINED, VALUE, first_undefined

TIE_DECIMALS = 12  # the paper's tests rank scores, which are first rounded so that ties hold


def term_means(
    rows: pl.DataFrame, keys: Sequence[str], terms: Mapping[str, Term], conf_level: float
) -> pl.DataFrame:
    """Per group and term, the mean over the draws in which it has a value, with a t interval.

    Unlike in `draw_means`, a draw is left out, as the reason then says, if the term or all of its
    `value`s are NaN. A null in any other draw makes the term null. Only fixed `limits` apply.
    """
    per_draw = rows.group_by(*keys, "draw").agg(
        *(term.per_draw.cast(pl.Float64).alias(f"_{name}") for name, term in terms.items()),
        undefined=UNDEFINED.filter(VALUE.is_nan()).min().fill_null(UNDEFINED.min()),
        valueless=VALUE.is_nan().all(),
    )

    def mean_of(draws: pl.DataFrame, name: str) -> Result:
        term = terms[name]
        is_undefined = (pl.col(f"_{name}").is_nan() | pl.col("valueless")).fill_null(False)
        why = first_undefined(draws.filter(is_undefined)) or term.lacking
        values = draws.filter(~is_undefined)[f"_{name}"]
        need(len(values), why)
        need(not values.has_nulls(), term.lacking)
        row = mean_of_draws(values.to_numpy(), conf_level, term.limits)
        if len(values) < len(draws):
            return row.noted(left_out(why))
        return row

    def means(group: Group) -> Iterator[Result]:
        for name in terms:
            yield replace(attempt(mean_of, group.rows, name), term=name)

    return per_group(per_draw, keys, means, Result(conf_level=conf_level))


def left_out(why: str) -> str:
    return f"incomplete draws are left out: {why}"


def mean_of_draws(values: Floats, conf_level: float, limits: Limits = UNBOUNDED) -> Result:
    """The result row for the mean of one value per draw."""
    return finished(over_draws(values, conf_level), limits)


def finished(row: Result, limits: Limits = UNBOUNDED) -> Result:
    """A row whose interval lies within `limits` and holds the estimate.

    If the interval has no width, the reason says so.
    """
    row = row.within(limits).holding_estimate("the resamples are skewed")
    if row.conf_low is None or row.conf_high is None or "degenerate" in (row.reason or ""):
        return row
    if row.conf_high - row.conf_low < TIE:
        return row.noted(NO_WIDTH)
    return row
