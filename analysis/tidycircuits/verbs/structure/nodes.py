"""Circuits of nodes: ranked, cut, and taken from edges."""

from typing import Any

import numpy as np
import polars as pl

from tidycircuits.core.design import CIRCUIT, loose_rows, refuse_repeats
from tidycircuits.core.frames import Frame, require, varying
from tidycircuits.core.groups import groups
from tidycircuits.core.nodes import running_order
from tidycircuits.core.scored import ScoredCircuits
from tidycircuits.verbs.structure.cutting import score_rows
from tidycircuits.verbs.structure.selection import Selection, check_count, merit
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.store.circuits import OF_NODES
from tidycircuits_schemas.tables import EDGES, NODES

_IS_INNER = ~pl.col("node").is_in(["input", "logits"])


def rank_nodes(scores: Frame) -> pl.DataFrame:
    """Each head's and MLP's attribution: flat `nodes` with their `rank` by magnitude, from 1.

    A node's `score` is the sum over its outgoing edges, which for EAP is that of patching the node.
    Where the scores are only a ranking, as `nested`'s are, it is that of its best edge. `scores`
    may also be a table of scored nodes.

    >>> edges = pl.DataFrame({"src": ["m0", "m0", "m1"], "dst": ["m1", "logits", "logits"]})
    >>> scores = edges.with_columns(score=pl.Series([2, -1, -3]))
    >>> tc.rank_nodes(scores).select("rank", "node", "score").rows()
    [(1, 'm1', -3.0), (2, 'm0', 1.0)]
    """
    ranked = [
        in_order_of_merit(rows, "magnitude").with_columns(rank=pl.int_range(1, pl.len() + 1))
        for _, rows in groups(_node_scores(scores), CIRCUIT)
    ]
    return _flat(pl.concat(ranked), "rank", kind="scored", selection=OF_NODES)


def top_nodes(scores: Frame, size: int, *, selection: Selection = "magnitude") -> pl.DataFrame:
    """The circuit of the `size` best heads and MLPs of `rank_nodes`, as flat `nodes`."""
    check_count("size", size)
    best = []
    for _, rows in groups(_node_scores(scores), CIRCUIT):
        if size > len(rows):
            raise InputError(f"{option('size', size)}: only {len(rows):,} nodes are scored")
        best.append(in_order_of_merit(rows, selection).head(size))
    return _flat(pl.concat(best), kind="discovered", size=size, selection=selection_name(selection))


def circuit_nodes(edges: Frame) -> pl.DataFrame:
    """The heads and MLPs that each circuit's edges touch, as flat `nodes`.

    As a circuit of nodes keeps every edge between them, it is larger than the one it came from.
    """
    rows = loose_rows(edges, ["src", "dst"], EDGES)
    ends = pl.concat(rows.select(*CIRCUIT, node=end) for end in ("src", "dst"))
    nodes = ends.filter(_IS_INNER).unique().with_columns(score=pl.lit(None, pl.Float64))
    rule = pl.concat_str(
        pl.lit(f"{OF_NODES} of edges"), "selection", separator=" by ", ignore_nulls=True
    )
    return _flat(nodes.with_columns(selection=rule)).sort(NODES.flat.key)


def in_order_of_merit(nodes: pl.DataFrame, selection: str) -> pl.DataFrame:
    """Of tied nodes, the one that runs first wins."""
    merits = merit(nodes["score"].to_numpy(), selection)
    return nodes[np.lexsort([running_order(nodes["node"]).to_numpy(), -merits])]


def selection_name(selection: str) -> str:
    return f"{OF_NODES} by {selection}"


def _node_scores(scores: Frame | ScoredCircuits) -> pl.DataFrame:
    if isinstance(scores, ScoredCircuits):
        if scores.circuits.is_empty():
            raise InputError("the table holds no scores")
        rows = pl.concat(map(_summed_by_source, scores.flat()))
    elif "node" in (given := require(scores, finite=["score"])):
        rows = loose_rows(given, ["node"], NODES).drop_nulls("score").cast({"score": pl.Float64})
        rows = rows.filter(kind="scored") if "scored" in rows["kind"] else rows
        refuse_repeats(rows, [*CIRCUIT, "node"])
    else:
        rows = _summed_by_source(given)
    rows = rows.filter(_IS_INNER)
    if rows.is_empty():
        raise InputError("the table scores no head or MLP")
    return rows


def _summed_by_source(edges: pl.DataFrame) -> pl.DataFrame:
    score = pl.col("score")
    total = pl.when(pl.col("is_ranking").any()).then(score.max()).otherwise(score.sum())
    rows = score_rows(edges)
    apart = varying(rows, CIRCUIT)
    sums = rows.group_by(*apart, node="src").agg(total)
    return sums.join(rows.head(1).select(CIRCUIT).drop(apart), how="cross")


def _flat(rows: pl.DataFrame, *more: str, **labels: Any) -> pl.DataFrame:
    types = pl.Schema(NODES.flat.schema)
    rows = rows.with_columns(pl.lit(v, types[name]).alias(name) for name, v in labels.items())
    return rows.rename({"discovery": "method"}).select(*NODES.flat.names, *more)
