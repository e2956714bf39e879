"""How much better a circuit does on its own condition than other circuits do on the same prompts.

Every function takes complete results `values` [draw, circuit's condition, test condition], in which
higher is better.
"""

from functools import reduce

import numpy as np
from scipy import stats

from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.intervals import Fit
from tidycircuits.stats.resampling import (
    all_orders,
    n_relabellings,
    relabellings,
    t_interval,
    upper_tail,
)
from tidycircuits_schemas.kinds.design_limits import ALPHA

EQUIVALENCE_LEVEL = 1 - 2 * ALPHA  # two one-sided tests
_MAX_SUMMED = 2_000_000  # labellings, which are cheap here


def own_and_cross(values: Floats) -> tuple[Floats, Floats]:
    """Per [draw, test condition], its own circuit's result and the mean of the other circuits'."""
    own = values.diagonal(axis1=1, axis2=2)
    return own, (values.sum(1) - own) / (values.shape[1] - 1)


def advantage_fit(values: Floats) -> Fit:
    """The mean advantage. Its error comes from how the diagonal varies over draws, once each
    circuit's overall quality and each test set's difficulty are taken out."""
    n_draws, k, _ = values.shape
    own, cross = own_and_cross(values)
    estimate = float((own - cross).mean())
    if n_draws < 2:
        return Fit(estimate, np.nan, 0)
    centred = values - values.mean(1, keepdims=True)
    centred -= centred.mean(2, keepdims=True)
    variance = (k / (k - 1) * centred.diagonal(axis1=1, axis2=2)).var(0, ddof=1).mean()
    df = (n_draws - 1) * k / (1 + (k - 1) ** -3)
    return Fit(estimate, np.sqrt(variance / (n_draws * (k - 1))), df)


def worst_condition(values: Floats) -> tuple[int, Fit]:
    """The test condition whose advantage is furthest from 0, with an error pooled over all."""
    n_draws, k, _ = values.shape
    advantage = np.subtract(*own_and_cross(values))
    worst = int(np.abs(advantage.mean(0)).argmax())
    if n_draws < 2:
        return worst, Fit(advantage[0, worst], np.nan, 0)
    std_error = np.sqrt(advantage.var(0, ddof=1).mean() / n_draws)
    return worst, Fit(advantage[:, worst].mean(), std_error, (n_draws - 1) * (k if k > 2 else 1))


def worst_bound(values: Floats) -> tuple[int, float]:
    """That condition, and how far from 0 its advantage may be."""
    worst, fit = worst_condition(values)
    return worst, _reach(t_interval(*fit, EQUIVALENCE_LEVEL))


def least_margin(advantage: dict[str, float], bound: float) -> float:
    """The smallest margin that holds the advantage's interval, and half the worst `bound`."""
    return max(_reach(advantage), bound / 2)


def _reach(interval: dict[str, float]) -> float:
    return max(-interval["conf_low"], interval["conf_high"])


def interchange_test(values: Floats, seed: int) -> tuple[float, float]:
    """The p-value from permuting circuits within draws, and the least that it can be."""
    n_draws, k, _ = values.shape
    count, tests = n_relabellings([k] * n_draws), np.arange(k)
    if exact := count <= _MAX_SUMMED:  # the statistic is a sum over draws
        null = reduce(np.add.outer, values[:, all_orders(k), tests].sum(2))
    else:
        orders = relabellings([k] * n_draws, 0, seed)[0]
        null = np.sum([m[o, tests].sum(1) for m, o in zip(values, orders, strict=True)], axis=0)
    return upper_tail(null, values.trace(axis1=1, axis2=2).sum(), exact=exact), 1 / count


def fieller(top: Floats, bottom: Floats, conf_level: float) -> tuple[float, float]:
    """The interval for the ratio of two paired means; NaN when it is unbounded."""
    n, ratio = len(top), top.mean() / bottom.mean()
    # Solved for the distance from the ratio, which rounding cannot make up where nothing varies.
    v = np.cov(top - ratio * bottom, bottom) / n * stats.t.ppf((1 + conf_level) / 2, n - 1) ** 2
    square = bottom.mean() ** 2 - v[1, 1]
    if square <= 0:
        return np.nan, np.nan
    root = np.sqrt(v[0, 1] ** 2 + square * v[0, 0])
    return ratio - (v[0, 1] + root) / square, ratio - (v[0, 1] - root) / square
