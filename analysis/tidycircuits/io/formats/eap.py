"""EAP-IG's graphs, old and new, as JSON and as tensors. MIB's files are these too."""

import json
import re
from typing import Any

import polars as pl

from tidycircuits.core.shapes import every_edge
from tidycircuits.io.formats.parsed import (
    CircuitFile,
    JsonObject,
    ParsedCircuit,
    checked_graph,
    named_edges,
    need_merged_positions,
    node_and_port,
    unread_keys,
    with_our_keys,
)
from tidycircuits.io.formats.pickles import Tensor
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError, prefixed
from tidycircuits_schemas.graph import Graph

_OUR_KEYS = "tidycircuits"  # beside the keys that EAP-IG reads
_MEANING = "EAP-IG attribution"
_OF_NEURONS = "this is a neuron-level circuit, and only circuits of edges or nodes can be compared"
_NEURON = re.compile(r"(m[0-9]+|a[0-9]+\.h[0-9]+|input)\.[0-9]+")
_SCORE_TYPES = (float, int, type(None))
_FLAGS = (True, False, None)
_OF_EDGES = ("score", "in_graph")
_OF_NODES = (*_OF_EDGES, "neurons", "neurons_scores")
# A fork of the library has these, [position, source, destination], and leaves the others empty.
_POSITIONAL_SCORES = "positional_scores"
_POSITIONAL_FLAGS = "positional_edges_in_graphs"

JSON_KEYS = ("cfg", "nodes", "node_scores", "neurons", "edges", _OUR_KEYS)
TENSOR_KEYS = (
    *("cfg", "src_nodes", "dst_nodes", "edges", "edges_scores", "edges_in_graph"),
    *("nodes_in_graph", "nodes_scores", "node_scores"),
    *("neurons", "neurons_in_graph", "neurons_scores", _POSITIONAL_SCORES, _POSITIONAL_FLAGS),
)


def is_json(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    return isinstance(document.get("edges"), dict) or {"cfg", "nodes"} <= document.keys()


def read_json(file: CircuitFile) -> list[ParsedCircuit]:
    document = file.content
    _refuse_neurons(document)
    nodes = _listed_nodes(document)
    has_edges = isinstance(document.get("edges"), dict)
    edges = _listed_edges(document["edges"] if has_edges else {})
    graph = _graph(document, lists_mlps=nodes["node"].str.starts_with("m").any())
    notes = _unread(document, "edges", _OF_EDGES) + _unread(document, "nodes", _OF_NODES)
    if nodes["score"].count() or not has_edges:
        return [_of_nodes(nodes, graph, edges, notes)]
    our_keys = document.get(_OUR_KEYS)
    if isinstance(our_keys, dict) and our_keys.get("ports") == "joint":
        edges = _joint_again(edges)
    circuit = ParsedCircuit(edges, graph, meaning=_MEANING, notes=notes, may_have_placeholder=True)
    return [with_our_keys(circuit, our_keys)]


def write_json(edges: pl.DataFrame, graph: Graph, our_keys: JsonObject) -> bytes:
    """Scores, or else kept edges, which score 1. A joint edge stands for all three ports."""
    every = every_edge(graph, split=True)
    on = ["src", "dst"] if our_keys["ports"] == "joint" else list(EDGE)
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
    config = {
        "n_layers": graph.n_layers,
        "n_heads": graph.n_heads,
        "parallel_attn_mlp": graph.parallel,
        "d_model": 1,  # the format needs a width, which matters only for circuits of neurons
    }
    document = {
        "cfg": config if graph.has_mlps else config | {"attn_only": True},
        _OUR_KEYS: our_keys,
        "nodes": {name: {"in_graph": name in used} for name in graph.nodes},
        "edges": {name: {"score": score, "in_graph": kept} for name, score, kept in listed},
    }
    return json.dumps(document).encode()


def is_tensors(saved: Any) -> bool:
    return isinstance(saved, dict) and "cfg" in saved and "edges_in_graph" in saved


def read_tensors(file: CircuitFile) -> list[ParsedCircuit]:
    saved = file.content
    if any(str(key).startswith("neurons") and value is not None for key, value in saved.items()):
        raise InputError(_OF_NEURONS)
    graph = _graph(saved, lists_mlps=True)
    every = every_edge(graph, split=True)
    source = every["source"].to_numpy()
    column = every["column"].to_numpy()
    shape = (len(graph.nodes) - 1, int(column[-1]) + 1)
    positional = [
        key for key in (_POSITIONAL_SCORES, _POSITIONAL_FLAGS) if saved.get(key) is not None
    ]
    if positional:
        with prefixed(f"it has {' and '.join(positional)}: "):
            need_merged_positions(file.options)

    def entries(*keys: str) -> pl.Series:
        """Under the first key that has any, summed over positions, without backward edges."""
        key = next((key for key in keys if saved.get(key) is not None), keys[-1])
        tensor = saved.get(key)
        if not isinstance(tensor, Tensor) or tensor.shape[key in positional :] != shape:
            wanted = ["positions", *shape] if key in positional else shape
            raise InputError(
                f"{key} must be a tensor of shape [{', '.join(map(str, wanted))}], to fit its cfg"
            )
        return pl.Series(tensor.values().reshape(-1, *shape)[:, source, column].sum(axis=0))

    edges = every.select(EDGE).with_columns(
        score=entries(_POSITIONAL_SCORES, "edges", "edges_scores"),
        kept=entries(_POSITIONAL_FLAGS, "edges_in_graph") != 0,
    )
    notes = ("positions merged",) if positional else ()
    nodes = _saved_nodes(saved, graph)
    if nodes["score"].count():
        return [_of_nodes(nodes, graph, edges, notes)]
    return [ParsedCircuit(edges, graph, meaning=_MEANING, notes=notes, may_have_placeholder=True)]


def _unread(document: JsonObject, part: str, read: tuple[str, ...]) -> tuple[str, ...]:
    listed = document[part].values() if isinstance(document.get(part), dict) else []
    keys = set().union(*(item for item in listed if isinstance(item, dict)))
    return unread_keys(keys, read, f"of its {part}")


def _of_nodes(
    nodes: pl.DataFrame, graph: Graph, edges: pl.DataFrame, notes: tuple[str, ...]
) -> ParsedCircuit:
    if nodes.is_empty():
        raise InputError("it has neither edges nor nodes")
    inner = nodes.filter(~pl.col("node").is_in(["input", "logits"]))
    if inner["kept"].any() and len(nodes.filter(node="input", kept=False)):
        raise InputError("it keeps nodes but not input, so nothing would reach them")
    if (edges["score"] != 0).any():
        notes = (*notes, "it scores nodes, so the scores of its edges are ignored")
    return ParsedCircuit(graph=graph, nodes=inner, notes=notes)


def _listed_nodes(document: JsonObject) -> pl.DataFrame:
    """A node is an object, or in old files a flag, with the scores in an object of their own."""
    listed, scores = (document.get(key) for key in ("nodes", "node_scores"))
    scores = scores if isinstance(scores, dict) else {}
    rows = []
    for name, node in (listed if isinstance(listed, dict) else dict.fromkeys(scores)).items():
        details = node if isinstance(node, dict) else {"in_graph": node}
        details = {"score": scores.get(name)} | details
        if not _is_edge(details):
            raise InputError(
                f'each node must be like "m0": {{"score": 0.5, "in_graph": true}}, and {name!r} '
                "is not"
            )
        rows.append((node_and_port(name)[0], details["score"], details.get("in_graph")))
    return _node_frame(rows)


def _saved_nodes(saved: dict[str, Any], graph: Graph) -> pl.DataFrame:
    """New files have a tensor for the flags and one for the scores, and old ones a dict each."""
    names = graph.nodes[:-1]

    def by_name(new_key: str, old_key: str) -> list[Any]:
        values = saved.get(new_key, saved.get(old_key))
        if isinstance(values, dict):
            return [values.get(name) for name in names]
        if not isinstance(values, Tensor):
            return [None] * len(names)
        if values.shape != (len(names),):
            raise InputError(f"{new_key} must be a tensor of shape [{len(names)}], to fit its cfg")
        return list(values.values().tolist())

    scores = by_name("nodes_scores", "node_scores")
    return _node_frame(
        list(zip(names, scores, by_name("nodes_in_graph", "src_nodes"), strict=True))
    )


def _number(score: Any) -> float | None:
    if isinstance(score, Tensor) and not score.shape:
        return float(score.values())
    if type(score) not in _SCORE_TYPES:
        raise InputError(f"a node's score must be a number, not {type(score).__name__}")
    return None if score is None else float(score)


def _node_frame(rows: list[tuple[str, Any, Any]]) -> pl.DataFrame:
    """NaN marks a node that has no score."""
    typed = [
        (name, _number(score), None if kept is None else bool(kept)) for name, score, kept in rows
    ]
    schema = {"node": pl.String, "score": pl.Float64, "kept": pl.Boolean}
    return pl.DataFrame(typed, schema, orient="row").with_columns(pl.col("score").fill_nan(None))


def _listed_edges(listed: JsonObject) -> pl.DataFrame:
    """Checked a column at a time, for speed. Only a failure is traced to its edge."""
    try:
        scores = [edge.get("score") for edge in listed.values()]
        flags = [edge.get("in_graph") for edge in listed.values()]
        if not set(map(type, scores)).issubset(_SCORE_TYPES) or not set(flags).issubset(_FLAGS):
            raise TypeError
        score = pl.Series(scores, dtype=pl.Float64, strict=False)
        kept = pl.Series(flags, dtype=pl.Boolean, strict=False)
        names = pl.Series(list(listed), dtype=pl.String)
    except (AttributeError, TypeError, UnicodeError):
        message = 'each edge must be like "input->m0": {"score": 0.5, "in_graph": true}'
        if malformed := [name for name, edge in listed.items() if not _is_edge(edge)]:
            message += f", and {malformed[0]!r} is not"
        raise InputError(message) from None

    ends = names.str.splitn("->", 2).struct.rename_fields(["src", "dst"]).struct.unnest()
    unnamed = ends.filter(pl.col("dst").is_null())
    if len(unnamed):
        raise InputError(f"the edge {unnamed['src'][0]!r} must be named like input->a0.h1<q>")
    if listed and not score.count() and not kept.count():
        raise InputError("its edges have neither a score nor in_graph")
    return named_edges(ends["src"], ends["dst"]).with_columns(score=score, kept=kept)


def _is_edge(edge: Any) -> bool:
    return (
        isinstance(edge, dict)
        and type(edge.get("score")) in _SCORE_TYPES
        and edge.get("in_graph") in _FLAGS
    )


def _joint_again(edges: pl.DataFrame) -> pl.DataFrame:
    """A joint circuit that `write_json` spread over three ports, unless they no longer agree."""
    joint = edges.with_columns(port=pl.lit("joint")).unique(maintain_order=True)
    return edges if joint.select(EDGE).is_duplicated().any() else joint


def _graph(document: JsonObject, *, lists_mlps: bool) -> Graph:
    """The library's own graphs have MLPs whatever the model."""
    config = document.get("cfg")
    if not isinstance(config, dict) or not {"n_layers", "n_heads"} <= config.keys():
        raise InputError("an EAP-IG graph needs a cfg with n_layers, n_heads and parallel_attn_mlp")
    blocks = "parallel" if config.get("parallel_attn_mlp") else "serial"
    if config.get("attn_only") and not lists_mlps:
        blocks = "attention-only"
    return checked_graph(config["n_layers"], config["n_heads"], blocks)


def _refuse_neurons(document: JsonObject) -> None:
    nodes = document["nodes"] if isinstance(document.get("nodes"), dict) else {}
    details = [node for node in nodes.values() if isinstance(node, dict)]
    if (
        document.get("neurons")
        or any(map(_NEURON.fullmatch, nodes))
        or any(node.get("neurons") or node.get("neurons_scores") for node in details)
    ):
        raise InputError(_OF_NEURONS)
