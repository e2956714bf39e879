"""Permutation tests: of two levels within blocks, and of two matrices."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.result import NO_WIDTH, Result, need
from tidycircuits.stats.arrays import ROUNDING, Floats, Ints, tied
from tidycircuits.stats.exact import EXTREMITY, Alternative, NullDistribution
from tidycircuits.stats.intervals import jackknife, t_interval
from tidycircuits.stats.resampling import MAX_ENUMERATED, N_SAMPLED, relabellings, upper_tail
from tidycircuits.verbs.general.samples import (
    CONSTANT,
    CONTRAST,
    check_alternative,
    contrasts,
    method_of,
    one_row,
    per_sample,
    with_jackknife_interval,
)

# A block's values, and how many of them, from the start, belong to the first level.
Block = tuple[Floats, int]

_BATCH = 1_000_000  # entries of permuted matrices held at once
_VALUES_PER_BATCH = 100  # a longer block is shuffled in more batches, so that memory does not grow


def permutation_test(
    data: Frame,
    value: str,
    *,
    group: str,
    levels: Sequence[Any] | None = None,
    block: str | None = None,
    alternative: Alternative = "two-sided",
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The mean `value` of a `level` of `group` minus that of a `reference`, for every two levels.

    Labels are permuted within each `block`: in all ways up to 100,000, and in 9,999 beyond. The
    estimate and its t interval come from a regression with an effect for each block. The unit is
    the row, or the `unit`.
    """
    check_alternative(alternative)

    def compare(first: pl.DataFrame, second: pl.DataFrame) -> Result:
        marked = pl.concat([first.with_columns(_first=True), second.with_columns(_first=False)])
        parts = marked.sort(block, maintain_order=True).partition_by(block) if block else [marked]
        blocks = [(part[value].to_numpy(), int(part["_first"].sum())) for part in parts]
        return contrast_within_blocks(blocks, alternative, conf_level, seed)

    return per_sample(
        data,
        contrasts(group, levels, {value: compare}),
        Result(term=value, conf_level=conf_level),
        values=[value],
        labels=[group, block],
        unit=unit,
        by=by,
        inner=CONTRAST,
        estimates="difference",
    )


def contrast_within_blocks(
    blocks: Sequence[Block], alternative: Alternative, conf_level: float, seed: int
) -> Result:
    """The first level's mean minus the second's, with a t interval and a permutation test."""
    blocks = [(values, k) for values, k in blocks if 0 < k < len(values)]
    need(blocks, "no block has both levels")
    noise = ROUNDING * max(np.abs(values).max() for values, _ in blocks)

    # Centring both the values and the level's indicator in each block takes out its effect.
    blocks = [(values - values.mean(), k) for values, k in blocks]
    y = np.concatenate([values for values, _ in blocks])
    x = np.concatenate([(np.arange(len(values)) < k) - k / len(values) for values, k in blocks])
    estimate = x @ y / (x @ x)
    if abs(estimate) <= noise:
        estimate = 0.0
    row = Result(n=len(y), estimate=estimate)
    scale = np.abs(y).max()
    if scale <= noise:
        return row.noted(f"{CONSTANT} within any block" if len(blocks) > 1 else CONSTANT)

    residuals = y - estimate * x
    df = len(y) - len(blocks) - 1
    if df < 1:
        row = row.noted("too few units for an interval")
    elif np.abs(residuals).max() <= noise:
        row = row.noted(NO_WIDTH)
    else:
        std_error = np.sqrt(residuals @ residuals / df / (x @ x))
        row = row.with_interval(t_interval(estimate, std_error, df, conf_level))

    sums, exact = _null_sums(blocks, seed)
    extremity = EXTREMITY[alternative]
    # Dividing by the scale judges ties relative to the data.
    null = extremity(sums / (x @ x)) / scale
    p_value = upper_tail(null, extremity(estimate) / scale, exact=exact)
    test = f"{'exact' if exact else 'sampled'} permutation test"
    method = method_of(test, alternative, "t interval")
    return replace(row, statistic=estimate, p_value=p_value, method=method).reconciled(conf_level)


def _null_sums(blocks: Sequence[Block], seed: int) -> NullDistribution:
    """The sum of the first level's values, with labels permuted within each block."""
    if math.prod(math.comb(len(values), k) for values, k in blocks) <= MAX_ENUMERATED:
        by_block = [np.array(list(combinations(values, k))).sum(1) for values, k in blocks]
        return NullDistribution(reduce(np.add.outer, by_block), exact=True)
    random = np.random.default_rng(seed)
    sums = np.zeros(N_SAMPLED)
    for values, k in blocks:
        for batch in np.array_split(sums, 1 + len(values) // _VALUES_PER_BATCH):
            shuffled = random.permuted(np.tile(values, (len(batch), 1)), axis=1)
            batch += shuffled[:, :k].sum(1)
    return NullDistribution(sums, exact=False)


def mantel(
    data: Frame,
    x: str,
    y: str,
    *,
    pair: Sequence[str] = ("condition", "other_condition"),
    by: Names = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Pearson correlation of two symmetric matrices, given as a row per `pair` of items.

    The unit is the item. The one-sided p-value, for a positive correlation, permutes the items
    (in all ways up to 8 items), and the interval is jackknifed over them. A row per `by` group.
    """

    def estimate(sample: pl.DataFrame) -> Result:
        items, ends = np.unique(sample.select(pair).to_numpy(), return_inverse=True)
        n = len(items)
        counts = _symmetric_sums(np.ones(len(sample)), ends, n)
        i, j = np.triu_indices(n, 1)
        need(n > 2 and counts[i, j].all(), "needs every pair of three or more items")
        x_means, y_means = (_symmetric_sums(sample[c].to_numpy(), ends, n) / counts for c in (x, y))
        x_pairs = tied(x_means[i, j])
        y_matrix = tied(y_means.ravel()).reshape(n, n)
        y_pairs = y_matrix[i, j]
        r = float(_pearson(x_pairs, y_pairs))
        need(np.isfinite(r), "one of the matrices is constant")

        (orders,), exact = relabellings([n], MAX_ENUMERATED, seed)
        batches = np.array_split(orders, 1 + len(orders) * len(x_pairs) // _BATCH)
        null = [_pearson(x_pairs, y_matrix[batch[:, i], batch[:, j]]) for batch in batches]
        p_value = upper_tail(np.concatenate(null), r, exact=exact)
        row = Result(n=n, estimate=r, statistic=r, p_value=p_value)

        without_item = [(i != item) & (j != item) for item in range(n)]
        left_out = np.array([_pearson(x_pairs[kept], y_pairs[kept]) for kept in without_item])
        fit = jackknife(r, left_out)
        return with_jackknife_interval(row, fit, conf_level, "too few items for an interval")

    method = method_of("Mantel test", "greater", "jackknife interval")
    defaults = Result(term=f"{x} with {y}", conf_level=conf_level, method=method, unit=pair[0])
    return per_sample(data, one_row(estimate), defaults, values=[x, y], labels=pair, by=by)


def _symmetric_sums(values: Floats, ends: Ints, n_items: int) -> Floats:
    """The matrix that sums the `values` of each pair of items, whose `ends` are in any order."""
    first, second = ends.reshape(-1, 2).T
    sums = np.zeros((n_items, n_items))
    np.add.at(sums, (first, second), values)
    return sums + sums.T


def _pearson(fixed: Floats, others: Floats) -> Floats:
    """Pearson's r of one vector with each of many; NaN for a constant one.

    SciPy's would also find a p-value for every permutation, and refuses the single pair that a
    jackknife leaves of three items.
    """
    varies = (np.ptp(fixed) > 0) & (np.ptp(others, axis=-1) > 0)
    fixed = fixed - fixed.mean()
    others = others - others.mean(-1, keepdims=True)
    norms = np.linalg.norm(fixed) * np.linalg.norm(others, axis=-1)
    return np.asarray(np.where(varies, np.clip(others @ fixed / norms, -1, 1), np.nan))
