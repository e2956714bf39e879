"""Flat tables. Their edges and scores are sorted into circuits, across batches and files."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from tidycircuits.core.frames import Row, varying
from tidycircuits.io.formats.parsed import Found, named_edges
from tidycircuits.io.formats.registry import naming
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.files import UserTable
from tidycircuits_schemas.reading.limits import MAX_EDGES
from tidycircuits_schemas.reading.sheets import Sheet
from tidycircuits_schemas.tables import FLAG, IDENTITY, TABLES, Table, table_named
from tidycircuits_schemas.tables.checks import Place
from tidycircuits_schemas.tables.spec import optional

_TEXT = ("src", "dst", "port", "meaning")


def candidates(name: str | None) -> list[Table]:
    """The tables that a file may hold. A user's edges may have flags, and scores may be partial."""
    tables = [table.flat for table in ([table_named(name)] if name else TABLES.values())]
    return [_for_users(table) if table.name in ("edges", "scores") else table for table in tables]


def _for_users(table: Table) -> Table:
    columns = (
        replace(c, nullable=True) if c.name in ("score", "meaning") else c for c in table.columns
    )
    return replace(table, columns=(*columns, optional("kept", FLAG, "Whether it is selected.")))


@dataclass(frozen=True)
class _Piece:
    rows: pl.DataFrame
    place: Place
    source: str
    format: str


class FlatCircuits:
    def __init__(self) -> None:
        self._pieces: dict[tuple[object, ...], list[_Piece]] = defaultdict(list)

    def add(self, batch: UserTable, sheet: Sheet) -> None:
        if not len(batch.rows):
            return
        first = batch.rows.select(IDENTITY).slice(0, 1).to_pylist()[0]
        rows = pl.DataFrame(batch.rows.drop_columns(sorted({*batch.absent} - {"port", "score"})))
        rows, own = rows.with_row_index("row"), [name for name in IDENTITY if name in rows]
        with naming(sheet.source):
            edges = named_edges(rows["src"], rows["dst"])
        port = edges["port"].zip_with(rows["port"] == "joint", rows["port"])
        rows = rows.with_columns(edges["src"], edges["dst"], port)
        rows = rows.with_columns(
            pl.col(name).cast(pl.Categorical) for name in _TEXT if name in rows
        )
        apart = varying(rows, own)
        for part in rows.partition_by(apart) if apart else [rows]:
            identity = first | {name: part[name][0] for name in own}
            piece = _Piece(part.drop(own), batch.place, sheet.source, sheet.format)
            (pieces := self._pieces[batch.table.name, *identity.values()]).append(piece)
            if sum(len(piece.rows) for piece in pieces) > MAX_EDGES:
                raise InputError(f"{sheet.source}: a circuit is limited to {MAX_EDGES:,} edges")

    def found(self) -> Iterator[tuple[Found, Row, str, Place]]:
        """Each circuit with its identity, its file, and the place of each of its rows."""
        for key in list(self._pieces):
            pieces = self._pieces.pop(key)
            parts = [piece.rows.with_columns(piece=i) for i, piece in enumerate(pieces)]
            rows = pl.concat(parts, how="diagonal", rechunk=True)
            edges = rows.drop("row", "piece").cast({pl.Categorical: pl.String})
            complete = "meaning" in edges and not edges["meaning"].null_count()
            if key[0] == "edges":
                edges = edges.with_columns(
                    kept=pl.col("kept").fill_null(False) if "kept" in edges else True
                )
            elif not complete:
                edges = edges.drop("meaning", strict=False)

            def place(i: int, rows: pl.DataFrame = rows, pieces: list[_Piece] = pieces) -> str:
                return pieces[int(rows["piece"][i])].place(rows["row"][i])

            found = Found(
                pieces[0].format,
                edges,
                unsure={"score", "kept"} <= {*edges.columns},
                is_flat=True,
                complete=complete,
            )
            yield found, dict(zip(IDENTITY, key[1:], strict=True)), pieces[0].source, place
