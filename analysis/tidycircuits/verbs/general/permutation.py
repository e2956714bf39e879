"""Permutation tests: of two levels within blocks, and of two matrices."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import Any, get_args

import numpy as np
import polars as pl

from tidycircuits.core.caveats import NO_WIDTH, named, reconciled
from tidycircuits.core.frames import Frame, Names, Row, check_choice
from tidycircuits.stats.arrays import ROUNDING, TIE, Floats, tied
from tidycircuits.stats.intervals import jackknife
from tidycircuits.stats.resampling import (
    MAX_ENUMERATED,
    N_SAMPLED,
    bounded,
    relabellings,
    t_interval,
    upper_tail,
)
from tidycircuits.verbs.general.samples import (
    CONSTANT,
    CONTRAST,
    Alternative,
    apply,
    contrasts,
    need,
    single,
)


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
    estimate and its t interval come from a regression with an effect for each block.
    """
    check_choice("alternative", alternative, get_args(Alternative))

    def compute(first: pl.DataFrame, second: pl.DataFrame) -> Row:
        marked = pl.concat([first.with_columns(_first=True), second.with_columns(_first=False)])
        parts = marked.sort(block, maintain_order=True).partition_by(block) if block else [marked]
        blocks = [(part[value].to_numpy(), int(part["_first"].sum())) for part in parts]
        return blocked_contrast(blocks, alternative, conf_level, seed)

    return apply(
        data,
        contrasts(group, levels, compute),
        values=[value],
        labels=[group, block],
        unit=unit,
        by=by,
        constants={"term": value, "conf_level": conf_level},
        inner=CONTRAST,
        estimates="difference",
    )


def blocked_contrast(
    blocks: Sequence[tuple[Floats, int]], alternative: Alternative, conf_level: float, seed: int
) -> Row:
    """Each block is its values, and how many of the first of them belong to the first level."""
    blocks = [(values, k) for values, k in blocks if 0 < k < len(values)]
    need(blocks, "no block has both levels")
    noise = ROUNDING * max(np.abs(values).max() for values, _ in blocks)
    blocks = [(values - values.mean(), k) for values, k in blocks]
    y = np.concatenate([values for values, _ in blocks])
    x = np.concatenate([(np.arange(len(values)) < k) - k / len(values) for values, k in blocks])
    estimate, df = x @ y / (x @ x), len(y) - len(blocks) - 1
    if abs(estimate) <= noise:
        estimate = 0.0
    row: Row = {"n": len(y), "estimate": estimate}
    if np.abs(y).max() <= noise:
        return row | {"reason": f"{CONSTANT} within any block" if blocks[1:] else CONSTANT}
    residuals = y - estimate * x
    if df < 1:
        row["reason"] = "too few units for an interval"
    elif np.abs(residuals).max() <= noise:
        row["reason"] = NO_WIDTH
    else:
        row |= t_interval(estimate, np.sqrt(residuals @ residuals / df / (x @ x)), df, conf_level)

    if exact := math.prod(math.comb(len(v), k) for v, k in blocks) <= MAX_ENUMERATED:
        sums = [np.array(list(combinations(v, k))).sum(1) for v, k in blocks]
        null = reduce(np.add.outer, sums) / (x @ x)
    else:
        random, null = np.random.default_rng(seed), np.zeros(N_SAMPLED)
        for values, k in blocks:  # in batches, so that memory does not grow with the block
            for batch in np.array_split(null, 1 + len(values) // 100):
                shuffled = random.permuted(np.tile(values, (len(batch), 1)), axis=1)
                batch += shuffled[:, :k].sum(1) / (x @ x)
    fold = {"two-sided": np.abs, "greater": np.positive, "less": np.negative}[alternative]
    scale = np.abs(y).max()  # ties are judged relative to the data
    test = f"{'exact' if exact else 'sampled'} permutation test"
    row |= {
        "statistic": estimate,
        "p_value": upper_tail(fold(null) / scale, fold(estimate) / scale, exact=exact),
        "method": named(test, alternative, "t interval"),
    }
    return reconciled(row, conf_level)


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
    (in all ways up to 8 items), and the interval is jackknifed over them.
    """

    def compute(part: pl.DataFrame) -> Row:
        items, ends = np.unique(part.select(pair).to_numpy(), return_inverse=True)
        (a, b), n = ends.reshape(-1, 2).T, len(items)
        sums = np.zeros((3, n, n))
        for total, values in zip(
            sums, (part[x].to_numpy(), part[y].to_numpy(), np.ones(len(a))), strict=True
        ):
            np.add.at(total, (a, b), values)
        first, second, counts = sums + sums.transpose(0, 2, 1)
        i, j = np.triu_indices(n, 1)
        need(n > 2 and counts[i, j].all(), "needs every pair of three or more items")
        fixed = tied((first / counts)[i, j])
        second = tied((second / counts).ravel()).reshape(n, n)
        observed = float(_correlation(fixed, second[i, j]))
        need(np.isfinite(observed), "one of the matrices is constant")

        (orders,), exact = relabellings([n], MAX_ENUMERATED, seed)
        batches = np.array_split(orders, 1 + len(orders) * len(i) // 1_000_000)
        null = np.concatenate([_correlation(fixed, second[o[:, i], o[:, j]]) for o in batches])
        others = [(i != item) & (j != item) for item in range(n)]
        fit = jackknife(
            observed, np.array([_correlation(fixed[o], second[i, j][o]) for o in others])
        )
        row: Row = {
            "n": n,
            "estimate": observed,
            "statistic": observed,
            "p_value": upper_tail(null, observed, exact=exact),
        }
        if not fit.df:
            return row | {"reason": "too few items for an interval"}
        if fit.std_error < TIE:
            return row | {"reason": NO_WIDTH}
        return reconciled(row | bounded(t_interval(*fit, conf_level), -1, 1), conf_level)

    constants = {"term": f"{x} with {y}", "conf_level": conf_level, "unit": pair[0]}
    return apply(
        data,
        single(compute),
        values=[x, y],
        labels=pair,
        unit=None,
        by=by,
        constants=constants | {"method": named("Mantel test", "greater", "jackknife interval")},
    )


def _correlation(fixed: Floats, others: Floats) -> Floats:
    """Pearson's r of one vector with each of many; NaN for a constant one."""
    varies = (np.ptp(fixed) > 0) & (np.ptp(others, axis=-1) > 0)
    fixed, others = fixed - fixed.mean(), others - others.mean(-1, keepdims=True)
    norms = np.linalg.norm(fixed) * np.linalg.norm(others, axis=-1)
    return np.asarray(np.where(varies, np.clip(others @ fixed / norms, -1, 1), np.nan))
