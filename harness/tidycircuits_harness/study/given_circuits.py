"""Circuits that a caller hands over as a flat table of edges or of nodes."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tidycircuits_schemas.errors import InputError, UnknownFile, prefixed
from tidycircuits_schemas.graph import Graph, Mask
from tidycircuits_schemas.reading.given import GivenTable, is_table
from tidycircuits_schemas.reading.node_lists import (
    all_mlps,
    by_layer_and_head,
    lists_only_heads,
    node_names,
)
from tidycircuits_schemas.reading.reader import UserTable, read_table
from tidycircuits_schemas.store.circuits import OF_NODES, Row, is_of_nodes
from tidycircuits_schemas.tables import EDGES, IDENTITY, NODES, Table

_DEFAULTS = {"condition": "all", "draw": 1}


class GivenCircuit(NamedTuple):
    identity: Row
    graph: Graph  # with split ports if any of the table's edges has one
    keep: Mask
    nodes: list[str] | None  # of a circuit of nodes


def given_circuits(given: object, graph: Graph) -> list[GivenCircuit]:
    listed = _read(given)
    rows = listed.rows
    if not len(rows):
        raise InputError("the circuit has no edges")
    if "scored" in rows["kind"].to_pylist():
        raise InputError(
            "these are the scores of all edges or nodes; cut a circuit from them with "
            "`tidycircuits.top_edges` or `top_nodes`"
        )
    if listed.table.name == EDGES.name:
        graph = replace(graph, split=set(rows["port"].to_pylist()) != {"joint"})
        ends = (rows[name].to_pylist() for name in ("src", "dst", "port"))
        parts = list(zip(*ends, strict=True))
    else:
        graph = replace(graph, split=False)
        parts = [(node,) for node in node_names(listed).to_pylist()]

    members: dict[tuple[object, ...], list[int]] = {}
    for i, identity in enumerate(rows.select(IDENTITY).to_pylist()):
        members.setdefault(tuple(identity.values()), []).append(i)
    make = _of_edges if listed.table.name == EDGES.name else _of_nodes
    circuits = []
    for key, places in members.items():
        identity = dict(zip(IDENTITY, key, strict=True))
        with prefixed("in the circuit, "):
            circuits.append(make(_with_cell(identity), graph, [parts[i] for i in places]))
    return circuits


def _read(given: object) -> UserTable:
    if not isinstance(given, str | os.PathLike) and not is_table(given):
        raise InputError(f"a circuit must be a table of edges or nodes, not {type(given).__name__}")
    source = Path(given) if isinstance(given, str | os.PathLike) else GivenTable("circuit", given)
    nodes = _with_optional_labels(NODES)
    try:
        return read_table(source, [_with_optional_labels(EDGES), nodes, by_layer_and_head(nodes)])
    except UnknownFile:
        raise InputError(
            f"{source}: a circuit needs the columns src and dst, or node, or layer and head"
        ) from None


def _with_optional_labels(table: Table) -> Table:
    """Its kind is left open too, since a discovered circuit would need a condition and a draw."""
    optional = ("model", "kind")
    columns = [
        replace(column, nullable=True, default=None) if column.name in optional else column
        for column in table.flat.columns
    ]
    return replace(table.flat, columns=tuple(columns))


def _with_cell(identity: Row) -> Row:
    identity = identity | {"kind": identity["kind"] or "discovered"}
    if identity["kind"] != "discovered":
        return identity
    return identity | {name: value for name, value in _DEFAULTS.items() if identity[name] is None}


def _of_edges(identity: Row, graph: Graph, edges: list[tuple[str, ...]]) -> GivenCircuit:
    return GivenCircuit(identity, graph, graph.mask(edges), None)


def _of_nodes(identity: Row, graph: Graph, listed: list[tuple[str, ...]]) -> GivenCircuit:
    nodes = list(dict.fromkeys(node for (node,) in listed))
    if lists_only_heads(nodes, identity):
        nodes += all_mlps(graph)
    if not is_of_nodes(identity):
        identity = identity | {"selection": OF_NODES}
    return GivenCircuit(identity, graph, graph.mask_of_nodes(nodes), nodes)
