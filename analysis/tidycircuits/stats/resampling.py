"""Kernels of permutation tests and intervals. They take arrays and know no column names."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np
from scipy import special, stats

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
    hits, added = int((null >= observed - TIE).sum()), int(not exact)
    return (hits + added) / (null.size + added)


def untestable(least: float) -> str | None:
    """Why a test is not made if its `least` possible p-value could not reject."""
    told = f"untestable: no p-value below {least:.2g} is possible; add draws or conditions"
    return told if least > ALPHA else None


def wilson_interval(hits: int, n: int, conf_level: float) -> dict[str, float]:
    """The result columns for a share of independent trials."""
    low, high = stats.binomtest(hits, n).proportion_ci(conf_level, "wilson")
    return {"n": n, "estimate": hits / n, "conf_low": low, "conf_high": high}


def t_interval(estimate: float, std_error: float, df: float, conf_level: float) -> dict[str, float]:
    """The result columns of a t interval; NaN where there are no degrees of freedom."""
    if not df > 0:
        return {"estimate": estimate}
    margin = float(special.stdtrit(df, (1 + conf_level) / 2)) * std_error
    bounds = {"conf_low": estimate - margin, "conf_high": estimate + margin}
    return {"estimate": estimate, "std_error": std_error, **bounds}


def mean_interval(values: Floats, conf_level: float) -> dict[str, float]:
    """The result columns for the mean of independent values."""
    n = len(values)
    std_error = float(values.std(ddof=1)) / math.sqrt(n) if n > 1 else math.nan
    return {"n": n, **t_interval(float(values.mean()), std_error, n - 1, conf_level)}


def percentile_interval(estimate: float, resampled: Floats, conf_level: float) -> dict[str, float]:
    low, high = np.quantile(resampled, [(1 - conf_level) / 2, (1 + conf_level) / 2])
    return {"estimate": estimate, "std_error": resampled.std(), "conf_low": low, "conf_high": high}


def resampled_means(values: Floats, random: np.random.Generator, n: int = 10_000) -> Floats:
    """Means [n, ...] of bootstrap samples of the first axis."""
    batch = max(1, 1_000_000 // values.size)
    sizes = [min(batch, n - start) for start in range(0, n, batch)]
    picks = (random.integers(len(values), size=(size, len(values))) for size in sizes)
    return np.concatenate([values[pick].mean(1) for pick in picks])


def share_interval(
    f: float, df: int, df_error: int, rest: float, conf_level: float
) -> dict[str, float]:
    """An interval for a factor's share of variance, from the noncentrality of its F statistic.

    `rest` is all other variation, in units of the error variance, summed over the units. An F
    below 1 is luck, and would shrink the upper bound towards 0, so that bound takes it as 1.
    """

    def noncentrality(f: float, p: float) -> float:
        if special.fdtr(df, df_error, f) <= p:
            return 0.0
        return float(special.ncfdtrinc(df, df_error, p, f))

    low = noncentrality(f, (1 + conf_level) / 2)
    high = noncentrality(max(f, 1), (1 - conf_level) / 2)
    return {"conf_low": low / (low + rest), "conf_high": high / (high + rest)}


def bounded(row: dict[str, float], low: float, high: float) -> dict[str, float]:
    """A row whose interval is cut to the values that its statistic can take.

    An estimate beyond them by more than rounding shows that they do not hold, and nothing is cut.
    """
    estimate = row.get("estimate")
    if estimate is not None and (estimate < low - TIE or estimate > high + TIE):
        return row
    cut = [name for name in ("estimate", "conf_low", "conf_high") if row.get(name) is not None]
    return row | {name: float(np.clip(row[name], low, high)) for name in cut}
