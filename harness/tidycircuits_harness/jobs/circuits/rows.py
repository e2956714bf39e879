"""Between the store's rows and the engine's arguments."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tidycircuits_harness.discovery.attribution import Scores
from tidycircuits_harness.engine.batch import Batch, prepare_chunks
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError, first_few, prefixed
from tidycircuits_schemas.graph import Graph, Mask
from tidycircuits_schemas.store.circuits import Row, circuit_row, is_of_nodes
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.tables import IDENTITY, Table
from tidycircuits_schemas.tables.checks import describe


def label(circuit: Row) -> str:
    """A circuit in a line of progress."""
    if circuit["kind"] == "full":
        return f"{circuit['model']}, the full model"
    if circuit["kind"] == "empty":
        return f"{circuit['model']}, the empty circuit"
    others = [name for name in IDENTITY if name not in ("model", "method")]
    rest = {name: circuit[name] for name in others if circuit[name] != "discovered"}
    return f"{circuit['model']}, {circuit['method']}, {describe(rest)}"


def family_label(circuits: Sequence[Row]) -> str:
    return " ".join(first_few(list(map(label, circuits)), 1))


def whole_model(source: ModelSource) -> Row:
    identity = {"model": source.label, "method": "none", "kind": "full"}
    return circuit_row(identity, source.graph.n_edges())


def empty_circuit(source: ModelSource) -> Row:
    """Without its size, since a job that lists a circuit of size 0 lays claim to its edges."""
    return circuit_row({"model": source.label, "method": "none", "kind": "empty"})


def edges_entry(circuit: Row) -> str:
    return entry_name("edges", circuit["circuit_id"])


def content_entry(circuit: Row) -> str:
    """Of its edges, or of its nodes if it is a circuit of those."""
    return entry_name("nodes" if is_of_nodes(circuit) else "edges", circuit["circuit_id"])


def scores_entry(circuit: Row) -> str:
    return entry_name("scores", circuit["circuit_id"])


def model_entry(source: ModelSource) -> str:
    return entry_name("models", source.label)


def read_mask(store: DiskStore, graph: Graph, circuit: Row) -> Mask:
    """A stored circuit's edges in the graph of its model."""
    rows = store.read_entry(content_entry(circuit)).to_pydict()
    with prefixed(f"cannot evaluate the circuit ({label(circuit)}): "):
        if is_of_nodes(circuit):
            return graph.mask_of_nodes(rows["node"])
        if not graph.split and set(rows["port"]) - {"joint"}:
            raise InputError('it has q, k and v ports; write ports = "split" in the study')
        return graph.mask(zip(rows["src"], rows["dst"], rows["port"], strict=True))


def read_scores(store: DiskStore, graph: Graph, scored: Row) -> Scores:
    """Stored scores, shaped like a mask."""
    rows = store.read_entry(scores_entry(scored)).to_pydict()
    scores = np.zeros(graph.full().shape)
    columns = (rows[name] for name in ("src", "dst", "port", "score"))
    for src, dst, port, score in zip(*columns, strict=True):
        scores[graph.rows(dst, port), graph.index[src]] = score
    return scores


def edge_rows(table: Table, graph: Graph, circuit: Row, keep: Mask, **columns: Any) -> pa.Table:
    rows, sources = np.nonzero(keep)
    nodes = pa.array(graph.nodes)
    ends = {"src": nodes.take(sources), "dst": nodes.take(rows // graph.ports)}
    return table_of(table, circuit, **ends, port=pa.array(graph.row_ports).take(rows), **columns)


def table_of(table: Table, constants: Row, **columns: Any) -> pa.Table:
    """Rows from `columns` of equal length, with the table's other columns taken as `constants`."""
    n = len(next(iter(columns.values())))
    filled = [columns[c] if c in columns else pa.repeat(constants[c], n) for c in table.names]
    return pa.table(filled, table.names).cast(table.schema)


def twins(rows: pa.Table) -> tuple[list[list[int]], list[list[int]]]:
    return rows["clean"].to_pylist(), rows["corrupt"].to_pylist()


def targets(rows: pa.Table) -> tuple[list[list[int]], list[list[int]]]:
    """Each prompt's right and wrong tokens. Token 0 stands in for a missing wrong one."""

    def lists(one: str, several: str) -> list[list[int]]:
        pairs = zip(rows[several].to_pylist(), rows[one].to_pylist(), strict=True)
        return [listed or [single or 0] for listed, single in pairs]

    return lists("answer", "answers"), lists("wrong", "wrongs")


def batches(model: Model, rows: pa.Table, chunk: int | None) -> Iterator[Batch]:
    return prepare_chunks(model, *twins(rows), chunk)


def require_finite(values: torch.Tensor, model: str, key: SetKey, rows: pa.Table | None) -> None:
    """`values` has one number per row, or with no `rows` speaks for the whole set."""
    bad = (~values.isfinite()).nonzero()
    if len(bad):
        prompt = None if rows is None else rows["prompt"][int(bad[0])].as_py()
        where = describe(key._asdict() | {"prompt": prompt})
        raise InputError(f"{model} computes NaN or infinity for {where}")
