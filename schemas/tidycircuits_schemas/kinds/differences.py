"""Which edges two conditions use differently: the analysis reports them, the harness swaps them.

The unit is the prompt or, where prompts are not independent, the template or matched set. A unit
may occur in one of the two conditions or in both.
"""

from math import comb
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Labellings = NDArray[np.bool_]  # [labellings, rows]: whether a row counts for the first condition

N_TESTED = 1000  # edges, unless another number is asked for
_LEAST_VARIANCE = 1e-18  # of a mean share; less is left over from rounding
_TIE = 1 - 1e-9  # a statistic within this factor of another is as large


class UnitScores(NamedTuple):
    """One condition's scores, with the prompts of each unit averaged."""

    units: NDArray[np.str_]  # sorted
    values: Floats  # [units, edges]

    @classmethod
    def of(cls, values: Floats, units: NDArray[np.str_]) -> "UnitScores":
        """From a row and a unit for each prompt."""
        distinct, unit, counts = np.unique(units, return_inverse=True, return_counts=True)
        ordered = values[np.argsort(unit, kind="stable")]
        if len(distinct) == len(units):
            return cls(distinct, ordered)
        sums = np.add.reduceat(ordered, counts.cumsum() - counts, dtype=np.float64)
        return cls(distinct, sums / counts[:, None])

    def at(self, edges: Ints) -> "UnitScores":
        """In float64, which all edges together would take too much memory for."""
        return self._replace(values=self.values[:, edges].astype(np.float64))


def shares_of(scores: Floats, totals: Floats) -> Floats:
    """Each prompt's scores over their total size, so that an easy prompt scales no edge."""
    return scores / np.where(totals > 0, totals, 1).astype(scores.dtype)[:, None]


def largest_pooled(a: UnitScores, b: UnitScores, n_edges: int) -> Ints:
    """The places of the largest edges that are not always 0. Which unit is whose plays no part."""
    sizes = np.abs(a.values).sum(0) + np.abs(b.values).sum(0)
    return np.sort(np.argsort(-sizes, kind="stable")[: min(n_edges, np.count_nonzero(sizes))])


class Moments(NamedTuple):
    """Of each labelling and edge."""

    mean_a: Floats
    mean_b: Floats
    variance_a: Floats  # of the mean
    variance_b: Floats
    variance: Floats  # of their difference

    @property
    def t(self) -> Floats:
        return (self.mean_a - self.mean_b) / np.sqrt(self.variance)


class TwoConditions:
    """Two conditions' units as the rows of one matrix, ready to be relabelled.

    Rows come as: a's own units, b's own, the shared ones in a, and the same ones in b.
    """

    def __init__(self, a: UnitScores, b: UnitScores) -> None:
        a_shares = np.isin(a.units, b.units)
        b_shares = np.isin(b.units, a.units)
        self.n_a = len(a.units)
        self.n_b = len(b.units)
        self.n_shared = int(a_shares.sum())
        self.n_units = self.n_a + self.n_b - self.n_shared
        self._n_own = self.n_units - self.n_shared
        self.rows = np.concatenate(
            [a.values[~a_shares], b.values[~b_shares], a.values[a_shares], b.values[b_shares]]
        )

    @property
    def least_p(self) -> float:
        """With equal counts, exchanging the two labels changes no two-sided statistic."""
        n_labellings = comb(self._n_own, self.n_a - self.n_shared) * 2**self.n_shared
        return float((2 if self.n_a == self.n_b else 1) / n_labellings)

    def labellings(self, n_random: int, random: np.random.Generator) -> Labellings:
        """The true one, then random ones. A shared unit keeps a row in each condition."""
        own = np.tile(np.arange(self._n_own) < self.n_a - self.n_shared, (1 + n_random, 1))
        own[1:] = random.permuted(own[1:], axis=1)
        stays = random.random((1 + n_random, self.n_shared)) < 0.5
        stays[0] = True
        return np.hstack([own, stays, ~stays])

    def moments(self, labellings: Labellings) -> Moments:
        """Those of Welch's t if no unit is shared, and of the paired t if all are."""
        n_a, n_b = self.n_a, self.n_b
        centre = self.rows.mean(0)
        x = self.rows - centre
        in_a = labellings.astype(x.dtype)
        mean_a = in_a @ x / n_a
        mean_b = -mean_a * n_a / n_b  # since all rows add up to 0
        squares_a = in_a @ x**2
        squares_b = (x**2).sum(0) - squares_a
        variance_a = (squares_a - n_a * mean_a**2) / (n_a * (n_a - 1))
        variance_b = (squares_b - n_b * mean_b**2) / (n_b * (n_b - 1))
        variance = variance_a + variance_b
        if self.n_shared:
            shared = x[self._n_own :]
            one, other = np.split(shared, 2)
            sum_a = in_a[:, self._n_own :] @ shared
            sum_b = shared.sum(0) - sum_a
            products = (one * other).sum(0) - mean_b * sum_a - mean_a * sum_b
            products += self.n_shared * mean_a * mean_b
            variance -= 2 * products / np.sqrt(n_a * (n_a - 1.0) * n_b * (n_b - 1.0))
        variance = np.maximum(variance, _LEAST_VARIANCE)
        return Moments(mean_a + centre, mean_b + centre, variance_a, variance_b, variance)


def overall_p_value(t: Floats) -> float:
    """Of the sum of t² over edges. `t` is [labellings, edges], with the true labelling first."""
    sums = np.square(t).sum(1)
    return float(np.mean(sums >= _TIE * sums[0]))


def edge_p_values(t: Floats) -> Floats:
    """Each edge's share of all labellings of all edges that have as large a |t|.

    One edge's own labellings could give no p-value small enough to pass a correction for many.
    """
    sizes = np.sort(np.abs(t), axis=None)
    return np.asarray(1 - np.searchsorted(sizes, _TIE * np.abs(t[0])) / len(sizes))


def benjamini_hochberg(p_values: Floats) -> Floats:
    """Adjusted p-values. SciPy has this too, but the harness runs without it."""
    from_largest = np.argsort(-p_values, kind="stable")
    ranks = np.arange(len(p_values), 0, -1)
    adjusted = np.empty_like(p_values)
    adjusted[from_largest] = np.minimum.accumulate(p_values[from_largest] * len(p_values) / ranks)
    return adjusted
