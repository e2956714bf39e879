"""The bootstrap, by cluster and by stratum."""

import warnings
from collections.abc import Callable
from typing import Literal

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.frames import Frame, Names, Row, check_choice
from tidycircuits.stats.arrays import ROUNDING, Floats, Ints
from tidycircuits.stats.intervals import too_few_to_bootstrap
from tidycircuits.verbs.general.samples import apply, check_resamples, single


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

    def compute(part: pl.DataFrame) -> Row:
        values = part[value].to_numpy()
        keys = [name for name in (strata, cluster) if name]
        unit = (
            part.select(pl.struct(keys).rank("dense") - 1).to_numpy()[:, 0]
            if cluster
            else np.arange(len(part))
        )
        stratum = part[strata].rank("dense").to_numpy() if strata else np.zeros(len(part))
        samples = [np.unique(unit[stratum == s]).astype(np.intp) for s in np.unique(stratum)]
        sums, counts = np.bincount(unit, values), np.bincount(unit)
        members = np.split(values[np.argsort(unit, kind="stable")], counts.cumsum()[:-1])

        def of_units(*picks: Ints, axis: int = -1) -> Floats:
            chosen = _side_by_side(picks)
            if statistic is None:
                return np.asarray(sums[chosen].sum(-1) / counts[chosen].sum(-1))
            return np.apply_along_axis(
                lambda u: float(statistic(np.concatenate([members[i] for i in u]))), -1, chosen
            )

        row: Row = {"n": len(counts), "estimate": float(of_units(*samples))}
        if min(map(len, samples)) < 2:
            return row | {"reason": "an interval needs two units in every stratum"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", stats.DegenerateDataWarning)
            found = stats.bootstrap(
                samples,
                of_units,
                n_resamples=n_resamples,
                batch=max(1, 1_000_000 // len(counts)),
                vectorized=True,
                confidence_level=conf_level,
                method=interval,
                rng=seed,
            )
        low, high = found.confidence_interval
        resampled = found.bootstrap_distribution
        if np.ptp(resampled) <= ROUNDING * np.abs(resampled).max() or not high > low:
            return row | {"reason": "degenerate: the resamples do not vary"}
        if not low <= row["estimate"] <= high:
            return row | {"reason": "resampling biases this statistic: its interval misses it"}
        few = too_few_to_bootstrap(len(counts) / len(samples))
        row["reason"] = f"{few}; that goes for each {strata}" if few and strata else few
        return row | {"std_error": found.standard_error, "conf_low": low, "conf_high": high}

    constants = {"term": value, "conf_level": conf_level, "unit": cluster or "row"}
    return apply(
        data,
        single(compute),
        values=[value],
        labels=[strata, cluster],
        unit=None,
        by=by,
        constants=constants | {"method": f"{interval} bootstrap"},
    )


def _side_by_side(picks: tuple[Ints, ...]) -> Ints:
    """BCa's jackknife resamples one stratum at a time, so the others need broadcasting."""
    leading = np.broadcast_shapes(*(pick.shape[:-1] for pick in picks))
    return np.concatenate([np.broadcast_to(p, (*leading, p.shape[-1])) for p in picks], -1)
