"""Does a circuit found on one condition work as well on the others?"""

from functools import partial

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.design import OWN_DRAW, group_keys, refuse_repeats, view
from tidycircuits.frames import Frame, Names, Row
from tidycircuits.function.advantage import (
    advantage_fit,
    fieller,
    interchange_test,
    own_and_cross,
    worst_condition,
)
from tidycircuits.function.cube import Cube, per_cube
from tidycircuits.inference.mean import draw_means, over_draws
from tidycircuits.inference.resampling import (
    ALPHA,
    Floats,
    percentile_interval,
    resampled_means,
    t_interval,
    untestable,
)

_TERMS = ("own", "cross", "advantage", "worst_advantage", "own_boost", "cross_boost", "efficiency")


def transfer(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
    seed: int = 0,
    as_published: bool = False,
) -> pl.DataFrame:
    """How circuits do on their own and on other conditions of their draw: a row per group and term.

    own, cross        the metric for a test set's own circuit, and for the other circuits
    advantage         own minus cross. Its unit is the circuit; its p-value, for an advantage
                      above 0, permutes circuits within draws
    worst_advantage   that of the test condition furthest from 0, which `reason` names
    own_boost, cross_boost   own and cross, less the result of the draw's core
    efficiency        cross_boost / own_boost; null unless own_boost is clearly positive

    `metrics` may also be a table of outcomes. The last three terms need results for each draw's
    core (`kind` core, `sharing` equal to the number of conditions). Incomplete draws are left out.
    `as_published` takes the paper's bootstrap of cells and its Wilcoxon test, and adds `boost_d`,
    its standardised difference of the boosts.
    """
    rows = view(metrics, metric, ablation, granularity, split)
    terms = partial(_terms, conf_level=conf_level, seed=seed, as_published=as_published)
    return per_cube(rows, by, terms, {"conf_level": conf_level}, terms=_TERMS)


def transfer_matrix(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The metric for each `condition`'s circuits on each `test_condition` of the same draw.

    A mean with a t interval, whose unit is the draw.
    """
    rows = view(metrics, metric, ablation, granularity, split)
    rows = rows.filter(OWN_DRAW, kind="discovered")
    keys = [*group_keys(by, rows), "condition", "test_condition"]
    refuse_repeats(rows, [*keys, "draw"])
    return draw_means(rows, keys, {metric: pl.col("value").mean()}, conf_level)


def _terms(cube: Cube, conf_level: float, seed: int, as_published: bool) -> list[Row]:
    own, cross = own_and_cross(cube.values)
    worst, fit = worst_condition(cube.values)
    worst_row: Row = t_interval(*fit, conf_level)
    worst_row |= {
        "n": len(cube.draws),
        "method": "t interval, variance pooled over conditions",
        "unit": "draw",
        "reason": f"on {cube.conditions[worst]}",
    }
    rows = [
        *(over_draws(x.mean(1), conf_level) for x in (own, cross)),
        advantage_row(cube.values, conf_level, seed, as_published),
        worst_row,
        *_boosts(own - cube.core, cross - cube.core, conf_level, seed, as_published),
    ]
    rows = [row | {"term": term} for term, row in zip(_TERMS, rows, strict=True)]
    if as_published:
        spread = np.sqrt(np.mean([(x - cube.core.mean(0)).var() for x in (own, cross)]))
        d: Row = {"estimate": (own - cross).mean() / spread} if spread > 0 else {}
        rows.append(
            d | {"term": "boost_d", "reason": "needs the core, and has no interval in the paper"}
        )
    return rows


def advantage_row(values: Floats, conf_level: float, seed: int, as_published: bool) -> Row:
    cells = np.subtract(*own_and_cross(values)).ravel()
    if as_published:
        resampled = resampled_means(cells, np.random.default_rng(seed))
        row: Row = percentile_interval(cells.mean(), resampled, conf_level)
        row |= {"n": len(cells), "unit": "cell", "method": "as published: bootstrap, Wilcoxon"}
        if not (differences := cells.round(12)).any():
            return row | {"reason": "degenerate: every difference is 0"}
        test = stats.wilcoxon(differences, alternative="greater")
        return row | {"statistic": test.statistic, "p_value": test.pvalue}

    fit = advantage_fit(values)
    row = {"n": len(cells), "unit": "circuit", "method": "t interval, permutation within draws"}
    row |= t_interval(*fit, conf_level)
    if not fit.df:
        return row | {"reason": "one draw gives neither an interval nor a test"}
    p_value, least = interchange_test(values, seed)
    if reason := untestable(least):
        return row | {"reason": reason}
    degenerate = "degenerate: the advantage does not vary" if fit.std_error < 1e-12 else None
    return row | {"statistic": fit.estimate, "p_value": p_value, "reason": degenerate}


def _boosts(own: Floats, cross: Floats, conf_level: float, seed: int, published: bool) -> list[Row]:
    if np.isnan(own).any():
        lacking = f"needs results for each draw's core (kind core, sharing {own.shape[1]})"
        return [{"reason": lacking}] * 3
    own_means, cross_means = own.mean(1), cross.mean(1)
    rows = [over_draws(means, conf_level) for means in (own_means, cross_means)]
    lower = over_draws(own_means, 1 - 2 * ALPHA).get("conf_low", own.mean())
    if not (own.mean() if published else lower) > 1e-12:
        return [*rows, {"reason": "the own circuit is not clearly better than the core"}]

    ratio = cross.mean() / own.mean()
    if published:
        means = resampled_means(np.c_[cross.ravel(), own.ravel()], np.random.default_rng(seed))
        means = means[means[:, 1] != 0]
        row: Row = percentile_interval(ratio, means[:, 0] / means[:, 1], conf_level)
        return [*rows, row | {"n": own.size, "unit": "cell", "method": "as published: bootstrap"}]
    low, high = fieller(cross_means, own_means, conf_level) if len(own) > 1 else (np.nan, np.nan)
    row = {"n": len(own), "estimate": ratio, "conf_low": low, "conf_high": high, "unit": "draw"}
    unbounded = "too few draws for a bounded interval" if np.isnan(low) else None
    return [*rows, row | {"method": "Fieller interval", "reason": unbounded}]
