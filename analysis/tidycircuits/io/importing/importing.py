"""Importing circuits and flat tables, all or nothing."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

import polars as pl
import pyarrow as pa

from tidycircuits.core.frames import Row, check_choice, names
from tidycircuits.io.formats.parsed import Found, checked_graph
from tidycircuits.io.formats.registry import container, read_circuits
from tidycircuits.io.importing import labels
from tidycircuits.io.importing.circuits import identity_of, stage
from tidycircuits.io.importing.flat import FlatCircuits, candidates
from tidycircuits.io.importing.graphs import Graphs
from tidycircuits.io.importing.options import Options
from tidycircuits.io.importing.paths import InputFile, input_files
from tidycircuits.io.importing.staging import Staged
from tidycircuits.io.importing.summary import summarise
from tidycircuits.verbs.structure.selection import Selection
from tidycircuits_schemas.errors import InputError, UnknownFile
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.reading.files import UserTable, given_value, read_batches, sheets_of
from tidycircuits_schemas.reading.sheets import Sheet, plain
from tidycircuits_schemas.reading.text import readable
from tidycircuits_schemas.store.circuits import circuit_row, circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.tables import MODELS, Table
from tidycircuits_schemas.tables.checks import Place


def import_files(
    store: str | Path,
    files: str | Path | Sequence[str | Path],
    *,
    table: str | None = None,
    model: str | None = None,
    condition: str | None = None,
    draw: int | str | None = None,
    replace: bool = False,
    pattern: str | None = None,
    values: Mapping[str, object] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    order: Sequence[str] | None = None,
    distinct_labels: bool = False,
    top_k: int | Sequence[int] = (),
    threshold: float | Sequence[float] = (),
    selection: Selection = "magnitude",
    keep_dead_ends: bool = False,
    scores_only: bool = False,
    collapse_ports: bool = False,
    shape: tuple[int, int, Literal["serial", "parallel"]] | None = None,
    merge_positions: bool = False,
    input_edges: Literal["all", "listed"] | None = None,
    kv_groups: int | None = None,
) -> pl.DataFrame:
    """Add files and folders to a store, which is created if need be, and say what each held.

    A file's format is told from its content, and a flat file's table from its columns unless
    `table` names it. Rows that the store already has are skipped. Different rows under the same
    keys are refused unless `replace`, which also removes all that was derived from the old ones.
    Bad input raises `InputError` and leaves the store as it was.

    model, condition, draw   for files that do not give them; `values` gives any other column
    pattern                  reads those from paths, as in "{condition}/{draw}.json"
    columns                  the files' own names for our columns, as in {"src": "Sender"}
    encoding                 of CSV files that are not UTF-8, UTF-16 or Windows-1252
    order                    ranks these conditions, or if empty, all by the number in their labels
    distinct_labels          accepts labels that differ only in letter case or spacing
    top_k, threshold         select edges by their scores, ranked by `selection`; each value gives
                             a circuit, whose dead ends are pruned unless `keep_dead_ends`
    scores_only              stores scores without selecting
    collapse_ports           joins q, k and v: an edge is kept if any port is, and scores add up
    shape                    layers, heads and blocks of a model that is not known by name
    merge_positions          joins auto-circuit's edges at all token positions in the same way
    input_edges, kv_groups   for Edge-Pruning: whether unlisted input edges are all on, and how
                             many key/value groups a grouped-query model has
    """
    if shape:
        check_choice("kind of blocks", shape[2], ["serial", "parallel"])
    options = Options(
        shape=shape and checked_graph(shape[0], shape[1], shape[2] == "parallel"),
        top_k=[top_k] if isinstance(top_k, int) else list(top_k),
        threshold=[
            float(t) for t in (threshold if isinstance(threshold, Sequence) else [threshold])
        ],
        selection=selection,
        keep_dead_ends=keep_dead_ends,
        scores_only=scores_only,
        collapse_ports=collapse_ports,
        merge_positions=merge_positions,
        input_edges=input_edges,
        kv_groups=kv_groups,
        encoding=encoding,
        distinct_labels=distinct_labels,
    )
    cell = {"model": model, "condition": condition, "draw": draw}
    given = dict(values or {}) | {name: value for name, value in cell.items() if value is not None}
    run = _Import(Path(store), candidates(table), given, columns or {}, options)
    paths = [Path(file) for file in ([files] if isinstance(files, str | Path) else files)]
    run.read(input_files(paths, pattern))
    changed = run.finish(None if order is None else names(order), replace)
    return summarise(run.summaries, changed)


class _Import:
    def __init__(
        self,
        store: Path,
        tables: list[Table],
        given: Mapping[str, object],
        columns: Mapping[str, str],
        options: Options,
    ) -> None:
        known = sorted({name for table in tables for name in table.names})
        for name in (*columns, *given.keys() - {"model", "condition", "draw"}):
            check_choice("column", name, known)
        self._tables, self._columns, self._options = tables, columns, options
        self._given = {name: str(value) for name, value in given.items()}
        self._disk = DiskStore(store, create=True)
        self._graphs, self._staged = Graphs(self._disk.read("models")), Staged(self._disk)
        self._flat, self._headings = FlatCircuits(), set[str]()
        self._spellings = labels.Spellings()
        self._files: list[str] = []
        self.summaries: list[Row] = []

    def read(self, found: list[InputFile]) -> None:
        """Tables come first, since they may give the shapes that circuit files lack."""
        for source in found:
            if source.skipped:
                self._skip(source.path, source.skipped)
        wanted = [source for source in found if not source.skipped]
        for source in sorted(wanted, key=lambda source: container(source.path) != "table"):
            try:
                self._read_file(source)
                self._files.append(readable(source.path.name))
            except UnknownFile as error:
                if not source.optional:
                    raise
                self._skip(source.path, error)
        if not self._files:
            why = [f"; {row['file']} was {row['notes'][0]}" for row in self.summaries[-1:]]
            raise InputError(f"there is no circuit or table to import{''.join(why)}")
        for ours, theirs in self._columns.items():
            if plain(theirs) not in self._headings:
                raise InputError(f"--column {ours}={theirs}: no file has a column {theirs!r}")
        for circuit in self._flat.found():
            self._stage(*circuit)
        if self._options.has_rule and not any(row.get("rule") for row in self.summaries):
            raise InputError(
                "--top-k and --threshold select edges by score, and no file has scores"
            )

    def finish(self, order: list[str] | None, replace: bool) -> bool:
        """Check the files against each other and the store, commit, and say if anything was new."""
        disk, staged = self._disk, self._staged
        staged.add_rows(UserTable(MODELS, self._graphs.learnt_rows(), lambda _: "--shape", []))
        staged.close()
        notes = staged.repair()
        stored = [disk.read("circuits"), disk.read("conditions")]
        self._spellings.compare(stored)
        if order is not None:
            new = [circuits_table(list(staged.circuits.values())), *staged.tables.values()]
            staged.add_rows(labels.ranked(order, new + stored))
            staged.close()

        read = [row for row in self.summaries if "format" in row]
        provenance = {
            "formats": sorted({row["format"] for row in read}),
            "notes": sorted({note for row in read for note in row.get("notes", ())}),
        }
        circuits = {row["circuit_id"]: row for row in stored[0].to_pylist()}
        before = set(disk.jobs)
        changed = staged.commit(self._files, set(circuits), provenance, replace=replace)
        doubts = list(labels.unmet(circuits, staged.circuits, disk))
        if doubts and len(added := disk.jobs.keys() - before) == 1:
            doubts.append(f"to take this import back: tidycircuits remove STORE {min(added)}")
        notes += [*labels.mixed_ports(read), *doubts]
        self.summaries += [{"file": disk.path, "notes": [note]} for note in notes]
        return changed

    def _skip(self, source: object, why: object) -> None:
        cause = str(why).removeprefix(f"{source}: ")
        self.summaries.append({"file": source, "notes": [f"skipped: {cause}"]})

    def _see(self, rows: pa.Table, place: Place, factors: Collection[str] = ()) -> None:
        if not self._options.distinct_labels:
            self._spellings.see(rows, place, factors)

    def _stage(self, found: Found, identity: Row, source: str, place: Place) -> None:
        rows = stage(found, identity, source, place, self._options, self._graphs, self._staged)
        self.summaries += [row | {"file": source} for row in rows]

    def _read_file(self, source: InputFile) -> None:
        name, given = str(source.path), self._given | source.fields
        if both := [n for n in source.fields if self._given.get(n, given[n]) != given[n]]:
            raise InputError(f"{name}: the pattern gives its {both[0]}, and a flag gives another")

        def graph_of(stated: object) -> Graph | None:
            label = given.get("model") or stated or source.hints.get("model") or ""
            model = given_value(MODELS.columns[0], str(label), "the model").as_py()
            return self._options.shape or self._graphs.get(model or "")

        circuits = read_circuits(source.path, self._options, graph_of, given.get("method"))
        for found in circuits or []:
            identity = identity_of(found, given, source.hints, name)
            self._see(circuits_table([circuit_row(identity)]), lambda _: name)
            self._stage(found, identity, name, lambda _: name)
        if circuits is not None:
            return
        sheets = sheets_of(source.path, self._tables, self._columns, self._options.encoding)
        unknown = []
        for sheet in sheets:
            try:
                self._read_sheet(sheet, given)
            except UnknownFile as error:
                unknown.append((sheet.source, error))
        if len(unknown) == len(sheets):
            raise unknown[0][1]
        for skipped in unknown:
            self._skip(*skipped)

    def _read_sheet(self, sheet: Sheet, given: Mapping[str, str]) -> None:
        n_rows = 0
        for batch in read_batches(sheet, self._tables, given, self._columns):
            n_rows += len(batch.rows)
            self._see(batch.rows, batch.place, {*batch.rows.column_names} - {*batch.table.names})
            if batch.table.name in ("edges", "scores"):
                self._flat.add(batch, sheet)
            else:
                self._staged.add_rows(batch)
            if batch.table.name == "models":
                self._graphs.declare(batch.rows.to_pylist())
        self._headings |= set(map(plain, sheet.header))
        # Text in another national encoding passes for this one, so the user has to be told.
        guessed = sheet.encoding == "cp1252" and not self._options.encoding
        format = sheet.format + " read as Windows-1252 (see --encoding)" * guessed
        self.summaries.append(
            {"file": sheet.source, "format": format, "table": batch.table.name}
            | {"rows": n_rows, "ignored_columns": ", ".join(batch.ignored) or None}
        )
