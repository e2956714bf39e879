"""Importing flat CSV and Parquet tables, all or nothing."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace as changed
from itertools import accumulate
from pathlib import Path

import polars as pl
import pyarrow as pa

from tidycircuits.importers.graphs import check_edges, graphs_for
from tidycircuits_schemas.checks import check_rows
from tidycircuits_schemas.circuits import Row, circuit_row, circuits_table, unflatten
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.files import UserTable, read_table
from tidycircuits_schemas.jobs import claims_of, unit_name
from tidycircuits_schemas.store import DiskStore, import_recipe, trimmed
from tidycircuits_schemas.tables import TABLES, table_named


def import_files(
    store: str | Path,
    files: str | Path | Sequence[str | Path],
    *,
    table: str | None = None,
    model: str | None = None,
    condition: str | None = None,
    draw: int | str | None = None,
    replace: bool = False,
) -> pl.DataFrame:
    """Add flat tables to a store, which is created if need be, and say what each file held.

    A file's table is told from its columns unless `table` names it. `model`, `condition` and
    `draw` stand in for columns that the files lack. Rows that the store already has are skipped.
    Different rows under the same keys are refused unless `replace`, which also removes all that
    was derived from the old ones. Bad input raises `InputError` and leaves the store as it was.
    """
    paths = [Path(f) for f in ([files] if isinstance(files, str | Path) else dict.fromkeys(files))]
    disk = DiskStore(Path(store), create=True)
    candidates = [table_named(table).flat] if table else [t.flat for t in TABLES.values()]
    given = {"model": model, "condition": condition, "draw": draw}
    fill = {name: str(value) for name, value in given.items() if value is not None}
    read = [read_table(path, candidates, fill) for path in paths]

    joined = _join_by_table(read)
    graphs = graphs_for(disk, joined.get("models"))
    for name in ("edges", "scores"):
        if name in joined:
            check_edges(joined[name], graphs)
    tables = _stored_form(joined, disk)

    claims, file_names = claims_of(tables), [path.name for path in paths]
    if (clashes := disk.clashes(claims)) and not replace:
        refusal = disk.refusal(clashes[0], import_recipe(file_names, tables))
        raise InputError(f"{', '.join(map(str, paths))}: {refusal}")
    held = {unit for unit in claims if disk.owner(unit)} - disk.lost_with(clashes)
    named = tables["circuits"]["circuit_id"].to_pylist() if "circuits" in tables else []
    is_new = len(held) < len(claims) or set(named) - set(
        disk.read("circuits")["circuit_id"].to_pylist()
    )
    if is_new:
        fresh = trimmed(tables, held)
        disk.commit(import_recipe(file_names, fresh), fresh, {}, replacing=clashes)
    return pl.DataFrame(
        {
            "file": [str(path) for path in paths],
            "table": [file.table.name for file in read],
            "rows": [len(file.rows) for file in read],
            "ignored_columns": [", ".join(file.ignored) or None for file in read],
            "store_changed": bool(is_new),
        },
        schema_overrides={"ignored_columns": pl.String},
    )


def _join_by_table(files: Sequence[UserTable]) -> dict[str, UserTable]:
    parts = defaultdict(list)
    for file in files:
        if len(file.rows):
            parts[file.table.name].append(file)
    return {name: _concatenate(same) for name, same in parts.items()}


def _concatenate(files: list[UserTable]) -> UserTable:
    if len(files) == 1:
        return files[0]
    starts = [0, *accumulate(len(file.rows) for file in files)]

    def place(row: int) -> str:
        i = bisect_right(starts, row) - 1
        return files[i].place(row - starts[i])

    rows = pa.concat_tables([file.rows for file in files], promote_options="default")
    check_rows(files[0].table, rows, place)  # keys may repeat between files
    return changed(files[0], rows=rows, place=place)


def _stored_form(files: dict[str, UserTable], disk: DiskStore) -> dict[str, pa.Table]:
    """Rows that name their circuits by id, beside the table of those circuits."""
    tables: dict[str, pa.Table] = {}
    circuits: dict[str, Row] = {}
    for name, file in files.items():
        if "circuit_id" not in TABLES[name].names:
            tables[name] = file.rows
        elif name != "circuits":
            named, tables[name] = unflatten(TABLES[name], file.rows)
            circuits = {row["circuit_id"]: row for row in named} | circuits
    if "edges" in tables:
        for circuit_id, size in Counter(tables["edges"]["circuit_id"].to_pylist()).items():
            circuits[circuit_id]["n_edges"] = size
    if "circuits" in files:
        _add_declared(files["circuits"], circuits, disk)
    return tables | ({"circuits": circuits_table(list(circuits.values()))} if circuits else {})


def _add_declared(file: UserTable, circuits: dict[str, Row], disk: DiskStore) -> None:
    """A stated size is kept where no edge rows can show it, and is checked where they can."""
    for i, declared in enumerate(file.rows.to_pylist()):
        row, stated = circuit_row(declared), declared["n_edges"]
        row = circuits.setdefault(row["circuit_id"], row)
        actual, unit = row["n_edges"], unit_name("edges", row["circuit_id"])
        if actual is None and stated and disk.owner(unit):
            actual = len(disk.read_unit(unit))
        if None not in (stated, actual) and stated != actual:
            raise InputError(f"{file.place(i)}: n_edges is {stated}, but {actual} edges are listed")
        if stated == 0 or row["kind"] == "full":
            row["n_edges"] = stated
