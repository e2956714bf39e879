"""Rank tests, each with an effect size and its interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from tidycircuits.core.frames import Frame, Names, names, require
from tidycircuits.core.result import Result, need
from tidycircuits.stats import ranks
from tidycircuits.stats.arrays import TIE, Floats, tied
from tidycircuits.stats.effects import rank_biserial
from tidycircuits.stats.exact import Alternative
from tidycircuits.stats.intervals import too_few_to_bootstrap, variance_share_interval
from tidycircuits.verbs.general.draws import draws_of, numbered, varying_within
from tidycircuits.verbs.general.samples import (
    CONSTANT,
    CONTRAST,
    check_alternative,
    contrasts,
    method_of,
    one_row,
    paired_differences,
    per_sample,
    with_jackknife_interval,
)

_LEAST_SPREAD = 1e-9  # of ranks within levels, in the units of H; less is left over from rounding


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

    A row per `by` group, whose unit is the row, or the `unit`. The estimate is the share of rank
    variance explained, (H - k + 1) / (n - k) and at least 0.
    The p-value permutes the units. `as_published` takes it from the chi-squared distribution.
    """

    def estimate(sample: pl.DataFrame) -> Result:
        values = sample[value].to_numpy()
        n = len(values)
        k = sample[group].n_unique()
        need(1 < k < n, "needs two levels, and more units than levels")
        need(np.ptp(values), CONSTANT)
        level = numbered(sample, [group])
        h, p_value, how = ranks.kruskal_test(level, values, seed, approximate=as_published)
        share = float(np.clip((h - k + 1) / (n - k), 0, 1))
        method = f"Kruskal-Wallis, {how}; two-sided noncentral F interval"
        row = Result(n=n, estimate=share, statistic=h, p_value=p_value, method=method)

        within_levels = n - 1 - h  # H is the ranks' sum of squares between levels, out of n - 1
        if within_levels < _LEAST_SPREAD:
            return row.noted("degenerate: nothing varies within levels")
        f = h / (k - 1) / (within_levels / (n - k))
        row = row.with_interval(variance_share_interval(share, f, k - 1, n - k, n, conf_level))
        return row.holding_estimate("F only approximates ranks").reconciled(conf_level)

    return per_sample(
        data,
        one_row(estimate),
        Result(term=value, conf_level=conf_level, method="Kruskal-Wallis"),
        values=[value],
        labels=[group],
        unit=unit,
        by=by,
        merge_draws=not as_published,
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
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The rank-biserial correlation of a `level` against a `reference`, for every two levels.

    It is +1 when every value of the level is the larger. The statistic is U, and the p-value
    permutes the units. `as_published` takes SciPy's default, which with ties is approximate.
    """
    check_alternative(alternative)

    def compare(first: pl.DataFrame, second: pl.DataFrame) -> Result:
        a, b = first[value].to_numpy(), second[value].to_numpy()
        need(np.ptp(np.r_[a, b]), CONSTANT)
        u, p_value, how = ranks.rank_sum_test(a, b, alternative, seed, scipy_default=as_published)
        method = method_of(f"Mann-Whitney, {how}", alternative, "score interval")
        row = Result(n=len(a) + len(b), statistic=u, p_value=p_value, method=method)
        return row.with_interval(rank_biserial(a, b, conf_level)).reconciled(conf_level)

    return per_sample(
        data,
        contrasts(group, levels, {value: compare}),
        Result(term=value, conf_level=conf_level, method="Mann-Whitney"),
        values=[value],
        labels=[group],
        unit=unit,
        by=by,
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
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The signed-rank test of a `level` minus a `reference`, paired by `unit`; zeros are dropped.

    The estimate is the matched rank-biserial correlation, with a bootstrap interval. The p-value
    is exact up to 200 pairs, with or without ties. `as_published` takes SciPy's default.
    """
    check_alternative(alternative)

    def compare(first: pl.DataFrame, second: pl.DataFrame) -> Result:
        differences = paired_differences(first, second, value, unit)
        scale = np.abs(np.r_[first[value], second[value]]).max()
        sizes = tied(np.abs(differences), scale)  # so that equal differences of either sign tie
        differences = (np.sign(differences) * sizes)[sizes != 0]
        n = len(differences)
        need(n, "degenerate: every difference is 0")
        w, p_value, how = ranks.signed_rank_test(
            differences, alternative, scipy_default=as_published
        )
        correlation = float(ranks.matched_rank_biserial(differences))
        method = method_of(f"Wilcoxon signed-rank, {how}", alternative, "bootstrap interval")
        row = Result(n=n, estimate=correlation, statistic=w, p_value=p_value, method=method)
        if abs(correlation) == 1:
            return row.noted("every difference has one sign, so the resamples do not vary")
        row = row.with_interval(ranks.matched_rank_biserial_interval(differences, conf_level, seed))
        row = row.holding_estimate("resampling biases the correlation")
        return row.noted(too_few_to_bootstrap(n, "pair")).reconciled(conf_level)

    return per_sample(
        data,
        contrasts(group, levels, {value: compare}),
        Result(term=value, conf_level=conf_level, method="Wilcoxon signed-rank"),
        values=[value],
        labels=[group],
        unit=unit,
        by=by,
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
    seed: int = 0,
) -> pl.DataFrame:
    """The Jonckheere-Terpstra test of a trend in `value` along `order`; the statistic is z.

    The estimate is Somers' D: the share of pairs from different levels that rise, less the share
    that fall. Its interval is jackknifed, and the p-value permutes the units. Rows without an
    `order` are left out. A row per `by` group, whose unit is the row, or the `unit`.
    """

    def estimate(sample: pl.DataFrame) -> Result:
        level = sample[order].cast(pl.Float64).to_numpy()
        values = sample[value].to_numpy()
        need(np.ptp(level) and len(values) > 2, f"needs two levels of {order}, and three units")
        need(np.ptp(values), CONSTANT)
        fit, (z, p_value, how) = ranks.somers_trend(level, values, seed)
        method = f"Jonckheere-Terpstra, {how}; jackknife interval"
        row = Result(
            n=len(values), estimate=fit.estimate, statistic=z, p_value=p_value, method=method
        )
        too_few = "an interval needs two units in both levels"
        return with_jackknife_interval(row, fit, conf_level, too_few)

    return per_sample(
        require(data, finite=[order]),
        one_row(estimate),
        Result(term=value, conf_level=conf_level, method="Jonckheere-Terpstra"),
        values=[value],
        labels=[order],
        unit=unit,
        by=by,
    )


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

    def estimate(sample: pl.DataFrame) -> Result:
        means = sample.group_by(item, maintain_order=True).agg(pl.col(dict.fromkeys(values)).mean())
        need(len(values) > 1 and len(means) > 1, "needs two measures and two items")
        scores = {name: tied(means[name].to_numpy()) for name in values}

        def can_rank(measure: str) -> bool:
            if not np.ptp(scores[measure]):
                return False
            # Means of a value per draw differ only where some item lacks a draw.
            draws = draws_of(sample, measure)
            return draws is None or not varying_within(sample, [item], draws)

        kept = [name for name in values if as_published or can_rank(name)]
        need(len(kept) > 1, f"needs two measures that vary with the {item}")
        row = _concordance(np.array([scores[k] for k in kept]), as_published, conf_level, seed)
        if left_out := [name for name in values if name not in kept]:
            return row.noted(f"without {', '.join(left_out)}, which cannot rank the {item}s")
        return row

    return per_sample(
        data,
        one_row(estimate),
        Result(term="concordance", conf_level=conf_level, method="Kendall's W", unit="measure"),
        values=values,
        labels=[item],
        by=by,
        merge_draws=False,
    )


def _concordance(scores: Floats, as_published: bool, conf_level: float, seed: int) -> Result:
    """The row of `kendall_w` for scores [measures, items]."""
    need(np.ptp(scores, axis=1).any(), CONSTANT)
    n = len(scores)
    unrelated = 1 / n  # the mean W of measures that have nothing in common
    w, (q, p_value, how) = ranks.concordance(scores, seed, approximate=as_published)
    method = f"Kendall's W against {unrelated:.3g}, {how}; bootstrap interval"
    row = Result(n=n, estimate=w, statistic=q, p_value=p_value, method=method)
    if w > 1 - TIE:
        return row.noted("degenerate: the measures agree, so the resamples do not vary")
    row = row.with_interval(ranks.concordance_interval(w, scores, conf_level, seed))
    row = row.holding_estimate("a resample repeats measures, which raises W")
    return row.noted(too_few_to_bootstrap(n, "measure")).reconciled(conf_level, null=unrelated)
