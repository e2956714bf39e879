"""The paper's power formula, which takes pairs of circuits for independent."""

import math
from itertools import count
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from tidycircuits.core.groups import CELL
from tidycircuits.verbs.structure.sets import overlaps
from tidycircuits_schemas.kinds.design_limits import ALPHA

_TARGET = 0.8  # the power for which the paper asks
_LEAST_EFFECT = 1e-3  # in SDs; a smaller gap would need draws without end


class PairSpread(NamedTuple):
    """The paper's gap, and the population SDs of its within and between pairs."""

    gap: float
    within_sd: float
    between_sd: float


def pair_spread(edges: pl.DataFrame) -> PairSpread | None:
    """None unless there are pairs of both kinds."""
    overlap = overlaps(edges, list(CELL))
    first, second = np.triu_indices(len(overlap.circuits), 1)
    values = overlap.jaccard(both_empty=1)[first, second]
    condition = overlap.codes("condition")
    same = condition[first] == condition[second]
    if same.all() or not same.any():
        return None
    within = values[same]
    between = values[~same]
    return PairSpread(within.mean() - between.mean(), within.std(), between.std())


def formula_columns(spread: PairSpread, k: int, n_draws: int) -> dict[str, float]:
    """Its effect sizes, the draws that it asks for, and its power; nothing without an effect."""
    pooled_sd = math.sqrt((spread.within_sd**2 + spread.between_sd**2) / 2)
    if not pooled_sd or abs(spread.gap) < _LEAST_EFFECT * pooled_sd:
        return {}
    d = spread.gap / pooled_sd
    return {
        "formula_d": d,
        "formula_cles": special.ndtr(d / math.sqrt(2)),  # the common-language effect size
        "formula_draws": _draws_needed(d, k),
        "formula_power": _welch_power(spread, k, n_draws),
    }


def _draws_needed(d: float, k: int) -> int:
    """By the normal approximation for two samples, the second three times as large as the first."""
    z = special.ndtri(1 - ALPHA / 2) + special.ndtri(_TARGET)
    n_within = math.ceil((1 + 1 / 3) * (z / d) ** 2)
    return next(n_draws for n_draws in count(2) if k * math.comb(n_draws, 2) >= n_within)


def _welch_power(spread: PairSpread, k: int, n_draws: int) -> float:
    """Of a two-sided test. statsmodels' `ttest_power` gives NaN for effects as large as ours."""
    from scipy import stats

    n_within = 2 * k * math.comb(n_draws, 2)  # the paper counts each of these pairs twice
    n_between = math.comb(k, 2) * n_draws**2
    within = spread.within_sd**2 / n_within
    between = spread.between_sd**2 / n_between
    # Welch and Satterthwaite's degrees of freedom.
    df = (within + between) ** 2 / (within**2 / (n_within - 1) + between**2 / (n_between - 1))
    critical = stats.t.isf(ALPHA / 2, df)
    shift = abs(spread.gap) / math.sqrt(within + between)
    return float(stats.nct.sf(critical, df, shift) + stats.nct.sf(critical, df, -shift))
