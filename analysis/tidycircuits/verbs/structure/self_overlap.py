"""Is discovery equally noisy in every condition?"""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names, Row, per_group
from tidycircuits.core.groups import CELL, group_keys
from tidycircuits.stats.arrays import SHARE, TIE, Floats, Ints
from tidycircuits.stats.gap import LEAST_DRAWS, jackknife_mean
from tidycircuits.stats.resampling import bounded, t_interval
from tidycircuits.verbs.structure.rows import FEW_DRAWS, NO_VARIATION, TWO_EMPTY, interval_row
from tidycircuits.verbs.structure.sets import cell_codes, overlaps
from tidycircuits_schemas.kinds.design_limits import ALPHA


def self_overlap(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Per condition, the mean Jaccard index of its circuits with each other: its `self_overlap`.

    `spread` is the highest minus the lowest. Its interval allows for having chosen them, and its
    p-value is of all conditions being equal. A noisier condition overlaps less with itself, which
    alone gives a gap in `jaccard_gap`. The unit is the draw; three are needed, and detect little.
    """
    rows = edge_rows(edges, circuits, kind)

    def each(part: pl.DataFrame) -> Iterator[Row]:
        found = overlaps(part, list(CELL))
        index, condition = found.jaccard(), found.codes("condition")
        for code, name in enumerate(found.circuits["condition"].unique(maintain_order=True)):
            own = np.flatnonzero(condition == code)
            row = _one_condition(index[np.ix_(own, own)], conf_level)
            yield row | {"condition": name, "term": "self_overlap", "n": len(own), "unit": "draw"}
        yield _spread(index, found.circuits, conf_level) | {"term": "spread", "unit": "draw"}

    inner = {"condition": rows.schema["condition"]}
    return per_group(rows, group_keys(by, rows), each, conf_level, inner)


def unequal_self_overlap(similarity: Floats, cells: pl.DataFrame) -> str | None:
    """A warning if the conditions are shown to differ in their overlap with themselves."""
    row = _spread(similarity, cells, 1 - ALPHA)
    if row.get("p_value", 1) > ALPHA:
        return None
    return f"the conditions overlap unequally with themselves ({row['ends']})"


def _one_condition(similarity: Floats, conf_level: float) -> Row:
    first, second = np.triu_indices(len(similarity), 1)
    values = similarity[first, second]
    if not len(values):
        return {"reason": "the condition has one draw"}
    if np.isnan(values).any():
        return {"reason": TWO_EMPTY}
    row = interval_row(jackknife_mean(values, first, second), conf_level, SHARE, FEW_DRAWS)
    return row | {"method": "mean over pairs, jackknife over draws"}


def _spread(similarity: Floats, cells: pl.DataFrame, conf_level: float) -> Row:
    """An analysis of variance of the pseudovalues, with the draws as blocks."""
    table = _pseudovalues(similarity, *cell_codes(cells))
    usable = np.flatnonzero(~np.isnan(table).all(0))
    if len(usable) < 2:
        return {"reason": "needs two conditions with three draws, whose circuits are not empty"}
    names = cells["condition"].unique(maintain_order=True).gather(usable).to_list()
    table = table[np.ix_(~np.isnan(table).all(1), usable)]
    means, counts = np.nanmean(table, 0), (~np.isnan(table)).sum(0)
    low, high = np.argsort(means, kind="stable")[[0, -1]]
    spread = means[high] - means[low]
    row: Row = {"n": len(table), "estimate": spread}

    residuals = table - means
    residuals -= np.nanmean(residuals, 1, keepdims=True)
    df = counts.sum() - len(names) - len(table) + 1
    if df < 1:
        return row | {"reason": "too few draws have several of the conditions"}
    variance = np.nansum(residuals**2) / df
    std_error = math.sqrt(variance * (1 / counts[low] + 1 / counts[high]))
    if std_error < TIE:
        return row | {"reason": NO_VARIATION}
    level = 1 - (1 - conf_level) / math.comb(len(names), 2)
    f = counts @ (means - np.nanmean(table)) ** 2 / (len(names) - 1) / variance
    row |= bounded(t_interval(spread, std_error, df, level), *SHARE)
    return row | {
        "statistic": f,
        "p_value": stats.f.sf(f, len(names) - 1, df),
        "method": "jackknife; Bonferroni interval for the two extremes; F test of all conditions",
        "ends": f"{names[low]} {means[low]:.3f}, {names[high]} {means[high]:.3f}",
    }


def _pseudovalues(similarity: Floats, condition: Ints, draw: Ints) -> Floats:
    """[draws, conditions]: the jackknife's stand-in for each draw's self-overlap, or NaN."""
    table = np.full((draw.max() + 1, condition.max() + 1), np.nan)
    for code in np.unique(condition):
        own = np.flatnonzero(condition == code)
        if (n := len(own)) < LEAST_DRAWS:
            continue
        pairs = similarity[np.ix_(own, own)]
        np.fill_diagonal(pairs, 0)
        mean = pairs.sum() / (n * (n - 1))
        left_out = (pairs.sum() - 2 * pairs.sum(1)) / ((n - 1) * (n - 2))
        table[draw[own], code] = n * mean - (n - 1) * left_out
    return table
