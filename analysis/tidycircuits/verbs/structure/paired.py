"""The overlap of circuits that were found on the very same prompts, as by two methods.

No noise of sampling lies between such circuits. A method that draws nothing at random would give
the same circuit twice, so whatever they do not share is due to the condition.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import special

from tidycircuits.core.means import over_draws
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.stats.arrays import SHARE, Floats
from tidycircuits.stats.gap import all_pairs
from tidycircuits.verbs.structure.confounds import Confounds
from tidycircuits.verbs.structure.estimates import TWO_EMPTY
from tidycircuits.verbs.structure.sets import Overlaps


def paired_rows(
    overlap: Overlaps, edges: pl.DataFrame, confounds: Confounds, conf_level: float
) -> list[Result]:
    """`paired` and `paired_gap`, or no rows unless the design is paired."""
    draw = overlap.codes("draw")
    first, second = all_pairs(len(draw))
    together = draw[first] == draw[second]
    if not confounds.paired or not together.any():
        return []
    indices = overlap.jaccard()[first, second]
    shared_draws = np.unique(draw[first][together])
    by_draw = np.array([indices[together & (draw[first] == one)].mean() for one in shared_draws])
    mean = attempt(_mean, by_draw, conf_level)
    gap = confounds.applied_to(attempt(_gap, by_draw, edges, confounds, conf_level))
    return [replace(mean, term="paired"), replace(gap, term="paired_gap")]


def _mean(by_draw: Floats, conf_level: float) -> Result:
    need(not np.isnan(by_draw).any(), TWO_EMPTY)
    return over_draws(by_draw, conf_level, SHARE)


def _gap(by_draw: Floats, edges: pl.DataFrame, confounds: Confounds, conf_level: float) -> Result:
    need(
        not edges["seed"].count(),
        "a method with a seed differs from itself on the same prompts; `noise_floor` says how much",
    )
    need(confounds.found_here, "an imported circuit may differ from itself on the same prompts")
    row = _mean(1 - by_draw, conf_level)
    assert row.estimate is not None
    if not row.estimate:
        return replace(row, p_value=1.0)
    if not row.std_error:
        return row
    t = row.estimate / row.std_error
    p_value = float(special.stdtr(len(by_draw) - 1, -t))
    return replace(row, statistic=t, p_value=p_value, method="two-sided t interval; one-sided t")
