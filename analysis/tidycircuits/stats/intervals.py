"""Estimates with their confidence intervals."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.libraries import quietly

# A 95% bootstrap interval for the mean of normal values covers 84% of the time from 5 of them, 91%
# from 15, and 93% from 20.
LEAST_BOOTSTRAPPED = 20


class Interval(NamedTuple):
    """An estimate. The rest is None where the method, or the data, give none."""

    estimate: float
    low: float | None = None
    high: float | None = None
    std_error: float | None = None


class Fit(NamedTuple):
    estimate: float
    std_error: float
    df: float


def t_interval(estimate: float, std_error: float, df: float, conf_level: float) -> Interval:
    """Without degrees of freedom there is only the estimate."""
    if not df > 0:
        return Interval(estimate)
    margin = float(special.stdtrit(df, (1 + conf_level) / 2)) * std_error
    return Interval(estimate, estimate - margin, estimate + margin, std_error)


def mean_interval(values: Floats, conf_level: float) -> Interval:
    """The t interval for the mean of independent values."""
    n = len(values)
    if n < 2:
        return Interval(float(values.mean()))
    std_error = float(values.std(ddof=1)) / math.sqrt(n)
    return t_interval(float(values.mean()), std_error, n - 1, conf_level)


def wilson_interval(hits: int, n: int, conf_level: float) -> Interval:
    """For a share of independent trials."""
    with quietly():
        from statsmodels.stats.proportion import proportion_confint

        low, high = proportion_confint(hits, n, 1 - conf_level, "wilson")
    share = hits / n
    # At 0 and 1, rounding can leave a bound just short of the share.
    return Interval(share, min(low, share), max(high, share))


def percentile_interval(estimate: float, resampled: Floats, conf_level: float) -> Interval:
    low, high = np.quantile(resampled, [(1 - conf_level) / 2, (1 + conf_level) / 2])
    return Interval(estimate, low, high, resampled.std())


def too_few_to_bootstrap(n: float, unit: str = "unit") -> str | None:
    """The warning that a bootstrap interval from `n` units needs, if any."""
    if n >= LEAST_BOOTSTRAPPED:
        return None
    return f"a bootstrap of under {LEAST_BOOTSTRAPPED} {unit}s gives too narrow an interval"


def jackknife(estimate: float, left_out: Floats) -> Fit:
    """A standard error from the estimates that leave out one unit each."""
    if len(left_out) < 2 or not np.isfinite(left_out).all():
        return Fit(estimate, np.nan, 0)
    return Fit(estimate, np.sqrt((len(left_out) - 1) * left_out.var()), len(left_out) - 1)


def variance_share_interval(
    share: float, f: float, df: int, df_error: int, rest: float, conf_level: float
) -> Interval:
    """For a factor's share of variance, from the noncentrality of its F statistic.

    `rest` is all other variation, in units of the error variance, summed over the units. An F
    below 1 is luck, and would shrink the upper bound towards 0, so that bound takes it as 1.
    """

    def noncentrality(f: float, p: float) -> float:
        if special.fdtr(df, df_error, f) <= p:
            return 0.0
        return float(special.ncfdtrinc(df, df_error, p, f))

    low = noncentrality(f, (1 + conf_level) / 2)
    high = noncentrality(max(f, 1), (1 - conf_level) / 2)
    return Interval(share, low / (low + rest), high / (high + rest))
