"""The noise floor: how much circuits differ only because of the order of the search."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names, Row, per_group
from tidycircuits.core.groups import CELL, REPLICATES, group_keys
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, Floats, Ints
from tidycircuits.stats.intervals import Fit, jackknife
from tidycircuits.verbs.structure.confounds import find_confounds
from tidycircuits.verbs.structure.jaccard import checked_gap
from tidycircuits.verbs.structure.rows import interval_row
from tidycircuits.verbs.structure.sets import cell_codes, distinct_rows, overlaps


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

    def each(part: pl.DataFrame) -> Iterator[Row]:
        found = overlaps(part, [*CELL, *REPLICATES])
        cells, cell = distinct_rows(found.circuits, CELL)
        order = np.unique(
            np.c_[found.codes("seed"), found.codes("replicate")], axis=0, return_inverse=True
        )[1]
        index, unlike = found.jaccard(), order[:, None] != order
        across, overall = (
            _cell_means(index, cell, pairs) for pairs in (unlike, np.ones_like(unlike))
        )
        similarity = np.where(np.isnan(across), overall, across)
        condition, draw = cell_codes(cells)

        floor = 1 - across.diagonal()
        same = (condition[:, None] == condition) & (draw[:, None] != draw)
        rows = _order_and_draw(floor, np.where(same, 1 - similarity, np.nan), conf_level)
        confounds = find_confounds(part, circuits, prompts)
        rows.append(checked_gap(similarity, cells, confounds, conf_level, seed)[-1])
        for term, row in zip(("order", "draw", "condition"), rows, strict=True):
            yield row | {"term": term, "unit": "cell"}

    return per_group(rows, keys, each, conf_level)


def _cell_means(
    index: Floats, cell: Ints, pairs: np.ndarray[tuple[int, ...], np.dtype[np.bool_]]
) -> Floats:
    member = (cell[:, None] == np.unique(cell)).astype(float)
    counted = pairs & ~np.isnan(index)
    with np.errstate(invalid="ignore"):
        return np.asarray(
            member.T @ np.where(counted, index, 0) @ member / (member.T @ counted @ member)
        )


def _order_and_draw(floor: Floats, within: Floats, conf_level: float) -> list[Row]:
    replicated = ~np.isnan(floor)
    if not replicated.any():
        return [{"reason": "no cell has replicates; repeat an ACDC search with another seed"}] * 2
    few = "too few cells for an interval"
    order = interval_row(_mean(floor[replicated]), conf_level, SHARE, few)
    order |= {"n": int(replicated.sum()), "method": "t interval"}
    if np.isnan(within).all():
        return [order, {"reason": "no condition has circuits in two draws"}]

    counts, sums = (~np.isnan(within)).sum(1), np.nansum(within, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        pairs_left = (sums.sum() - 2 * sums) / (counts.sum() - 2 * counts)
        floor_left = (np.nansum(floor) - np.nan_to_num(floor)) / (replicated.sum() - replicated)
    fit = jackknife(sums.sum() / counts.sum() - order["estimate"], pairs_left - floor_left)
    draw = interval_row(fit, conf_level, SIGNED_SHARE, few)
    return [order, draw | {"n": len(floor), "method": "jackknife"}]


def _mean(values: Floats) -> Fit:
    df = len(values) - 1
    return Fit(values.mean(), values.std(ddof=1) / np.sqrt(len(values)) if df else np.nan, df)
