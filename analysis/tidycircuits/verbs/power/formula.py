"""The paper's power formula, which takes pairs of circuits for independent."""

import math
from itertools import count

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.frames import Row
from tidycircuits.core.groups import CELL
from tidycircuits.verbs.structure.sets import overlaps
from tidycircuits_schemas.kinds.design_limits import ALPHA


def pair_spread(edges: pl.DataFrame) -> tuple[float, float, float] | None:
    """The paper's gap, and the population SDs of its within and between pairs."""
    found = overlaps(edges, list(CELL))
    first, second = np.triu_indices(len(found.circuits), 1)
    values, condition = found.jaccard(both_empty=1)[first, second], found.codes("condition")
    same = condition[first] == condition[second]
    if same.all() or not same.any():
        return None
    return values[same].mean() - values[~same].mean(), values[same].std(), values[~same].std()


def by_formula(gap: float, within: float, between: float, k: int, n_draws: int) -> Row:
    """Its effect sizes, the draws that it asks for at 80% power, and its Welch power."""
    pooled = math.sqrt((within**2 + between**2) / 2)
    if not pooled or abs(gap) < 1e-3 * pooled:
        return {}
    d = gap / pooled
    pairs = math.ceil(4 / 3 * ((stats.norm.isf(ALPHA / 2) + stats.norm.ppf(0.8)) / d) ** 2)
    n_within, n_between = (
        k * n_draws * (n_draws - 1),
        k * (k - 1) * n_draws**2 // 2,
    )  # within: twice
    a, b = within**2 / n_within, between**2 / n_between
    df = (a + b) ** 2 / (a * a / (n_within - 1) + b * b / (n_between - 1))
    limit, shift = stats.t.isf(ALPHA / 2, df), abs(gap) / math.sqrt(a + b)
    return {
        "formula_d": d,
        "formula_cles": stats.norm.cdf(d / math.sqrt(2)),
        "formula_draws": next(n for n in count(2) if k * n * (n - 1) / 2 >= pairs),
        "formula_power": stats.nct.sf(limit, df, shift) + stats.nct.sf(limit, df, -shift),
    }
