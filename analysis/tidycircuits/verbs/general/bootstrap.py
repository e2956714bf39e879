"""The bootstrap, by cluster and by stratum."""

import warnings
from collections.abc import Callable
from typing import Literal

import numpy as np
import polars as pl
import scipy  # which loads a subpackage only when it is used

from tidycircuits.core.frames import Frame, Names, check_choice, check_resamples
from tidycircuits.core.result import Result
from tidycircuits.stats.arrays import ROUNDING, Floats, Ints
from tidycircuits.stats.intervals import Interval, too_few_to_bootstrap
from tidycircuits.verbs.general.draws import numbered
from tidycircuits.verbs.general.samples import one_row, per_sample

_BATCH = 1_000_000  # resampled units held at once


def bootstrap(
    data: Frame,
    value: str,
    *,
    statistic: Callable[[Floats], float] | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    interval: Literal["percentile", "bca"] = "bca",
    by: Names = None,
    n_resamples: int = 9_999,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """A `statistic` of `value`, by default its mean, with a bootstrap interval: a row per group.

    The unit is the row, or the `cluster`, whose rows are resampled together. Units are resampled
    within each level of `strata`. With fewer than 20 units to a stratum the interval is too
    narrow, and the reason says so; `estimate_mean` is safer there.
    """
    check_choice("interval", interval, ["percentile", "bca"])
    check_resamples(n_resamples)

    def estimate(sample: pl.DataFrame) -> Result:
        unit: Ints = np.arange(len(sample))
        if cluster:
            unit = numbered(sample, [strata, cluster] if strata else [cluster])
        stratum = numbered(sample, [strata]) if strata else np.zeros(len(sample))
        units_by_stratum = [np.unique(unit[stratum == number]) for number in np.unique(stratum)]
        n_units = sum(map(len, units_by_stratum))

        of_units = _statistic_of_units(statistic, sample[value].to_numpy(), unit)
        observed = float(of_units(*units_by_stratum))
        row = Result(n=n_units, estimate=observed)
        if min(map(len, units_by_stratum)) < 2:
            return row.noted("an interval needs two units in every stratum")

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", scipy.stats.DegenerateDataWarning)
            resamples = scipy.stats.bootstrap(
                units_by_stratum,
                of_units,
                n_resamples=n_resamples,
                batch=max(1, _BATCH // n_units),
                vectorized=True,
                confidence_level=conf_level,
                method=interval,
                rng=seed,
            )
        low, high = resamples.confidence_interval
        resampled = resamples.bootstrap_distribution
        if np.ptp(resampled) <= ROUNDING * np.abs(resampled).max() or not high > low:
            return row.noted("degenerate: the resamples do not vary")
        if not low <= observed <= high:
            return row.noted("resampling biases this statistic: its interval misses it")
        row = row.with_interval(Interval(observed, low, high, resamples.standard_error))
        too_few = too_few_to_bootstrap(n_units / len(units_by_stratum))
        if too_few and strata:
            return row.noted(too_few, f"that goes for each {strata}")
        return row.noted(too_few)

    defaults = Result(
        term=value, conf_level=conf_level, method=f"{interval} bootstrap", unit=cluster or "row"
    )
    return per_sample(
        data, one_row(estimate), defaults, values=[value], labels=[strata, cluster], by=by
    )


def _statistic_of_units(
    statistic: Callable[[Floats], float] | None, values: Floats, unit: Ints
) -> Callable[..., Floats]:
    """What SciPy calls with the numbers of the units that it picked, an array for each stratum."""
    sums = np.bincount(unit, values)
    counts = np.bincount(unit)
    values_of_unit = np.split(values[np.argsort(unit, kind="stable")], counts.cumsum()[:-1])

    def of_units(*picks: Ints, axis: int = -1) -> Floats:
        chosen = _side_by_side(picks)
        if statistic is None:
            return np.asarray(sums[chosen].sum(-1) / counts[chosen].sum(-1))

        def of_one_resample(units: Ints) -> float:
            return float(statistic(np.concatenate([values_of_unit[i] for i in units])))

        return np.apply_along_axis(of_one_resample, -1, chosen)

    return of_units


def _side_by_side(picks: tuple[Ints, ...]) -> Ints:
    """BCa's jackknife resamples one stratum at a time, so the others need broadcasting."""
    leading = np.broadcast_shapes(*(pick.shape[:-1] for pick in picks))
    return np.concatenate([np.broadcast_to(p, (*leading, p.shape[-1])) for p in picks], -1)
