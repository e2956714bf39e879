"""Between the store's rows and the engine's arguments."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tidycircuits_harness.engine.batch import Batch, prepare_chunks
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.checks import describe
from tidycircuits_schemas.circuits import Row
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph, Mask
from tidycircuits_schemas.jobs import unit_name
from tidycircuits_schemas.store import DiskStore
from tidycircuits_schemas.tables import IDENTITY, Table


def label(circuit: Row) -> str:
    """A circuit in a line of progress."""
    if circuit["kind"] == "full":
        return f"{circuit['model']}, the full model"
    rest = {name: circuit[name] for name in IDENTITY[2:] if circuit[name] != "discovered"}
    return f"{circuit['model']}, {circuit['method']}, {describe(rest)}"


def edges_unit(circuit: Row) -> str:
    return unit_name("edges", circuit["circuit_id"])


def read_mask(store: DiskStore, graph: Graph, circuit: Row) -> Mask:
    """A stored circuit's edges in the graph of its model."""
    rows = store.read_unit(edges_unit(circuit)).to_pydict()
    try:
        if set(rows["port"]) - {"joint"}:
            raise InputError("it has q, k and v ports, and the engine has joint ones")
        return graph.mask(zip(rows["src"], rows["dst"], strict=True))
    except InputError as error:
        raise InputError(f"cannot evaluate the circuit ({label(circuit)}): {error}") from None


def edge_rows(table: Table, graph: Graph, circuit: Row, keep: Mask, **columns: Any) -> pa.Table:
    dst, src = (pa.array(graph.nodes).take(end) for end in np.nonzero(keep))
    return table_of(table, circuit | {"port": "joint"}, src=src, dst=dst, **columns)


def table_of(table: Table, constants: Row, **columns: Any) -> pa.Table:
    """Rows from `columns` of equal length, with the table's other columns taken as `constants`."""
    n = len(next(iter(columns.values())))
    filled = [columns[c] if c in columns else pa.repeat(constants[c], n) for c in table.names]
    return pa.table(filled, table.names).cast(table.schema)


def twins(rows: pa.Table) -> tuple[list[list[int]], list[list[int]]]:
    return rows["clean"].to_pylist(), rows["corrupt"].to_pylist()


def targets(rows: pa.Table) -> tuple[list[int], list[int]]:
    return rows["answer"].to_pylist(), rows["wrong"].fill_null(0).to_pylist()


def batches(model: Model, rows: pa.Table, chunk: int | None) -> Iterator[Batch]:
    return prepare_chunks(model, *twins(rows), chunk)


def require_finite(values: torch.Tensor, model: str, key: SetKey, rows: pa.Table | None) -> None:
    """`values` has one entry per row, or with no `rows` speaks for the whole set."""
    if len(bad := (~values.isfinite()).nonzero()):
        prompt = None if rows is None else rows["prompt"][int(bad[0])].as_py()
        where = describe(key._asdict() | {"prompt": prompt})
        raise InputError(f"{model} computes NaN or infinity for {where}")
