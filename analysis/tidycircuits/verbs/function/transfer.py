"""Does a circuit found on one condition work as well on the others?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from tidycircuits.core.design import (
    OWN_DRAW,
    evaluated_under,
    measured,
    metric_rows,
    refuse_repeats,
    view,
)
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, window
from tidycircuits.core.groups import Group, group_keys
from tidycircuits.core.means import Term, over_draws
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.core.scale import metric_named
from tidycircuits.stats.advantage import (
    advantage_fit,
    advantages,
    fieller,
    interchange_test,
    own_and_cross,
    worst_condition,
)
from tidycircuits.stats.arrays import TIE, UNBOUNDED, Floats, Limits
from tidycircuits.stats.intervals import percentile_interval, t_interval, too_few_to_bootstrap
from tidycircuits.stats.resampling import resampled_means, untestable
from tidycircuits.verbs.function.cube import Cube, complete_cube
from tidycircuits.verbs.function.results import VALUE, scores
from tidycircuits.verbs.function.terms import TIE_DECIMALS, finished, mean_of_draws, term_means
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.metrics import Metric
from tidycircuits_schemas.tables import ABLATIONS

_TERMS = ("own", "cross", "advantage", "worst_advantage", "own_boost", "cross_boost", "efficiency")
_NO_OWN_BOOST = "the own circuit is not clearly better than the core"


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

    >>> rows = tc.transfer(tc.open("two-route").metrics)
    >>> rows.select("term", pl.col("estimate").round(2)).head(3).rows()
    [('own', 0.98), ('cross', 0.0), ('advantage', 0.98)]
    """
    rows = view(metrics, metric, ablation, granularity, split)
    keys = group_keys(by, rows.filter(kind="discovered"))
    return _transfer(rows, keys, metric_named(metric), conf_level, seed, as_published)


def ablation_effects(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """The rows of `transfer` under each `ablation` that the table has.

    Read an advantage of 0 beside `own`: circuits that all fail are alike only at the floor.
    """
    rows = metric_rows(metrics)
    keys = group_keys(by, rows.filter(kind="discovered", test_split=split))
    under_any = pl.any_horizontal(evaluated_under(ablation, granularity) for ablation in ABLATIONS)
    rows = measured(rows, metric, split).filter(under_any)
    with_ablation = list(dict.fromkeys([*keys, "ablation"]))
    effects = _transfer(rows, with_ablation, metric_named(metric), conf_level, seed, False)
    in_usual_order = pl.col("ablation").cast(pl.Enum(ABLATIONS))
    return effects.sort(window(keys).rle_id(), in_usual_order, maintain_order=True)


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


def _transfer(
    rows: pl.DataFrame,
    keys: list[str],
    metric: Metric,
    conf_level: float,
    seed: int,
    as_published: bool,
) -> pl.DataFrame:
    def terms(group: Group) -> Iterator[Result]:
        cube = complete_cube(group, rows)
        for term, row in _terms(cube, metric, conf_level, seed, as_published).items():
            yield replace(row, term=term).noted(cube.note)

    discovered = rows.filter(kind="discovered")
    return per_group(discovered, keys, terms, Result(conf_level=conf_level), terms=_TERMS)


def _terms(
    cube: Cube, metric: Metric, conf_level: float, seed: int, as_published: bool
) -> dict[str, Result]:
    values = metric.sign * cube.values
    core = metric.sign * cube.core
    own, cross = own_and_cross(values)
    limits = metric.difference_limits

    def level(signed: Floats) -> Result:
        return mean_of_draws(metric.sign * signed.mean(1), conf_level, metric.limits)

    def above_core(signed: Floats) -> Floats:
        lacking = f"needs results for each draw's core (kind core, sharing {len(cube.conditions)})"
        need(not np.isnan(core).any(), cube.core_undefined or lacking)
        return signed - core

    def boost(signed: Floats) -> Result:
        return mean_of_draws(above_core(signed).mean(1), conf_level, limits)

    def efficiency() -> Result:
        if as_published:
            return _published_efficiency(above_core(own), above_core(cross), conf_level, seed)
        return _efficiency(above_core(own), above_core(cross), conf_level)

    rows = {
        "own": level(own),
        "cross": level(cross),
        "advantage": advantage_row(values, conf_level, seed, as_published, limits),
        "worst_advantage": _worst_advantage(values, cube.conditions, conf_level, limits),
        "own_boost": attempt(boost, own),
        "cross_boost": attempt(boost, cross),
        "efficiency": attempt(efficiency),
    }
    if as_published:
        rows["boost_d"] = attempt(_boost_d, own, cross, core)
    return rows


def advantage_row(
    values: Floats, conf_level: float, seed: int, as_published: bool, limits: Limits = UNBOUNDED
) -> Result:
    """The advantage in `values`, where higher is better. Its interval stays within `limits`."""
    if as_published:
        return finished(_published_advantage(values, conf_level, seed), limits)
    n_draws, n_conditions, _ = values.shape
    fit = advantage_fit(values)
    row = Result(
        n=n_draws * n_conditions,
        conf_level=conf_level,
        method=(
            "permutation within draws, which tests exchangeability, one-sided; "
            "two-sided t interval of the mean"
        ),
        unit="circuit",
    ).with_interval(t_interval(*fit, conf_level))
    if not fit.df:
        return row.noted("one draw gives neither an interval nor a test")
    p_value, least = interchange_test(values, seed)
    if why_not := untestable(least):
        row = row.noted(why_not)
    else:
        row = replace(row, statistic=fit.estimate, p_value=p_value)
    if fit.std_error < TIE:
        row = row.noted("degenerate: the advantage does not vary")
    return finished(row, limits)


def _published_advantage(values: Floats, conf_level: float, seed: int) -> Result:
    from scipy.stats import wilcoxon

    cells = advantages(values).ravel()
    resampled = resampled_means(cells, np.random.default_rng(seed))
    row = Result(
        n=len(cells),
        conf_level=conf_level,
        method="as published: Wilcoxon signed-rank, one-sided; two-sided bootstrap of the mean",
        unit="cell",
    ).with_interval(percentile_interval(cells.mean(), resampled, conf_level))
    differences = cells.round(TIE_DECIMALS)
    if not differences.any():
        return row.noted("degenerate: every difference is 0")
    test = wilcoxon(differences, alternative="greater")
    row = replace(row, statistic=test.statistic, p_value=test.pvalue)
    return row.noted(too_few_to_bootstrap(len(cells), "cell"))


def _worst_advantage(
    values: Floats, conditions: list[str], conf_level: float, limits: Limits
) -> Result:
    worst, fit = worst_condition(values)
    row = Result(n=len(values), method="t interval, variance pooled over conditions", unit="draw")
    row = row.with_interval(t_interval(*fit, conf_level)).noted(f"on {conditions[worst]}")
    return finished(row, limits)


def _efficiency(own: Floats, cross: Floats, conf_level: float) -> Result:
    """From the boosts [draw, test condition]."""
    lower = over_draws(own.mean(1), 1 - 2 * ALPHA).conf_low  # one-sided
    if lower is None:  # one draw
        lower = own.mean()
    need(lower > TIE, _NO_OWN_BOOST)
    interval = fieller(cross.mean(1), own.mean(1), conf_level)
    row = Result(n=len(own), method="Fieller interval", unit="draw").with_interval(interval)
    if interval.low is None:
        return row.noted("too few draws for a bounded interval")
    return finished(row)


def _published_efficiency(own: Floats, cross: Floats, conf_level: float, seed: int) -> Result:
    need(own.mean() > TIE, _NO_OWN_BOOST)
    cells = np.column_stack([cross.ravel(), own.ravel()])
    cross_means, own_means = resampled_means(cells, np.random.default_rng(seed)).T
    has_ratio = np.abs(own_means) > TIE
    ratios = cross_means[has_ratio] / own_means[has_ratio]
    row = Result(n=own.size, method="as published: bootstrap", unit="cell")
    row = row.with_interval(percentile_interval(cross.mean() / own.mean(), ratios, conf_level))
    return finished(row.noted(too_few_to_bootstrap(own.size, "cell")))


def _boost_d(own: Floats, cross: Floats, core: Floats) -> Result:
    """The paper's Cohen's d, whose boosts are over the core's mean across draws."""
    caveat = "needs the core and boosts that vary, and has no interval in the paper"
    own_boost = own - core.mean(0)
    cross_boost = cross - core.mean(0)
    pooled_sd = np.sqrt((own_boost.var() + cross_boost.var()) / 2)
    need(pooled_sd > TIE, caveat)
    return Result(estimate=(own - cross).mean() / pooled_sd).noted(caveat)
