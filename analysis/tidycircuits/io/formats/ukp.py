"""The circuit JSON of the UKP study, which lists the kept edges and names its own circuit."""

import re
from typing import Any

from tidycircuits.io.formats.parsed import (
    CircuitFile,
    JsonObject,
    ParsedCircuit,
    all_kept,
    needed_graph,
    whole,
)
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph

_THEIR_KEYS = {"model": "model", "condition": "band", "draw": "draw", "threshold": "threshold"}
KEYS = (*_THEIR_KEYS.values(), "edges", "edge_list", "total_edges", "total_possible_edges")
_NODES = {
    "embed": "input",
    "attn": "a{layer}.h{head}",
    "attn_in": "a{layer}.h{head}",
    "mlp": "m{layer}",
    "mlp_in": "m{layer}",
    "resid_post": "logits",
}
_HOOKED_EDGE = re.compile(  # as in blocks.1.hook_attn_in[2,0]
    r"blocks\.(?P<layer>[0-9]{1,4})\.hook_(?P<type>attn_in|mlp_in|resid_post)"
    r"\[(?:(?P<head>[0-9]{1,4}), ?)?(?P<source>[0-9]{1,8})\]"
)


def is_circuit(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    match document.get("edges"):
        case [{"src_type": _} | {"dst_type": _}, *_]:
            return True
        case [str(first), *_]:
            return bool(_HOOKED_EDGE.fullmatch(first))
        case []:
            return "band" in document or "total_edges" in document or "edge_list" in document
    return "edge_list" in document


def read(file: CircuitFile) -> list[ParsedCircuit]:
    document = file.content
    stated = {ours: document.get(theirs) for ours, theirs in _THEIR_KEYS.items()}
    graph = file.options.graph_of(stated["model"])
    key = "edges" if "edges" in document else "edge_list"
    if not isinstance(document[key], list):
        raise InputError(f"{key} must be a list")
    edges = all_kept(_ends(edge, graph, f"{key}[{i}]") for i, edge in enumerate(document[key]))
    _check_counts(document, len(edges), graph)
    return [ParsedCircuit(edges, n_layers=_n_layers(document[key]), stated=stated)]


def _n_layers(listed: list[Any]) -> int | None:
    """The logits are named after the last layer."""
    for edge in listed:
        if isinstance(edge, str) and (match := _HOOKED_EDGE.fullmatch(edge)):
            edge = {"dst_type": match["type"], "dst_layer": match["layer"]}
        layer = whole(edge.get("dst_layer"))
        if edge["dst_type"] == "resid_post" and type(layer) is int:
            return layer + 1
    return None


def _check_counts(document: JsonObject, n_listed: int, graph: Graph | None) -> None:
    if whole(document.get("total_edges", n_listed)) != n_listed:
        raise InputError(f"total_edges is {document['total_edges']}, but {n_listed} are listed")
    n_possible = whole(document.get("total_possible_edges"))
    if graph and n_possible not in (None, graph.n_edges()):
        raise InputError(
            f"total_possible_edges is {n_possible}, but its model's graph has {graph.n_edges()}"
        )


def _ends(edge: Any, graph: Graph | None, place: str) -> tuple[str, str]:
    match = _HOOKED_EDGE.fullmatch(edge) if isinstance(edge, str) else None
    if match:
        sources = needed_graph(graph, "an edge_list without edges").nodes[:-1]
        if int(match["source"]) < len(sources):
            dst = _NODES[match["type"]].format(layer=match["layer"], head=match["head"])
            return sources[int(match["source"])], dst
    try:
        return _node(edge, "src"), _node(edge, "dst")
    except (KeyError, TypeError):
        raise InputError(f"{place} is no edge: each end needs its type, layer and head") from None


def _node(edge: Any, end: str) -> str:
    name = _NODES[edge[f"{end}_type"]]
    return name.format(layer=whole(edge.get(f"{end}_layer")), head=whole(edge.get(f"{end}_head")))
