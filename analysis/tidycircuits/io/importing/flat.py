"""Flat tables. Their edges and scores are sorted into circuits, across batches and files."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tidycircuits.core.frames import varying
from tidycircuits.io.formats.parsed import (
    Identity,
    ParsedCircuit,
    named_edges,
    naming,
    node_and_port,
)
from tidycircuits.io.importing.circuits import NamedCircuit
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_EDGES
from tidycircuits_schemas.reading.node_lists import by_layer_and_head, node_names
from tidycircuits_schemas.reading.reader import UserTable
from tidycircuits_schemas.reading.sheets import Sheet
from tidycircuits_schemas.tables import FLAG, IDENTITY, NODES, TABLES, Table, table_named
from tidycircuits_schemas.tables.checks import Locate
from tidycircuits_schemas.tables.spec import optional

CIRCUIT_TABLES = ("edges", "scores")

_REPETITIVE = ("src", "dst", "port", "meaning")  # held as categories, to save memory


def candidate_tables(name: str | None) -> list[Table]:
    """The tables that a file may hold: the one of this name, or with none, all."""
    tables = [table_named(name)] if name else TABLES.values()
    candidates = [_as_users_write_it(table.flat) for table in tables]
    return candidates + [by_layer_and_head(one) for one in candidates if one.name == NODES.name]


def _as_users_write_it(table: Table) -> Table:
    """A user's edges may have flags, and scores may be partial. So may their nodes."""
    if table.name not in (*CIRCUIT_TABLES, NODES.name):
        return table
    columns = [
        replace(column, nullable=True) if column.name in ("score", "meaning") else column
        for column in table.columns
    ]
    return replace(table, columns=(*columns, optional("kept", FLAG, "Whether it is selected.")))


@dataclass(frozen=True)
class _Piece:
    """The rows that one batch has of one circuit. Their column `row` is for `place`."""

    rows: pl.DataFrame
    place: Locate
    source: str
    format: str


class FlatCircuits:
    def __init__(self) -> None:
        self._pieces: dict[tuple[str, tuple[object, ...]], list[_Piece]] = defaultdict(list)

    def add(self, batch: UserTable, sheet: Sheet) -> None:
        if not len(batch.rows):
            return
        filled_in = sorted(set(batch.absent) - {"port", "score"})
        rows = pl.DataFrame(batch.rows.drop_columns(filled_in)).with_row_index("row")
        with naming(sheet.source):
            edges = named_edges(rows["src"], rows["dst"])
        port = edges["port"].zip_with(rows["port"] == "joint", rows["port"])
        rows = rows.with_columns(edges["src"], edges["dst"], port)
        rows = rows.cast({name: pl.Categorical for name in _REPETITIVE if name in rows})
        # A column that is shared with Arrow would keep the whole batch in memory.
        copy = rows[np.arange(len(rows))]
        self._add_pieces(copy, batch, sheet)

    def add_nodes(self, batch: UserTable, sheet: Sheet) -> None:
        if len(batch.rows):
            rows = pl.DataFrame(batch.rows.drop_columns(batch.absent)).with_row_index("row")
            names = [node_and_port(name)[0] for name in node_names(batch).to_pylist()]
            self._add_pieces(rows.with_columns(node=pl.Series(names)), batch, sheet)

    def _add_pieces(self, rows: pl.DataFrame, batch: UserTable, sheet: Sheet) -> None:
        first_identity = batch.rows.select(IDENTITY).slice(0, 1).to_pylist()[0]
        in_file = [name for name in IDENTITY if name in rows]
        apart = varying(rows, in_file)
        for part in rows.partition_by(apart) if apart else [rows]:
            identity = first_identity | {name: part[name][0] for name in in_file}
            pieces = self._pieces[batch.table.name, tuple(identity.values())]
            pieces.append(_Piece(part.drop(in_file), batch.place, sheet.source, sheet.format))
            if sum(len(piece.rows) for piece in pieces) > MAX_EDGES:
                raise InputError(f"{sheet.source}: a circuit is limited to {MAX_EDGES:,} edges")

    def take_all(self) -> Iterator[NamedCircuit]:
        """Each circuit, which is then forgotten here."""
        for table, key in list(self._pieces):
            identity = dict(zip(IDENTITY, key, strict=True))
            yield _assembled(table, identity, self._pieces.pop((table, key)))


def _assembled(table: str, identity: Identity, pieces: list[_Piece]) -> NamedCircuit:
    numbered = [piece.rows.with_columns(piece=i) for i, piece in enumerate(pieces)]
    rows = pl.concat(numbered, how="diagonal", rechunk=True)
    rows_of_file = rows.drop("row", "piece").cast({pl.Categorical: pl.String})

    def place(i: int) -> str:
        return pieces[int(rows["piece"][i])].place(rows["row"][i])

    if table == NODES.name:
        parsed = ParsedCircuit(nodes=rows_of_file)
    else:
        parsed = _parsed_edges(table, rows_of_file)
    parsed = replace(parsed, format=pieces[0].format, is_flat=True)
    return NamedCircuit(parsed, identity, pieces[0].source, place)


def _parsed_edges(table: str, edges: pl.DataFrame) -> ParsedCircuit:
    has_meaning = "meaning" in edges and not edges["meaning"].null_count()
    if table == "edges":
        edges = edges.with_columns(
            kept=pl.col("kept").fill_null(False) if "kept" in edges else True
        )
    if not has_meaning:
        edges = edges.drop("meaning", strict=False)
    return ParsedCircuit(
        edges,
        may_have_placeholder="score" in edges and "kept" in edges,
        needs_no_rule=has_meaning,
    )
