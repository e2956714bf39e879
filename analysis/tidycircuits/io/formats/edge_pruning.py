"""Edge-Pruning's JSON, and that of its ACDC baseline. Both list only the kept edges."""

from typing import Any

import polars as pl

from tidycircuits.core.nodes import head
from tidycircuits.core.shapes import every_edge
from tidycircuits.io.formats.parsed import (
    CircuitFile,
    JsonObject,
    ParsedCircuit,
    all_kept,
    needed_graph,
    node_and_port,
)
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.graph import edge_fault

PAIRS_KEYS = ("edges",)
ACDC_EXPORT_KEYS = ("original", "extra")


def is_pairs(document: Any) -> bool:
    pairs = _unwrapped(document)
    return isinstance(pairs, list) and (not pairs or isinstance(pairs[0], list))


def read_pairs(file: CircuitFile) -> list[ParsedCircuit]:
    pairs = _unwrapped(file.content)
    options = file.options
    graph = options.graph_of(None)
    for i, pair in enumerate(pairs, start=1):
        if not isinstance(pair, list) or [type(name) for name in pair] != [str, str]:
            raise InputError(f'item {i} must be a source and a destination, like ["m0", "m1"]')
    edges = all_kept(map(tuple, pairs))
    notes = []

    if options.kv_groups is not None:
        n_heads = needed_graph(graph, option("kv_groups")).n_heads
        edges = _per_query_head(edges, n_heads, options.kv_groups)
        notes.append(
            f"k and v ports of {options.kv_groups} groups given to each of their query heads"
        )
    elif any(src == "embeds" for src, _ in pairs):  # only its Llama code has this name
        raise InputError(
            "in Edge-Pruning's Llama circuits, k and v ports are numbered by key/value group; "
            f"pass {option('kv_groups')} with the model's number of groups"
        )

    if "input" not in edges["src"]:
        if options.input_edges is None:
            raise InputError(
                "no edge from the embeddings is listed. If the run did not mask them, they are "
                f"all on: pass {option('input_edges', 'all')}. If it pruned them all, pass "
                f"{option('input_edges', 'listed')}"
            )
        if options.input_edges == "all":
            graph = needed_graph(graph, option("input_edges", "all"))
            from_input = every_edge(graph, split=True).filter(src="input")
            edges = pl.concat([from_input.select(*EDGE, kept=True), edges])
            notes.append(f"all {len(from_input):,} input edges added")
    return [ParsedCircuit(edges, notes=tuple(notes))]


def is_acdc_export(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("original"), list)


def read_acdc_export(file: CircuitFile) -> list[ParsedCircuit]:
    """`extra` has the edges from the input, among wiring within components."""
    extra = [pair for pair in _listed(file.content, "extra") if _is_between_components(*pair)]
    edges = all_kept(_listed(file.content, "original") + extra)
    return [ParsedCircuit(edges, assumes_serial_blocks=True)]


def _unwrapped(document: Any) -> Any:
    return document.get("edges") if isinstance(document, dict) else document


def _listed(document: JsonObject, key: str) -> list[tuple[str, str]]:
    items = document.get(key, [])
    if not isinstance(items, list) or not all(map(_names_two_ends, items)):
        raise InputError(f'{key} must list edges like {{"from": "mlp.0", "to": "mlp.1"}}')
    return [(item["from"], item["to"]) for item in items]


def _names_two_ends(item: Any) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(end), str) for end in ("from", "to"))


def _is_between_components(src: str, dst: str) -> bool:
    start, port = node_and_port(src)
    end, _ = node_and_port(dst)
    if start == end or port != "joint":
        return False
    # An edge from the input is never wiring, so an unknown destination is left to be named.
    return start == "input" or not edge_fault(start, end, None)


def _per_query_head(edges: pl.DataFrame, n_heads: int, n_groups: int) -> pl.DataFrame:
    """An edge into a group's k or v port becomes one into each query head of that group."""
    if n_groups < 1 or n_heads % n_groups:
        raise InputError(
            f"{option('kv_groups')} is {n_groups}, which does not divide {n_heads} heads"
        )
    into_group = pl.col("port").is_in(["k", "v"])
    beyond = edges.filter(into_group, head("dst") >= n_groups)
    if len(beyond):
        raise InputError(f"{beyond['dst'][0]} has a {beyond['port'][0]} port beyond the last group")

    group_size = n_heads // n_groups
    query_head = head("dst") * group_size + pl.col("member")
    name = pl.col("dst").str.replace("[0-9]+$", "") + query_head.cast(pl.String)
    members = pl.DataFrame({"member": range(group_size)})
    spread = edges.filter(into_group).join(members, how="cross").with_columns(dst=name)
    return pl.concat([edges.filter(~into_group), spread.drop("member")])
