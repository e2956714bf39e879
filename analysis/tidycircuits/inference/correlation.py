"""Rank correlations that do not pool across strata such as models."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
import polars as pl
from scipy import stats
from scipy.cluster import hierarchy

from tidycircuits.frames import Frame, Names, Row, names
from tidycircuits.inference.resampling import Floats
from tidycircuits.inference.verbs import apply, attempt, need, single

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
) -> pl.DataFrame:
    """Spearman's correlation of `x` and `y`, or its mean within the levels of `strata`.

    Pooled over models, two unrelated measures look related 62% of the time: pass strata="model".
    """
    return apply(
        data,
        single(lambda part: _correlate(_samples(part, x, y, strata), conf_level)),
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
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """For each of `x` with each of `y`, the correlation within `strata` beside the `pooled` one.

    Where the pooled one exceeds 0.1 in size, `flag` is `reversal` if their signs differ, or else
    `attenuation` if the one within is under half of it. Flags describe and do not test: they
    appear for most pairs of unrelated measures that vary with the model. The p-value tests.
    """
    x, y = names(x), names(y)

    def compute(part: pl.DataFrame) -> Iterator[Row]:
        for a, b in product(x, y):
            row = attempt(_correlate, _samples(part, a, b, strata), conf_level)
            pooled = attempt(_correlate, _samples(part, a, b, None), conf_level).get("estimate")
            within, flag = row.get("estimate"), None
            if within is not None and pooled is not None:
                flag = "attenuation" if abs(within) < abs(pooled) / 2 else "none"
                flag = "none" if abs(pooled) <= 0.1 else "reversal" if within * pooled < 0 else flag
            yield row | {"x": a, "y": b, "pooled": pooled, "flag": flag}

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
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The correlation of every two measures within `strata`, in an order that shows clusters.

    The order is that of average linkage on 1 - |correlation|. The paper pools: strata=None.
    """
    values = list(dict.fromkeys(names(values)))

    def compute(part: pl.DataFrame) -> Iterator[Row]:
        if len(values) < 2:
            yield {"reason": "needs two measures"}
            return
        found = {
            frozenset(pair): attempt(_correlate, _samples(part, *pair, strata), conf_level)
            for pair in combinations(values, 2)
        }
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


def _samples(part: pl.DataFrame, x: str, y: str, strata: str | None) -> list[Floats]:
    """Per stratum, the pairs [2, n]; a stratum in which either is constant is skipped."""
    part = part.drop_nulls([x, y])
    levels = part.partition_by(strata) if strata else [part]
    samples = [np.array([level[x].to_numpy(), level[y].to_numpy()]) for level in levels]
    return [s for s in samples if s.shape[1] > 2 and np.ptp(s, axis=1).all()]


def _correlate(samples: list[Floats], conf_level: float) -> Row:
    """The interval is Bonett and Wright's on Fisher's z scale."""
    need(samples, "needs three units in which both measures vary")
    rho = np.mean([np.corrcoef(stats.rankdata(sample, axis=1))[0, 1] for sample in samples])
    sizes = np.array([sample.shape[1] for sample in samples])
    z = rho * len(sizes) / np.sqrt(np.sum(1 / (sizes - 1)))
    row: Row = {
        "n": sizes.sum(),
        "estimate": rho,
        "statistic": z,
        "p_value": 2 * stats.norm.sf(abs(z)),
    }
    row["method"] = "Spearman" + ", mean within strata" * (len(sizes) > 1)
    if sizes.min() < 4 or abs(rho) > 1 - 1e-12:
        return row | {"reason": "an interval needs four units and an imperfect correlation"}
    spread = np.sqrt((1 + rho**2 / 2) * np.sum(1 / (sizes - 3))) / len(sizes)
    low, high = np.tanh(np.arctanh(rho) + spread * np.array(stats.norm.interval(conf_level)))
    return row | {"conf_low": low, "conf_high": high}
