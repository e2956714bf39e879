"""How much better a circuit does on its own condition than other circuits do on the same prompts.

Every function takes complete results `values` [draw, circuit's condition, test condition], in which
higher is better.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.intervals import Fit, Interval, t_interval
from tidycircuits.stats.resampling import all_orders, n_relabellings, relabellings, upper_tail
from tidycircuits_schemas.kinds.design_limits import ALPHA

EQUIVALENCE_LEVEL = 1 - 2 * ALPHA  # two one-sided tests
_MAX_SUMMED = 2_000_000  # labellings, which are cheap here


class Bounds(NamedTuple):
    """The ends of an interval that is known to have them."""

    low: float
    high: float

    @property
    def furthest(self) -> float:
        """How far from 0 the interval goes."""
        return max(-self.low, self.high)


def own_and_cross(values: Floats) -> tuple[Floats, Floats]:
    """Per [draw, test condition], its own circuit's result and the mean of the other circuits'."""
    own = values.diagonal(axis1=1, axis2=2)
    return own, (values.sum(1) - own) / (values.shape[1] - 1)


def advantages(values: Floats) -> Floats:
    """Per [draw, test condition], own minus cross."""
    own, cross = own_and_cross(values)
    return own - cross


def advantage_fit(values: Floats) -> Fit:
    """The mean advantage.

    Its error comes from how the diagonal varies over draws, once each circuit's overall quality and
    each test set's difficulty are taken out.
    """
    n_draws, k, _ = values.shape
    estimate = float(advantages(values).mean())
    if n_draws < 2:
        return Fit(estimate, np.nan, 0)
    centred = values - values.mean(1, keepdims=True)
    centred -= centred.mean(2, keepdims=True)
    diagonal = k / (k - 1) * centred.diagonal(axis1=1, axis2=2)  # centring shrank it by as much
    variance = diagonal.var(0, ddof=1).mean()
    # Satterthwaite's degrees of freedom for the mean of k variances. Centring gives any two entries
    # of the diagonal a correlation r of (k - 1)^-2, so the design effect is 1 + (k - 1) r².
    design_effect = 1 + (k - 1) ** -3
    df = (n_draws - 1) * k / design_effect
    return Fit(estimate, np.sqrt(variance / (n_draws * (k - 1))), df)


def worst_condition(values: Floats) -> tuple[int, Fit]:
    """The test condition whose advantage is furthest from 0, with an error pooled over all."""
    n_draws, k, _ = values.shape
    advantage = advantages(values)
    worst = int(np.abs(advantage.mean(0)).argmax())
    if n_draws < 2:
        return worst, Fit(advantage[0, worst], np.nan, 0)
    std_error = np.sqrt(advantage.var(0, ddof=1).mean() / n_draws)
    # Two conditions' advantages compare the same two circuits, so they count as one.
    n_independent = k if k > 2 else 1
    return worst, Fit(advantage[:, worst].mean(), std_error, (n_draws - 1) * n_independent)


def worst_bound(values: Floats) -> tuple[int, float]:
    """That condition, and how far from 0 its advantage may be. Needs two draws."""
    worst, fit = worst_condition(values)
    return worst, t_bounds(fit, EQUIVALENCE_LEVEL).furthest


def t_bounds(fit: Fit, conf_level: float) -> Bounds:
    """The t interval of a fit that has degrees of freedom."""
    interval = t_interval(*fit, conf_level)
    assert interval.low is not None and interval.high is not None
    return Bounds(interval.low, interval.high)


def least_margin(advantage: Bounds, worst: float) -> float:
    """The smallest margin that holds the advantage's interval, and half the `worst_bound`."""
    return max(advantage.furthest, worst / 2)


def interchange_test(values: Floats, seed: int) -> tuple[float, float]:
    """The p-value from permuting circuits within draws, and the least that it can be."""
    n_draws, k, _ = values.shape
    n_labellings = n_relabellings([k] * n_draws)
    tests = np.arange(k)
    exact = n_labellings <= _MAX_SUMMED
    if exact:  # the statistic is a sum over draws
        traces = values[:, all_orders(k), tests].sum(2)  # [draw, order]
        null = reduce(np.add.outer, traces)
    else:
        orders, _ = relabellings([k] * n_draws, limit=0, seed=seed)
        sampled = [draw[order, tests].sum(1) for draw, order in zip(values, orders, strict=True)]
        null = np.sum(sampled, axis=0)
    observed = values.trace(axis1=1, axis2=2).sum()
    return upper_tail(null, observed, exact=exact), 1 / n_labellings


def fieller(top: Floats, bottom: Floats, conf_level: float) -> Interval:
    """The ratio of two paired means. It has no interval where that would be unbounded."""
    n = len(top)
    ratio = top.mean() / bottom.mean()
    if n < 2:
        return Interval(ratio)
    t = special.stdtrit(n - 1, (1 + conf_level) / 2)
    # Fieller's quadratic is solved for the distance from the ratio, which rounding cannot make up
    # where nothing varies.
    covariance = np.cov(top - ratio * bottom, bottom) / n * t**2
    leading = bottom.mean() ** 2 - covariance[1, 1]
    if leading <= 0:
        return Interval(ratio)
    root = np.sqrt(covariance[0, 1] ** 2 + leading * covariance[0, 0])
    low = ratio - (covariance[0, 1] + root) / leading
    high = ratio - (covariance[0, 1] - root) / leading
    return Interval(ratio, low, high)
