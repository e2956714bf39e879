"""Saving a store's table or result under a name whose ending says how."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from tidycircuits.core.design import matching
from tidycircuits.core.frames import check_choice, require
from tidycircuits.io.export_circuits import WRITERS, export_circuits
from tidycircuits.io.table_files import check_table_file, write_table
from tidycircuits.questions.analyzing import analyze
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import IDENTITY, TABLES


def export_table(
    store: StoreTables, table: str, path: str | Path, *, where: Mapping[str, object] | None = None
) -> list[Path]:
    """Write a table in flat form, or the default result of a named analysis; return the files.

    The name's ending chooses a format of `write_table`, or for edges and scores one of
    `export_circuits`. `where` keeps the rows with these values, as in {"kind": "core"}.
    """
    check_choice("table", table, [*TABLES, *ANALYSES])
    check_name(Path(path))
    rows = store.table(table) if table in TABLES else analyze(store, table)
    chosen = {name: _typed(require(rows, [name])[name], v) for name, v in (where or {}).items()}
    rows, empty = matching(rows, chosen), None
    if table == "edges" and chosen.keys() <= set(IDENTITY):
        empty = matching(store.circuits, chosen)
    if chosen and rows.is_empty() and (empty is None or empty.is_empty()):
        wanted = " and ".join(f"{name} {value}" for name, value in chosen.items())
        raise InputError(f"{store.path}: no row of {table} has {wanted}")
    return save(rows, Path(path), store, empty)


def check_name(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        try:
            check_table_file(path)
        except InputError as error:
            more = (
                "" if path.is_dir() else "; for circuits, in .json (EAP-IG) or .pt (auto-circuit)"
            )
            raise InputError(f"{error}{more}") from None


def save(
    rows: pl.DataFrame, path: Path, store: StoreTables | None, circuits: pl.DataFrame | None = None
) -> list[Path]:
    """`store` gives the shapes of models, and `circuits` any empty ones."""
    check_name(path)
    if path.suffix.lower() not in WRITERS:
        write_table(rows, path)
        return [path]
    if not {"src", "dst"} <= set(rows.columns):
        raise InputError(
            f"{path}: only edges and scores can be written as circuits, and a table's name must "
            "end in .csv or .parquet, or in .tsv, .md or .tex"
        )
    return export_circuits(rows, path, models=store.models if store else None, circuits=circuits)


def _typed(column: pl.Series, value: object) -> object:
    """A value from the command line, where nothing stands for null."""
    if value == "" or not isinstance(value, str) or column.dtype == pl.String:
        return None if value == "" else value
    if column.dtype == pl.Boolean:
        check_choice(column.name, value.lower(), ["true", "false"])
        return value.lower() == "true"
    if (
        not column.dtype.is_numeric()
        or (typed := pl.Series([value]).cast(column.dtype, strict=False)[0]) is None
    ):
        raise InputError(f"--where {column.name}={value}: that column holds {column.dtype}")
    return typed
