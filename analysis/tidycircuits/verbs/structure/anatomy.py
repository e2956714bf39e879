"""What circuits are made of: components, span, heads and topology."""

from typing import Literal

import numpy as np
import polars as pl
from scipy.sparse import csgraph

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names, Row, check_choice, each_with, key_types, window
from tidycircuits.core.groups import CELL, group_keys, groups
from tidycircuits.core.nodes import component, layer
from tidycircuits.core.ranges import range_of
from tidycircuits.core.shapes import NO_SHAPE, with_shapes
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE
from tidycircuits.verbs.general.mean import draw_means
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits.verbs.structure.sharing import with_sharing

_TOPOLOGY = ("density", "clustering", "diameter", "path_length", "pieces")


def structure_features(edges: pl.DataFrame, keys: list[str], models: Frame | None) -> pl.DataFrame:
    """A row per circuit, with its structural measures side by side."""
    n, target = pl.col("src").count(), component("dst")
    span = layer("dst").fill_null(pl.col("_layers") - 1) - layer("src")  # logits: the last layer
    heads = pl.col("dst").filter(target == "head").n_unique()
    core = (pl.col("_level") == pl.col("_k")).sum()
    counted = (
        with_sharing(with_shapes(edges, models), keys)
        .group_by(*keys, *CELL)
        .agg(
            n_edges=n,
            edge_fraction=n / pl.col("_possible").first(),
            skip_fraction=pl.when(pl.col("_layers").first().is_not_null()).then(
                (span > 1).sum() / n
            ),
            **{
                f"{name}_fraction": (target == name).sum() / n for name in ("head", "mlp", "logits")
            },
            active_heads=heads,
            head_participation=heads / pl.col("_heads").first(),
            edges_per_head=(target == "head").sum() / heads,
            core_edges=core,
        )
    )
    counted = counted.with_columns(
        pl.col("n_edges", "active_heads", "core_edges").cast(pl.Int64),
        core_fraction=pl.col("core_edges") / pl.col("n_edges").mean().over(*keys, "draw"),
    )
    shapes = pl.DataFrame(
        [key | _topology(part) for key, part in groups(edges.drop_nulls("src"), [*keys, *CELL])],
        key_types(edges, [*keys, *CELL]) | dict.fromkeys(_TOPOLOGY, pl.Float64),
    )
    return counted.join(shapes, [*keys, *CELL], "left", nulls_equal=True).fill_nan(None)


def anatomy(
    edges: Frame,
    *,
    by: Names = None,
    models: Frame | None = None,
    circuits: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The mean of each structural measure of `circuit_features`; the unit is the draw.

    `head_entropy` is added: how evenly a head's incoming edges spread over conditions (1 is
    evenly), averaged over the heads in use.
    """
    rows = edge_rows(edges, circuits, kind)
    keys = group_keys(by, rows)
    features = structure_features(rows, keys, models)
    k = pl.col("condition").n_unique().over(*keys, "draw")
    heads = (
        rows.with_columns(k=k)
        .filter(component("dst") == "head")
        .group_by(*keys, *CELL, "dst", "k")
        .len()
    )
    entropy = heads.group_by(*keys, "draw", "dst").agg(
        head_entropy=pl.col("len").entropy() / pl.col("k").first().log()
    )
    entropy = entropy.group_by(*keys, "draw").agg(pl.col("head_entropy").mean())
    features = features.join(entropy, [*keys, "draw"], "left", nulls_equal=True)
    terms = {name: pl.col(name).mean() for name in features.columns if name not in (*keys, *CELL)}
    limits = {name: range_of(features, name) for name in terms} | {"head_entropy": SHARE}
    lacking = f"the circuits lack such edges, or {NO_SHAPE}"
    return draw_means(features, keys, terms, conf_level, lacking, limits)


def hubs(
    edges: Frame,
    *,
    measure: Literal["degree", "betweenness"] = "degree",
    top: int = 10,
    by: Names = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Each group's `top` nodes by mean degree or directed betweenness; the unit is the draw."""
    check_choice("measure", measure, ["degree", "betweenness"])
    rows = edge_rows(edges, None, kind)
    keys = group_keys(by, rows)
    scores = [
        key | {"node": node, "value": float(value)}
        for key, part in groups(rows, [*keys, *CELL])
        for node, value in _centrality(part, measure).items()
    ]
    types = key_types(rows, [*keys, *CELL]) | {"node": pl.String, "value": pl.Float64}
    nodes = pl.DataFrame(scores, types)
    totals = nodes.group_by(*keys, "node").agg(pl.col("value").sum().round(9))
    best = totals.sort("value", "node", descending=[True, False]).filter(
        pl.int_range(pl.len()).over(window(keys)) < top
    )
    # A circuit that does not touch a node counts as 0 for it.
    grid = each_with(nodes.select(*keys, *CELL).unique(), best.drop("value"), keys)
    filled = grid.join(nodes, grid.columns, "left", nulls_equal=True)
    terms: dict[str, pl.Expr] = {measure: pl.col("value").fill_null(0).mean()}
    limits = {"degree": NOT_NEGATIVE, "betweenness": SHARE}
    means = draw_means(filled, [*keys, "node"], terms, conf_level, limits=limits)
    group = window(keys).rle_id()
    return means.sort(group, -pl.col("estimate"), maintain_order=True)


def _centrality(circuit: pl.DataFrame, measure: str) -> dict[str, float]:
    import networkx

    graph = networkx.DiGraph(circuit.select(EDGE[:2]).sort(EDGE[:2]).rows())
    return dict(graph.degree if measure == "degree" else networkx.betweenness_centrality(graph))


def _topology(circuit: pl.DataFrame) -> Row:
    """Of the nodes that the circuit touches. All but the density ignore direction."""
    nodes, ends = np.unique(
        circuit.select("src", "dst").to_numpy().astype(str), return_inverse=True
    )
    linked = np.zeros((len(nodes), len(nodes)))
    linked[tuple(ends.reshape(-1, 2).T)] = 1
    density = linked.sum() / (len(nodes) * (len(nodes) - 1))
    linked = np.maximum(linked, linked.T)
    degree = linked.sum(1)
    clustering = (linked @ linked * linked).sum(1) / np.maximum(degree * (degree - 1), 1)
    pieces, piece = csgraph.connected_components(linked)
    largest = np.flatnonzero(piece == np.bincount(piece).argmax())
    paths = csgraph.shortest_path(linked[np.ix_(largest, largest)], "D", unweighted=True)
    values = (density, clustering.mean(), paths.max(), paths[paths > 0].mean(), pieces)
    return dict(zip(_TOPOLOGY, map(float, values), strict=True))
