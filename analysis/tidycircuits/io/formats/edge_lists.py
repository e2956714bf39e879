"""JSON that lists only kept edges: Edge-Pruning's, its ACDC baseline's, and the UKP study's."""

import re
from typing import Any

import polars as pl

from tidycircuits.core.frames import Row
from tidycircuits.core.nodes import head
from tidycircuits.core.shapes import NO_SHAPE, every_edge
from tidycircuits.io.formats.parsed import Found, all_kept, node_and_port, whole
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph, edge_fault

_UKP_NODES = {"embed": "input", "attn": "a{}.h{}", "attn_in": "a{}.h{}", "resid_post": "logits"}
_UKP_NODES |= {"mlp": "m{}", "mlp_in": "m{}"}
_UKP_RAW = re.compile(
    r"blocks\.([0-9]{1,4})\.hook_(attn_in|mlp_in|resid_post)\[(?:([0-9]{1,4}), ?)?([0-9]{1,8})\]"
)


def from_edge_pruning(
    pairs: list[Any], graph: Graph | None, input_edges: str | None, kv_groups: int | None
) -> Found:
    for i, pair in enumerate(pairs, start=1):
        if not (isinstance(pair, list) and [*map(type, pair)] == [str, str]):
            raise InputError(f'item {i} must be a source and a destination, like ["m0", "m1"]')
    edges, notes = all_kept(map(tuple, pairs)), []
    if kv_groups is None and any(src == "embeds" for src, _ in pairs):
        raise InputError(
            "in Edge-Pruning's Llama circuits, k and v ports are numbered by key/value group; "
            "pass --kv-groups with the model's number of groups"
        )
    if kv_groups is not None:
        edges = _per_query_head(edges, _needed(graph, "--kv-groups").n_heads, kv_groups)
        notes.append(f"k and v ports of {kv_groups} groups given to each of their query heads")
    if "input" not in edges["src"]:
        if input_edges is None:
            raise InputError(
                "no edge from the embeddings is listed. If the run did not mask them, they are "
                "all on: pass --input-edges all. If it pruned them all, pass --input-edges listed"
            )
        if input_edges == "all":
            every = every_edge(_needed(graph, "--input-edges all"), True).filter(src="input")
            edges = pl.concat([every.select(*EDGE, kept=True), edges])
            notes.append(f"all {len(every):,} input edges added")
    return Found("Edge-Pruning", edges, notes=tuple(notes))


def from_acdc_export(document: Row) -> Found:
    """`extra` has the edges from the input, among wiring within components."""

    def pairs(key: str) -> list[tuple[str, str]]:
        items = document.get(key, [])
        if not isinstance(items, list) or not all(
            isinstance(item, dict) and type(item.get("from")) is type(item.get("to")) is str
            for item in items
        ):
            raise InputError(f'{key} must list edges like {{"from": "mlp.0", "to": "mlp.1"}}')
        return [(item["from"], item["to"]) for item in items]

    def is_outer(src: str, dst: str) -> bool:
        (start, port), (end, _) = node_and_port(src), node_and_port(dst)
        # An edge from the input is never wiring, so an unknown destination is left to be named.
        return (
            start != end
            and port == "joint"
            and (start == "input" or not edge_fault(start, end, None))
        )

    outer = [pair for pair in pairs("extra") if is_outer(*pair)]
    return Found("Edge-Pruning's ACDC export", all_kept(pairs("original") + outer))


def from_ukp(document: Row, graph: Graph | None) -> Found:
    key = "edges" if "edges" in document else "edge_list"
    if not isinstance(listed := document[key], list):
        raise InputError(f"{key} must be a list")
    edges = all_kept(_ukp_edge(edge, graph, f"{key}[{i}]") for i, edge in enumerate(listed))
    if whole(document.get("total_edges", len(edges))) != len(edges):
        raise InputError(f"total_edges is {document['total_edges']}, but {len(edges)} are listed")
    if graph and (stated := whole(document.get("total_possible_edges"))) not in (
        None,
        graph.n_edges(),
    ):
        raise InputError(
            f"total_possible_edges is {stated}, but its model's graph has {graph.n_edges()}"
        )
    return Found("UKP circuit JSON", edges)


def ukp_identity(document: Row) -> Row:
    names = {"model": "model", "condition": "band", "draw": "draw", "threshold": "threshold"}
    return {ours: document.get(theirs) for ours, theirs in names.items()}


def _ukp_edge(edge: Any, graph: Graph | None, place: str) -> tuple[str, str]:
    if isinstance(edge, str) and (match := _UKP_RAW.fullmatch(edge)):
        sources = _needed(graph, "an edge_list without edges").nodes[:-1]
        if int(match[4]) < len(sources):
            return sources[int(match[4])], _UKP_NODES[match[2]].format(match[1], match[3])
    try:
        src, dst = (
            _UKP_NODES[edge[f"{end}_type"]].format(
                whole(edge.get(f"{end}_layer")), whole(edge.get(f"{end}_head"))
            )
            for end in ("src", "dst")
        )
    except (KeyError, TypeError):
        raise InputError(f"{place} is no edge: each end needs its type, layer and head") from None
    return src, dst


def _needed(graph: Graph | None, by: str) -> Graph:
    if graph is None:
        raise InputError(f"for {by}, {NO_SHAPE}, or pass --shape LAYERS HEADS BLOCKS")
    return graph


def _per_query_head(edges: pl.DataFrame, n_heads: int, n_groups: int) -> pl.DataFrame:
    if n_groups < 1 or n_heads % n_groups:
        raise InputError(f"--kv-groups is {n_groups}, which does not divide {n_heads} heads")
    grouped, width = pl.col("port").is_in(["k", "v"]), n_heads // n_groups
    if len(beyond := edges.filter(grouped, head("dst") >= n_groups)):
        raise InputError(f"{beyond['dst'][0]} has a {beyond['port'][0]} port beyond the last group")
    members = edges.filter(grouped).join(pl.DataFrame({"member": range(width)}), how="cross")
    name = pl.col("dst").str.replace("[0-9]+$", "") + (head("dst") * width + pl.col("member")).cast(
        pl.String
    )
    return pl.concat([edges.filter(~grouped), members.with_columns(dst=name).drop("member")])
