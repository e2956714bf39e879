"""Checking imported edges against the graph of their model."""

from collections.abc import Mapping

import polars as pl

from tidycircuits.shapes import graph_of
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.files import UserTable
from tidycircuits_schemas.graph import Graph, edge_fault, known_graph
from tidycircuits_schemas.store import DiskStore
from tidycircuits_schemas.tables import IDENTITY


def graphs_for(disk: DiskStore, models: UserTable | None) -> dict[str, Graph]:
    """The graphs that the store and the import describe."""
    rows = disk.read("models").to_pylist() + (models.rows.to_pylist() if models else [])
    return {row["model"]: graph_of(row) for row in rows}


def check_edges(file: UserTable, graphs: Mapping[str, Graph]) -> None:
    rows = pl.DataFrame(file.rows).with_row_index("row")
    distinct = rows.unique(["model", "src", "dst", "port"], keep="first", maintain_order=True)
    for row, model, src, dst, port in distinct.select("row", "model", "src", "dst", "port").rows():
        fault = edge_fault(src, dst, graphs.get(model) or known_graph(model))
        if not fault and port != "joint" and not dst.startswith("a"):
            fault = f"the port is {port}, but only heads have q, k and v ports"
        if fault:
            raise InputError(f"{file.place(row)}: {fault}")

    split = pl.col("port") != "joint"
    into_heads = rows.filter(pl.col("dst").str.starts_with("a"))
    if len(mixed := into_heads.filter(split != split.first().over(IDENTITY))):
        raise InputError(
            f"{file.place(mixed['row'][0])}: this circuit mixes joint ports with q, k and v ports, "
            "which belong to different graphs"
        )
