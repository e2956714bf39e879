"""Controls: the core and its sweep, random circuits, and other ways of ablating."""

from functools import partial

import polars as pl

from tidycircuits.design import (
    CELL,
    OWN_CONDITION,
    OWN_DRAW,
    REPLICATES,
    SETTINGS,
    group_keys,
    measured,
    parent_keys,
    view,
)
from tidycircuits.frames import Frame, Names, groups
from tidycircuits.function.results import (
    TEST,
    VALUE,
    beside,
    measured_draws,
    own_results,
    whole_mean,
)
from tidycircuits.function.transfer import transfer
from tidycircuits.inference.mean import draw_means
from tidycircuits_schemas.tables import ABLATIONS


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

    value        the metric, averaged over test conditions
    recovery     that over the own circuit's result (the mean over draws), per test condition
    gap_closed   its gain over the core, as a share of the own circuit's gain
    """
    swept, keys = _swept(view(metrics, metric, ablation, granularity, split), by)
    own, core = pl.col("own"), pl.col("core")
    terms = {"value": VALUE, "recovery": VALUE / own, "gap_closed": (VALUE - core) / (own - core)}
    lacking = "the own circuit's result is missing or 0, or equals the core's"
    return draw_means(
        swept, [*keys, "sharing"], {t: whole_mean(x) for t, x in terms.items()}, conf_level, lacking
    )


def critical_sharing(
    metrics: Frame,
    *,
    target: float = 0.95,
    by: Names = None,
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Per test condition, the highest `sharing` whose edges reach `target` of the own accuracy.

    The row holds that recovery, with the draw as its unit.
    """
    swept, keys = _swept(view(metrics, "accuracy", ablation, granularity, split), by)
    cell, recovery, level = [*keys, "test_condition"], VALUE / pl.col("own"), pl.col("sharing")
    swept = swept.with_columns(
        reached=pl.when(recovery.mean().over(*cell, "sharing") >= target).then(level)
    )
    swept = swept.with_columns(pl.col("reached").max().over(cell))
    highest = swept.filter((level == pl.col("reached")).fill_null(True)).with_columns(
        sharing="reached"
    )
    terms = {"recovery": recovery.filter(level.is_not_null()).mean()}
    return draw_means(highest, [*cell, "sharing"], terms, conf_level, "no level reaches the target")


def _swept(rows: pl.DataFrame, by: Names) -> tuple[pl.DataFrame, list[str]]:
    own, keys = own_results(rows, by)
    cores = rows.filter(OWN_DRAW, kind="core")
    keys = parent_keys(keys if len(own) else group_keys(by, cores))
    cores = (
        cores.with_columns(core=VALUE.get(pl.col("sharing").arg_max()).over(*keys, *TEST))
        if len(cores)
        else cores.with_columns(core=VALUE)
    )
    cores = beside(cores, own, [*keys, *TEST], own=VALUE.mean())
    return cores.with_columns(pl.col("own").mean().over(*keys, "sharing", "test_condition")), keys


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

    excess         the circuit's result minus the mean of its size-matched samples (kind `random`)
    percentile     the share of those samples that it strictly beats
    z              the excess over their SD; null when they are all alike, as at accuracy 0
    own_boost      the circuit's result minus the core's
    random_boost   that of the core plus random edges (kind `core_plus_random`) minus the core's
    """
    rows = view(metrics, metric, ablation, granularity, split)
    own, keys = own_results(rows, by)
    on = [*parent_keys(keys), *TEST]
    own = beside(own, rows.filter(OWN_CONDITION, OWN_DRAW, kind="random"), on, samples=VALUE)
    own = beside(own, rows.filter(OWN_DRAW, kind="core_plus_random"), on, padded=VALUE.mean())
    own = beside(own, rows.filter(OWN_DRAW, kind="core"), on, core=VALUE.sort_by("sharing").last())
    own = measured_draws(own, keys, "samples", "padded")
    excess, spread = VALUE - pl.col("samples").list.mean(), pl.col("samples").list.std(ddof=0)
    own = own.with_columns(
        excess=excess,
        percentile=(pl.col("samples") - VALUE).list.eval(pl.element() < 0).list.mean(),
        z=pl.when(spread > 1e-12).then(excess / spread),
        own_boost=VALUE - pl.col("core"),
        random_boost=pl.col("padded") - pl.col("core"),
    )
    terms = {name: whole_mean(pl.col(name)) for name in own.columns[-5:]}
    lacking = (
        "needs results of the kinds random, core or core_plus_random; z needs samples that vary"
    )
    return draw_means(own, keys, terms, conf_level, lacking)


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

    The unit is the draw of the test prompts. A `consensus` is one circuit for all draws, so its
    interval holds the noise of the prompts and not that of discovery.
    """
    rows = view(metrics, metric, ablation, granularity, split)
    apart = ["full", "empty", "curve", "sweep"]
    rows = rows.filter(OWN_DRAW.fill_null(True), ~pl.col("kind").is_in(apart))
    found = rows.filter(kind="discovered")
    keys = [*parent_keys(group_keys(by, found if len(found) else rows)), "kind", "sharing"]
    own = OWN_CONDITION.fill_null(True)
    terms = {"own": VALUE.filter(own).mean(), "cross": VALUE.filter(~own).mean()}
    lacking = "it has no such test conditions, or was not evaluated on them"
    return draw_means(rows.with_columns(draw="test_draw"), keys, terms, conf_level, lacking)


def granularity_gap(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Each kind of circuit at `edge` and at `source` level, and the `inflation` between them.

    Only circuits evaluated both ways under one ablation count. The unit is the draw.
    """
    rows = measured(metrics, metric, split).filter(OWN_DRAW, OWN_CONDITION.fill_null(True))
    source = rows.filter(granularity="source")
    keys = [*group_keys(by, source, rows.filter(kind="discovered")), "kind", "ablation"]
    on = list(dict.fromkeys([*keys, *SETTINGS, *REPLICATES, "sharing", *CELL, *TEST]))
    both = beside(source, rows.filter(granularity="edge"), on, edge=VALUE.mean()).drop_nulls("edge")
    terms = {
        "edge": pl.col("edge").mean(),
        "source": VALUE.mean(),
        "inflation": (VALUE - pl.col("edge")).mean(),
    }
    return draw_means(both, keys, terms, conf_level)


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
    rows = measured(metrics, metric, split)
    keys = group_keys(by, rows.filter(kind="discovered"))
    under = partial(transfer, rows, by=keys, metric=metric, granularity=granularity, split=split)
    parts = [
        under(ablation=ablation, conf_level=conf_level, seed=seed).insert_column(
            len(keys), pl.lit(ablation).alias("ablation")
        )
        for ablation in ABLATIONS
    ]
    return pl.concat([part for _, part in groups(pl.concat(parts), keys)] or parts[:1])
