"""Kernels of permutation tests and bootstraps. They take arrays and know no column names."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from tidycircuits.stats.arrays import TIE, Floats, Ints
from tidycircuits_schemas.kinds.design_limits import ALPHA

MAX_ENUMERATED = 100_000  # labellings; past it, N_SAMPLED are drawn
N_SAMPLED = 9_999


def n_relabellings(sizes: Sequence[int]) -> int:
    return math.prod(map(math.factorial, sizes))


def all_orders(size: int) -> Ints:
    return np.array(list(permutations(range(size))), dtype=np.intp)


def relabellings(
    sizes: Sequence[int], limit: int, seed: int, n_sampled: int = N_SAMPLED
) -> tuple[list[Ints], bool]:
    """Permutations [labellings, size] within each block, and whether they are all there are.

    Past `limit` labellings, a sample is drawn.
    """
    if n_relabellings(sizes) > limit:
        random = np.random.default_rng(seed)
        identities = [np.tile(np.arange(size), (n_sampled, 1)) for size in sizes]
        return [random.permuted(identity, axis=1) for identity in identities], False
    orders = [all_orders(size) for size in sizes]
    picks = np.indices([len(order) for order in orders]).reshape(len(sizes), -1)
    return [order[pick] for order, pick in zip(orders, picks, strict=True)], True


def upper_tail(null: Floats, observed: float, *, exact: bool) -> float:
    """The share of labellings at or above the observed one, which a sample has to add."""
    hits = int((null >= observed - TIE).sum())
    if exact:
        return hits / null.size
    return (hits + 1) / (null.size + 1)


def untestable(least: float) -> str | None:
    """Why a test is not made if its `least` possible p-value could not reject."""
    if least <= ALPHA:
        return None
    return f"untestable: no p-value below {least:.2g} is possible; add draws or conditions"


def resampled_means(values: Floats, random: np.random.Generator, n: int = 10_000) -> Floats:
    """Means [n, ...] of bootstrap samples of the first axis."""
    batch = max(1, 1_000_000 // values.size)
    sizes = [min(batch, n - start) for start in range(0, n, batch)]
    picks = (random.integers(len(values), size=(size, len(values))) for size in sizes)
    return np.concatenate([values[pick].mean(1) for pick in picks])
