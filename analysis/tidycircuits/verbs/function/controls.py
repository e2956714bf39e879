"""Controls: the edges that circuits share, random circuits, and evaluation by source."""

import polars as pl

from tidycircuits.core.design import OWN_CONDITION, OWN_DRAW, measured, parent_keys
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import CELL, REPLICATES, SETTINGS, group_keys
from tidycircuits.core.means import Term
from tidycircuits.core.scale import metric_named
from tidycircuits.stats.arrays import SHARE, TIE, UNBOUNDED, Limits
from tidycircuits.verbs.function.results import (
    GAIN,
    NAN,
    TEST,
    UNDEFINED,
    VALUE,
    beside,
    measured_draws,
    own_results,
    ratio_limits,
    ratio_of,
    scores,
    whole_mean,
)
from tidycircuits.verbs.function.terms import term_means

_NEEDS_OWN = "needs results of the own circuits, above 0"


def k_sweep(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Results of the edges that at least `sharing` of a draw's circuits hold.

    value        the metric in its own units, averaged over test conditions
    recovery     that as a share of the own circuit's result (the mean over draws), per test
                 condition; in KL, of their gains over the empty circuit
    gap_closed   its gain over the core, as a share of the own circuit's gain

    A row per group, level of sharing and term. The unit is the draw.
    """
    declared = metric_named(metric)
    levels, keys = _sharing_levels(scores(metrics, declared, ablation, granularity, split), by)
    own = pl.col("own")
    core = pl.col("core")
    closed = pl.when((own - core).abs() > TIE).then((VALUE - core) / (own - core))
    terms = {
        "value": Term(VALUE.mean(), declared.limits),
        "recovery": Term(whole_mean(pl.col("recovery")), ratio_limits(declared), _NEEDS_OWN),
        "gap_closed": Term(
            whole_mean(closed), lacking="the own circuit's result is missing, or equals the core's"
        ),
    }
    return term_means(levels, [*keys, "sharing"], terms, conf_level)


def critical_sharing(
    metrics: Frame,
    *,
    target: float = 0.95,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Per test condition, the highest `sharing` whose `recovery` in `k_sweep` reaches `target`.

    The row holds that recovery, with the draw as its unit.
    """
    declared = metric_named(metric)
    levels, keys = _sharing_levels(scores(metrics, declared, ablation, granularity, split), by)
    per_test = [*keys, "test_condition"]
    recovery = pl.col("recovery")
    level = pl.col("sharing")
    reaches = pl.col("reaches")
    mean_recovery = recovery.drop_nans().mean().over(*per_test, "sharing")
    levels = levels.with_columns(reaches=mean_recovery >= target)
    # A level without a recovery may be the one, so no lower level is named in its place.
    highest = level.filter(reaches.fill_null(True)).max().over(per_test)
    chosen = levels.filter((level == highest).fill_null(True)).with_columns(
        sharing=pl.when(reaches).then(level),
        recovery=pl.when(~reaches).then(NAN).otherwise(recovery),
        undefined=pl.when(~reaches)
        .then(pl.lit("no level reaches the target"))
        .otherwise(UNDEFINED),
    )
    terms = {"recovery": Term(recovery.mean(), ratio_limits(declared), _NEEDS_OWN)}
    return term_means(chosen, [*per_test, "sharing"], terms, conf_level)


def _sharing_levels(rows: pl.DataFrame, by: Names) -> tuple[pl.DataFrame, list[str]]:
    """Each level's results, with its `core`'s, the `own` circuits' mean, and its `recovery`."""
    own, keys = own_results(rows, by)
    cores = rows.filter(OWN_DRAW, kind="core")
    keys = parent_keys(keys if len(own) else group_keys(by, cores))
    if cores.is_empty():
        cores = cores.with_columns(core=VALUE)
    else:
        at_highest_level = VALUE.get(pl.col("sharing").arg_max())
        cores = cores.with_columns(core=at_highest_level.over(*keys, *TEST))
    cores = beside(cores, own, [*keys, *TEST], own=VALUE.mean(), own_gain=GAIN.mean())

    def mean_over_draws(own: pl.Expr, level: pl.Expr) -> pl.Expr:
        undefined = (own + level).is_nan().fill_null(False)
        mean = own.filter(~undefined).mean().over(*keys, "sharing", "test_condition")
        return pl.when(undefined).then(NAN).otherwise(mean)

    levels = cores.with_columns(
        own=mean_over_draws(pl.col("own"), VALUE),
        recovery=ratio_of(GAIN, mean_over_draws(pl.col("own_gain"), GAIN)),
    )
    return levels, keys


def random_baselines(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Discovered circuits against random edges, on their own condition: a row per group and term.

    excess         how much better it is than the mean of its size-matched samples (kind `random`)
    percentile     the share of those samples that it strictly beats
    z              the excess over their SD; null when they are all alike, as at accuracy 0
    own_boost      how much better it is than the core
    random_boost   the same for the core plus random edges (kind `core_plus_random`)

    Higher is better in each, also where lower is in the metric, as in KL. The unit is the draw.
    """
    declared = metric_named(metric)
    rows = scores(metrics, declared, ablation, granularity, split)
    rows = rows.with_columns(VALUE * declared.sign)
    own, keys = own_results(rows, by)
    on = [*parent_keys(keys), *TEST]
    own = beside(own, rows.filter(OWN_CONDITION, OWN_DRAW, kind="random"), on, samples=VALUE)
    own = beside(own, rows.filter(OWN_DRAW, kind="core_plus_random"), on, padded=VALUE.mean())
    own = beside(own, rows.filter(OWN_DRAW, kind="core"), on, core=VALUE.sort_by("sharing").last())
    own = measured_draws(own, keys, "samples", "padded")
    samples = pl.col("samples")
    excess = VALUE - samples.list.mean()
    beaten = (VALUE - samples).list.eval(pl.element() > TIE).list.mean()
    own = own.with_columns(
        excess=excess,
        percentile=pl.when(excess.is_nan()).then(NAN).otherwise(beaten),
        z=ratio_of(excess, samples.list.std(ddof=0)),
        own_boost=VALUE - pl.col("core"),
        random_boost=pl.col("padded") - pl.col("core"),
    )

    def mean(column: str, limits: Limits, needed: str) -> Term:
        return Term(whole_mean(pl.col(column)), limits, f"needs results of the {needed}")

    limits = declared.difference_limits
    terms = {
        "excess": mean("excess", limits, "kind random"),
        "percentile": mean("percentile", SHARE, "kind random"),
        "z": mean("z", UNBOUNDED, "kind random, whose samples vary"),
        "own_boost": mean("own_boost", limits, "kind core"),
        "random_boost": mean("random_boost", limits, "kinds core and core_plus_random"),
    }
    return term_means(own, keys, terms, conf_level)


def derived_results(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The metric for each `kind` of circuit and level of `sharing`, beside the discovered ones.

    own     on its own condition; a core belongs to all of them
    cross   on the other conditions

    Both are in the metric's own units. The unit is the draw of the test prompts. A `consensus` is
    one circuit for all draws, so its interval holds the noise of the prompts, not of discovery.
    """
    declared = metric_named(metric)
    rows = scores(metrics, declared, ablation, granularity, split)
    shown_elsewhere = ["full", "empty", "curve", "sweep"]
    rows = rows.filter(OWN_DRAW.fill_null(True), ~pl.col("kind").is_in(shown_elsewhere))
    discovered = rows.filter(kind="discovered")
    settings = group_keys(by, discovered if len(discovered) else rows)
    keys = [*parent_keys(settings), "kind", "sharing"]
    own = OWN_CONDITION.fill_null(True)
    lacking = "it has no such test conditions, or was not evaluated on them"
    terms = {
        "own": Term(VALUE.filter(own).mean(), declared.limits, lacking),
        "cross": Term(VALUE.filter(~own).mean(), declared.limits, lacking),
    }
    return term_means(rows.with_columns(draw="test_draw"), keys, terms, conf_level)


def granularity_gap(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Each kind of circuit at `edge` and at `source` level, and the `inflation` between them.

    The inflation is positive when source level is the better, also where lower is, as in KL.
    Only circuits evaluated both ways under one ablation count. A row per group, kind, ablation and
    term. The unit is the draw.
    """
    declared = metric_named(metric)
    rows = measured(metrics, metric, split).with_columns(VALUE.fill_null(NAN))
    rows = rows.filter(OWN_DRAW, OWN_CONDITION.fill_null(True))
    source = rows.filter(granularity="source")
    keys = [*group_keys(by, source, rows.filter(kind="discovered")), "kind", "ablation"]
    on = list(dict.fromkeys([*keys, *SETTINGS, *REPLICATES, "sharing", *CELL, *TEST]))
    both = beside(source, rows.filter(granularity="edge"), on, edge=VALUE.mean()).drop_nulls("edge")
    inflation = declared.sign * (VALUE - pl.col("edge"))
    terms = {
        "edge": Term(pl.col("edge").mean(), declared.limits),
        "source": Term(VALUE.mean(), declared.limits),
        "inflation": Term(inflation.mean(), declared.difference_limits),
    }
    return term_means(both, keys, terms, conf_level)
