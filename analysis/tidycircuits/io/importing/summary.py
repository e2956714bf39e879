"""What an import read, as a table and in words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import polars as pl

from tidycircuits.io.formats.parsed import Identity
from tidycircuits_schemas.reading.text import readable
from tidycircuits_schemas.tables.checks import describe

_SCHEMA = pl.Schema(
    {
        "file": pl.String,
        "table": pl.String,
        "rows": pl.Int64,
        "ignored_columns": pl.String,
        "store_changed": pl.Boolean,
        "format": pl.String,
        "circuit": pl.String,
        "graph": pl.String,
        "ports": pl.String,
        "rule": pl.String,
        "n_circuits": pl.Int64,
        "n_scored": pl.Int64,
        "n_kept": pl.Int64,
        "n_possible": pl.Int64,
        "notes": pl.String,
    }
)
_GO_WITHOUT_SAYING = ("imported", "discovered")  # the default method and kind


@dataclass(frozen=True)
class TableRead:
    file: str
    format: str
    table: str
    rows: int
    ignored_columns: str | None


@dataclass(frozen=True)
class CircuitRead:
    """One selection of one circuit, or its scores alone."""

    file: str
    format: str
    identity: Identity
    graph: str | None
    ports: str | None
    n_possible: int | None
    notes: Sequence[str]
    n_scored: int | None = None
    rule: str | None = None
    n_kept: int | None = None
    of_nodes: bool = False
    warning: str | None = None  # gets a row of its own, once for its file


class Remark(NamedTuple):
    """About a file that was skipped, or about the store."""

    file: str
    text: str


@dataclass
class ImportSummary:
    tables: list[TableRead] = field(default_factory=list)
    circuits: list[CircuitRead] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)

    def provenance(self) -> dict[str, list[str]]:
        """What the store keeps of it."""
        formats = [table.format for table in self.tables]
        formats += [circuit.format for circuit in self.circuits]
        notes = [note for circuit in self.circuits for note in circuit.notes]
        return {"formats": sorted(set(formats)), "notes": sorted(set(notes))}

    def frame(self, store_changed: bool) -> pl.DataFrame:
        """A row per file and rule of selection, with counts summed over the file's circuits."""
        tables = {table.file: asdict(table) for table in self.tables}
        by_file: dict[str, dict[str | None, list[CircuitRead]]] = defaultdict(dict)
        for circuit in self.circuits:
            by_file[circuit.file].setdefault(circuit.rule, []).append(circuit)

        rows = []
        for file in dict.fromkeys([*tables, *by_file]):
            if file in by_file:
                rows += [_summed(alike) | tables.get(file, {}) for alike in by_file[file].values()]
            else:
                rows.append(tables[file])
        warnings = [Remark(read.file, read.warning) for read in self.circuits if read.warning]
        remarks = [*dict.fromkeys(warnings), *self.remarks]
        rows += [{"file": remark.file, "notes": remark.text} for remark in remarks]
        values = [[_printable(row.get(name)) for name in _SCHEMA] for row in rows]
        return pl.DataFrame(values, _SCHEMA, orient="row").with_columns(store_changed=store_changed)


def in_words(row: dict[str, Any]) -> str:
    """One row of the summary's frame, on one line."""
    if row["table"] is None:
        return f"{row['file']}: {row['notes']}"
    parts = [f"{row['rows']:,} rows of {row['table']}", row["format"]]
    if row["n_circuits"]:
        parts.append(row["circuit"] or f"{row['n_circuits']:,} circuits")
        parts.append(row["graph"] or "shape unknown")
    if row["ports"]:
        parts.append(f"{row['ports']} ports")
    if row["n_scored"]:
        parts.append(f"{row['n_scored']:,} scores")
    if row["n_kept"] is not None:
        possible = f" of {row['n_possible']:,}" if row["n_possible"] else ""
        noun = "nodes" if row["table"] == "nodes" else "edges"
        parts.append(
            f"{row['n_kept']:,}{possible} {noun} kept: {row['rule'] or 'its own selection'}"
        )
    if row["notes"]:
        parts.append(row["notes"])
    if row["ignored_columns"]:
        parts.append(f"ignored: {row['ignored_columns']}")
    return f"{row['file']}: {'; '.join(parts)}"


def _summed(circuits: list[CircuitRead]) -> dict[str, Any]:
    """Circuits of one file and rule, as one row."""
    first = circuits[0]
    identity = {name: v for name, v in first.identity.items() if v not in _GO_WITHOUT_SAYING}
    n_scored = _total([circuit.n_scored for circuit in circuits])
    n_kept = _total([circuit.n_kept for circuit in circuits])
    of_edges = "scores" if n_kept is None else "edges"
    return {
        "file": first.file,
        "table": "nodes" if first.of_nodes else of_edges,
        "rows": n_scored if n_kept is None else n_kept,
        "format": _distinct(circuit.format for circuit in circuits),
        "circuit": describe(identity) if len(circuits) == 1 else None,
        "graph": _distinct(circuit.graph for circuit in circuits),
        "ports": _distinct(circuit.ports for circuit in circuits),
        "rule": first.rule,
        "n_circuits": len(circuits),
        "n_scored": n_scored,
        "n_kept": n_kept,
        "n_possible": _total([circuit.n_possible for circuit in circuits]),
        "notes": _distinct((note for circuit in circuits for note in circuit.notes), "; "),
    }


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if len(known) == len(counts) else None


def _distinct(texts: Iterable[str | None], separator: str = ", and ") -> str | None:
    return separator.join(dict.fromkeys(filter(None, texts))) or None


def _printable(value: object) -> object:
    return readable(value) if isinstance(value, str) else value
