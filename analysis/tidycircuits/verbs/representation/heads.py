"""What each head attends to and copies, and whether heads of a role are the ones circuits use."""

import polars as pl

from tidycircuits.core import nodes
from tidycircuits.core.activations import collected
from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names, each_with, key_columns, require
from tidycircuits.core.groups import CELL, group_keys
from tidycircuits.core.means import Term, draw_means
from tidycircuits.core.scale import metric_named
from tidycircuits.core.shapes import shapes
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, Limits
from tidycircuits.verbs.function.results import (
    TEST,
    VALUE,
    beside,
    measured_draws,
    own_results,
    scores,
    whole_mean,
)
from tidycircuits.verbs.function.terms import term_means
from tidycircuits.verbs.general.effects import fisher_exact
from tidycircuits.verbs.general.mean import estimate_mean
from tidycircuits.verbs.representation.measurements import first_draw, measurement_keys, observed
from tidycircuits_schemas.kinds.roles import ROLE_SCORES, ROLES, roles_of

HEAD = ("layer", "head")


def head_roles(
    attention: Frame, *, by: Names = None, split: str = "test", as_published: bool = False
) -> pl.DataFrame:
    """A row per head with its mean scores and its `role`: data, not estimates.

    The roles are `bos_sink`, `previous_token`, `duplicate_token`, `induction` and `diffuse`.
    `as_published` reads the first draw, and calls duplicate-token heads induction heads.
    """
    rows = _attention_rows(attention, split)
    if as_published:
        rows = first_draw(rows)
    keys = measurement_keys(rows, by, *HEAD, units=())
    heads = rows.group_by(keys).agg(pl.col(ROLE_SCORES).mean()).sort(keys)
    roles = roles_of(heads.select(ROLE_SCORES).to_numpy(), as_published=as_published)
    return heads.select(*keys, pl.Series("role", roles, pl.String), *ROLE_SCORES)


def role_counts(
    attention: Frame,
    *,
    by: Names = None,
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """How many heads have each role of `head_roles`, a term per role. The unit is the draw."""
    rows = _attention_rows(attention, split)
    keys = measurement_keys(rows, by)
    heads = head_roles(rows, by=[*keys, "draw"], split=split, as_published=as_published)
    terms = {
        role: Term((pl.col("role") == role).sum(), NOT_NEGATIVE, most=pl.len())
        for role in _roles(as_published)
    }
    return draw_means(heads, keys, terms, conf_level)


def attention_profile(
    attention: Frame,
    *,
    by: Names = None,
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Each score of `attention`, averaged over heads, per condition. The unit is the draw."""
    rows = _attention_rows(attention, split)
    limits = dict.fromkeys(ROLE_SCORES, SHARE) | {"entropy": NOT_NEGATIVE}
    terms = {name: Term(pl.col(name).mean(), limits[name]) for name in ROLE_SCORES}
    return draw_means(rows, measurement_keys(rows, by, "condition"), terms, conf_level)


def head_universality(
    edges: Frame,
    *,
    by: Names = None,
    models: Frame | None = None,
    circuits: Frame | None = None,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The `share` of discovered circuits in which a head has an incoming edge: a row per head.

    A head is `universal` from 80%. Without the model's shape, heads that no circuit uses have no
    row. The unit is the draw.
    """
    rows = edge_rows(edges, circuits, "discovered")
    keys = group_keys(by, rows)
    group = list(dict.fromkeys(["model", *keys]))
    every_circuit = rows.select(*group, *CELL).unique()
    targets = rows.with_columns(layer=nodes.layer("dst"), head=nodes.head("dst"))
    uses = targets.drop_nulls("head").select(*group, *CELL, *HEAD).unique()

    # A row per circuit and head: those of the model's shape, and any that a circuit uses.
    known = shapes(rows["model"].unique(), models).select(
        "model", layer=pl.int_ranges("n_layers"), head=pl.int_ranges("n_heads")
    )
    of_the_shape = every_circuit.join(known.explode("layer").explode("head"), "model")
    of_the_circuits = every_circuit.join(uses.drop(CELL).unique(), group, nulls_equal=True)
    grid = pl.concat([of_the_shape, of_the_circuits]).unique()
    grid = beside(grid, uses, uses.columns, used=pl.len())

    used = pl.col("used").is_not_null()
    shares = draw_means(grid, [*keys, *HEAD], {"share": Term(used.mean(), SHARE)}, conf_level)
    # Counted in whole numbers, since 12 / 15 may round to less than 0.8.
    return beside(shares, grid, [*keys, *HEAD], universal=5 * used.sum() >= 4 * pl.len())


def role_enrichment(
    attention: Frame,
    edges: Frame,
    *,
    by: Names = None,
    models: Frame | None = None,
    circuits: Frame | None = None,
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The odds ratio of being universal for heads of a role, by Fisher's exact test.

    A row per role. The unit is the head. Heads of one model are not independent, so read it as a
    description.
    """
    roles = head_roles(attention, split=split, as_published=as_published)
    shares = head_universality(edges, by=by, models=models, circuits=circuits)
    keys = [name for name in key_columns(shares) if name not in HEAD]
    heads = roles
    if keys:
        on = ["model"] if "model" in keys and "model" in roles else []
        heads = each_with(shares.select(keys).unique(), roles, on)
    heads = heads.join(
        shares.select(*keys, *HEAD, "universal"), [*keys, *HEAD], "left", nulls_equal=True
    )
    long = pl.concat(
        heads.select(
            *keys,
            pl.col("universal").fill_null(False),
            has_role=pl.col("role") == role,
            role=pl.lit(role),
        )
        for role in _roles(as_published)
    )
    tests = fisher_exact(long, "has_role", "universal", by=[*keys, "role"], conf_level=conf_level)
    return tests.with_columns(term=pl.lit("odds_ratio"), unit=pl.lit("head"))


def copy_score(
    copying: Frame, *, by: Names = None, as_published: bool = False, conf_level: float = 0.95
) -> pl.DataFrame:
    """Whether a head that attends to a token raises that token's logit: a row per head.

    The score is the share of the other answer tokens that it raises less, so 1 is copying, 0
    suppression and 0.5 `chance`. `as_published` is the mean logit over all pairs of tokens, in
    which a copying head's diagonal is lost. The unit is the token.
    """
    value = "mean_logit" if as_published else "percentile"
    rows = require(copying, [*HEAD, "token"], [value])
    keys = measurement_keys(rows, by, *HEAD, units=["token"])
    means = estimate_mean(rows, value, unit="token", by=keys, conf_level=conf_level)
    if not as_published:
        means = means.with_columns(pl.col("conf_low", "conf_high").clip(*SHARE))
    return means.with_columns(term=pl.lit("copy_score"), chance=0.0 if as_published else 0.5)


def sink_ablation(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """What deleting a circuit's edges into BOS sinks does on its own condition.

    intact, without_sinks   the circuit before and after
    without_random          after deleting as many random edges, averaged over the samples
    difference              how much better without_sinks is; above 0, sinks matter less

    A row per group and term. The unit is the draw.
    """
    declared = metric_named(metric)
    rows = scores(metrics, declared, ablation, "edge", split)
    circuits, keys = own_results(rows, by)
    on = list(dict.fromkeys([*keys, *CELL, *TEST]))
    circuits = beside(circuits, rows.filter(kind="without_sinks"), on, without_sinks=VALUE.mean())
    circuits = beside(circuits, rows.filter(kind="without_random"), on, without_random=VALUE.mean())
    without_sinks = pl.col("without_sinks")
    without_random = pl.col("without_random")

    def term(value: pl.Expr, limits: Limits) -> Term:
        lacking = "some circuit was not evaluated without its sinks; add [interventions.sinks]"
        return Term(whole_mean(pl.when(without_sinks.is_not_null()).then(value)), limits, lacking)

    difference = declared.sign * (without_sinks - without_random)
    terms = {
        "intact": term(VALUE, declared.limits),
        "without_sinks": term(without_sinks, declared.limits),
        "without_random": term(without_random, declared.limits),
        "difference": term(difference, declared.difference_limits),
    }
    return term_means(measured_draws(circuits, keys, "without_sinks"), keys, terms, conf_level)


def _roles(as_published: bool) -> list[str]:
    if as_published:
        return [role for role in ROLES if role != "duplicate_token"]
    return list(ROLES)


def _attention_rows(attention: Frame, split: str) -> pl.DataFrame:
    rows = observed(attention, HEAD, kind="full", split=split).drop("weights", strict=False)
    return require(collected(rows), finite=ROLE_SCORES)
