"""The rows of an import, gathered and checked before the store is touched.

Edges and scores are taken a circuit at a time, and their text is held as dictionaries, so that
millions of them need little memory.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from tidycircuits.core.frames import Row
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.files import UserTable, concatenate
from tidycircuits_schemas.store.circuits import circuit_row, circuits_table, unflatten
from tidycircuits_schemas.store.disk import DiskStore, import_recipe, trimmed
from tidycircuits_schemas.store.jobs import Claims, claims_of, unit_digest, unit_name
from tidycircuits_schemas.tables import IDENTITY, TABLES, Table
from tidycircuits_schemas.tables.checks import describe


class Staged:
    def __init__(self, disk: DiskStore) -> None:
        self.disk = disk
        self.circuits: dict[str, Row] = {}
        self.tables: dict[str, pa.Table] = {}  # all but circuits, edges and scores
        self.claims: Claims = {}
        self.origins: dict[str, str] = {}  # the file of each unit of edges or scores
        self._rows: dict[str, list[UserTable]] = defaultdict(list)
        self._units: dict[str, tuple[str, pa.Table]] = {}

    def add_rows(self, part: UserTable) -> None:
        """Flat rows of any table but edges and scores."""
        if len(part.rows):
            self._rows[part.table.name].append(part)

    def add_circuit(self, table: Table, identity: Row, edges: pl.DataFrame, source: str) -> None:
        """One circuit's checked edges or scores."""
        circuit = circuit_row(identity, len(edges) if table.name == "edges" else None)
        unit = unit_name(table.name, circuit["circuit_id"])
        codes = {name: _coded(edges[name]) for name in table.names[1:] if name != "score"}
        order = np.lexsort([codes[name][0] for name in reversed(EDGE)])
        codes["circuit_id"] = np.zeros(len(edges), np.int32), pa.array([circuit["circuit_id"]])
        columns = {
            name: pa.DictionaryArray.from_arrays(indices[order], words)
            for name, (indices, words) in codes.items()
        }
        if "score" in table.names:
            columns["score"] = pa.array(edges["score"].to_numpy()[order])
        rows = pa.table(columns).select(table.names)
        content = unit_digest(table, rows)
        if self.claims.setdefault(unit, content) != content:
            raise InputError(
                f"{self.origins[unit]} and {source} hold different {table.name} of one circuit "
                f"({describe(identity)}); tell them apart, as with "
                "--pattern '{condition}/{draw}.json'"
            )
        self.origins.setdefault(unit, source)
        self._units[unit] = table.name, rows
        if table.name == "edges" or circuit["circuit_id"] not in self.circuits:
            self.circuits[circuit["circuit_id"]] = circuit

    def close(self) -> None:
        """Check the flat rows of all files together, and name their circuits by id."""
        files = {name: concatenate(parts) for name, parts in self._rows.items()}
        for name, file in files.items():
            if "circuit_id" not in TABLES[name].names:
                self.tables[name] = file.rows
            elif name != "circuits":
                named, self.tables[name] = unflatten(TABLES[name], file.rows)
                self.circuits = {row["circuit_id"]: row for row in named} | self.circuits
        if "circuits" in files:
            self._declare(files["circuits"])
        self.claims |= claims_of(self.tables | self._circuits_table())

    def repair(self) -> list[str]:
        """Make way for this import, where it brings all that a damaged one held."""
        owners = {job.folder.name: job for job in map(self.disk.owner, self.claims) if job}
        if not any(job.damage() for job in owners.values()):
            return []
        covered = [
            name for name, job in owners.items() if job.claims.items() <= self.claims.items()
        ]
        return self.disk.set_aside_damaged(covered)

    def commit(self, files: list[str], stored: set[str], notes: Row, *, replace: bool) -> bool:
        """Add what the store lacks, given the ids of its circuits, and say if there was any."""
        disk, clashes = self.disk, self.disk.clashes(self.claims)
        if clashes and not replace:
            where = self.origins.get(clashes[0]) or ", ".join(files[:3])
            raise InputError(f"{where}: {disk.refusal(clashes[0], import_recipe(files, {}))}")
        held = {unit for unit in self.claims if disk.owner(unit)} - disk.lost_with(clashes)
        if len(held) == len(self.claims) and self.circuits.keys() <= stored:
            return False
        tables = trimmed(self.tables | self._circuits_table(), held) | dict(self._joined(held))
        claims = {unit: content for unit, content in self.claims.items() if unit not in held}
        disk.commit(import_recipe(files, tables, claims), tables, notes, clashes, claims=claims)
        return True

    def _circuits_table(self) -> dict[str, pa.Table]:
        return {"circuits": circuits_table(list(self.circuits.values()))} if self.circuits else {}

    def _joined(self, held: set[str]) -> Iterator[tuple[str, pa.Table]]:
        parts = defaultdict(list)
        for unit, (name, rows) in self._units.items():
            if unit not in held and len(rows):
                parts[name].append(rows)
        return ((name, pa.concat_tables(same)) for name, same in parts.items())

    def _declare(self, file: UserTable) -> None:
        """A stated size is kept where no edge rows can show it, and is checked where they can."""
        for i, declared in enumerate(file.rows.select([*IDENTITY, "n_edges"]).to_pylist()):
            row, stated = circuit_row(declared), declared["n_edges"]
            row = self.circuits.setdefault(row["circuit_id"], row)
            actual, unit = row["n_edges"], unit_name("edges", row["circuit_id"])
            if actual is None and stated and self.disk.owner(unit):
                actual = len(self.disk.read_unit(unit))
            if None not in (stated, actual) and stated != actual:
                raise InputError(
                    f"{file.place(i)}: n_edges is {stated}, but {actual} edges are listed"
                )
            if stated == 0 or row["kind"] == "full":
                row["n_edges"] = stated


def _coded(text: pl.Series) -> tuple[np.ndarray[Any, np.dtype[np.int32]], pa.Array]:
    """Each value's place among the sorted distinct ones, and those."""
    if len(text) and (text == text[0]).all():
        return np.zeros(len(text), np.int32), pa.array([text[0]], pa.string())
    words = text.unique().sort()
    indices = text.cast(pl.Enum(words)).to_physical().cast(pl.Int32).to_numpy()
    return indices, pa.array(words.to_list(), pa.string())
