"""Controls: the core and its sweep, random circuits, and other ways of ablating."""

from functools import partial

import polars as pl

from tidycircuits.core.design import OWN_CONDITION, OWN_DRAW, measured, metric_rows, parent_keys
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import CELL, REPLICATES, SETTINGS, group_keys, groups
from tidycircuits.core.scale import metric_named
from tidycircuits.stats.arrays import SHARE, TIE, UNBOUNDED
from tidycircuits.verbs.function.results import (
    TEST,
    VALUE,
    beside,
    measured_draws,
    own_results,
    whole_mean,
)
from tidycircuits.verbs.function.terms import (
    GAIN,
    NAN,
    UNDEFINED,
    Term,
    ratio_limits,
    ratio_of,
    scores,
    term_means,
)
from tidycircuits.verbs.function.transfer import transfer
from tidycircuits_schemas.tables import ABLATIONS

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
    """Results of the edges that at least `sharing` of a draw's circuits hold. The unit is the draw.

    value        the metric in its own units, averaged over test conditions
    recovery     that as a share of the own circuit's result (the mean over draws), per test
                 condition; in KL, of their gains over the empty circuit
    gap_closed   its gain over the core, as a share of the own circuit's gain
    """
    declared = metric_named(metric)
    swept, keys = _swept(scores(metrics, declared, ablation, granularity, split), by)
    own, core = pl.col("own"), pl.col("core")
    closed = pl.when((own - core).abs() > TIE).then((VALUE - core) / (own - core))
    terms = {
        "value": Term(VALUE.mean(), declared.limits),
        "recovery": Term(whole_mean(pl.col("recovery")), ratio_limits(declared), _NEEDS_OWN),
        "gap_closed": Term(
            whole_mean(closed), lacking="the own circuit's result is missing, or equals the core's"
        ),
    }
    return term_means(swept, [*keys, "sharing"], terms, conf_level)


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
    swept, keys = _swept(scores(metrics, declared, ablation, granularity, split), by)
    cell, recovery, level = [*keys, "test_condition"], pl.col("recovery"), pl.col("sharing")
    reaches = pl.col("reaches")
    swept = swept.with_columns(reaches=recovery.drop_nans().mean().over(*cell, "sharing") >= target)
    # A level without a recovery may be the one, so no lower level is named in its place.
    highest = level.filter(reaches.fill_null(True)).max().over(cell)
    chosen = swept.filter((level == highest).fill_null(True)).with_columns(
        sharing=pl.when(reaches).then(level),
        recovery=pl.when(~reaches).then(NAN).otherwise(recovery),
        undefined=pl.when(~reaches)
        .then(pl.lit("no level reaches the target"))
        .otherwise(UNDEFINED),
    )
    terms = {"recovery": Term(recovery.mean(), ratio_limits(declared), _NEEDS_OWN)}
    return term_means(chosen, [*cell, "sharing"], terms, conf_level)


def _swept(rows: pl.DataFrame, by: Names) -> tuple[pl.DataFrame, list[str]]:
    """Each level's results, with its `core`'s, the `own` circuits' mean, and its `recovery`."""
    own, keys = own_results(rows, by)
    cores = rows.filter(OWN_DRAW, kind="core")
    keys = parent_keys(keys if len(own) else group_keys(by, cores))
    cores = (
        cores.with_columns(core=VALUE.get(pl.col("sharing").arg_max()).over(*keys, *TEST))
        if len(cores)
        else cores.with_columns(core=VALUE)
    )
    cores = beside(cores, own, [*keys, *TEST], own=VALUE.mean(), own_gain=GAIN.mean())

    def mean_over_draws(own: pl.Expr, level: pl.Expr) -> pl.Expr:
        undefined = (own + level).is_nan().fill_null(False)
        mean = own.filter(~undefined).mean().over(*keys, "sharing", "test_condition")
        return pl.when(undefined).then(NAN).otherwise(mean)

    return cores.with_columns(
        own=mean_over_draws(pl.col("own"), VALUE),
        recovery=ratio_of(GAIN, mean_over_draws(pl.col("own_gain"), GAIN)),
    ), keys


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
    """Discovered circuits against random edges, on their own condition. The unit is the draw.

    excess         how much better it is than the mean of its size-matched samples (kind `random`)
    percentile     the share of those samples that it strictly beats
    z              the excess over their SD; null when they are all alike, as at accuracy 0
    own_boost      how much better it is than the core
    random_boost   the same for the core plus random edges (kind `core_plus_random`)

    Higher is better in each, also where lower is in the metric, as in KL.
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
    excess, spread = VALUE - pl.col("samples").list.mean(), pl.col("samples").list.std(ddof=0)
    beaten = (VALUE - pl.col("samples")).list.eval(pl.element() > TIE).list.mean()
    own = own.with_columns(
        excess=excess,
        percentile=pl.when(excess.is_nan()).then(NAN).otherwise(beaten),
        z=ratio_of(excess, spread),
        own_boost=VALUE - pl.col("core"),
        random_boost=pl.col("padded") - pl.col("core"),
    )
    limits, needs_random = declared.difference_limits, "needs results of the kind random"
    described = {
        "excess": (limits, needs_random),
        "percentile": (SHARE, needs_random),
        "z": (UNBOUNDED, f"{needs_random}, whose samples vary"),
        "own_boost": (limits, "needs results of the kind core"),
        "random_boost": (limits, "needs results of the kinds core and core_plus_random"),
    }
    terms = {name: Term(whole_mean(pl.col(name)), *rest) for name, rest in described.items()}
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
    apart = ["full", "empty", "curve", "sweep"]
    rows = rows.filter(OWN_DRAW.fill_null(True), ~pl.col("kind").is_in(apart))
    found = rows.filter(kind="discovered")
    keys = [*parent_keys(group_keys(by, found if len(found) else rows)), "kind", "sharing"]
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
    Only circuits evaluated both ways under one ablation count. The unit is the draw.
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
    """`transfer` under each `ablation` that the table has.

    Read an advantage of 0 beside `own`: circuits that all fail are alike only at the floor.
    """
    rows = metric_rows(metrics)
    keys = group_keys(by, rows.filter(kind="discovered", test_split=split))
    under = partial(transfer, rows, by=keys, metric=metric, granularity=granularity, split=split)
    parts = [
        under(ablation=ablation, conf_level=conf_level, seed=seed).insert_column(
            len(keys), pl.lit(ablation).alias("ablation")
        )
        for ablation in ABLATIONS
    ]
    return pl.concat([part for _, part in groups(pl.concat(parts), keys)] or parts[:1])
