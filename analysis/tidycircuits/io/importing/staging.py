"""The rows of an import, gathered and checked before the store is touched.

Edges and scores are taken a circuit at a time, and their text is held as dictionaries, so that
millions of them need little memory.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from tidycircuits.io.formats.parsed import Identity
from tidycircuits.io.importing.paths import example_pattern
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.reader import UserTable, concatenate
from tidycircuits_schemas.store.circuits import circuit_row, circuits_table, unflatten
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import Claims, claims_of, entry_digest, entry_name
from tidycircuits_schemas.store.trimming import import_recipe, trimmed
from tidycircuits_schemas.tables import IDENTITY, TABLES, Table
from tidycircuits_schemas.tables.checks import describe

CircuitsById = dict[str, dict[str, Any]]  # rows of the table `circuits`


class _CircuitRows(NamedTuple):
    table: str  # edges, scores or nodes
    rows: pa.Table
    source: str


class _Coded(NamedTuple):
    indices: NDArray[np.int32]
    words: pa.Array


class Staging:
    def __init__(self, disk: DiskStore) -> None:
        self.circuits: CircuitsById = {}
        self.tables: dict[str, pa.Table] = {}  # all but circuits, edges and scores
        self._disk = disk
        self._claims: Claims = {}
        self._flat_rows: dict[str, list[UserTable]] = defaultdict(list)
        self._circuit_rows: dict[str, _CircuitRows] = {}  # by entry

    def add_rows(self, part: UserTable) -> None:
        """Flat rows of any table but edges and scores."""
        if len(part.rows):
            self._flat_rows[part.table.name].append(part)

    def add_circuit(
        self, table: Table, identity: Identity, edges: pl.DataFrame, source: str
    ) -> None:
        """One circuit's checked edges, scores or nodes."""
        circuit = circuit_row(identity, len(edges) if table.name == "edges" else None)
        circuit_id = circuit["circuit_id"]
        rows = _sorted_rows(table, circuit_id, edges)
        entry = entry_name(table.name, circuit_id)
        digest = entry_digest(table, rows)
        first = self._circuit_rows.setdefault(entry, _CircuitRows(table.name, rows, source))
        if self._claims.setdefault(entry, digest) != digest:
            raise InputError(
                f"{first.source} and {source} hold different {table.name} of one circuit "
                f"({describe(identity)}); tell them apart, as with {example_pattern()}"
            )
        if table.name == "edges" or circuit_id not in self.circuits:
            self.circuits[circuit_id] = circuit

    def gather(self) -> None:
        """Check the flat rows of all files together, and name their circuits by id."""
        flat = {name: concatenate(parts) for name, parts in self._flat_rows.items()}
        for name, table in flat.items():
            if "circuit_id" not in TABLES[name].names:
                self.tables[name] = table.rows
            elif name != "circuits":
                named, self.tables[name] = unflatten(TABLES[name], table.rows)
                self.circuits = {row["circuit_id"]: row for row in named} | self.circuits
        if "circuits" in flat:
            self._declare(flat["circuits"])
        self._claims |= claims_of(self._tables_with_circuits())

    def repair(self) -> list[str]:
        """Make way for this import, where it brings all that a damaged one held, and say so."""
        owners = {job.folder.name: job for job in map(self._disk.owner, self._claims) if job}
        if not any(job.damage() for job in owners.values()):
            return []
        covered = [
            name for name, job in owners.items() if job.claims.items() <= self._claims.items()
        ]
        return self._disk.set_aside_damaged(covered)

    def commit(
        self,
        files: list[str],
        stored: CircuitsById,
        provenance: Mapping[str, Any],
        *,
        replace: bool,
    ) -> bool:
        """Add what the store lacks, given its circuits, and say if there was any."""
        disk = self._disk
        clashes = disk.clashes(self._claims)
        if clashes and not replace:
            circuit = self._circuit_rows.get(clashes[0])
            where = circuit.source if circuit else ", ".join(files[:3])
            raise InputError(f"{where}: {disk.refusal(clashes[0], import_recipe(files, {}))}")
        held = {entry for entry in self._claims if disk.owner(entry)} - disk.lost_with(clashes)
        claims = {entry: digest for entry, digest in self._claims.items() if entry not in held}
        if not claims and self.circuits.keys() <= stored.keys():
            return False
        tables = trimmed(self._tables_with_circuits(), held) | self._edges_and_scores(held)
        recipe = import_recipe(files, tables, claims)
        disk.commit(recipe, tables, provenance, clashes, claims=claims)
        return True

    def _tables_with_circuits(self) -> dict[str, pa.Table]:
        if not self.circuits:
            return self.tables
        return self.tables | {"circuits": circuits_table(list(self.circuits.values()))}

    def _edges_and_scores(self, held: set[str]) -> dict[str, pa.Table]:
        parts = defaultdict(list)
        for entry, circuit in self._circuit_rows.items():
            if entry not in held and len(circuit.rows):
                parts[circuit.table].append(circuit.rows)
        return {name: pa.concat_tables(rows) for name, rows in parts.items()}

    def _declare(self, circuits: UserTable) -> None:
        """A stated size is kept where no edge rows can show it, and is checked where they can."""
        for i, declared in enumerate(circuits.rows.select([*IDENTITY, "n_edges"]).to_pylist()):
            row = circuit_row(declared)
            row = self.circuits.setdefault(row["circuit_id"], row)
            stated = declared["n_edges"]
            actual = row["n_edges"]
            entry = entry_name("edges", row["circuit_id"])
            if actual is None and stated and self._disk.owner(entry):
                actual = len(self._disk.read_entry(entry))
            if None not in (stated, actual) and stated != actual:
                raise InputError(
                    f"{circuits.place(i)}: n_edges is {stated}, but {actual} edges are listed"
                )
            if stated == 0 or row["kind"] == "full":
                row["n_edges"] = stated


def _sorted_rows(table: Table, circuit_id: str, edges: pl.DataFrame) -> pa.Table:
    """As they are stored: in the order of the table's key, with text as dictionaries."""
    text = [name for name in table.names if name not in ("circuit_id", "score")]
    coded = {name: _coded(edges[name]) for name in text}
    coded["circuit_id"] = _constant(circuit_id, len(edges))
    order = np.lexsort([coded[name].indices for name in reversed(table.key[1:])])
    columns = {
        name: pa.DictionaryArray.from_arrays(indices[order], words)
        for name, (indices, words) in coded.items()
    }
    if "score" in table.names:
        columns["score"] = edges["score"].cast(pl.Float64).gather(order).to_arrow()
    return pa.table(columns).select(table.names)


def _coded(text: pl.Series) -> _Coded:
    """Each value's place among the sorted distinct ones, and those."""
    if len(text) and (text == text[0]).all():
        return _constant(text[0], len(text))
    words = text.unique().sort()
    indices = text.cast(pl.Enum(words)).to_physical().cast(pl.Int32).to_numpy()
    return _Coded(indices, pa.array(words.to_list(), pa.string()))


def _constant(word: str, length: int) -> _Coded:
    return _Coded(np.zeros(length, np.int32), pa.array([word], pa.string()))
