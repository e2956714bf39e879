"""The noise floor: how much circuits differ only because of the order of the search."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidycircuits.core.design import edge_rows
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import CELL, REPLICATES, Group, group_keys
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, Floats, Ints
from tidycircuits.stats.intervals import Fit, jackknife
from tidycircuits.verbs.structure.confounds import find_confounds
from tidycircuits.verbs.structure.estimates import interval_row
from tidycircuits.verbs.structure.gap_rows import checked_gap
from tidycircuits.verbs.structure.sets import cell_codes, distinct_rows, number_rows, overlaps

_FEW_CELLS = "too few cells for an interval"
_NO_REPLICATES = "no cell has replicates; repeat an ACDC search with another seed"


def noise_floor(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    prompts: Frame | None = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Split the dissimilarity (1 - Jaccard) of circuits of different conditions into three parts.

    order       between replicates of one condition and draw, which differ in `seed` or `replicate`
    draw        what another draw of the same condition adds
    condition   what another condition adds to that: the gap of `jaccard_gap`, with its test

    The unit is the cell, a condition in a draw. Its replicates are averaged, so they never count
    as draws. Where it can, a pair is of different orders, so that each part includes those above.
    """
    rows = edge_rows(edges, circuits, "discovered")
    keys = [name for name in group_keys(by, rows) if name not in REPLICATES]

    def compute(group: Group) -> Iterator[Result]:
        overlap = overlaps(group.rows, [*CELL, *REPLICATES])
        cells, cell = distinct_rows(overlap.circuits, CELL)
        index = overlap.jaccard()
        order = number_rows(overlap.circuits, REPLICATES)
        different_order = order[:, None] != order
        across_orders = _cell_means(index, cell, different_order)
        overall = _cell_means(index, cell, np.ones_like(different_order))
        similarity = np.where(np.isnan(across_orders), overall, across_orders)
        floor = 1 - across_orders.diagonal()  # NaN for a cell without replicates

        yield replace(attempt(_order_row, floor, conf_level), term="order")
        yield replace(attempt(_draw_row, floor, similarity, cells, conf_level), term="draw")
        confounds = find_confounds(group.rows, circuits, prompts)
        gap = checked_gap(similarity, cells, confounds, conf_level, seed).rows.gap
        yield replace(gap, term="condition", unit="cell")

    return per_group(rows, keys, compute, Result(conf_level=conf_level, unit="cell"))


def _cell_means(index: Floats, cell: Ints, pairs: NDArray[np.bool_]) -> Floats:
    """[cells, cells]: the mean index over the chosen `pairs` of circuits; NaN without any."""
    member = (cell[:, None] == np.unique(cell)).astype(float)
    counted = pairs & ~np.isnan(index)
    sums = member.T @ np.where(counted, index, 0) @ member
    counts = member.T @ counted @ member
    return np.asarray(sums / counts)


def _order_row(floor: Floats, conf_level: float) -> Result:
    values = floor[~np.isnan(floor)]
    n = len(values)
    need(n, _NO_REPLICATES)
    std_error = values.std(ddof=1) / np.sqrt(n) if n > 1 else np.nan
    row = interval_row(Fit(values.mean(), std_error, n - 1), conf_level, SHARE, _FEW_CELLS)
    return replace(row, n=n, method="t interval")


def _draw_row(floor: Floats, similarity: Floats, cells: pl.DataFrame, conf_level: float) -> Result:
    """The dissimilarity of a condition's draws, above the `floor`, jackknifed over cells."""
    replicated = ~np.isnan(floor)
    need(replicated.any(), _NO_REPLICATES)
    condition, draw = cell_codes(cells)
    counted = (condition[:, None] == condition) & (draw[:, None] != draw) & ~np.isnan(similarity)
    need(counted.any(), "no condition has circuits in two draws")

    counts = counted.sum(axis=1)
    sums = np.where(counted, 1 - similarity, 0).sum(axis=1)
    estimate = sums.sum() / counts.sum() - floor[replicated].mean()
    # Leaving out a cell takes both its row and its column out of the matrix.
    pairs_left = (sums.sum() - 2 * sums) / (counts.sum() - 2 * counts)
    floor_left = (np.nansum(floor) - np.nan_to_num(floor)) / (replicated.sum() - replicated)
    fit = jackknife(estimate, pairs_left - floor_left)
    row = interval_row(fit, conf_level, SIGNED_SHARE, _FEW_CELLS)
    return replace(row, n=len(floor), method="jackknife")
