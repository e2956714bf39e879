"""Does a circuit found on one condition work as well on the others?"""

from functools import partial

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.caveats import named
from tidycircuits.core.design import OWN_DRAW, refuse_repeats, view
from tidycircuits.core.frames import Frame, Names, Row, reasons
from tidycircuits.core.groups import group_keys
from tidycircuits.core.scale import metric_named
from tidycircuits.stats.advantage import (
    advantage_fit,
    fieller,
    interchange_test,
    own_and_cross,
    worst_condition,
)
from tidycircuits.stats.arrays import TIE, UNBOUNDED, Floats, Limits
from tidycircuits.stats.intervals import too_few_to_bootstrap
from tidycircuits.stats.resampling import (
    percentile_interval,
    resampled_means,
    t_interval,
    untestable,
)
from tidycircuits.verbs.function.cube import Cube, per_cube
from tidycircuits.verbs.function.results import VALUE
from tidycircuits.verbs.function.terms import Term, finished, mean_of_draws, scores, term_means
from tidycircuits.verbs.general.mean import over_draws
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.metrics import Metric

_TERMS = ("own", "cross", "advantage", "worst_advantage", "own_boost", "cross_boost", "efficiency")
_ADVANTAGE_METHOD = named(
    "permutation within draws, which tests exchangeability", "greater", "t interval of the mean"
)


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
    advantage         how much better own is than cross. Its unit is the circuit. The interval is
                      of its mean; the p-value, for an advantage above 0, permutes circuits within
                      draws, and so tests that they are exchangeable
    worst_advantage   that of the test condition furthest from 0, which `reason` names
    own_boost, cross_boost   how much better own and cross are than the draw's core
    efficiency        cross_boost / own_boost; null unless own_boost is clearly positive

    Advantages and boosts are positive when the circuit is better, also where lower is, as in KL.
    `metrics` may also be a table of outcomes. The last three terms need results for each draw's
    core (`kind` core, `sharing` equal to the number of conditions). Incomplete draws are left out.
    `as_published` takes the paper's bootstrap of cells and its Wilcoxon test, and adds `boost_d`,
    its standardised difference of the boosts.
    """
    rows = view(metrics, metric, ablation, granularity, split)
    terms = partial(
        _terms,
        metric=metric_named(metric),
        conf_level=conf_level,
        seed=seed,
        as_published=as_published,
    )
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

    A mean in the metric's own units, with a t interval whose unit is the draw.
    """
    declared = metric_named(metric)
    rows = scores(metrics, declared, ablation, granularity, split)
    rows = rows.filter(OWN_DRAW, kind="discovered")
    keys = [*group_keys(by, rows), "condition", "test_condition"]
    refuse_repeats(rows, [*keys, "draw"])
    return term_means(rows, keys, {metric: Term(VALUE.mean(), declared.limits)}, conf_level)


def _terms(
    cube: Cube, metric: Metric, conf_level: float, seed: int, as_published: bool
) -> list[Row]:
    values, limits = metric.sign * cube.values, metric.difference_limits
    worst, fit = worst_condition(values)
    worst_row: Row = t_interval(*fit, conf_level)
    worst_row |= {
        "n": len(cube.draws),
        "method": "t interval, variance pooled over conditions",
        "unit": "draw",
        "reason": f"on {cube.conditions[worst]}",
    }
    rows = [
        *(mean_of_draws(x.mean(1), conf_level, metric.limits) for x in own_and_cross(cube.values)),
        advantage_row(values, conf_level, seed, as_published, limits),
        finished(worst_row, limits),
    ]
    own, cross = own_and_cross(values)
    core = metric.sign * cube.core
    if np.isnan(core).any():
        lacking = f"needs results for each draw's core (kind core, sharing {len(cube.conditions)})"
        rows += [{"reason": cube.core_undefined or lacking}] * 3
    else:
        rows += [mean_of_draws((x - core).mean(1), conf_level, limits) for x in (own, cross)]
        rows.append(finished(_efficiency(own - core, cross - core, conf_level, seed, as_published)))
    rows = [row | {"term": term} for term, row in zip(_TERMS, rows, strict=True)]
    if as_published:
        spread = np.sqrt(np.mean([(x - core.mean(0)).var() for x in (own, cross)]))
        d: Row = {"estimate": (own - cross).mean() / spread} if spread > TIE else {}
        reason = "needs the core and boosts that vary, and has no interval in the paper"
        rows.append(d | {"term": "boost_d", "reason": reason})
    return rows


def advantage_row(
    values: Floats, conf_level: float, seed: int, as_published: bool, limits: Limits = UNBOUNDED
) -> Row:
    """The advantage in `values`, where higher is better. Its interval stays within `limits`."""
    if as_published:
        return finished(_published_advantage(values, conf_level, seed), limits)
    fit = advantage_fit(values)
    row: Row = {"n": len(values) * values.shape[1], "unit": "circuit", "method": _ADVANTAGE_METHOD}
    row |= t_interval(*fit, conf_level)
    if not fit.df:
        return row | {"reason": "one draw gives neither an interval nor a test"}
    p_value, least = interchange_test(values, seed)
    if not untestable(least):
        row |= {"statistic": fit.estimate, "p_value": p_value}
    notes = {"degenerate: the advantage does not vary": fit.std_error < TIE}
    return finished(row | {"reason": reasons(notes, untestable(least))}, limits)


def _published_advantage(values: Floats, conf_level: float, seed: int) -> Row:
    cells = np.subtract(*own_and_cross(values)).ravel()
    resampled = resampled_means(cells, np.random.default_rng(seed))
    row: Row = percentile_interval(cells.mean(), resampled, conf_level)
    method = named("as published: Wilcoxon signed-rank", "greater", "bootstrap of the mean")
    row |= {"n": len(cells), "unit": "cell", "method": method}
    row["reason"] = too_few_to_bootstrap(len(cells), "cell")
    if not (differences := cells.round(12)).any():
        return row | {"reason": "degenerate: every difference is 0"}
    test = stats.wilcoxon(differences, alternative="greater")
    return row | {"statistic": test.statistic, "p_value": test.pvalue}


def _efficiency(own: Floats, cross: Floats, conf_level: float, seed: int, published: bool) -> Row:
    """From the boosts [draw, test condition]."""
    own_means, cross_means = own.mean(1), cross.mean(1)
    lower = over_draws(own_means, 1 - 2 * ALPHA).get("conf_low", own.mean())
    if not (own.mean() if published else lower) > TIE:
        return {"reason": "the own circuit is not clearly better than the core"}

    ratio = cross.mean() / own.mean()
    if published:
        means = resampled_means(np.c_[cross.ravel(), own.ravel()], np.random.default_rng(seed))
        means = means[np.abs(means[:, 1]) > TIE]
        row: Row = percentile_interval(ratio, means[:, 0] / means[:, 1], conf_level)
        row |= {"n": own.size, "unit": "cell", "method": "as published: bootstrap"}
        return row | {"reason": too_few_to_bootstrap(own.size, "cell")}
    low, high = fieller(cross_means, own_means, conf_level) if len(own) > 1 else (np.nan, np.nan)
    row = {"n": len(own), "estimate": ratio, "unit": "draw", "method": "Fieller interval"}
    if np.isnan(low):
        return row | {"reason": "too few draws for a bounded interval"}
    return row | {"conf_low": low, "conf_high": high}
