"""Rank tests, each with an effect size and its interval."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.caveats import NO_WIDTH, holding_estimate, named, noted, reconciled
from tidycircuits.core.frames import Frame, Names, Row, check_choice, names, require
from tidycircuits.stats.arrays import TIE, Floats, Ints, tied
from tidycircuits.stats.exact import (
    Null,
    Shuffled,
    is_large,
    n_arrangements,
    permutation_null,
    signed_rank_chances,
)
from tidycircuits.stats.intervals import jackknife, too_few_to_bootstrap
from tidycircuits.stats.resampling import (
    MAX_ENUMERATED,
    bounded,
    percentile_interval,
    resampled_means,
    share_interval,
    t_interval,
)
from tidycircuits.verbs.general.effects import rank_biserial
from tidycircuits.verbs.general.samples import (
    CONSTANT,
    CONTRAST,
    Alternative,
    apply,
    contrasts,
    differences,
    need,
    single,
)
from tidycircuits.verbs.general.units import draw_codes, shared_draws, varying_within

_NORMAL = "normal approximation"
_CHI_SQUARED = "chi-squared approximation"
_SCIPY = "SciPy's default method"
_MOST_EXACT = 200  # pairs of a signed-rank test, or items of Kendall's W
_MOST_COMPARISONS = 20_000  # of two samples, for SciPy's exact distribution of U


def kruskal_wallis(
    data: Frame,
    value: str,
    *,
    group: str,
    unit: Names = None,
    by: Names = None,
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Do the levels of `group` differ in `value`? The statistic is the tie-corrected H.

    The estimate is the share of rank variance explained, (H - k + 1) / (n - k) and at least 0.
    The p-value permutes the units. `as_published` takes it from the chi-squared distribution.
    """

    def compute(part: pl.DataFrame) -> Row:
        level, x = part[group].rank("dense").to_numpy() - 1, part[value].to_numpy()
        sizes = np.bincount(level)
        k, n = len(sizes), len(x)
        need(1 < k < n, "needs two levels, and more units than levels")
        need(np.ptp(x), CONSTANT)
        ranks = stats.rankdata(x) - (n + 1) / 2

        def statistic(sums: Floats) -> Floats:
            return np.asarray((n - 1) * (sums**2 / sizes).sum(-1) / (ranks @ ranks))

        h = float(statistic(np.bincount(level, ranks).astype(float)))
        if as_published or is_large(level, x):
            p_value, how = stats.chi2.sf(h, k - 1), _CHI_SQUARED
        else:
            sums = _rank_sums(ranks, sizes, seed)
            null = Null(statistic(sums.values), sums.exact)
            p_value, how = null.upper(h), null.method
        row: Row = {
            "n": n,
            "estimate": np.clip((h - k + 1) / (n - k), 0, 1),
            "statistic": h,
            "p_value": p_value,
            "method": f"Kruskal-Wallis, {how}; two-sided noncentral F interval",
        }
        if (within := n - 1 - h) < 1e-9:
            return row | {"reason": "degenerate: nothing varies within levels"}
        row |= share_interval(h / (k - 1) / (within / (n - k)), k - 1, n - k, n, conf_level)
        return reconciled(holding_estimate(row, "F only approximates ranks"), conf_level)

    constants = {"term": value, "conf_level": conf_level, "method": "Kruskal-Wallis"}
    return apply(
        data,
        single(compute),
        values=[value],
        labels=[group],
        unit=unit,
        by=by,
        constants=constants,
        merge_draws=not as_published,
    )


def _rank_sums(ranks: Floats, sizes: Ints, seed: int) -> Null:
    """Each level's sum of ranks [arrangements, levels], when levels of these `sizes` are alike."""
    ranks, starts = np.sort(ranks), sizes.cumsum() - sizes
    levels = np.repeat(np.arange(len(sizes), dtype=float), sizes)

    def of_ranks(arranged: Floats) -> Floats:
        return np.add.reduceat(arranged, starts, axis=1)

    def of_levels(arranged: Floats) -> Floats:
        return np.column_stack([(arranged == level) @ ranks for level in range(len(sizes))])

    if n_arrangements(levels) <= min(n_arrangements(ranks), MAX_ENUMERATED):
        return permutation_null([Shuffled(levels, of_levels)], seed)
    return permutation_null([Shuffled(ranks, of_ranks)], seed)


def mann_whitney(
    data: Frame,
    value: str,
    *,
    group: str,
    levels: Sequence[Any] | None = None,
    alternative: Alternative = "two-sided",
    unit: Names = None,
    by: Names = None,
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The rank-biserial correlation of a `level` against a `reference`, for every two levels.

    It is +1 when every value of the level is the larger. The statistic is U, and the p-value
    permutes the units. `as_published` takes SciPy's default, which with ties is approximate.
    """
    check_choice("alternative", alternative, get_args(Alternative))

    def compute(first: pl.DataFrame, second: pl.DataFrame) -> Row:
        a, b = first[value].to_numpy(), second[value].to_numpy()
        need(np.ptp(np.r_[a, b]), CONSTANT)
        if as_published:
            u, p_value = stats.mannwhitneyu(a, b, alternative=alternative)
            how = _SCIPY
        else:
            u, p_value, how = _rank_sum_test(a, b, alternative, seed)
        method = named(f"Mann-Whitney, {how}", alternative, "score interval")
        row = {"statistic": u, "p_value": p_value, "method": method}
        return reconciled(rank_biserial(a, b, conf_level) | row, conf_level)

    return apply(
        data,
        contrasts(group, levels, compute),
        values=[value],
        labels=[group],
        unit=unit,
        by=by,
        constants={"term": value, "conf_level": conf_level, "method": "Mann-Whitney"},
        inner=CONTRAST,
    )


def _rank_sum_test(
    a: Floats, b: Floats, alternative: Alternative, seed: int
) -> tuple[float, float, str]:
    """U, its p-value, and how that was found. SciPy's exact distribution allows no ties."""
    x, in_a = np.r_[a, b], np.r_[np.ones(len(a)), np.zeros(len(b))]
    if is_large(in_a, x):
        u, p_value = stats.mannwhitneyu(a, b, alternative=alternative, method="asymptotic")
        return u, p_value, _NORMAL
    if len(np.unique(x)) == len(x) and len(a) * len(b) <= _MOST_COMPARISONS:
        u, p_value = stats.mannwhitneyu(a, b, alternative=alternative, method="exact")
        return u, p_value, "exact"
    ranks = stats.rankdata(x) - (len(x) + 1) / 2
    sign = -1 if alternative == "less" else 1
    sums = _rank_sums(ranks, np.array([len(a), len(b)]), seed)
    null = Null(sign * sums.values[:, 0], sums.exact)
    excess = float(ranks @ in_a)  # of U over its mean
    p_value = null.two_sided(excess) if alternative == "two-sided" else null.upper(sign * excess)
    return excess + len(a) * len(b) / 2, p_value, null.method


def wilcoxon(
    data: Frame,
    value: str,
    *,
    group: str,
    unit: str,
    levels: Sequence[Any] | None = None,
    alternative: Alternative = "two-sided",
    by: Names = None,
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The signed-rank test of a `level` minus a `reference`, paired by `unit`; zeros are dropped.

    The estimate is the matched rank-biserial correlation, with a bootstrap interval. The p-value
    is exact up to 200 pairs, with or without ties. `as_published` takes SciPy's default.
    """
    check_choice("alternative", alternative, get_args(Alternative))

    def correlation(x: Floats, axis: int = -1) -> Floats:
        ranks = stats.rankdata(np.abs(x), axis=axis)
        return np.asarray((np.sign(x) * ranks).sum(axis) / ranks.sum(axis))

    def compute(first: pl.DataFrame, second: pl.DataFrame) -> Row:
        x = differences(first, second, value, unit)
        scale = np.abs(np.r_[first[value], second[value]]).max()
        x = np.sign(x) * tied(np.abs(x), scale)  # so that equal differences of either sign tie
        need(len(x := x[x != 0]), "degenerate: every difference is 0")
        if as_published:
            w, p_value = stats.wilcoxon(x, alternative=alternative)
            how = _SCIPY
        else:
            w, p_value, how = _signed_rank_test(x, alternative)
        row: Row = {
            "n": len(x),
            "estimate": float(correlation(x)),
            "statistic": w,
            "p_value": p_value,
            "method": named(f"Wilcoxon signed-rank, {how}", alternative, "bootstrap interval"),
        }
        if abs(row["estimate"]) == 1:
            return row | {"reason": "every difference has one sign, so the resamples do not vary"}
        random = np.random.default_rng(seed)
        resampled = np.concatenate(
            [correlation(random.choice(x, (100, len(x)))) for _ in range(20)]
        )
        row |= percentile_interval(row["estimate"], resampled, conf_level)
        row = holding_estimate(row, "resampling biases the correlation")
        return reconciled(noted(row, too_few_to_bootstrap(len(x), "pair")), conf_level)

    return apply(
        data,
        contrasts(group, levels, compute),
        values=[value],
        labels=[group],
        unit=unit,
        by=by,
        constants={"term": value, "conf_level": conf_level, "method": "Wilcoxon signed-rank"},
        inner=CONTRAST,
    )


def _signed_rank_test(x: Floats, alternative: Alternative) -> tuple[float, float, str]:
    """W, its p-value, and how that was found. SciPy is exact with ties only up to 13 pairs."""
    w, p_value = stats.wilcoxon(x, alternative=alternative, method="asymptotic")
    if len(x) > _MOST_EXACT:
        return w, p_value, _NORMAL
    ranks = stats.rankdata(np.abs(x))
    chances, observed = signed_rank_chances(ranks), int(2 * ranks[x > 0].sum())
    less, greater = chances[: observed + 1].sum(), chances[observed:].sum()
    tails = {"less": less, "greater": greater, "two-sided": min(1, 2 * min(less, greater))}
    return w, tails[alternative], "exact"


def jonckheere(
    data: Frame,
    value: str,
    *,
    order: str = "rank",
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The Jonckheere-Terpstra test of a trend in `value` along `order`; the statistic is z.

    The estimate is Somers' D: the share of pairs from different levels that rise, less the share
    that fall. Its interval is jackknifed, and the p-value permutes the units. Rows without an
    `order` are left out.
    """

    def compute(part: pl.DataFrame) -> Row:
        level, x = part[order].cast(pl.Float64).to_numpy(), part[value].to_numpy()
        need(np.ptp(level) and len(x) > 2, f"needs two levels of {order}, and three units")
        need(np.ptp(x), CONSTANT)
        rises = np.array(
            [np.sign(level - a) @ np.sign(x - b) for a, b in zip(level, x, strict=True)]
        )
        pairs = np.array([np.count_nonzero(level != a) for a in level])
        left_out = (rises.sum() - 2 * rises) / (pairs.sum() - 2 * pairs)
        fit = jackknife(rises.sum() / pairs.sum(), left_out)
        excess = rises.sum() / 2  # each pair was counted from both its ends
        z = excess / np.sqrt(_variance_of_rises(level, x))
        if is_large(level, x):
            p_value, how = 2 * stats.norm.sf(abs(z)), _NORMAL
        else:
            null = permutation_null([_shuffled_trend(level, x)], seed)
            p_value, how = null.two_sided(excess), null.method
        row: Row = {
            "n": len(x),
            "estimate": fit.estimate,
            "statistic": z,
            "p_value": p_value,
            "method": f"Jonckheere-Terpstra, {how}; jackknife interval",
        }
        if not fit.df:
            return row | {"reason": "an interval needs two units in both levels"}
        if fit.std_error < TIE:
            return row | {"reason": NO_WIDTH}
        return reconciled(row | bounded(t_interval(*fit, conf_level), -1, 1), conf_level)

    constants = {"term": value, "conf_level": conf_level, "method": "Jonckheere-Terpstra"}
    require(data, finite=[order])
    return apply(
        data, single(compute), values=[value], labels=[order], unit=unit, by=by, constants=constants
    )


def _variance_of_rises(level: Floats, x: Floats) -> float:
    """Kendall's variance of rising less falling pairs under shuffling, with ties on both sides."""
    n = float(len(x))
    t, u = (np.unique(v, return_counts=True)[1].astype(float) for v in (level, x))
    untied = n * (n - 1) * (2 * n + 5) - sum(c @ ((c - 1) * (2 * c + 5)) for c in (t, u))
    pairs = (t @ (t - 1)) * (u @ (u - 1)) / (2 * n * (n - 1))
    triples = (t @ ((t - 1) * (t - 2))) * (u @ ((u - 1) * (u - 2))) / (9 * n * (n - 1) * (n - 2))
    return float(untied / 18 + pairs + triples)


def _shuffled_trend(level: Floats, x: Floats) -> Shuffled:
    """Rising less falling pairs. That is symmetric, so the one with fewer arrangements moves."""
    moved, fixed = sorted(np.sort([level, x]), key=lambda v: (n_arrangements(v), len(set(v))))
    before, through = np.searchsorted(fixed, fixed), np.searchsorted(fixed, fixed, "right")

    def statistic(arranged: Floats) -> Floats:
        total = np.zeros(len(arranged))
        for each in np.unique(moved)[1:]:
            # lower[:, i] counts the values below `each` in the first i places.
            lower = np.pad((arranged < each).cumsum(1, np.int32), [(0, 0), (1, 0)])
            rising, falling = lower[:, before], lower[:, -1:] - lower[:, through]
            total += ((arranged == each) * (rising - falling)).sum(1)
        return total

    return Shuffled(moved, statistic)


def kendall_w(
    data: Frame,
    values: Sequence[str],
    *,
    item: str = "condition",
    by: Names = None,
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """How far several measures agree in ranking the `item`s by their means: Kendall's W, 0 to 1.

    The unit is the measure, and the interval a bootstrap over measures. Unrelated ones give a W of
    1 / n. The p-value shuffles each on its own, and so takes them as independent; measures that are
    computed from one another agree for that reason alone. Directions are not aligned, so negate a
    measure for which less is better. One that cannot rank the items is left out.

    `as_published` keeps every measure, and takes Friedman's chi-squared for the p-value.
    """
    values = names(values)

    def can_rank(part: pl.DataFrame, measure: str) -> bool:
        """Means of a value per draw differ only where some item lacks a draw."""
        draws = shared_draws(draw_codes(part), part[measure].to_numpy())
        return draws is None or not varying_within(part, [item], draws)

    def compute(part: pl.DataFrame) -> Row:
        means = part.group_by(item, maintain_order=True).agg(pl.col(dict.fromkeys(values)).mean())
        need(len(values) > 1 and len(means) > 1, "needs two measures and two items")
        columns = [(name, tied(means[name].to_numpy())) for name in values]
        kept = [(k, v) for k, v in columns if as_published or (np.ptp(v) and can_rank(part, k))]
        need(len(kept) > 1, f"needs two measures that vary with the {item}")
        row = _concordance(np.array([v for _, v in kept]), as_published, conf_level, seed)
        left_out = ", ".join(name for name in values if name not in dict(kept))
        return noted(row, left_out and f"without {left_out}, which cannot rank the {item}s")

    constants = {"term": "concordance", "conf_level": conf_level, "unit": "measure"}
    constants["method"] = "Kendall's W"
    return apply(
        data,
        single(compute),
        values=values,
        labels=[item],
        unit=None,
        by=by,
        constants=constants,
        merge_draws=False,
    )


def _concordance(means: Floats, as_published: bool, conf_level: float, seed: int) -> Row:
    """The row of `kendall_w` for means [measures, items]. The statistic is Friedman's."""
    m, n = means.shape
    centred = stats.rankdata(means, axis=1) - (n + 1) / 2
    spread = np.square(centred).sum(1)
    need(spread.any(), CONSTANT)
    w = np.square(centred.mean(0)).sum() / spread.mean()
    chi2 = m * (n - 1) * w
    if as_published or n > _MOST_EXACT:
        p_value, how = stats.chi2.sf(chi2, n - 1), _CHI_SQUARED
    else:  # relabelling the items changes nothing, so one measure can stay as it is
        others = permutation_null([Shuffled(ranks, np.asarray) for ranks in centred[1:]], seed)
        null = Null(np.square(centred[0] + others.values).sum(1), others.exact)
        p_value, how = null.upper(np.square(centred.sum(0)).sum()), null.method
    method = f"Kendall's W against {1 / m:.3g}, {how}; bootstrap interval"
    row: Row = {"n": m, "estimate": w, "statistic": chi2, "p_value": p_value, "method": method}
    if w > 1 - TIE:
        return row | {"reason": "degenerate: the measures agree, so the resamples do not vary"}
    drawn = resampled_means(np.c_[centred, spread], np.random.default_rng(seed), 2_000)
    drawn = drawn[drawn[:, -1] > 0]
    resampled = np.minimum(np.square(drawn[:, :-1]).sum(1) / drawn[:, -1], 1)
    row |= percentile_interval(w, resampled, conf_level)
    row = holding_estimate(row, "a resample repeats measures, which raises W")
    return reconciled(noted(row, too_few_to_bootstrap(m, "measure")), conf_level, null=1 / m)
