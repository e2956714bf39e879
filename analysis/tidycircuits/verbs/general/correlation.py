"""Rank correlations that do not pool across strata such as models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import polars as pl
import scipy  # which loads a subpackage only when it is used

from tidycircuits.core.frames import Frame, Names, names
from tidycircuits.core.result import Result, Undefined, attempt, need
from tidycircuits.stats.arrays import TIE, Floats
from tidycircuits.stats.ranks import mean_spearman, spearman_interval, spearman_rho
from tidycircuits.verbs.general.draws import (
    LEAST_DRAWS,
    TOO_FEW_DRAWS,
    draw_numberings,
    means_within,
    numbered,
    shared_draws,
)
from tidycircuits.verbs.general.samples import one_row, per_sample

_PAIR = {"x": pl.String, "y": pl.String}
_LEAST_FLAGGED = 0.1  # a pooled correlation that is no larger has nothing to be explained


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
    The p-value permutes the units within strata. There is a row per `by` group.
    """

    def estimate(sample: pl.DataFrame) -> Result:
        return _Measures(sample, strata).correlate(x, y, conf_level, seed)

    return per_sample(
        data,
        one_row(estimate),
        Result(term=f"{x} with {y}", conf_level=conf_level),
        values=[x, y],
        labels=[strata],
        unit=unit,
        by=by,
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

    def rows_of(sample: pl.DataFrame) -> Iterator[Result]:
        need(sample[strata].n_unique() > 1, f"{strata} has only one level, so nothing is pooled")
        measures = _Measures(sample, strata, every_row=as_published)
        for a, b in product(x, y):
            yield attempt(within_and_pooled, measures, a, b).with_columns(x=a, y=b)

    def within_and_pooled(measures: _Measures, a: str, b: str) -> Result:
        by_stratum, _ = measures.pairs(a, b)
        need(len(by_stratum) > 1, f"needs both measures in two levels of {strata}")
        row = attempt(measures.correlate, a, b, conf_level, seed)
        together = np.hstack(by_stratum)
        if not _is_usable(together):
            return row
        pooled = spearman_rho(together)
        flag = None if row.estimate is None else _flag(row.estimate, pooled)
        return row.with_columns(pooled=pooled, flag=flag)

    return per_sample(
        data,
        rows_of,
        Result(term="within", conf_level=conf_level),
        values=[*x, *y],
        labels=[strata],
        unit=unit,
        by=by,
        inner=_PAIR,
        extra={"pooled": pl.Float64, "flag": pl.String},
        complete=False,
    )


def _flag(within: float, pooled: float) -> str:
    if abs(pooled) <= _LEAST_FLAGGED + TIE:
        return "none"
    if within * pooled < -TIE:
        return "reversal"
    return "attenuation" if abs(within) < abs(pooled) / 2 - TIE else "none"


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

    def rows_of(sample: pl.DataFrame) -> Iterator[Result]:
        if len(values) < 2:
            yield Undefined("needs two measures").row
            return
        measures = _Measures(sample, strata, every_row=as_published)
        row_of_pair = {}
        for a, b in combinations(values, 2):
            row = attempt(measures.correlate, a, b, conf_level, seed)
            if row.unit == "draw":
                row = replace(attempt(_of_enough_draws, row), unit="draw")
            row_of_pair[frozenset((a, b))] = row

        distances = [max(1 - abs(row.estimate or 0), 0) for row in row_of_pair.values()]
        tree = scipy.cluster.hierarchy.linkage(distances, "average")
        order = [values[i] for i in scipy.cluster.hierarchy.leaves_list(tree)]
        for a, b in combinations(order, 2):
            yield row_of_pair[frozenset((a, b))].with_columns(x=a, y=b)

    return per_sample(
        data,
        rows_of,
        Result(term="correlation", conf_level=conf_level),
        values=values,
        labels=[strata],
        unit=unit,
        by=by,
        inner=_PAIR,
        complete=False,
    )


def _of_enough_draws(row: Result) -> Result:
    """A correlation over fewer would be ±1 by chance, and decide the order of the clusters."""
    need((row.n or 0) >= LEAST_DRAWS, TOO_FEW_DRAWS, n=row.n)
    return row


class _Measures:
    """The columns of one sample, to be correlated two at a time."""

    def __init__(self, sample: pl.DataFrame, strata: str | None, every_row: bool = False) -> None:
        self._sample = sample
        self._strata = numbered(sample, [strata]) if strata else np.zeros(len(sample))
        self._numberings = [] if every_row else draw_numberings(sample, strata)

    def pairs(self, x: str, y: str) -> tuple[list[Floats], bool]:
        """Per stratum, the units [2, n] that have both measures; and whether those are draws."""
        both = np.array([self._sample[x].to_numpy(), self._sample[y].to_numpy()])
        known = np.isfinite(both).all(0)
        both = both[:, known]
        strata = self._strata[known]
        draws = shared_draws([numbers[known] for numbers in self._numberings], *both)
        by_stratum = []
        for stratum in np.unique(strata):
            members = strata == stratum
            units = both[:, members]
            if draws is not None:
                units = np.array([means_within(measure, draws[members]) for measure in units])
            by_stratum.append(units)
        return by_stratum, draws is not None

    def correlate(self, x: str, y: str, conf_level: float, seed: int) -> Result:
        by_stratum, of_draws = self.pairs(x, y)
        usable = [units for units in by_stratum if _is_usable(units)]
        need(usable, f"needs three {'draws' if of_draws else 'units'} in which both measures vary")
        row = _correlation(usable, conf_level, seed)
        return replace(row, unit="draw") if of_draws else row


def _is_usable(units: Floats) -> bool:
    return units.shape[1] > 2 and bool(np.ptp(units, axis=1).all())


def _correlation(by_stratum: list[Floats], conf_level: float, seed: int) -> Result:
    sizes = np.array([units.shape[1] for units in by_stratum])
    rho, (z, p_value, how) = mean_spearman(by_stratum, seed)
    name = "Spearman, mean within strata" if len(by_stratum) > 1 else "Spearman"
    method = f"{name}, {how}; Fisher's z interval"
    row = Result(n=int(sizes.sum()), estimate=rho, statistic=z, p_value=p_value, method=method)
    if sizes.min() < 4 or abs(rho) > 1 - TIE:
        return row.noted("an interval needs four units and an imperfect correlation")
    return row.with_interval(spearman_interval(rho, sizes, conf_level)).reconciled(conf_level)
