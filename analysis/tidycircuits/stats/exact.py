"""Null distributions of rank statistics, which hold for any sample size and with any ties."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits.stats.resampling import MAX_ENUMERATED, N_SAMPLED, upper_tail

Statistic = Callable[[Floats], Floats]  # from arrangements [count, n] to [count, ...]

_LARGE = 100
_BATCH = 2_000_000  # values held at once


class Shuffled(NamedTuple):
    """Values that the null hypothesis lets us put in any order, and what is computed of them."""

    values: Floats
    statistic: Statistic


class Null(NamedTuple):
    values: Floats
    exact: bool

    @property
    def method(self) -> str:
        return "exact" if self.exact else "sampled permutations"

    def two_sided(self, observed: float) -> float:
        """The share of a null whose mean is 0 that is at least as far from it as `observed`."""
        return Null(np.abs(self.values), self.exact).upper(abs(observed))

    def upper(self, observed: float) -> float:
        """The share of the null at or above `observed`. Ties are judged relative to its size."""
        scale = np.abs(self.values).max() or 1
        return upper_tail(self.values / scale, observed / scale, exact=self.exact)


def permutation_null(strata: Sequence[Shuffled], seed: int) -> Null:
    """The sum of the strata's statistics, with each stratum's values rearranged on their own.

    Arrangements that only swap equal values count once. Past 100,000 of them, 9,999 are sampled.
    """
    n_joint = math.prod(n_arrangements(stratum.values) for stratum in strata)
    longest = max(len(stratum.values) for stratum in strata)
    exact = n_joint <= MAX_ENUMERATED and n_joint * longest <= 2 * _BATCH
    total = None
    for i, (values, statistic) in enumerate(strata):
        if exact:
            distinct, counts = np.unique(values, return_counts=True)
            own = statistic(distinct[_arrangements(tuple(counts))])
            if total is not None:  # each of these with each of those before
                own = (total[:, None] + own).reshape(-1, *own.shape[1:])
        else:
            ordered = np.sort(values)
            own = np.concatenate([statistic(ordered[o]) for o in _orders(len(values), seed, i)])
            if total is not None:
                own = total + own
        total = own
    return Null(np.asarray(total), exact)


def n_arrangements(values: Floats) -> int:
    """In how many distinct orders the values can stand, or MAX_ENUMERATED + 1 if in more."""
    found, placed = 1, 0
    for count in np.unique(values, return_counts=True)[1].tolist():
        placed += count
        found *= math.comb(placed, count)
        if found > MAX_ENUMERATED:
            return MAX_ENUMERATED + 1
    return found


def is_large(x: Floats, y: Floats) -> bool:
    """Whether a rank test of `x` against `y` may use its limiting distribution.

    That takes 100 units, on average over shuffles, that have the commonest value in neither.
    """
    rest_x, rest_y = (len(v) - np.unique(v, return_counts=True)[1].max() for v in (x, y))
    return bool(rest_x * rest_y / len(x) >= _LARGE)


def signed_rank_chances(ranks: Floats) -> Floats:
    """With signs tossed by a coin, the chance that the positive ranks sum to 0, 0.5, 1, ..."""
    chances = np.ones(1)
    for halves in (2 * ranks).astype(int):
        chances = (np.pad(chances, (0, halves)) + np.pad(chances, (halves, 0))) / 2
    return chances


@lru_cache(maxsize=16)
def _arrangements(counts: tuple[int, ...]) -> Ints:
    """Every row that holds each label i counts[i] times. Labels are slotted in one by one."""
    rows = np.zeros((1, counts[0]), np.int8)
    for label, count in enumerate(counts[1:], 1):
        n = rows.shape[1] + count
        places = np.array(list(combinations(range(n), n - count)))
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
