"""Rank tests, each with an effect size and its interval."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.frames import Frame, Names, Row, check_choice, names, require
from tidycircuits.inference.effects import rank_biserial
from tidycircuits.inference.resampling import (
    Floats,
    bounded,
    jackknife,
    percentile_interval,
    resampled_means,
    share_interval,
    t_interval,
)
from tidycircuits.inference.verbs import (
    CONTRAST,
    Alternative,
    apply,
    contrasts,
    differences,
    need,
    single,
)

CONSTANT = "degenerate: the values do not vary"


def kruskal_wallis(
    data: Frame,
    value: str,
    *,
    group: str,
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Do the levels of `group` differ in `value`? The statistic is the tie-corrected H.

    The estimate is the share of rank variance explained, (H - k + 1) / (n - k) and at least 0.
    """

    def compute(part: pl.DataFrame) -> Row:
        samples = [level[value].to_numpy() for level in part.partition_by(group)]
        k, n = len(samples), len(part)
        need(1 < k < n, "needs two levels, and more units than levels")
        need(part[value].n_unique() > 1, CONSTANT)
        h, p_value = stats.kruskal(*samples)
        interval = {}
        if (within := n - 1 - h) > 1e-9:
            interval = share_interval(h / (k - 1) / (within / (n - k)), k - 1, n - k, n, conf_level)
        return interval | {
            "n": n,
            "estimate": max(0, (h - k + 1) / (n - k)),
            "statistic": h,
            "p_value": p_value,
            "reason": None if interval else "degenerate: nothing varies within levels",
        }

    constants = {"term": value, "conf_level": conf_level, "method": "Kruskal-Wallis"}
    return apply(
        data, single(compute), values=[value], labels=[group], unit=unit, by=by, constants=constants
    )


def mann_whitney(
    data: Frame,
    value: str,
    *,
    group: str,
    levels: Sequence[Any] | None = None,
    alternative: Alternative = "two-sided",
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The rank-biserial correlation of a `level` against a `reference`, for every two levels.

    It is +1 when every value of the level is the larger. The statistic is U.
    """
    check_choice("alternative", alternative, get_args(Alternative))

    def compute(first: pl.DataFrame, second: pl.DataFrame) -> Row:
        a, b = first[value].to_numpy(), second[value].to_numpy()
        need(np.ptp(np.r_[a, b]), CONSTANT)
        u, p_value = stats.mannwhitneyu(a, b, alternative=alternative)
        return rank_biserial(a, b, conf_level) | {"statistic": u, "p_value": p_value}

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


def wilcoxon(
    data: Frame,
    value: str,
    *,
    group: str,
    unit: str,
    levels: Sequence[Any] | None = None,
    alternative: Alternative = "two-sided",
    by: Names = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The signed-rank test of a `level` minus a `reference`, paired by `unit`; zeros are dropped.

    The estimate is the matched rank-biserial correlation, with a bootstrap interval.
    """
    check_choice("alternative", alternative, get_args(Alternative))

    def correlation(x: Floats, axis: int = -1) -> Floats:
        ranks = stats.rankdata(np.abs(x), axis=axis)
        return np.asarray((np.sign(x) * ranks).sum(axis) / ranks.sum(axis))

    def compute(first: pl.DataFrame, second: pl.DataFrame) -> Row:
        x = differences(first, second, value, unit)
        x = np.round(x / (np.abs(x).max() or 1), 12)  # so that equal differences tie
        need(len(x := x[x != 0]), "degenerate: every difference is 0")
        w, p_value = stats.wilcoxon(x, alternative=alternative)
        row: Row = {
            "n": len(x),
            "estimate": float(correlation(x)),
            "statistic": w,
            "p_value": p_value,
        }
        if abs(row["estimate"]) == 1:
            return row | {"reason": "every difference has one sign, so the resamples do not vary"}
        random = np.random.default_rng(seed)
        resampled = np.concatenate(
            [correlation(random.choice(x, (100, len(x)))) for _ in range(20)]
        )
        return row | percentile_interval(row["estimate"], resampled, conf_level)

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


def jonckheere(
    data: Frame,
    value: str,
    *,
    order: str = "rank",
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The Jonckheere-Terpstra test of a trend in `value` along `order`; the statistic is z.

    The estimate is Somers' D: the share of pairs from different levels that rise, less the share
    that fall. Its interval is jackknifed. Rows without an `order` are left out.
    """

    def compute(part: pl.DataFrame) -> Row:
        level, x = part[order].to_numpy(), part[value].to_numpy()
        need(np.ptp(level) and len(x) > 2, f"needs two levels of {order}, and three units")
        need(np.ptp(x), CONSTANT)
        rises = np.array(
            [np.sign(level - a) @ np.sign(x - b) for a, b in zip(level, x, strict=True)]
        )
        pairs = np.array([np.count_nonzero(level != a) for a in level])
        left_out = (rises.sum() - 2 * rises) / (pairs.sum() - 2 * pairs)
        fit = jackknife(rises.sum() / pairs.sum(), left_out)
        # The test is Kendall's between level and value, which also corrects for ties.
        p_value = stats.kendalltau(level, x, method="asymptotic").pvalue
        return bounded(t_interval(*fit, conf_level), -1, 1) | {
            "n": len(x),
            "statistic": np.sign(fit.estimate) * stats.norm.isf(p_value / 2),
            "p_value": p_value,
            "reason": None if fit.std_error > 1e-12 else "degenerate: the interval has no width",
        }

    constants = {"term": value, "conf_level": conf_level, "method": "Jonckheere-Terpstra"}
    require(data, finite=[order])
    return apply(
        data, single(compute), values=[value], labels=[order], unit=unit, by=by, constants=constants
    )


def kendall_w(
    data: Frame,
    values: Sequence[str],
    *,
    item: str = "condition",
    by: Names = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """How far several measures agree in ranking the `item`s by their means: Kendall's W, 0 to 1.

    The unit is the measure, and the interval a bootstrap over measures. Friedman's p-value takes
    them as independent; measures that are computed from one another agree for that reason alone.
    Directions are not aligned, so negate a measure for which less is better.
    """

    def compute(part: pl.DataFrame) -> Row:
        ranks = stats.rankdata(part.select(values).to_numpy().T.round(12), axis=1)
        centred = ranks - ranks.mean()
        (m, n), spread = ranks.shape, np.square(centred).sum(1)
        need(m > 1 and n > 1, "needs two measures and two items")
        need(spread.any(), CONSTANT)
        w = np.square(centred.mean(0)).sum() / spread.mean()
        means = resampled_means(np.c_[centred, spread], np.random.default_rng(seed), 2_000)
        means = means[means[:, -1] > 0]
        resampled = np.square(means[:, :-1]).sum(1) / means[:, -1]
        chi2 = m * (n - 1) * w
        row = {"n": m, "statistic": chi2, "p_value": stats.chi2.sf(chi2, n - 1)}
        return percentile_interval(w, resampled, conf_level) | row

    constants = {"term": "concordance", "conf_level": conf_level, "unit": "measure"}
    constants["method"] = "Kendall's W, Friedman test"
    return apply(data, single(compute), values=names(values), unit=item, by=by, constants=constants)
