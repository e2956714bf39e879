"""A circuit's identity, and the step from flat rows to rows that name circuits by id."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tidycircuits_schemas.store.entries import digest
from tidycircuits_schemas.tables import CIRCUITS, IDENTITY, Table

Row = dict[str, Any]

# It starts the `selection` of a circuit of nodes, and so keeps it apart from others.
OF_NODES = "nodes"


def circuit_row(identity: Mapping[str, Any], n_edges: int | None = None) -> Row:
    """A row of `circuits`. Null columns stay out of the id, so that new ones do not change it."""
    columns = {name: identity.get(name) for name in IDENTITY}
    known = {name: value for name, value in columns.items() if value is not None}
    return {"circuit_id": digest(known), **columns, "n_edges": n_edges}


def is_of_nodes(circuit: Mapping[str, Any]) -> bool:
    return str(circuit.get("selection")).startswith(OF_NODES)


def circuits_table(rows: list[Row]) -> pa.Table:
    return pa.Table.from_pylist(rows, CIRCUITS.schema)


def flatten(table: Table, rows: pa.Table, circuits: pa.Table) -> pa.Table:
    """Stored rows with their circuits' columns in place of the ids, in the order of their key."""
    import pyarrow.compute as pc

    flat = circuits.select(IDENTITY).take(pc.index_in(rows["circuit_id"], circuits["circuit_id"]))
    for name in table.flat.names[len(IDENTITY) :]:
        flat = flat.append_column(name, rows[name])
    order = [(name, "ascending") for name in table.flat.key]
    return flat.sort_by(order).cast(table.flat.schema)


def unflatten(table: Table, flat: pa.Table) -> tuple[list[Row], pa.Table]:
    """The circuits that flat rows name, and those rows with ids in place of the circuits."""
    numbered = flat.select(IDENTITY).append_column("rows", pa.array(np.arange(len(flat))))
    groups = numbered.group_by(IDENTITY, use_threads=False).aggregate([("rows", "list")])
    circuits = [circuit_row(identity) for identity in groups.select(IDENTITY).to_pylist()]
    members = groups["rows_list"].combine_chunks()
    owner = np.empty(len(flat), dtype=np.int64)
    owner[members.flatten().to_numpy()] = members.value_parent_indices().to_numpy()
    ids = pa.array([circuit["circuit_id"] for circuit in circuits], pa.string()).take(owner)
    return circuits, flat.append_column("circuit_id", ids).select(table.names)
