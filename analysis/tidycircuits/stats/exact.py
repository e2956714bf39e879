"""Null distributions of rank statistics, which hold for any sample size and with any ties.

SciPy's `permutation_test` has no strata, and enumerates arrangements that only swap equal values,
so it could be exact for far fewer samples.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits.stats.resampling import MAX_ENUMERATED, N_SAMPLED, upper_tail

Alternative = Literal["two-sided", "greater", "less"]
Statistic = Callable[[Floats], Floats]  # from arrangements [count, n] to [count, ...]

_LARGE = 100
_BATCH = 2_000_000  # values held at once

# What each alternative makes of a statistic whose mean is 0, so that larger is more extreme.
EXTREMITY: dict[str, np.ufunc] = {"two-sided": np.abs, "greater": np.positive, "less": np.negative}


class Shuffled(NamedTuple):
    """Values that the null hypothesis lets us put in any order, and what is computed of them."""

    values: Floats
    statistic: Statistic


class NullDistribution(NamedTuple):
    values: Floats
    exact: bool

    @property
    def method(self) -> str:
        return "exact" if self.exact else "sampled permutations"

    def p_value(self, observed: float, alternative: Alternative) -> float:
        """The share of the values that is at least as extreme as `observed`.

        Two-sided, their mean must be 0. Ties are judged relative to their size.
        """
        extremity = EXTREMITY[alternative]
        scale = np.abs(self.values).max() or 1
        return upper_tail(
            extremity(self.values) / scale, extremity(observed) / scale, exact=self.exact
        )


def permutation_null(strata: Sequence[Shuffled], seed: int) -> NullDistribution:
    """The sum of the strata's statistics, with each stratum's values rearranged on their own.

    Arrangements that only swap equal values count once. Past 100,000 of them, 9,999 are sampled.
    """
    n_joint = math.prod(n_arrangements(stratum.values) for stratum in strata)
    longest = max(len(stratum.values) for stratum in strata)
    if n_joint <= MAX_ENUMERATED and n_joint * longest <= 2 * _BATCH:
        return NullDistribution(reduce(_every_sum, map(_enumerated, strata)), exact=True)
    sampled = (_sampled(stratum, seed, number) for number, stratum in enumerate(strata))
    return NullDistribution(reduce(np.add, sampled), exact=False)


def n_arrangements(values: Floats) -> int:
    """In how many distinct orders the values can stand, or MAX_ENUMERATED + 1 if in more."""
    n_orders = 1
    n_placed = 0
    for count in _tie_counts(values).tolist():
        n_placed += count
        n_orders *= math.comb(n_placed, count)
        if n_orders > MAX_ENUMERATED:
            return MAX_ENUMERATED + 1
    return n_orders


def is_large(x: Floats | Ints, y: Floats) -> bool:
    """Whether a rank test of `x` against `y` may use its limiting distribution.

    That takes 100 units, on average over shuffles, that have the commonest value in neither.
    """
    uncommon_x = len(x) - _tie_counts(x).max()
    uncommon_y = len(y) - _tie_counts(y).max()
    return bool(uncommon_x * uncommon_y / len(x) >= _LARGE)


def signed_rank_chances(ranks: Floats) -> Floats:
    """With signs tossed by a coin, the chance that the positive ranks sum to 0, 0.5, 1, ..."""
    chances = np.ones(1)
    for halves in (2 * ranks).astype(int):
        chances = (np.pad(chances, (0, halves)) + np.pad(chances, (halves, 0))) / 2
    return chances


def _tie_counts(values: Floats | Ints) -> Ints:
    return np.unique(values, return_counts=True)[1]


def _enumerated(stratum: Shuffled) -> Floats:
    distinct, counts = np.unique(stratum.values, return_counts=True)
    return stratum.statistic(distinct[_arrangements(tuple(counts))])


def _every_sum(first: Floats, second: Floats) -> Floats:
    """Each row of `first` plus each row of `second`."""
    return (first[:, None] + second).reshape(-1, *second.shape[1:])


def _sampled(stratum: Shuffled, seed: int, number: int) -> Floats:
    ordered = np.sort(stratum.values)
    batches = _orders(len(ordered), seed, number)
    return np.concatenate([stratum.statistic(ordered[orders]) for orders in batches])


@lru_cache(maxsize=16)
def _arrangements(counts: tuple[int, ...]) -> Ints:
    """Every row that holds each label i counts[i] times. Labels are slotted in one by one."""
    rows = np.zeros((1, counts[0]), np.int8)
    for label, count in enumerate(counts[1:], 1):
        n = rows.shape[1] + count
        places = np.array(list(combinations(range(n), n - count)))  # of the earlier labels
        grown = np.full((len(rows), len(places), n), label, np.int8)
        grown[:, np.arange(len(places))[:, None], places] = rows[:, None]
        rows = grown.reshape(-1, n)
    return rows


def _orders(n: int, seed: int, stratum: int) -> Iterator[Ints]:
    """Random orders of n values, in batches."""
    batch = max(1, _BATCH // n)
    for start in range(0, N_SAMPLED, batch):
        yield _batch_of_orders(n, min(batch, N_SAMPLED - start), (seed, stratum, start))


@lru_cache(maxsize=8)  # a scan tests hundreds of pairs of one size
def _batch_of_orders(n: int, count: int, seed: tuple[int, ...]) -> Ints:
    return np.random.default_rng(seed).permuted(np.tile(np.arange(n), (count, 1)), axis=1)
