"""What circuits are made of: their size, components, span, heads and topology."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names, check_choice, each_with, window
from tidycircuits.core.groups import CELL, group_keys, groups
from tidycircuits.core.means import Term, draw_means
from tidycircuits.core.nodes import component, layer
from tidycircuits.core.ranges import range_of
from tidycircuits.core.shapes import NO_SHAPE, with_shapes
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, Limits
from tidycircuits.verbs.structure.sharing import LEVEL, N_CONDITIONS, with_sharing


def circuit_size(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Mean number of `edges`, a row per condition, with a t interval whose unit is the draw.

    `size_asked` is the size that was selected, before dead ends were pruned.

    >>> sizes = tc.circuit_size(tc.open("two-route").edges)
    >>> sizes.select("condition", "n", pl.col("estimate").round(1)).rows()
    [('lookup', 6, 24.5), ('recall', 6, 21.5)]
    """
    rows = edge_rows(edges, circuits, kind)
    keys = [*group_keys(by, rows), "condition"]
    terms = {"edges": Term(pl.col("src").count(), NOT_NEGATIVE)}
    sizes = draw_means(rows, keys, terms, conf_level)
    asked = rows.group_by(keys).agg(size_asked=pl.col("size").max())
    return sizes.join(asked, keys, "left", nulls_equal=True, maintain_order="left")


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

    A row per group and measure. `head_entropy` is added: how evenly a head's incoming edges spread
    over conditions (1 is evenly), averaged over the heads in use.
    """
    rows = edge_rows(edges, circuits, kind)
    keys = group_keys(by, rows)
    features = structure_features(rows, keys, models)
    features = features.join(_head_entropy(rows, keys), [*keys, "draw"], "left", nulls_equal=True)
    lacking = f"the circuits lack such edges, or {NO_SHAPE}"
    measures = [name for name in features.columns if name not in (*keys, *CELL)]
    limits = {name: range_of(features, name) for name in measures} | {"head_entropy": SHARE}
    terms = {name: Term(pl.col(name).mean(), limits[name], lacking) for name in measures}
    return draw_means(features, keys, terms, conf_level)


def _head_entropy(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """A row per group and draw."""
    incoming = (
        rows.with_columns(n_conditions=pl.col("condition").n_unique().over(*keys, "draw"))
        .filter(component("dst") == "head")
        .group_by(*keys, *CELL, "dst", "n_conditions")
        .len()
    )
    heads = incoming.group_by(*keys, "draw", "dst").agg(
        head_entropy=pl.col("len").entropy() / pl.col("n_conditions").first().log()
    )
    return heads.group_by(*keys, "draw").agg(pl.col("head_entropy").mean())


def structure_features(edges: pl.DataFrame, keys: list[str], models: Frame | None) -> pl.DataFrame:
    """A row per circuit, with its structural measures side by side."""
    circuit = [*keys, *CELL]
    n_edges = pl.col("src").count()
    target = component("dst")
    last_layer = pl.col("_layers") - 1  # where `logits` count as lying
    span = layer("dst").fill_null(last_layer) - layer("src")
    shape_known = pl.col("_layers").first().is_not_null()
    n_heads = pl.col("dst").filter(target == "head").n_unique()
    counted = (
        with_sharing(with_shapes(edges, models), keys)
        .group_by(circuit)
        .agg(
            n_edges=n_edges,
            edge_fraction=n_edges / pl.col("_possible").first(),
            skip_fraction=pl.when(shape_known).then((span > 1).sum() / n_edges),
            head_fraction=(target == "head").sum() / n_edges,
            mlp_fraction=(target == "mlp").sum() / n_edges,
            logits_fraction=(target == "logits").sum() / n_edges,
            active_heads=n_heads,
            head_participation=n_heads / pl.col("_heads").first(),
            edges_per_head=(target == "head").sum() / n_heads,
            core_edges=(LEVEL == N_CONDITIONS).sum(),
        )
    )
    counted = counted.with_columns(
        pl.col("n_edges", "active_heads", "core_edges").cast(pl.Int64),
        core_fraction=pl.col("core_edges") / pl.col("n_edges").mean().over(*keys, "draw"),
    )
    topologies = pl.DataFrame(
        [key | _topology(rows)._asdict() for key, rows in groups(edges.drop_nulls("src"), circuit)],
        {**edges.select(circuit).schema, **dict.fromkeys(_Topology._fields, pl.Float64)},
    )
    return counted.join(topologies, circuit, "left", nulls_equal=True).fill_nan(None)


class _Topology(NamedTuple):
    """Of the nodes that a circuit touches. All but the density ignore direction."""

    density: float
    clustering: float
    diameter: float  # this and the next are of the largest piece
    path_length: float
    pieces: float


def _topology(circuit: pl.DataFrame) -> _Topology:
    """From the adjacency matrix. networkx gives the same numbers, 5 to 20 times as slowly."""
    from scipy.sparse import csgraph

    names = circuit.select("src", "dst").to_numpy().astype(str)
    nodes, numbers = np.unique(names, return_inverse=True)
    src, dst = numbers.reshape(names.shape).T
    n = len(nodes)
    directed = np.zeros((n, n))
    directed[src, dst] = 1
    linked = np.maximum(directed, directed.T)

    # A node's clustering is the share of the pairs of its neighbours that are linked.
    degree = linked.sum(axis=1)
    linked_neighbours = (linked @ linked * linked).sum(axis=1)
    clustering = linked_neighbours / np.maximum(degree * (degree - 1), 1)

    n_pieces, piece = csgraph.connected_components(linked)
    largest = np.flatnonzero(piece == np.bincount(piece).argmax())
    paths = csgraph.shortest_path(linked[np.ix_(largest, largest)], "D", unweighted=True)
    return _Topology(
        density=float(directed.sum() / (n * (n - 1))),
        clustering=float(clustering.mean()),
        diameter=float(paths.max()),
        path_length=float(paths[paths > 0].mean()),
        pieces=float(n_pieces),
    )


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
    import networkx

    centralities: dict[str, tuple[Callable[[Any], Any], Limits]] = {
        "degree": (networkx.degree, NOT_NEGATIVE),
        "betweenness": (networkx.betweenness_centrality, SHARE),
    }
    check_choice("measure", measure, list(centralities))
    centrality, limits = centralities[measure]
    rows = edge_rows(edges, None, kind)
    keys = group_keys(by, rows)
    circuit = [*keys, *CELL]

    scores = []
    for key, part in groups(rows, circuit):
        graph = networkx.DiGraph(part.select("src", "dst").sort("src", "dst").rows())
        for node, value in dict(centrality(graph)).items():
            scores.append(key | {"node": node, "value": float(value)})
    key_types = rows.select(circuit).schema
    nodes = pl.DataFrame(scores, {**key_types, "node": pl.String, "value": pl.Float64})

    totals = nodes.group_by(*keys, "node").agg(pl.col("value").sum().round(9))
    ranked = totals.sort("value", "node", descending=[True, False])
    best = ranked.filter(pl.int_range(pl.len()).over(window(keys)) < top)
    # A circuit that does not touch a node counts as 0 for it.
    grid = each_with(nodes.select(circuit).unique(), best.drop("value"), keys)
    filled = grid.join(nodes, grid.columns, "left", nulls_equal=True)
    terms: dict[str, Term] = {measure: Term(pl.col("value").fill_null(0).mean(), limits)}
    means = draw_means(filled, [*keys, "node"], terms, conf_level)
    group_number = window(keys).rle_id()
    return means.sort(group_number, -pl.col("estimate"), maintain_order=True)
