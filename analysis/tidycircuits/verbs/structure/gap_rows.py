"""The rows `within`, `between` and `gap`, of any similarity between circuits.

`similarity` is a matrix over circuits, and `condition` and `draw` number each circuit's labels.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from tidycircuits.core.result import Result, attempt, joined, need
from tidycircuits.stats.arrays import SHARE, TIE, Floats, Ints, Limits, difference_limits
from tidycircuits.stats.gap import (
    LEAST_DRAWS,
    all_pairs,
    jackknife_gap,
    jackknife_mean,
    within_draw_test,
)
from tidycircuits.stats.intervals import percentile_interval
from tidycircuits.stats.resampling import resampled_means, untestable
from tidycircuits.verbs.structure.confounds import Confounds
from tidycircuits.verbs.structure.estimates import (
    FEW_CIRCUITS,
    FEW_DRAWS,
    NO_VARIATION,
    TWO_EMPTY,
    interval_row,
)
from tidycircuits.verbs.structure.self_overlap import unequal_self_overlap
from tidycircuits.verbs.structure.sets import cell_codes
from tidycircuits_schemas.kinds.design_limits import ALPHA

TERMS = ("within", "between", "gap")
_ONE_CONDITION = "there is only one condition"


class GapRows(NamedTuple):
    within: Result
    between: Result
    gap: Result


class CheckedGap(NamedTuple):
    rows: GapRows
    caveat: str | None  # what else may explain a gap, in sentences that a verdict passes on


def checked_gap(
    similarity: Floats,
    cells: pl.DataFrame,
    confounds: Confounds,
    conf_level: float,
    seed: int,
    limits: Limits = SHARE,
) -> CheckedGap:
    """`calibrated_rows` of the sorted `cells`, with whatever else may explain a gap."""
    condition, draw = cell_codes(cells)
    rows = calibrated_rows(similarity, condition, draw, conf_level, seed, limits)
    gap = confounds.applied_to(rows.gap)
    caveats = confounds.caveats()
    if confounds.paired and gap.estimate is not None:
        gap = gap.noted("a draw's circuits share their prompts, and this is only what recurs")
    if unequal_noise := unequal_self_overlap(similarity, cells):
        gap = gap.noted(f"{unequal_noise}, and unequal noise alone can give a gap")
        caveats.append(f"Unequal noise alone can make edges differ, and {unequal_noise}.")
    return CheckedGap(rows._replace(gap=gap), " ".join(caveats) or None)


def flagged_published_gap(
    similarity: Floats, cells: pl.DataFrame, confounds: Confounds, conf_level: float, seed: int
) -> CheckedGap:
    """`published_rows` of the sorted `cells`. The confounds are named, but the p-value stays."""
    condition, _ = cell_codes(cells)
    rows = published_rows(similarity, condition, conf_level, seed)
    gap = confounds.noted_in(rows.gap)
    return CheckedGap(rows._replace(gap=gap), " ".join(confounds.caveats()) or None)


def _labelled(*rows: Result) -> GapRows:
    return GapRows(
        *(
            replace(row, term=term, unit=row.unit or "circuit")
            for term, row in zip(TERMS, rows, strict=True)
        )
    )


def calibrated_rows(
    similarity: Floats,
    condition: Ints,
    draw: Ints,
    conf_level: float,
    seed: int,
    limits: Limits = SHARE,
) -> GapRows:
    """From pairs of different draws, unless there is only one. `limits` are the similarity's."""
    first, second = all_pairs(len(similarity))
    if draw.any():
        across_draws = draw[first] != draw[second]
        first = first[across_draws]
        second = second[across_draws]
        none_within = "no condition has circuits in two draws"
    else:
        none_within = "there is one draw, so no two circuits share a condition"
    values = similarity[first, second]
    same = condition[first] == condition[second]
    all_known = not np.isnan(values).any()

    def mean(chosen: Ints, lacking: str) -> Result:
        need(all_known, TWO_EMPTY)
        need(len(chosen), lacking, n=0)
        return _pair_mean(values[chosen], first[chosen], second[chosen], draw, conf_level, limits)

    def gap() -> Result:
        n = len(similarity)
        need(all_known, TWO_EMPTY)
        need(same.any(), none_within, n=n)
        need(not same.all(), _ONE_CONDITION, n=n)
        fit = jackknife_gap(values, first, second, same.astype(float), draw)
        need(not np.isnan(fit.estimate), "too many cells are missing to tell a gap", n=n)
        row = interval_row(fit, conf_level, difference_limits(limits), FEW_DRAWS)
        if n < (condition.max() + 1) * (draw.max() + 1):
            row = row.noted(
                "cells are missing, so the gap is adjusted for which circuits are there"
            )
        p_value, least_p = within_draw_test(similarity, condition, draw, seed)
        return replace(
            row,
            n=n,
            statistic=values[same].mean() - values[~same].mean(),
            p_value=p_value if least_p <= ALPHA else None,
            method="two-sided jackknife interval over draws; one-sided permutation within draws",
            reason=joined(untestable(least_p), row.reason),
        )

    return _labelled(
        attempt(mean, np.flatnonzero(same), none_within),
        attempt(mean, np.flatnonzero(~same), _ONE_CONDITION),
        attempt(gap),
    )


def _pair_mean(
    values: Floats, first: Ints, second: Ints, draw: Ints, conf_level: float, limits: Limits
) -> Result:
    """Jackknifed over draws if there are enough of them, and otherwise over circuits."""
    circuits = np.union1d(first, second)
    if len(np.unique(draw[circuits])) >= LEAST_DRAWS:
        fit = jackknife_mean(values, draw[first], draw[second])
        row = interval_row(fit, conf_level, limits, "one draw is in every pair, so no interval")
        return replace(row, n=len(circuits), method="mean over pairs, jackknife over draws")

    row = interval_row(jackknife_mean(values, first, second), conf_level, limits, FEW_CIRCUITS)
    row = replace(row, n=len(circuits), method="mean over pairs, jackknife over circuits")
    if row.reason:
        return row
    if draw.any():
        return row.noted("the interval leaves out how draws differ, which takes three of them")
    return row.noted("the pairs come from the only draw")


def published_rows(
    similarity: Floats, condition: Ints, conf_level: float, seed: int, n_resamples: int = 10_000
) -> GapRows:
    """As Bayat Makou et al. make them: all pairs count as independent, each within pair twice."""
    from scipy import stats

    first, second = all_pairs(len(similarity))
    values = similarity[first, second]
    same = condition[first] == condition[second]
    pairs = {"within": np.tile(values[same], 2), "between": values[~same]}
    random = np.random.default_rng(seed)
    resampled = {
        term: resampled_means(sample, random, n_resamples)
        for term, sample in pairs.items()
        if len(sample)
    }

    def mean(term: str) -> Result:
        need(term in resampled, "the design has no such pairs", n=0)
        row = _bootstrap_row(pairs[term].mean(), resampled[term], conf_level)
        return replace(row, n=len(pairs[term]), method="as published: bootstrap of pairs")

    def gap() -> Result:
        need(resampled.keys() == pairs.keys(), "a gap needs two conditions and two draws")
        within = pairs["within"]
        between = pairs["between"]
        differences = resampled["within"] - resampled["between"]
        test = stats.mannwhitneyu(within, between, alternative="greater")
        return replace(
            _bootstrap_row(within.mean() - between.mean(), differences, conf_level),
            n=len(within) + len(between),
            statistic=test.statistic,
            p_value=test.pvalue,
            method="as published: two-sided bootstrap of pairs; one-sided Mann-Whitney",
        )

    return _labelled(attempt(mean, "within"), attempt(mean, "between"), attempt(gap))


def _bootstrap_row(estimate: float, resampled: Floats, conf_level: float) -> Result:
    row = Result(estimate=estimate, unit="pair of circuits")
    if np.ptp(resampled) < TIE:
        return row.noted(NO_VARIATION)
    return row.with_interval(percentile_interval(estimate, resampled, conf_level))
