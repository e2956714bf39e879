"""Do circuits drift apart along ordered conditions, such as checkpoints?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tidycircuits.core.design import HOW_TO_RANK, edge_rows, ranks_of
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import Group, group_keys, groups
from tidycircuits.core.means import over_draws
from tidycircuits.core.result import Result, joined, need
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, Floats, Ints
from tidycircuits.stats.gap import all_pairs
from tidycircuits.stats.intervals import jackknife
from tidycircuits.stats.resampling import (
    MAX_ENUMERATED,
    n_relabellings,
    relabellings,
    untestable,
    upper_tail,
)
from tidycircuits.verbs.structure.confounds import find_confounds
from tidycircuits.verbs.structure.estimates import FEW_CIRCUITS, interval_row
from tidycircuits.verbs.structure.sets import overlaps
from tidycircuits_schemas.kinds.design_limits import ALPHA

_BATCH = 1_000_000  # indices held at once


def overlap_trend(
    edges: Frame,
    conditions: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    prompts: Frame | None = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The `slope` of the Jaccard index in how many `steps` of rank lie between two conditions.

    Pairs are within a draw, and the unit is the draw, or with one draw the circuit. The one-sided
    p-value, of overlap falling, comes from permuting circuits within draws; it tests that the
    conditions are all alike. The `jaccard` rows give the mean at each distance. `conditions` has
    `condition` and `rank`, and those without a rank are left out. As in `jaccard_gap`, there is no
    p-value if the discovery prompts are known to be unequally many, or shared by draws.
    """
    rows = edge_rows(edges, circuits, "discovered")
    rank = ranks_of(conditions)

    def compute(group: Group) -> Iterator[Result]:
        ranked = group.rows.filter(pl.col("condition").is_in(list(rank)))
        draws = _usable_draws(ranked, rank)
        need(draws, f"needs three conditions with ranks; {HOW_TO_RANK}")
        need(
            not any(np.isnan(draw.pair_indices).any() for draw in draws),
            "two circuits are empty, so their index is undefined",
        )
        confounds = find_confounds(ranked, circuits, prompts)
        yield confounds.applied_to(_slope_row(draws, conf_level, seed)).reconciled(conf_level)
        yield from _by_distance(draws, conf_level)

    return per_group(
        rows,
        group_keys(by, rows),
        compute,
        Result(conf_level=conf_level),
        terms=["slope"],
        inner={"steps": pl.Int64},
    )


@dataclass(frozen=True)
class _RankedCircuits:
    """The circuits of one draw."""

    index: Floats  # [circuits, circuits]: Jaccard's
    step: Ints  # [circuits]: where each one's rank stands among the distinct ranks

    def __len__(self) -> int:
        return len(self.step)

    @property
    def pair_indices(self) -> Floats:
        return self.index[all_pairs(len(self))]

    @property
    def pair_distances(self) -> Ints:
        first, second = all_pairs(len(self))
        distances: Ints = np.abs(self.step[first] - self.step[second])
        return distances

    def without(self, circuit: int) -> "_RankedCircuits":
        others = np.delete(np.arange(len(self)), circuit)
        return _RankedCircuits(self.index[np.ix_(others, others)], self.step[others])

    def slope(self) -> float:
        as_observed = np.arange(len(self))[None]
        return float(self.slopes(as_observed)[0])

    def slopes(self, orders: Ints) -> Floats:
        """The least-squares slope with the circuits in each of these orders."""
        x = self.pair_distances - self.pair_distances.mean()
        first, second = all_pairs(len(self))
        batches = np.array_split(orders, 1 + len(orders) * len(x) // _BATCH)
        products = [self.index[batch[:, first], batch[:, second]] @ x for batch in batches]
        return np.asarray(np.concatenate(products) / (x @ x))


def _usable_draws(edges: pl.DataFrame, rank: Mapping[str, float]) -> list[_RankedCircuits]:
    """The draws with three circuits or more, not all equally far apart."""
    ranks = sorted({rank[condition] for condition in edges["condition"].unique()})
    draws = []
    for group in groups(edges, ["draw"]):
        overlap = overlaps(group.rows, ["condition"])
        step = np.searchsorted(ranks, [rank[name] for name in overlap.circuits["condition"]])
        draw = _RankedCircuits(overlap.jaccard(), step)
        if len(draw) > 2 and np.ptp(draw.pair_distances):
            draws.append(draw)
    return draws


def _slope_row(draws: list[_RankedCircuits], conf_level: float, seed: int) -> Result:
    slopes = np.array([draw.slope() for draw in draws])
    if len(draws) > 1:
        row = over_draws(slopes, conf_level, SIGNED_SHARE)
    else:
        row = _slope_of_one_draw(draws[0], conf_level)

    sizes = [len(draw) for draw in draws]
    orders, exact = relabellings(sizes, MAX_ENUMERATED, seed)
    null = np.mean([draw.slopes(order) for draw, order in zip(draws, orders, strict=True)], axis=0)
    least_p = 2 ** len(draws) / n_relabellings(sizes)  # a draw's reversal has the same distances
    return replace(
        row,
        term="slope",
        p_value=upper_tail(-null, -slopes.mean(), exact=exact) if least_p <= ALPHA else None,
        method=f"two-sided {row.method}; one-sided permutation within draws",
        reason=joined(untestable(least_p), row.reason),
    )


def _slope_of_one_draw(draw: _RankedCircuits, conf_level: float) -> Result:
    left_out = np.array([draw.without(circuit).slope() for circuit in range(len(draw))])
    row = interval_row(jackknife(draw.slope(), left_out), conf_level, SIGNED_SHARE, FEW_CIRCUITS)
    return replace(row, n=len(draw), unit="circuit", method="jackknife")


def _by_distance(draws: list[_RankedCircuits], conf_level: float) -> Iterator[Result]:
    pairs = [(draw.pair_indices, draw.pair_distances) for draw in draws]
    for steps in np.unique(np.concatenate([distances for _, distances in pairs])):
        means = [
            indices[distances == steps].mean() for indices, distances in pairs if steps in distances
        ]
        row = over_draws(np.array(means), conf_level, SHARE)
        yield replace(row, term="jaccard").with_columns(steps=int(steps))
