"""Is discovery equally noisy in every condition?"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from tidycircuits.core.design import edge_rows
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import CELL, Group, group_keys
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.stats.arrays import SHARE, TIE, Floats
from tidycircuits.stats.gap import all_pairs, jackknife_mean, pseudovalues
from tidycircuits.stats.intervals import t_interval
from tidycircuits.verbs.structure.estimates import (
    FEW_DRAWS,
    NO_VARIATION,
    TWO_EMPTY,
    interval_row,
)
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

    def compute(group: Group) -> Iterator[Result]:
        overlap = overlaps(group.rows, CELL)
        index = overlap.jaccard()
        condition = overlap.codes("condition")
        for code, name in enumerate(overlap.circuits["condition"].unique(maintain_order=True)):
            members = np.flatnonzero(condition == code)
            row = attempt(_one_condition, index[np.ix_(members, members)], conf_level)
            yield replace(row, term="self_overlap", n=len(members)).with_columns(condition=name)
        yield replace(attempt(_spread, index, overlap.circuits, conf_level), term="spread")

    defaults = Result(conf_level=conf_level, unit="draw")
    inner = {"condition": rows.schema["condition"]}
    return per_group(rows, group_keys(by, rows), compute, defaults, inner=inner)


def unequal_self_overlap(similarity: Floats, cells: pl.DataFrame) -> str | None:
    """A warning if the conditions are shown to differ in their overlap with themselves."""
    p_value = attempt(_spread, similarity, cells, 1 - ALPHA).p_value
    if p_value is None or p_value > ALPHA:
        return None
    table = _self_overlaps(similarity, cells)
    ends = ", ".join(f"{table.conditions[i]} {table.means[i]:.3f}" for i in table.extremes)
    return f"the conditions overlap unequally with themselves ({ends})"


def _one_condition(similarity: Floats, conf_level: float) -> Result:
    first, second = all_pairs(len(similarity))
    values = similarity[first, second]
    need(len(values), "the condition has one draw")
    need(not np.isnan(values).any(), TWO_EMPTY)
    row = interval_row(jackknife_mean(values, first, second), conf_level, SHARE, FEW_DRAWS)
    return replace(row, method="mean over pairs, jackknife over draws")


class _SelfOverlaps(NamedTuple):
    conditions: list[str]
    values: Floats  # [draws, conditions]: pseudovalues, NaN where a cell has none

    @property
    def means(self) -> Floats:
        return np.asarray(np.nanmean(self.values, axis=0))

    @property
    def extremes(self) -> tuple[int, int]:
        """Which conditions have the lowest and the highest mean."""
        order = np.argsort(self.means, kind="stable")
        return order[0], order[-1]


def _self_overlaps(similarity: Floats, cells: pl.DataFrame) -> _SelfOverlaps:
    """Of the draws and the conditions that have any."""
    values = pseudovalues(similarity, *cell_codes(cells))
    known = ~np.isnan(values)
    usable = np.flatnonzero(known.any(axis=0))
    need(len(usable) >= 2, "needs two conditions with three draws, whose circuits are not empty")
    conditions = cells["condition"].unique(maintain_order=True).gather(usable).to_list()
    return _SelfOverlaps(conditions, values[np.ix_(known.any(axis=1), usable)])


def _spread(similarity: Floats, cells: pl.DataFrame, conf_level: float) -> Result:
    """An analysis of variance of the pseudovalues, with the draws as blocks.

    It takes out the conditions' means and then the draws'. Where cells are missing, that is not
    the least-squares fit of statsmodels, and it is this form whose error rates are measured.
    """
    table = _self_overlaps(similarity, cells)
    n_draws, n_conditions = table.values.shape
    means = table.means
    counts = (~np.isnan(table.values)).sum(axis=0)
    low, high = table.extremes
    spread = means[high] - means[low]
    row = Result(n=n_draws, estimate=spread)

    residuals = table.values - means
    residuals -= np.nanmean(residuals, axis=1, keepdims=True)
    df_error = counts.sum() - n_conditions - n_draws + 1
    if df_error < 1:
        return row.noted("too few draws have several of the conditions")
    error_variance = np.nansum(residuals**2) / df_error
    std_error = math.sqrt(error_variance * (1 / counts[low] + 1 / counts[high]))
    if std_error < TIE:
        return row.noted(NO_VARIATION)

    bonferroni_level = 1 - (1 - conf_level) / math.comb(n_conditions, 2)
    interval = t_interval(spread, std_error, df_error, bonferroni_level)
    condition_variance = counts @ (means - np.nanmean(table.values)) ** 2 / (n_conditions - 1)
    f = condition_variance / error_variance
    return replace(
        row.with_interval(interval).within(SHARE),
        statistic=f,
        p_value=special.fdtrc(n_conditions - 1, df_error, f),
        method="jackknife; Bonferroni interval for the two extremes; F test of all conditions",
    )
