"""Do circuits drift apart along ordered conditions, such as checkpoints?"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tidycircuits.core.design import HOW_TO_RANK, edge_rows, ranks_of
from tidycircuits.core.frames import Frame, Names, Row, per_group, reasons
from tidycircuits.core.groups import group_keys, groups
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, Floats, Ints
from tidycircuits.stats.intervals import jackknife
from tidycircuits.stats.resampling import (
    MAX_ENUMERATED,
    n_relabellings,
    relabellings,
    untestable,
    upper_tail,
)
from tidycircuits.verbs.general.mean import over_draws
from tidycircuits.verbs.structure.confounds import find_confounds
from tidycircuits.verbs.structure.rows import interval_row
from tidycircuits.verbs.structure.sets import overlaps
from tidycircuits_schemas.kinds.design_limits import ALPHA

_Draw = tuple[Floats, Floats]  # Jaccard index and distance in steps, each [circuits, circuits]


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

    def each(part: pl.DataFrame) -> Iterator[Row]:
        part = part.filter(pl.col("condition").is_in(list(rank)))
        levels = sorted({rank[condition] for condition in part["condition"].unique()})
        draws = []
        for _, draw in groups(part, ["draw"]):
            found = overlaps(draw, ["condition"])
            step = np.searchsorted(levels, [rank[c] for c in found.circuits["condition"]])
            index, distance = found.jaccard(), np.abs(step[:, None] - step).astype(float)
            if len(step) > 2 and np.ptp(_pairs(distance)):
                draws.append((index, distance))
        if not draws:
            yield {
                "term": "slope",
                "reason": f"needs three conditions with ranks; {HOW_TO_RANK}",
            }
        elif any(np.isnan(_pairs(index)).any() for index, _ in draws):
            yield {"term": "slope", "reason": "two circuits are empty, so their index is undefined"}
        else:
            confounds = find_confounds(part, circuits, prompts)
            yield {"term": "slope"} | confounds.applied_to(_slope_row(draws, conf_level, seed))
            yield from _by_distance(draws, conf_level)

    return per_group(rows, group_keys(by, rows), each, conf_level, {"steps": pl.Int64})


def _pairs(matrix: Floats) -> Floats:
    return matrix[np.triu_indices(len(matrix), 1)]


def _slopes(draw: _Draw, orders: Ints) -> Floats:
    """The least-squares slope with the circuits in each of these orders."""
    index, distance = draw
    x = _pairs(distance) - _pairs(distance).mean()
    first, second = np.triu_indices(len(index), 1)
    batches = np.array_split(orders, 1 + len(orders) * len(x) // 1_000_000)
    with np.errstate(invalid="ignore"):
        return np.concatenate([index[o[:, first], o[:, second]] @ x / (x @ x) for o in batches])


def _slope(draw: _Draw) -> float:
    return float(_slopes(draw, np.arange(len(draw[0]))[None])[0])


def _slope_row(draws: list[_Draw], conf_level: float, seed: int) -> Row:
    slopes, sizes = np.array([_slope(draw) for draw in draws]), [len(index) for index, _ in draws]
    if len(draws) > 1:
        row = over_draws(slopes, conf_level, SIGNED_SHARE)
    else:
        others = (np.delete(np.arange(sizes[0]), i) for i in range(sizes[0]))
        left_out = [_slope((draws[0][0][o][:, o], draws[0][1][o][:, o])) for o in others]
        fit = jackknife(slopes[0], np.array(left_out))
        row = {"n": sizes[0], "unit": "circuit", "method": "jackknife"}
        row |= interval_row(fit, conf_level, SIGNED_SHARE, "too few circuits for an interval")

    orders, exact = relabellings(sizes, MAX_ENUMERATED, seed)
    null = np.mean([_slopes(*both) for both in zip(draws, orders, strict=True)], axis=0)
    least = 2 ** len(draws) / n_relabellings(sizes)  # a draw's reversal has the same distances
    return row | {
        "p_value": upper_tail(-null, -slopes.mean(), exact=exact) if least <= ALPHA else None,
        "method": f"two-sided {row['method']}; one-sided permutation within draws",
        "reason": reasons({row["reason"]: row["reason"]}, untestable(least)),
    }


def _by_distance(draws: list[_Draw], conf_level: float) -> Iterator[Row]:
    pairs = [(_pairs(index), _pairs(distance)) for index, distance in draws]
    for steps in np.unique(np.concatenate([distance for _, distance in pairs])):
        means = [index[d == steps].mean() for index, d in pairs if steps in d]
        row = over_draws(np.array(means), conf_level, SHARE)
        yield {"steps": int(steps), "term": "jaccard"} | row
