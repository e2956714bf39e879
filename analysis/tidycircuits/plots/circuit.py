"""A drawing of circuits: which edges are drawn, and what is said of each."""

from collections.abc import Sequence

import plotnine as p9
import polars as pl

from tidycircuits.core.design import loose_rows, refuse_repeats
from tidycircuits.core.frames import Frame, names, require, window
from tidycircuits.core.groups import CELL, group_keys
from tidycircuits.core.nodes import running_order
from tidycircuits.plots.labels import group_labels, in_order
from tidycircuits.plots.layered import layered_graph
from tidycircuits.plots.node_grid import node_grid
from tidycircuits.verbs.structure.cutting import score_rows
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.tables import EDGES

MOST_EDGES = 160  # of a layered graph
_MOST_GRAPHS = 4
_MOST_COMBINED = 3  # conditions of which every combination is named
_MOST_NAMED = 6  # conditions whose own edges are


def plot_circuit(
    edges: Frame,
    *,
    draw: int | None = None,
    conditions: str | Sequence[str] | None = None,
    scores: Frame | None = None,
    differences: Frame | None = None,
) -> p9.ggplot:
    """The circuits of one `draw`, by default the first, and of all or some `conditions`.

    Up to 160 edges of up to three conditions make a layered graph, from `input` at the bottom to
    `logits`. An edge into a head ends at its port. Its width is its strength, and it is dashed if
    that is negative. Anything larger is summarised as the number of edges at each head and MLP.
    Colours or panels tell what the conditions share, and what is each one's own.

    scores        give the strengths, unless `edges` has a column `strength` or `score`
    differences   the result of `edge_differences` or `node_differences`. Of two conditions, it
                  marks what was shown to differ; an edge in only one circuit may be mere noise
    """
    rows, keys = _chosen(edges, draw, names(conditions))
    rows = _with_strength(rows, scores).with_columns(group=group_labels(rows, keys))
    compared = rows["condition"].drop_nulls().unique().sort().to_list()
    different = _different(differences, compared, rows["model"])
    merged = _merged(rows)
    caption = _caption(compared, differences is not None)

    is_small = merged.group_by("group").len()["len"].to_numpy().max() <= MOST_EDGES
    are_few = merged["group"].n_unique() <= _MOST_GRAPHS and len(compared) <= _MOST_COMBINED
    draw_them = layered_graph if is_small and are_few else node_grid
    plot: p9.ggplot = draw_them(merged, different) + p9.labs(caption=caption)
    return plot


def _chosen(
    edges: Frame, draw: int | None, conditions: list[str]
) -> tuple[pl.DataFrame, list[str]]:
    """The rows to draw, and their group keys. Of several kinds, only the discovered is drawn."""
    rows = loose_rows(edges, ["src", "dst"], EDGES)
    if "scored" in rows["kind"]:
        raise InputError("these are the scores of all edges; cut a circuit with `top_edges`")
    if rows["kind"].n_unique() > 1:
        rows = rows.filter(kind="discovered")
    for condition in conditions:
        present = rows["condition"].drop_nulls().unique().sort()
        if condition not in present:
            raise InputError(f"there is no condition {condition!r}; {suggest(condition, present)}")
    if conditions:
        rows = rows.filter(pl.col("condition").is_in(conditions))
    keys = group_keys(None, rows)
    chosen = pl.col("draw").min().over(window(keys)) if draw is None else draw
    rows = rows.filter(pl.col("draw").eq_missing(chosen))
    if rows.is_empty():
        of_draw = "" if draw is None else f" of draw {draw}"
        raise InputError(f"there are no discovered circuits{of_draw}")
    refuse_repeats(rows, [*keys, *CELL, *EDGE])
    ends = pl.concat([rows["src"], rows["dst"]])
    if len(unknown := ends.filter(running_order(ends).is_null())):
        raise InputError(f"unknown node {unknown[0]!r}; nodes are named like input, a3.h1 and m3")
    return rows.sort(*keys, "condition", *EDGE), keys


def _with_strength(rows: pl.DataFrame, scores: Frame | None) -> pl.DataFrame:
    if scores is not None:
        on = ["model", "discovery", "variant", "seed", *CELL, *EDGE]
        scored = score_rows(scores).select(*on, strength="score")
        scored = scored.cast({name: rows.schema[name] for name in on})
        rows = rows.drop("strength", strict=False)
        return rows.join(scored, on, "left", nulls_equal=True, maintain_order="left")
    for column in ("strength", "score"):
        if column in rows:
            return require(rows, finite=[column]).with_columns(strength=pl.col(column).cast(float))
    return rows.with_columns(strength=pl.lit(None, pl.Float64))


def _merged(rows: pl.DataFrame) -> pl.DataFrame:
    """Each group's edges once, with their largest strength, and `whose` they are."""
    rows = rows.with_columns(n_all=pl.n_unique("condition").over("group"))
    merged = rows.group_by("group", *EDGE, maintain_order=True).agg(
        pl.col("strength").sort_by(pl.col("strength").abs()).last(),
        pl.first("n_all"),
        n=pl.len(),
        holders=pl.col("condition").cast(pl.String).str.join(" and "),
    )
    n, n_all = pl.col("n"), pl.col("n_all")
    whose = (
        pl.when(n_all == 1)
        .then(pl.col("holders").replace("all", ""))  # the label of prompts that have no condition
        .when(n == n_all)
        .then(pl.format("in all {}", n).replace("in all 2", "in both"))
        .when((n_all <= _MOST_COMBINED) | ((n == 1) & (n_all <= _MOST_NAMED)))
        .then(pl.format("only {}", "holders"))
        .when(n == 1)
        .then(pl.lit("in one"))
        .otherwise(pl.format("in 2 to {}", n_all - 1))
    )
    merged = merged.with_columns(whose=whose, is_shared=(n == n_all) & (n > 1))
    merged = merged.sort(n < n_all, -n.cast(int), "whose", maintain_order=True)
    return merged.select(
        "group", *EDGE, "strength", "is_shared", whose=in_order(merged["whose"].to_list())
    )


def _different(differences: Frame | None, conditions: list[str], models: pl.Series) -> pl.DataFrame:
    """The edges or the nodes that were called different. Each row has one of the two."""
    columns = dict.fromkeys([*EDGE, "node"], pl.String)
    if differences is None:
        return pl.DataFrame(schema=columns)
    if len(conditions) != 2 or models.n_unique() > 1:
        raise InputError("`differences` are drawn for two conditions of one model; choose those")
    rows = require(differences, ["condition_a", "condition_b", "call"])
    rows = rows.filter(pl.all_horizontal(pl.col("condition_a", "condition_b").is_in(conditions)))
    if "model" in rows:
        rows = rows.filter(model=models[0])
    if rows.is_empty():
        raise InputError(f"`differences` has no rows of {' and '.join(conditions)} on this model")
    called = pl.concat(
        [pl.DataFrame(schema=columns), rows.filter(call="different")], how="diagonal"
    )
    return called.select(*columns).unique(maintain_order=True)


def _caption(conditions: list[str], is_tested: bool) -> str:
    if len(conditions) < 2:
        return ""
    if is_tested:
        return "A mark is a difference that passed its test. The others may be noise."
    return "No difference is tested here. An edge that only one circuit has may be noise."
