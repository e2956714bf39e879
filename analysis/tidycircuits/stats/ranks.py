"""Rank statistics and their tests.

Where a statistic is permuted or resampled, it is computed here for all arrangements at once, and
the observed one by the same formula. A library call for each arrangement would take seconds.
"""

from typing import NamedTuple

import numpy as np
import scipy  # which loads a subpackage only when it is used

from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits.stats.exact import (
    Alternative,
    NullDistribution,
    Shuffled,
    is_large,
    n_arrangements,
    permutation_null,
    signed_rank_chances,
)
from tidycircuits.stats.intervals import Fit, Interval, jackknife, percentile_interval
from tidycircuits.stats.libraries import unrounded_pingouin
from tidycircuits.stats.resampling import MAX_ENUMERATED, resampled_means

_NORMAL = "normal approximation"
_CHI_SQUARED = "chi-squared approximation"
_SCIPY = "SciPy's default method"
_MOST_EXACT = 200  # pairs of a signed-rank test, or items of Kendall's W
_MOST_COMPARISONS = 20_000  # of two samples, for SciPy's exact distribution of U
_N_RESAMPLES = 2_000
_RESAMPLES_AT_ONCE = 100


class RankTest(NamedTuple):
    statistic: float
    p_value: float
    how: str  # the p-value was found


def centred_ranks(values: Floats) -> Floats:
    """Ranks along the last axis, less their mean. Ties share a rank."""
    return np.asarray(scipy.stats.rankdata(values, axis=-1) - (values.shape[-1] + 1) / 2)


def _normal_test(z: float) -> RankTest:
    return RankTest(z, 2 * scipy.stats.norm.sf(abs(z)), _NORMAL)


# Independent samples


def kruskal_test(level: Ints, values: Floats, seed: int, *, approximate: bool) -> RankTest:
    """The tie-corrected H of `values`, whose `level`s are numbered from 0."""
    sizes = np.bincount(level)
    ranks = centred_ranks(values)

    def h_of(rank_sums: Floats) -> Floats:
        between_levels = (rank_sums**2 / sizes).sum(-1)
        return np.asarray((len(values) - 1) * between_levels / (ranks @ ranks))

    h = float(h_of(np.bincount(level, ranks).astype(float)))
    if approximate or is_large(level, values):
        return RankTest(h, scipy.stats.chi2.sf(h, len(sizes) - 1), _CHI_SQUARED)
    sums = _null_rank_sums(ranks, sizes, seed)
    null = NullDistribution(h_of(sums.values), sums.exact)
    return RankTest(h, null.p_value(h, "greater"), null.method)


def rank_sum_test(
    a: Floats, b: Floats, alternative: Alternative, seed: int, *, scipy_default: bool
) -> RankTest:
    """Mann and Whitney's U. SciPy's exact distribution allows no ties, so then we permute."""

    def from_scipy(method: str, how: str) -> RankTest:
        test = scipy.stats.mannwhitneyu(a, b, alternative=alternative, method=method)
        return RankTest(test.statistic, test.pvalue, how)

    values = np.r_[a, b]
    in_a = np.r_[np.ones(len(a)), np.zeros(len(b))]
    n_comparisons = len(a) * len(b)
    if scipy_default:
        return from_scipy("auto", _SCIPY)
    if is_large(in_a, values):
        return from_scipy("asymptotic", _NORMAL)
    if len(np.unique(values)) == len(values) and n_comparisons <= _MOST_COMPARISONS:
        return from_scipy("exact", "exact")
    ranks = centred_ranks(values)
    sums = _null_rank_sums(ranks, np.array([len(a), len(b)]), seed)
    null = NullDistribution(sums.values[:, 0], sums.exact)
    excess = float(ranks @ in_a)  # of U over its mean
    return RankTest(excess + n_comparisons / 2, null.p_value(excess, alternative), null.method)


def _null_rank_sums(ranks: Floats, sizes: Ints, seed: int) -> NullDistribution:
    """Each level's sum of ranks [arrangements, levels], when levels of these `sizes` are alike."""
    ranks = np.sort(ranks)
    starts = sizes.cumsum() - sizes
    levels = np.repeat(np.arange(len(sizes), dtype=float), sizes)

    def of_ranks(arranged: Floats) -> Floats:
        return np.add.reduceat(arranged, starts, axis=1)

    def of_levels(arranged: Floats) -> Floats:
        return np.column_stack([(arranged == level) @ ranks for level in range(len(sizes))])

    if n_arrangements(levels) <= min(n_arrangements(ranks), MAX_ENUMERATED):
        return permutation_null([Shuffled(levels, of_levels)], seed)
    return permutation_null([Shuffled(ranks, of_ranks)], seed)


# Paired samples, given as differences that are not 0


def signed_rank_test(
    differences: Floats, alternative: Alternative, *, scipy_default: bool
) -> RankTest:
    """Wilcoxon's W. With ties SciPy is exact only up to 13 pairs, so the chances are ours."""
    if scipy_default:
        w, p_value = scipy.stats.wilcoxon(differences, alternative=alternative)
        return RankTest(w, p_value, _SCIPY)
    w, p_value = scipy.stats.wilcoxon(differences, alternative=alternative, method="asymptotic")
    if len(differences) > _MOST_EXACT:
        return RankTest(w, p_value, _NORMAL)
    ranks = scipy.stats.rankdata(np.abs(differences))
    chances = signed_rank_chances(ranks)
    observed = int(2 * ranks[differences > 0].sum())  # in halves, as the chances are
    less = chances[: observed + 1].sum()
    greater = chances[observed:].sum()
    tails = {"less": less, "greater": greater, "two-sided": min(1, 2 * min(less, greater))}
    return RankTest(w, tails[alternative], "exact")


def matched_rank_biserial(differences: Floats) -> Floats:
    """Along the last axis, the positive differences' share of the ranks less the negative ones'."""
    ranks = scipy.stats.rankdata(np.abs(differences), axis=-1)
    return np.asarray((np.sign(differences) * ranks).sum(-1) / ranks.sum(-1))


def matched_rank_biserial_interval(differences: Floats, conf_level: float, seed: int) -> Interval:
    """A percentile bootstrap over the pairs."""
    random = np.random.default_rng(seed)
    resampled = [
        matched_rank_biserial(random.choice(differences, (_RESAMPLES_AT_ONCE, len(differences))))
        for _ in range(_N_RESAMPLES // _RESAMPLES_AT_ONCE)
    ]
    estimate = float(matched_rank_biserial(differences))
    return percentile_interval(estimate, np.concatenate(resampled), conf_level)


# A trend along ordered levels


def somers_trend(level: Floats, values: Floats, seed: int) -> tuple[Fit, RankTest]:
    """Somers' D with its jackknifed error, and the Jonckheere-Terpstra test, whose statistic is z.

    SciPy's `somersd` gives neither an error nor this test.
    """
    # For each unit: its pairs that rise less those that fall, and its pairs with another level.
    rises = np.array(
        [np.sign(level - a) @ np.sign(values - b) for a, b in zip(level, values, strict=True)]
    )
    pairs = np.array([np.count_nonzero(level != a) for a in level])
    # Each pair is counted from both its ends.
    left_out = (rises.sum() - 2 * rises) / (pairs.sum() - 2 * pairs)
    fit = jackknife(rises.sum() / pairs.sum(), left_out)
    excess = rises.sum() / 2

    z = excess / np.sqrt(_variance_of_rises(level, values))
    if is_large(level, values):
        return fit, _normal_test(z)
    null = permutation_null([_shuffled_trend(level, values)], seed)
    return fit, RankTest(z, null.p_value(excess, "two-sided"), null.method)


def _variance_of_rises(level: Floats, values: Floats) -> float:
    """Kendall's variance of rising less falling pairs under shuffling, with ties on both sides."""
    n = float(len(values))
    t, u = (np.unique(side, return_counts=True)[1].astype(float) for side in (level, values))
    untied = n * (n - 1) * (2 * n + 5) - sum(c @ ((c - 1) * (2 * c + 5)) for c in (t, u))
    pairs = (t @ (t - 1)) * (u @ (u - 1)) / (2 * n * (n - 1))
    triples = (t @ ((t - 1) * (t - 2))) * (u @ ((u - 1) * (u - 2))) / (9 * n * (n - 1) * (n - 2))
    return float(untied / 18 + pairs + triples)


def _shuffled_trend(level: Floats, values: Floats) -> Shuffled:
    """Rising less falling pairs. That is symmetric, so the side with fewer arrangements moves."""
    sides = np.sort([level, values])
    moved, fixed = sorted(sides, key=lambda side: (n_arrangements(side), len(set(side))))
    n_below = np.searchsorted(fixed, fixed)
    n_not_above = np.searchsorted(fixed, fixed, "right")

    def statistic(arranged: Floats) -> Floats:
        total = np.zeros(len(arranged))
        for value in np.unique(moved)[1:]:
            # lower[:, i] counts what is below `value` in the first i places.
            lower = np.pad((arranged < value).cumsum(1, np.int32), [(0, 0), (1, 0)])
            rising = lower[:, n_below]
            falling = lower[:, -1:] - lower[:, n_not_above]
            total += ((arranged == value) * (rising - falling)).sum(1)
        return total

    return Shuffled(moved, statistic)


# The concordance of measures that rank the same items. `scores` are [measures, items].


def concordance(scores: Floats, seed: int, *, approximate: bool) -> tuple[float, RankTest]:
    """Kendall's W and its test, whose statistic is Friedman's."""
    measure, item = np.indices(scores.shape).reshape(2, -1)
    with unrounded_pingouin() as pingouin:
        import pandas as pd

        # In long form, since pingouin refuses a wide table of two measures.
        table = pd.DataFrame({"measure": measure, "item": item, "score": scores.ravel()})
        friedman = pingouin.friedman(table, dv="score", within="item", subject="measure")
    w, q, p_value = (float(friedman[name].item()) for name in ("W", "Q", "p_unc"))
    if approximate or scores.shape[1] > _MOST_EXACT:
        return w, RankTest(q, p_value, _CHI_SQUARED)

    # Relabelling the items changes nothing, so one measure can stay as it is.
    ranks = centred_ranks(scores)
    others = permutation_null([Shuffled(row, np.asarray) for row in ranks[1:]], seed)
    null = NullDistribution(np.square(ranks[0] + others.values).sum(1), others.exact)
    return w, RankTest(q, null.p_value(np.square(ranks.sum(0)).sum(), "greater"), null.method)


def concordance_interval(w: float, scores: Floats, conf_level: float, seed: int) -> Interval:
    """A percentile bootstrap over measures.

    W is the squared length of their mean ranks, over the mean of their own squared lengths.
    """
    ranks = centred_ranks(scores)
    with_lengths = np.c_[ranks, np.square(ranks).sum(1)]
    means = resampled_means(with_lengths, np.random.default_rng(seed), _N_RESAMPLES)
    mean_ranks, mean_length = means[:, :-1], means[:, -1]
    varies = mean_length > 0
    resampled = np.square(mean_ranks[varies]).sum(1) / mean_length[varies]
    return percentile_interval(w, np.minimum(resampled, 1), conf_level)


# Spearman's correlation. A sample is [2, units], and there is one for each stratum.


def spearman_rho(sample: Floats) -> float:
    """Rounded, so that a perfect correlation is 1 on every processor."""
    x, y = _unit_ranks(sample)
    return round(float(x @ y), 14)


def mean_spearman(samples: list[Floats], seed: int) -> tuple[float, RankTest]:
    """The mean correlation and its test, which permutes within strata and whose statistic is z."""
    total = sum(map(spearman_rho, samples))
    sizes = np.array([sample.shape[1] for sample in samples])
    rho = total / len(samples)
    # Shuffled, a correlation's variance is 1 / (n - 1).
    z = total / np.sqrt(np.sum(1 / (sizes - 1)))
    if all(is_large(*sample) for sample in samples):
        return rho, _normal_test(z)
    null = permutation_null([_shuffled_correlation(sample) for sample in samples], seed)
    return rho, RankTest(z, null.p_value(total, "two-sided"), null.method)


def spearman_interval(rho: float, sizes: Ints, conf_level: float) -> Interval:
    """Bonett and Wright's interval on Fisher's z scale, for a mean over strata of these `sizes`."""
    spread = np.sqrt((1 + rho**2 / 2) * np.sum(1 / (sizes - 3))) / len(sizes)
    low, high = np.tanh(np.arctanh(rho) + spread * np.array(scipy.stats.norm.interval(conf_level)))
    return Interval(rho, low, high)


def _unit_ranks(sample: Floats) -> Floats:
    """Both measures' ranks, centred and of length 1, so that their inner product is Spearman's."""
    ranks = centred_ranks(sample)
    return np.asarray(ranks / np.linalg.norm(ranks, axis=1, keepdims=True))


def _shuffled_correlation(sample: Floats) -> Shuffled:
    """The measure with fewer arrangements moves. Sorting makes the order of x and y irrelevant."""
    sides = np.sort(_unit_ranks(sample))
    moved, fixed = sorted(sides, key=lambda side: (n_arrangements(side), side.tolist()))
    return Shuffled(moved, lambda arranged: arranged @ fixed)
