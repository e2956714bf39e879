"""Effect sizes, tests of equivalence, and bounds on a share."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads a subpackage only when it is used

from tidycircuits.stats.arrays import TIE, Floats, Ints
from tidycircuits.stats.intervals import Interval, t_interval
from tidycircuits.stats.libraries import quietly, unrounded_pingouin


def cohens_d(a: Floats, b: Floats, conf_level: float) -> Interval:
    """With the pooled sample SD, and a t interval from Hedges and Olkin's standard error.

    pingouin's `compute_esci` gives no standard error, and another interval if `b` is one value.
    """
    with unrounded_pingouin() as pingouin:
        if len(a) > 1:
            d = pingouin.compute_effsize(a, b, eftype="cohen")
        else:  # pingouin takes a single value only as its second sample
            d = -pingouin.compute_effsize(b, a, eftype="cohen")
    n = len(a) + len(b)
    std_error = np.sqrt(1 / len(a) + 1 / len(b) + d**2 / (2 * n))
    return t_interval(d, std_error, n - 2, conf_level)


def common_language_effect(a: Floats, b: Floats, conf_level: float) -> Interval:
    """The chance that a value of `a` exceeds one of `b`, with ties counting half."""
    return Interval(*_chance_of_exceeding(a, b, conf_level))


def rank_biserial(a: Floats, b: Floats, conf_level: float) -> Interval:
    """The common-language effect, stretched to run from -1 to 1."""
    return Interval(*(2 * chance - 1 for chance in _chance_of_exceeding(a, b, conf_level)))


def _chance_of_exceeding(a: Floats, b: Floats, conf_level: float) -> tuple[float, float, float]:
    """With Newcombe's score interval, which still has width when the samples do not overlap."""
    with unrounded_pingouin() as pingouin:
        estimate = float(pingouin.compute_effsize(a, b, eftype="CLES"))
    m, n = len(a), len(b)
    z = scipy.stats.norm.ppf((1 + conf_level) / 2)

    def excess(chance: float) -> float:
        """Above 0 where the estimate is more than z standard errors from `chance`."""
        inflation = 1 + ((m + n) / 2 - 1) * ((1 - chance) / (2 - chance) + chance / (1 + chance))
        variance = chance * (1 - chance) * inflation / (m * n)
        return float((estimate - chance) ** 2 - z**2 * variance)

    def bound_towards(end: float) -> float:
        if estimate == end:
            return end
        return float(scipy.optimize.brentq(excess, end, np.clip(estimate, TIE, 1 - TIE)))

    return estimate, bound_towards(0), bound_towards(1)


class EquivalenceTest(NamedTuple):
    """Of two one-sided t tests against a margin, the one with the larger p-value."""

    difference: Interval
    t: float
    p_value: float


def welch_equivalence(a: Floats, b: Floats, margin: float, conf_level: float) -> EquivalenceTest:
    with quietly():
        from statsmodels.stats.weightstats import CompareMeans

        means = CompareMeans.from_data(a, b)
        p_value, (above, below) = means.ttost_ind(-margin, margin, usevar="unequal")
        low, high = means.tconfint_diff(1 - conf_level, usevar="unequal")
        difference = Interval(a.mean() - b.mean(), low, high, means.std_meandiff_separatevar)
    return EquivalenceTest(difference, _weaker_t(above, below), p_value)


def paired_equivalence(differences: Floats, margin: float, conf_level: float) -> EquivalenceTest:
    with quietly():
        from statsmodels.stats.weightstats import DescrStatsW

        sample = DescrStatsW(differences)
        p_value, above, below = sample.ttost_mean(-margin, margin)
        low, high = sample.tconfint_mean(1 - conf_level)
        difference = Interval(differences.mean(), low, high, sample.std_mean)
    return EquivalenceTest(difference, _weaker_t(above, below), p_value)


def _weaker_t(above_lower: Any, below_upper: Any) -> float:
    """Each test is statsmodels' (t, p, df). The t is positive inside the margin."""
    t_lower, *_ = above_lower
    t_upper, *_ = below_upper
    return float(min(t_lower, -t_upper))


def clopper_pearson(hits: Ints, n: Ints, alpha: float) -> tuple[Floats, Floats]:
    """The lower and the upper bound of each share, each one-sided at the level `alpha`."""
    with quietly():
        from statsmodels.stats.proportion import proportion_confint

        low, high = proportion_confint(hits, n, 2 * alpha, method="beta")
    return low, high
