"""EAP-IG's graphs, old and new, as JSON and as tensors. MIB's files are these too."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tidycircuits.core.frames import Row
from tidycircuits.core.shapes import every_edge
from tidycircuits.io.formats.parsed import (
    Found,
    checked_graph,
    named_edges,
)
from tidycircuits.io.formats.pickles import Tensor
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph

NOTES_KEY = "tidycircuits"  # ours, beside the keys that EAP-IG reads

_MEANING = "EAP-IG attribution"
_NOT_EDGES = "this is a {}-level circuit, and only circuits of edges can be compared"


def from_json(document: Row) -> Found:
    _refuse_nodes(document)
    edges = document["edges"]
    try:
        scores, flags = (
            [edge.get(key) for edge in edges.values()] for key in ("score", "in_graph")
        )
        if {*map(type, scores)} - {float, int, type(None)} or {*flags} - {True, False, None}:
            raise TypeError
        values = {"score": pl.Series(scores, dtype=pl.Float64, strict=False)}
        values["kept"] = pl.Series(flags, dtype=pl.Boolean, strict=False)
        ends = pl.Series(list(edges), dtype=pl.String).str.splitn("->", 2).struct.unnest()
    except (AttributeError, TypeError, UnicodeError):
        raise InputError(
            'each edge must be like "input->m0": {"score": 0.5, "in_graph": true}'
            + next((f", and {key!r} is not" for key, e in edges.items() if not _is_edge(e)), "")
        ) from None
    if len(unnamed := ends.filter(ends[:, 1].is_null())):
        raise InputError(f"the edge {unnamed[0, 0]!r} must be named like input->a0.h1<q>")
    if len(edges) and not any(column.count() for column in values.values()):
        raise InputError("its edges have neither a score nor in_graph")
    rows = named_edges(ends[:, 0], ends[:, 1]).with_columns(**values)
    return Found("EAP-IG JSON", rows, _graph(document), meaning=_MEANING, unsure=True)


def from_tensors(saved: Row) -> Found:
    if any(str(key).startswith("neurons") and value is not None for key, value in saved.items()):
        raise InputError(_NOT_EDGES.format("neuron"))
    nodes = saved.get("nodes_scores")
    if isinstance(nodes, Tensor) and not np.isnan(nodes.values()).all():
        raise InputError(_NOT_EDGES.format("node"))
    graph = _graph(saved)
    edges = every_edge(graph, True)
    source, column = edges["source"].to_numpy(), edges["column"].to_numpy()
    shape = (len(graph.nodes) - 1, int(column[-1]) + 1)

    def cells(key: str) -> pl.Series:
        """Those of backward edges are left behind."""
        if not isinstance(tensor := saved.get(key), Tensor) or tensor.shape != shape:
            raise InputError(f"{key} must be a tensor of shape {list(shape)}, to fit its cfg")
        return pl.Series(tensor.values()[source, column])

    rows = edges.select(EDGE).with_columns(
        score=cells("edges" if "edges" in saved else "edges_scores"),
        kept=cells("edges_in_graph") != 0,
    )
    return Found("EAP-IG tensors", rows, graph, meaning=_MEANING, unsure=True)


def as_exported(found: Found) -> Found:
    """A joint circuit, which `to_json` spreads over three ports, unless they no longer agree."""
    joint = found.edges.with_columns(port=pl.lit("joint")).unique(maintain_order=True)
    return found if joint.select(EDGE).is_duplicated().any() else replace(found, edges=joint)


def to_json(edges: pl.DataFrame, graph: Graph, notes: Row) -> bytes:
    """Scores, or else kept edges, which score 1. A joint edge stands for all three ports."""
    every = every_edge(graph, True)
    on = ["src", "dst"] if notes["ports"] == "joint" else list(EDGE)
    if "score" in edges:
        rows = every.join(edges.select(*on, "score"), on, maintain_order="left")
        rows = rows.with_columns(kept=False)
    else:
        rows = every.join(edges.select(*on, kept=True), on, "left", maintain_order="left")
        rows = rows.with_columns(pl.col("kept").fill_null(False))
        rows = rows.with_columns(score=pl.col("kept").cast(pl.Float64))
    used = {*rows.filter("kept")["src"], *rows.filter("kept")["dst"]}
    port = pl.format("<{}>", "port").replace("<joint>", "")
    listed = rows.select(pl.format("{}->{}{}", "src", "dst", port), "score", "kept").iter_rows()
    config = {"n_layers": graph.n_layers, "n_heads": graph.n_heads}
    document = {
        # The format has a width, which matters only for circuits of neurons.
        "cfg": config | {"parallel_attn_mlp": graph.parallel, "d_model": 1},
        NOTES_KEY: notes,
        "nodes": {name: {"in_graph": name in used} for name in graph.nodes},
        "edges": {name: {"score": score, "in_graph": kept} for name, score, kept in listed},
    }
    return json.dumps(document).encode()


def _is_edge(edge: Any) -> bool:
    return (
        isinstance(edge, dict)
        and type(edge.get("score")) in (float, int, type(None))
        and edge.get("in_graph") in (True, False, None)
    )


def _graph(document: Row) -> Graph:
    config = document.get("cfg")
    if not isinstance(config, dict) or not {"n_layers", "n_heads"} <= config.keys():
        raise InputError("an EAP-IG graph needs a cfg with n_layers, n_heads and parallel_attn_mlp")
    return checked_graph(config["n_layers"], config["n_heads"], config.get("parallel_attn_mlp"))


def _refuse_nodes(document: Row) -> None:
    nodes = document["nodes"] if isinstance(document.get("nodes"), dict) else {}
    details = [node for node in nodes.values() if isinstance(node, dict)]
    if (
        document.get("neurons")
        or any(re.fullmatch(r"(m[0-9]+|a[0-9]+\.h[0-9]+|input)\.[0-9]+", name) for name in nodes)
        or any(node.get("neurons") or node.get("neurons_scores") for node in details)
    ):
        raise InputError(_NOT_EDGES.format("neuron"))
    scores = [node.get("score") for node in details]
    if not isinstance(document.get("edges"), dict) or any(
        score is not None and score == score for score in scores
    ):
        raise InputError(_NOT_EDGES.format("node"))
