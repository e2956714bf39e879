"""What each head attends to and copies, and whether heads of a role are the ones circuits use."""

import polars as pl

from tidycircuits.core import nodes
from tidycircuits.core.activations import collected
from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names, each_with, require
from tidycircuits.core.groups import CELL, group_keys
from tidycircuits.core.scale import metric_named
from tidycircuits.core.shapes import shapes
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE
from tidycircuits.verbs.function.results import (
    TEST,
    VALUE,
    beside,
    measured_draws,
    own_results,
    whole_mean,
)
from tidycircuits.verbs.function.terms import Term, scores, term_means
from tidycircuits.verbs.general.effects import fisher_exact
from tidycircuits.verbs.general.mean import draw_means, estimate_mean
from tidycircuits.verbs.representation.views import first_draw, observed, row_keys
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
    rows = first_draw(rows) if as_published else rows
    keys = row_keys(rows, by, *HEAD, units=())
    heads = rows.group_by(keys).agg(pl.col(ROLE_SCORES).mean()).sort(keys)
    found = roles_of(heads.select(ROLE_SCORES).to_numpy(), as_published=as_published)
    return heads.select(*keys, pl.Series("role", found, pl.String), *ROLE_SCORES)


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
    keys = row_keys(rows, by)
    heads = head_roles(rows, by=[*keys, "draw"], split=split, as_published=as_published)
    terms = {role: (pl.col("role") == role).sum() for role in _roles(as_published)}
    limits, most = dict.fromkeys(terms, NOT_NEGATIVE), dict.fromkeys(terms, pl.len())
    return draw_means(heads, keys, terms, conf_level, limits=limits, most=most)


def attention_profile(
    attention: Frame,
    *,
    by: Names = None,
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Each score of `attention`, averaged over heads, per condition. The unit is the draw."""
    rows = _attention_rows(attention, split)
    terms = {name: pl.col(name).mean() for name in ROLE_SCORES}
    limits = dict.fromkeys(terms, SHARE) | {"entropy": NOT_NEGATIVE}
    return draw_means(rows, row_keys(rows, by, "condition"), terms, conf_level, limits=limits)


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
    into = rows.with_columns(layer=nodes.layer("dst"), head=nodes.head("dst")).drop_nulls("head")
    outer = list(dict.fromkeys(["model", *keys]))
    into, found = into.select(*outer, *CELL, *HEAD).unique(), rows.select(*outer, *CELL).unique()
    known = shapes(rows["model"].unique(), models).select(
        "model", layer=pl.int_ranges("n_layers"), head=pl.int_ranges("n_heads")
    )
    every = found.join(known.explode("layer").explode("head"), "model")
    seen = found.join(into.drop(CELL).unique(), outer, nulls_equal=True)
    grid = pl.concat([every, seen]).unique()
    grid = beside(grid, into, into.columns, used=pl.len()).with_columns(
        pl.col("used").is_not_null()
    )
    used = pl.col("used")
    terms = {"share": used.mean()}
    shares = draw_means(grid, [*keys, *HEAD], terms, conf_level, limits={"share": SHARE})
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

    The unit is the head. Heads of one model are not independent, so read it as a description.
    """
    roles = head_roles(attention, split=split, as_published=as_published)
    shares = head_universality(edges, by=by, models=models, circuits=circuits)
    keys = shares.columns[: shares.columns.index("layer")]
    model = [name for name in keys[:1] if name == "model" and name in roles]
    heads = each_with(shares.select(keys).unique(), roles, model) if keys else roles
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
    keys = row_keys(rows, by, *HEAD, units=["token"])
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

    The unit is the draw.
    """
    declared = metric_named(metric)
    rows = scores(metrics, declared, ablation, "edge", split)
    own, keys = own_results(rows, by)
    on = list(dict.fromkeys([*keys, *CELL, *TEST]))
    for kind in ("without_sinks", "without_random"):
        own = beside(own, rows.filter(kind=kind), on, **{kind: VALUE.mean()})
    sinks, random = pl.col("without_sinks"), pl.col("without_random")
    levels = {"intact": VALUE, "without_sinks": sinks, "without_random": random}
    described = {name: (level, declared.limits) for name, level in levels.items()}
    described["difference"] = declared.sign * (sinks - random), declared.difference_limits
    lacking = "some circuit was not evaluated without its sinks; add [interventions.sinks]"
    terms = {
        name: Term(whole_mean(pl.when(sinks.is_not_null()).then(value)), limits, lacking)
        for name, (value, limits) in described.items()
    }
    return term_means(measured_draws(own, keys, "without_sinks"), keys, terms, conf_level)


def _roles(as_published: bool) -> list[str]:
    return [role for role in ROLES if not (as_published and role == "duplicate_token")]


def _attention_rows(attention: Frame, split: str) -> pl.DataFrame:
    rows = observed(attention, HEAD, kind="full", split=split).drop("weights", strict=False)
    return require(collected(rows), finite=ROLE_SCORES)
