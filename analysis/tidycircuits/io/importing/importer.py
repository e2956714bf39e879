"""Importing circuits and flat tables, all or nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import polars as pl
import pyarrow as pa

from tidycircuits.core.frames import Frame, check_choice, names
from tidycircuits.io.formats.parsed import ReadOptions, checked_graph
from tidycircuits.io.formats.registry import container_of, read_circuits
from tidycircuits.io.importing import labels, ordering
from tidycircuits.io.importing.circuits import CircuitStager, ModelGraphs, NamedCircuit, identity_of
from tidycircuits.io.importing.flat import CIRCUIT_TABLES, FlatCircuits, candidate_tables
from tidycircuits.io.importing.nodes import add_nodes
from tidycircuits.io.importing.paths import FilePath, InputFile, input_files
from tidycircuits.io.importing.selecting import SelectionRules
from tidycircuits.io.importing.staging import Staging
from tidycircuits.io.importing.summary import CircuitRead, ImportSummary, Remark, TableRead
from tidycircuits.io.maintenance import refuse_example
from tidycircuits.verbs.structure.selection import SelectionRule
from tidycircuits_schemas.errors import InputError, UnknownFile, argument_or_flag, option, prefixed
from tidycircuits_schemas.graph import BLOCKS, Graph
from tidycircuits_schemas.reading.reader import UserTable, given_value, read_batches, sheets_of
from tidycircuits_schemas.reading.sheets import Sheet, plain
from tidycircuits_schemas.reading.text import readable
from tidycircuits_schemas.store.circuits import circuit_row, circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.folder import StoreLike, store_folder
from tidycircuits_schemas.tables import MODELS, NODES, Table
from tidycircuits_schemas.tables.checks import Locate


def import_files(
    store: StoreLike,
    files: FilePath | Frame | Sequence[FilePath | Frame],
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
    selection: SelectionRule = "magnitude",
    keep_dead_ends: bool = False,
    scores_only: bool = False,
    collapse_ports: bool = False,
    shape: tuple[int, int, Literal["serial", "parallel", "attention-only"]] | None = None,
    merge_positions: bool = False,
    input_edges: Literal["all", "listed"] | None = None,
    kv_groups: int | None = None,
    negate: bool = False,
) -> pl.DataFrame:
    """Add files, folders and frames to a store, which is made if need be, and say what each held.

    A file's format is told from its content, and a flat file's table from its columns unless
    `table` names it. Rows that the store already has are skipped. Different rows under the same
    keys are refused unless `replace`, which also removes all that was derived from the old ones.
    Bad input raises `InputError` and leaves the store as it was. A store that is open does not
    see the new rows: open it again.

    model, condition, draw   for files that do not give them; `values` gives any other column
    pattern                  reads those from paths, as in "{condition}/{draw}.json"
    columns                  the files' own names for our columns, as in {"src": "Sender"}
    encoding                 of CSV files that are not UTF-8, UTF-16 or Windows-1252
    order                    ranks these conditions, or if empty, all by the number in their labels
    distinct_labels          keeps apart labels such as Low and low, or 1 and 1.0
    top_k, threshold         select edges or nodes by score, ranked by `selection`; each value gives
                             a circuit, whose dead ends are pruned unless `keep_dead_ends`
    scores_only              stores scores without selecting
    negate                   reverses the signs of scores, as those of a loss need, before all else
    collapse_ports           joins q, k and v: an edge is kept if any port is, and scores add up
    shape                    layers, heads and blocks of a model that is not known by name
    merge_positions          joins an edge's token positions in the same way
    input_edges, kv_groups   for Edge-Pruning: whether unlisted input edges are all on, and how
                             many key/value groups a grouped-query model has

    >>> edges = pl.DataFrame({"src": ["input", "a0.h3"], "dst": ["a0.h3", "logits"]})
    >>> edges.write_csv("edges.csv")
    >>> read = tc.import_files("mine", "edges.csv", model="pythia-70m", condition="low", draw=1)
    >>> read.select("format", "table", "n_kept", "n_possible").row(0)
    ('CSV', 'edges', 2, 1324)
    >>> tc.open("mine").circuits.select("condition", "draw", "n_edges").row(0)
    ('low', 1, 2)
    """
    folder = store_folder(store)
    refuse_example(folder)
    listed = input_files(files, pattern)
    thresholds = threshold if isinstance(threshold, Sequence) else [threshold]
    rules = SelectionRules(
        top_k=[top_k] if isinstance(top_k, int) else list(top_k),
        threshold=[float(value) for value in thresholds],
        selection=selection,
        keep_dead_ends=keep_dead_ends,
        scores_only=scores_only,
    )
    named = {"model": model, "condition": condition, "draw": draw}
    given = dict(values or {}) | {name: value for name, value in named.items() if value is not None}
    options = _Options(
        tables=candidate_tables(table),
        given={name: str(value) for name, value in given.items()},
        columns=columns or {},
        encoding=encoding,
        distinct_labels=distinct_labels,
        rules=rules,
        collapse_ports=collapse_ports,
        negate=negate,
        shape=_graph(*shape) if shape else None,
        merge_positions=merge_positions,
        input_edges=input_edges,
        kv_groups=kv_groups,
    )
    importer = _Importer(DiskStore(folder, create=True), options)
    importer.read(listed)
    changed = importer.finish(None if order is None else names(order), replace)
    return importer.summary.frame(changed)


def _graph(n_layers: int, n_heads: int, blocks: str) -> Graph:
    check_choice("kind of blocks", blocks, BLOCKS)
    with prefixed(f"{option('shape')}: "):
        return checked_graph(n_layers, n_heads, blocks)


@dataclass(frozen=True)
class _Options:
    """See `import_files`."""

    tables: list[Table]  # that a flat file may hold
    given: dict[str, str]  # values for the columns that files lack
    columns: Mapping[str, str]
    encoding: str | None
    distinct_labels: bool
    rules: SelectionRules
    collapse_ports: bool
    negate: bool
    shape: Graph | None
    merge_positions: bool
    input_edges: str | None
    kv_groups: int | None

    def __post_init__(self) -> None:
        if self.input_edges is not None:
            check_choice(f"value of {option('input_edges')}", self.input_edges, ["all", "listed"])
        known = sorted({name for table in self.tables for name in table.names})
        for name in (*self.columns, *self.given.keys() - {"model", "condition", "draw"}):
            check_choice("column", name, known)


class _Importer:
    """One import: `read` stages every file, and only `finish` touches the store."""

    def __init__(self, disk: DiskStore, options: _Options) -> None:
        self.summary = ImportSummary()
        self._disk = disk
        self._options = options
        self._staging = Staging(disk)
        self._graphs = ModelGraphs(disk.read("models"))
        self._stager = CircuitStager(
            self._staging,
            self._graphs,
            options.rules,
            options.shape,
            options.collapse_ports,
            options.negate,
        )
        self._flat_circuits = FlatCircuits()
        self._spellings = labels.Spellings()
        self._numerals = labels.Numerals([disk.read("circuits"), disk.read("conditions")])
        self._headings: set[str] = set()
        self._file_names: list[str] = []

    def read(self, files: list[InputFile]) -> None:
        """Tables come first, since they may give the shapes that circuit files lack."""
        for file in files:
            if file.skipped:
                self._skip(file.path, file.skipped)
        wanted = [file for file in files if not file.skipped]
        for file in sorted(wanted, key=lambda file: container_of(file.path) is not None):
            try:
                self._read_file(file)
                self._file_names.append(readable(file.path.name))
            except UnknownFile as error:
                if not file.optional:
                    raise
                self._skip(file.path, error)
        self._refuse_if_nothing_was_read()
        self._refuse_unused_columns()
        for circuit in self._flat_circuits.take_all():
            self.summary.circuits += self._staged(circuit)
        if self._options.rules.has_rule and not any(read.rule for read in self.summary.circuits):
            raise InputError(
                f"{option('top_k')} and {option('threshold')} select edges by score, and no file "
                "has scores"
            )
        if self._options.negate and not any(read.n_scored for read in self.summary.circuits):
            raise InputError(f"{option('negate')} reverses scores, and no file has any")

    def finish(self, order: list[str] | None, replace: bool) -> bool:
        """Check the files against each other and the store, commit, and say if anything was new."""
        disk = self._disk
        staging = self._staging
        learnt = self._graphs.learnt_rows()
        staging.add_rows(UserTable(MODELS, learnt, lambda _: option("shape"), []))
        staging.gather()
        remarks = staging.repair()
        stored_circuits = disk.read("circuits")
        stored = [stored_circuits, disk.read("conditions")]
        self._spellings.compare(stored)
        if order is not None:
            remarks += self._rank_conditions(order, stored)
        remarks += self._numerals.remarks

        by_id = {row["circuit_id"]: row for row in stored_circuits.to_pylist()}
        jobs_before = set(disk.jobs)
        provenance = self.summary.provenance()
        changed = staging.commit(self._file_names, by_id, provenance, replace=replace)
        added = disk.jobs.keys() - jobs_before

        unmatched = labels.unmatched_results(by_id, staging.circuits, disk)
        remarks += labels.mixed_ports(self.summary.circuits) + unmatched
        if unmatched and len(added) == 1:
            (name,) = added
            undo = argument_or_flag(
                f"tc.remove_import(store, {name!r})",
                f"tidycircuits remove STORE {name}",
            )
            remarks.append(f"to take this import back: {undo}")
        self.summary.remarks += [Remark(str(disk.path), text) for text in remarks]
        return changed

    def _rank_conditions(self, order: list[str], stored: list[pa.Table]) -> list[str]:
        """Stage their ranks, and say what they are unless the user listed them."""
        staging = self._staging
        new = [circuits_table(list(staging.circuits.values())), *staging.tables.values()]
        present = labels.labels_in(new + stored, "condition")
        remarks = []
        if order:
            ranks = ordering.as_listed(order, present, partial(self._numerals.label, "condition"))
        else:
            ranks, in_words = ordering.by_number(present)
            remarks.append(in_words)
        staging.add_rows(ranks)
        staging.gather()
        return remarks

    def _read_file(self, file: InputFile) -> None:
        source = str(file.path)
        for name, value in file.fields.items():
            if self._options.given.get(name, value) != value:
                other = argument_or_flag("an argument", "a flag")
                raise InputError(
                    f"{source}: the pattern gives its {name}, and {other} gives another"
                )
        given = self._options.given | file.fields

        circuits = read_circuits(file.path, self._read_options(file, given))
        if circuits is None:
            self._read_sheets(file, given)
            return
        for parsed in circuits:
            identity = identity_of(parsed, given, file.hints, source)
            row = self._with_even_labels(circuits_table([circuit_row(identity)]), lambda _: source)
            (identity,) = row.select(list(identity)).to_pylist()
            circuit = NamedCircuit(parsed, identity, source, lambda _: source)
            self.summary.circuits += self._staged(circuit)

    def _staged(self, circuit: NamedCircuit) -> list[CircuitRead]:
        if circuit.parsed.nodes is None:
            return self._stager.add(circuit)
        return add_nodes(self._stager, circuit, circuit.parsed.nodes)

    def _read_options(self, file: InputFile, given: Mapping[str, str]) -> ReadOptions:
        options = self._options

        def graph_of(stated: object) -> Graph | None:
            label = given.get("model") or stated or file.hints.get("model") or ""
            column = next(column for column in MODELS.columns if column.name == "model")
            model = given_value(column, str(label), "the model").as_py()
            return options.shape or self._graphs.get(model or "")

        return ReadOptions(
            graph_of,
            given.get("method"),
            options.merge_positions,
            options.input_edges,
            options.kv_groups,
        )

    def _read_sheets(self, file: InputFile, given: Mapping[str, str]) -> None:
        """A workbook may have sheets that are none of our tables, as long as one is."""
        options = self._options
        sheets = sheets_of(file.path, options.tables, options.columns, options.encoding)
        unknown = []
        for sheet in sheets:
            try:
                self._read_sheet(sheet, given)
            except UnknownFile as error:
                unknown.append((sheet.source, error))
        if len(unknown) == len(sheets):
            _, first_error = unknown[0]
            raise first_error
        for source, why in unknown:
            self._skip(source, why)
        for source in sheets[0].passed_over:
            self._skip(source, "it has none of our tables' headings, or only one")

    def _read_sheet(self, sheet: Sheet, given: Mapping[str, str]) -> None:
        n_rows = 0
        for read in read_batches(sheet, self._options.tables, given, self._options.columns):
            n_rows += len(read.rows)
            factors = set(read.rows.column_names) - set(read.table.names)
            batch = replace(read, rows=self._with_even_labels(read.rows, read.place, factors))
            if batch.table.name in CIRCUIT_TABLES:
                self._flat_circuits.add(batch, sheet)
            elif batch.table.name == NODES.name:
                self._flat_circuits.add_nodes(batch, sheet)
            else:
                self._staging.add_rows(batch)
            if batch.table.name == "models":
                self._graphs.declare(batch.rows.to_pylist(), batch.place)
        self._headings |= set(sheet.headings)

        format = sheet.format
        if sheet.encoding == "cp1252" and not self._options.encoding:
            # Text in another national encoding passes for this one, so the user has to be told.
            format += f" read as Windows-1252 (see {option('encoding')})"
        ignored = ", ".join(batch.ignored) or None
        self.summary.tables.append(
            TableRead(sheet.source, format, batch.table.name, n_rows, ignored)
        )

    def _with_even_labels(
        self, rows: pa.Table, place: Locate, factors: Collection[str] = ()
    ) -> pa.Table:
        """Each number in one spelling. Other labels that look alike are refused."""
        if self._options.distinct_labels:
            return rows
        rows = self._numerals.respelled(rows, factors)
        self._spellings.see(rows, place, factors)
        return rows

    def _skip(self, source: object, why: object) -> None:
        cause = str(why).removeprefix(f"{source}: ")
        self.summary.remarks.append(Remark(str(source), f"skipped: {cause}"))

    def _refuse_if_nothing_was_read(self) -> None:
        if self._file_names:
            return
        message = "there is no circuit or table to import"
        if self.summary.remarks:
            last = self.summary.remarks[-1]
            message += f"; {last.file} was {last.text}"
        raise InputError(message)

    def _refuse_unused_columns(self) -> None:
        for ours, theirs in self._options.columns.items():
            if plain(theirs) not in self._headings:
                asked = argument_or_flag(
                    f"`columns={{{ours!r}: {theirs!r}}}`",
                    f"--column {ours}={theirs}",
                )
                raise InputError(f"{asked}: no file has a column {theirs!r}")
