"""Effect sizes, equivalence, and association between two yes-or-no columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import scipy  # which loads a subpackage only when it is used

from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.result import Result, need
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.effects import (
    EquivalenceTest,
    cohens_d,
    common_language_effect,
    paired_equivalence,
    rank_biserial,
    welch_equivalence,
)
from tidycircuits.stats.intervals import Interval
from tidycircuits.verbs.general.samples import (
    CONTRAST,
    Comparison,
    contrasts,
    one_row,
    paired_differences,
    per_sample,
)
from tidycircuits_schemas.errors import InputError

_NO_ERROR = "degenerate: there is no variation to estimate an error from"


def _cohens_d(a: Floats, b: Floats, conf_level: float) -> Interval:
    need(np.ptp(a) or np.ptp(b), "degenerate: nothing varies within the levels")
    return cohens_d(a, b, conf_level)


_EFFECTS = {  # each term's function and method
    "d": (_cohens_d, "t interval"),
    "cles": (common_language_effect, "score interval"),
    "rank_biserial": (rank_biserial, "score interval"),
}


def effect_size(
    data: Frame,
    value: str,
    *,
    group: str,
    levels: Sequence[Any] | None = None,
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Cohen's `d`, `cles` and `rank_biserial` of a `level` against a `reference`, for every two.

    `d` uses the pooled sample SD. `cles` is the chance that a value of the level exceeds one of
    the reference, ties counting half. The samples are taken as independent, and the unit is the
    row, or the `unit`.
    """

    def comparison(term: str) -> Comparison:
        effect, method = _EFFECTS[term]

        def compare(first: pl.DataFrame, second: pl.DataFrame) -> Result:
            interval = effect(first[value].to_numpy(), second[value].to_numpy(), conf_level)
            return Result(n=len(first) + len(second), method=method).with_interval(interval)

        return compare

    return per_sample(
        data,
        contrasts(group, levels, {term: comparison(term) for term in _EFFECTS}),
        Result(conf_level=conf_level),
        values=[value],
        labels=[group],
        unit=unit,
        by=by,
        inner=CONTRAST,
    )


def equivalence_test(
    data: Frame,
    value: str,
    *,
    group: str,
    margin: float,
    levels: Sequence[Any] | None = None,
    block: str | None = None,
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.90,
) -> pl.DataFrame:
    """Two one-sided t tests that a `level` and a `reference` differ by less than `margin`.

    Welch's tests, or with `block` tests of the differences within blocks, which are then the
    unit. p is below 0.05 exactly when the 90% interval lies inside the margin.
    """
    if not margin > 0:
        raise InputError(f"margin is {margin}, but must be above 0")

    def compare(first: pl.DataFrame, second: pl.DataFrame) -> Result:
        if block:
            differences = paired_differences(first, second, value, block)
            row = Result(n=len(differences), estimate=differences.mean())
            if not np.ptp(differences):
                return row.noted(_NO_ERROR)
            return _with_test(row, paired_equivalence(differences, margin, conf_level))

        a, b = first[value].to_numpy(), second[value].to_numpy()
        row = Result(n=len(a) + len(b), estimate=a.mean() - b.mean())
        if min(len(a), len(b)) < 2 or not (np.ptp(a) or np.ptp(b)):
            return row.noted(_NO_ERROR)
        return _with_test(row, welch_equivalence(a, b, margin, conf_level))

    method = "two one-sided t tests against the margin; t interval"
    defaults = Result(term=value, conf_level=conf_level, method=method, unit=block or None)
    return per_sample(
        data,
        contrasts(group, levels, {value: compare}),
        defaults.with_columns(margin=margin),
        values=[value],
        labels=[group, block],
        unit=unit,
        by=by,
        inner=CONTRAST,
        extra={"margin": pl.Float64},
        estimates="difference",
    )


def _with_test(row: Result, test: EquivalenceTest) -> Result:
    return replace(row.with_interval(test.difference), statistic=test.t, p_value=test.p_value)


def fisher_exact(
    data: Frame, x: str, y: str, *, by: Names = None, conf_level: float = 0.95
) -> pl.DataFrame:
    """Fisher's two-sided test of two boolean columns, whose unit is the row.

    The estimate is the sample odds ratio, with the exact conditional interval. A ratio or bound
    that is infinite is null. There is a row per `by` group.
    """

    def estimate(sample: pl.DataFrame) -> Result:
        a, b = sample[x].to_numpy(), sample[y].to_numpy()
        if not np.isin(np.r_[a, b], [0, 1]).all():
            raise InputError(f"{x} and {y} must hold only true and false")
        need(np.ptp(a) and np.ptp(b), "degenerate: one column is constant")
        table = scipy.stats.contingency.crosstab(a, b).count
        ratio, p_value = scipy.stats.fisher_exact(table)
        low, high = scipy.stats.contingency.odds_ratio(table).confidence_interval(conf_level)
        row = Result(n=len(sample), p_value=p_value).with_interval(Interval(ratio, low, high))
        if np.isinf(ratio):
            row = row.noted("the odds ratio is infinite")
        return row.reconciled(conf_level, null=1)

    method = "Fisher's exact test against an odds ratio of 1; conditional interval"
    defaults = Result(term=f"{x} with {y}", conf_level=conf_level, method=method)
    return per_sample(data, one_row(estimate), defaults, values=[x, y], by=by)
