"""Circuits of nodes as people list them: by name, or by layer and head."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.reading.reader import UserTable
from tidycircuits_schemas.store.circuits import is_of_nodes
from tidycircuits_schemas.tables import NODES, TEXT, WHOLE, Column, Table

_HEAD = re.compile(r"h?([0-9]{1,4})(\.0)?")


def by_layer_and_head(nodes: Table) -> Table:
    """The other form of a flat table of `nodes`."""
    others = [column for column in nodes.columns if column.name != "node"]
    layer = Column("layer", WHOLE, "Counted from 0.", low=0)
    head = Column("head", TEXT, "Counted from 0, or `mlp`.", fold_case=True)
    return replace(nodes, columns=(*others, layer, head), key=(), signature=("layer", "head"))


def node_names(listed: UserTable) -> pa.Array:
    """Of the rows of either form."""
    assert listed.table.name == NODES.name
    if "node" in listed.rows.column_names:
        return listed.rows["node"].combine_chunks()
    names = []
    for i, row in enumerate(listed.rows.select(["layer", "head"]).to_pylist()):
        if head := _HEAD.fullmatch(row["head"]):
            names.append(f"a{row['layer']}.h{int(head[1])}")
        elif row["head"] == "mlp":
            names.append(f"m{row['layer']}")
        else:
            raise InputError(f"{listed.place(i)}: head is {row['head']!r}; give a number, or mlp")
    return pa.array(names, TEXT)


def lists_only_heads(nodes: Iterable[str], circuit: Mapping[str, Any]) -> bool:
    """Such a list keeps every MLP, as is usual in papers, unless it is one that we made."""
    return not is_of_nodes(circuit) and not any(node.startswith("m") for node in nodes)


def all_mlps(graph: Graph) -> list[str]:
    return [node for node in graph.nodes if node.startswith("m")]
