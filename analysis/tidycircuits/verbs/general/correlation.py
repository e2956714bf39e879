"""Rank correlations that do not pool across strata such as models."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
import polars as pl
from scipy import stats
from scipy.cluster import hierarchy

from tidycircuits.core.caveats import reconciled
from tidycircuits.core.frames import NOISE, Frame, Names, Row, names
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.exact import Shuffled, is_large, n_arrangements, permutation_null
from tidycircuits.verbs.general.samples import apply, attempt, need, single
from tidycircuits.verbs.general.units import (
    LEAST_DRAWS,
    TOO_FEW_DRAWS,
    draw_codes,
    means_within,
    shared_draws,
)

_PAIR = {"x": pl.String, "y": pl.String}


def spearman(
    data: Frame,
    x: str,
    y: str,
    *,
    strata: str | None = None,
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Spearman's correlation of `x` and `y`, or its mean within the levels of `strata`.

    Pooled over models, two unrelated measures look related 62% of the time: pass strata="model".
    If either has one value per draw, the other is averaged within draws, which are then the unit.
    The p-value permutes the units within strata.
    """
    return apply(
        data,
        single(lambda part: _Measures(part, strata).correlate(x, y, conf_level, seed)),
        values=[x, y],
        labels=[strata],
        unit=unit,
        by=by,
        constants={"term": f"{x} with {y}", "conf_level": conf_level},
    )


def simpson_scan(
    data: Frame,
    x: Sequence[str],
    y: Sequence[str],
    *,
    strata: str = "model",
    unit: Names = None,
    by: Names = None,
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """For each of `x` with each of `y`, the correlation within `strata` beside the `pooled` one.

    Where the pooled one exceeds 0.1 in size, `flag` is `reversal` if their signs differ, or else
    `attenuation` if the one within is under half of it. Flags describe and do not test: they
    appear for most pairs of unrelated measures that vary with the model. The p-value tests.

    A pair needs two strata that have both measures. Units are those of `spearman`, but
    `as_published` counts every row, also of a measure that has one value per draw.
    """
    x, y = names(x), names(y)

    def compute(part: pl.DataFrame) -> Iterator[Row]:
        if part[strata].n_unique() < 2:
            yield {"reason": f"{strata} has only one level, so nothing is pooled"}
            return
        measures = _Measures(part, strata, every_row=as_published)
        for a, b in product(x, y):
            yield attempt(scan, measures, a, b) | {"x": a, "y": b}

    def scan(measures: _Measures, a: str, b: str) -> Row:
        samples, _ = measures.pairs(a, b)
        need(len(samples) > 1, f"needs both measures in two levels of {strata}")
        row = attempt(measures.correlate, a, b, conf_level, seed)
        if not _is_usable(together := np.hstack(samples)):
            return row
        pooled = _rho(_scores(together))
        flag = _flag(row["estimate"], pooled) if "estimate" in row else None
        return row | {"pooled": pooled, "flag": flag}

    return apply(
        data,
        compute,
        values=[*x, *y],
        labels=[strata],
        unit=unit,
        by=by,
        constants={"term": "within", "conf_level": conf_level},
        inner=_PAIR,
        extra={"pooled": pl.Float64, "flag": pl.String},
        complete=False,
    )


def cluster_metrics(
    data: Frame,
    values: Sequence[str],
    *,
    strata: str | None = "model",
    unit: Names = None,
    by: Names = None,
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The correlation of every two measures within `strata`, in an order that shows clusters.

    The order is that of average linkage on 1 - |correlation|. Units are those of `spearman`, and a
    measure with one value per draw needs five draws. `as_published` pools the strata, and counts
    every row.
    """
    strata = None if as_published else strata
    values = list(dict.fromkeys(names(values)))

    def compute(part: pl.DataFrame) -> Iterator[Row]:
        if len(values) < 2:
            yield {"reason": "needs two measures"}
            return
        measures = _Measures(part, strata, every_row=as_published)
        found = {
            frozenset(pair): attempt(measures.correlate, *pair, conf_level, seed)
            for pair in combinations(values, 2)
        }
        for pair, row in found.items():  # these would be ±1 by chance, and decide the order
            if row.get("unit") == "draw" and row["n"] < LEAST_DRAWS:
                found[pair] = {"n": row["n"], "unit": "draw", "reason": TOO_FEW_DRAWS}
        distances = [max(1 - abs(row.get("estimate", 0)), 0) for row in found.values()]
        order = [values[i] for i in hierarchy.leaves_list(hierarchy.linkage(distances, "average"))]
        for a, b in combinations(order, 2):
            yield found[frozenset((a, b))] | {"x": a, "y": b}

    return apply(
        data,
        compute,
        values=values,
        labels=[strata],
        unit=unit,
        by=by,
        constants={"term": "correlation", "conf_level": conf_level},
        inner=_PAIR,
        complete=False,
    )


class _Measures:
    """The columns of one group of rows, to be correlated two at a time."""

    def __init__(self, part: pl.DataFrame, strata: str | None, every_row: bool = False) -> None:
        self._part = part
        self._strata = part[strata].rank("dense").to_numpy() if strata else np.zeros(len(part))
        self._draws = [] if every_row else draw_codes(part, strata)

    def pairs(self, x: str, y: str) -> tuple[list[Floats], bool]:
        """Per stratum, the units [2, n] that have both measures; and whether those are draws."""
        both = np.array([self._part[x].to_numpy(), self._part[y].to_numpy()])
        known = np.isfinite(both).all(0)
        both, strata = both[:, known], self._strata[known]
        draws = shared_draws([codes[known] for codes in self._draws], *both)
        samples = []
        for stratum in np.unique(strata):
            sample = both[:, strata == stratum]
            if draws is not None:
                sample = np.array([means_within(v, draws[strata == stratum]) for v in sample])
            samples.append(sample)
        return samples, draws is not None

    def correlate(self, x: str, y: str, conf_level: float, seed: int) -> Row:
        samples, of_draws = self.pairs(x, y)
        samples = list(filter(_is_usable, samples))
        need(samples, f"needs three {'draws' if of_draws else 'units'} in which both measures vary")
        row = _correlate(samples, conf_level, seed)
        return row | {"unit": "draw"} if of_draws else row


def _is_usable(sample: Floats) -> bool:
    return sample.shape[1] > 2 and bool(np.ptp(sample, axis=1).all())


def _flag(within: float, pooled: float) -> str:
    if abs(pooled) <= 0.1 + NOISE:
        return "none"
    if within * pooled < -NOISE:
        return "reversal"
    return "attenuation" if abs(within) < abs(pooled) / 2 - NOISE else "none"


def _scores(sample: Floats) -> Floats:
    """Both measures' ranks, centred and of length 1, so that their inner product is Spearman's."""
    centred = stats.rankdata(sample, axis=1) - (sample.shape[1] + 1) / 2
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True))


def _rho(scores: Floats) -> float:
    """Rounded, so that a perfect correlation is 1 on every processor."""
    return round(float(scores[0] @ scores[1]), 14)


def _shuffled(scores: Floats) -> Shuffled:
    """The measure with fewer arrangements moves. Sorting makes the order of x and y irrelevant."""
    moved, fixed = sorted(np.sort(scores), key=lambda v: (n_arrangements(v), v.tolist()))
    return Shuffled(moved, lambda arranged: arranged @ fixed)


def _correlate(samples: list[Floats], conf_level: float, seed: int) -> Row:
    """The statistic is z. The interval is Bonett and Wright's on Fisher's z scale."""
    scores = [_scores(sample) for sample in samples]
    total = sum(map(_rho, scores))
    sizes = np.array([sample.shape[1] for sample in samples])
    rho, z = total / len(sizes), total / np.sqrt(np.sum(1 / (sizes - 1)))
    if all(is_large(*sample) for sample in samples):
        p_value, how = 2 * stats.norm.sf(abs(z)), "normal approximation"
    else:
        null = permutation_null([_shuffled(each) for each in scores], seed)
        p_value, how = null.two_sided(total), null.method
    row: Row = {"n": sizes.sum(), "estimate": rho, "statistic": z, "p_value": p_value}
    name = "Spearman, mean within strata" if len(sizes) > 1 else "Spearman"
    row["method"] = f"{name}, {how}; Fisher's z interval"
    if sizes.min() < 4 or abs(rho) > 1 - NOISE:
        return row | {"reason": "an interval needs four units and an imperfect correlation"}
    spread = np.sqrt((1 + rho**2 / 2) * np.sum(1 / (sizes - 3))) / len(sizes)
    low, high = np.tanh(np.arctanh(rho) + spread * np.array(stats.norm.interval(conf_level)))
    return reconciled(row | {"conf_low": low, "conf_high": high}, conf_level)
