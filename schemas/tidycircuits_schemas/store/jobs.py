"""A job: a folder of tables, with a record of what made them and of what they claim.

A *unit* is a set of rows that stands or falls together, such as the edges of one circuit. It is
named by a string that holds its table and key. A job claims each unit that it writes, with a
digest of the rows, so that stores can be compared and merged without reading any table.
"""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.json_lists import json_list
from tidycircuits_schemas.tables import TABLES, Table
from tidycircuits_schemas.tables.checks import check_rows

RECORD = "job.json"
Claims = dict[str, str]  # from unit to digest

_ROWS_PER_GROUP = 250_000
_MANY_ROWS = 2_000


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold. Stores keep these, so it must never change."""
    return _hash(json.dumps(value, sort_keys=True))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def unit_name(table: str, *key: object) -> str:
    return json.dumps([table, *key])


def unit_key(unit: str) -> tuple[str, dict[str, Any]]:
    """The table and the key columns that a unit's name holds."""
    table, *key = json.loads(unit)
    return table, dict(zip(TABLES[table].unit, key, strict=True))


def rows_by_unit(table: Table, rows: pa.Table) -> dict[str, np.ndarray[Any, Any]]:
    """The indices of each unit's rows."""
    numbered = rows.select(table.unit).append_column("rows", pa.array(np.arange(len(rows))))
    groups = numbered.group_by(table.unit, use_threads=False).aggregate([("rows", "list")])
    keys = zip(*groups.select(table.unit).to_pydict().values(), strict=True)
    return {
        unit_name(table.name, *key): members.values.to_numpy()
        for key, members in zip(keys, groups["rows_list"], strict=True)
    }


def without_units(table: Table, rows: pa.Table, units: Collection[str]) -> pa.Table:
    wanted = np.ones(len(rows), dtype=bool)
    for unit, members in rows_by_unit(table, rows).items():
        wanted[members] = unit not in units
    return rows.filter(wanted)


def claims_of(tables: Mapping[str, pa.Table]) -> Claims:
    """Digests depend on neither row order nor all-null columns, which later releases may add."""
    claims = {}
    for name, rows in tables.items():
        table = TABLES[name]
        if not table.unit:
            continue
        ordered = rows.sort_by([(column, "ascending") for column in table.key])
        for unit, members in rows_by_unit(table, ordered).items():
            claims[unit] = unit_digest(table, ordered.slice(members[0], len(members)))
    for circuit in tables["circuits"].to_pylist() if "circuits" in tables else []:
        if circuit["n_edges"] == 0:  # an empty circuit has no rows, yet its edges are known
            claims[unit_name("edges", circuit["circuit_id"])] = digest({})
    return claims


def unit_digest(table: Table, ordered: pa.Table) -> str:
    """The digest of one unit's rows, which are in the order of the table's key."""
    names = sorted(set(ordered.column_names) - set(table.unit))
    filled = {name: ordered[name] for name in names if ordered[name].null_count < len(ordered)}
    if table.bulky:
        return digest({name: _hash_values(v.combine_chunks()) for name, v in filled.items()})
    if len(ordered) < _MANY_ROWS:
        return digest({name: values.to_pylist() for name, values in filled.items()})
    columns = (f"{json.dumps(name)}: {json_list(values)}" for name, values in filled.items())
    return _hash(f"{{{', '.join(columns)}}}")


def _hash_values(values: pa.Array) -> object:
    """A column of a bulky table: numbers as their bytes, anything else as itself."""
    if pa.types.is_nested(values.type):
        return [_hash_values(pc.list_value_length(values)), _hash_values(values.flatten())]
    if values.null_count or not pa.types.is_primitive(values.type):
        return values.to_pylist()
    return hashlib.sha256(values.to_numpy(zero_copy_only=False).tobytes()).hexdigest()


@dataclass(frozen=True)
class Recipe:
    """All that decides a job's result: its settings, and the units that it reads."""

    kind: str
    settings: dict[str, Any]
    inputs: Claims = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{self.kind}-{digest([self.settings, self.inputs])}"


@dataclass(frozen=True)
class Job:
    """A finished job on disk."""

    folder: Path
    recipe: Recipe
    claims: Claims
    n_rows: dict[str, int]
    provenance: dict[str, Any]

    @classmethod
    def load(cls, folder: Path) -> "Job":
        try:
            record = json.loads((folder / RECORD).read_bytes())
            recipe = Recipe(record["kind"], record["settings"], record["inputs"])
            return cls(folder, recipe, record["claims"], record["n_rows"], record["provenance"])
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise _damaged(folder / RECORD, error) from None

    def damage(self) -> str | None:
        """A part that is missing or cut short. Only its last bytes are read."""
        for name in self.n_rows:
            try:
                with (path := self.folder / f"{name}.parquet").open("rb", buffering=0) as file:
                    file.seek(max(file.seek(0, os.SEEK_END) - 4, 4))
                    if file.read() != b"PAR1":
                        return str(_damaged(path, "it is cut short"))
            except FileNotFoundError as error:
                return str(_damaged(path, error))
        return None

    def read(self, name: str) -> pa.Table:
        path = self.folder / f"{name}.parquet"
        try:
            with pa.OSFile(bytes(path)) as source:
                rows = pq.ParquetFile(source, page_checksum_verification=True).read()
        except (OSError, pa.ArrowException) as error:
            raise _damaged(path, error) from None
        rows = _with_optional_columns(TABLES[name], rows)
        if lacking := [column for column in TABLES[name].names if column not in rows.column_names]:
            raise _damaged(path, f"it lacks the column {lacking[0]}")
        if len(rows) != self.n_rows[name]:
            raise _damaged(path, f"it has {len(rows)} of its {self.n_rows[name]} rows")
        return rows


def _with_optional_columns(table: Table, rows: pa.Table) -> pa.Table:
    """Nulls for the optional columns that `rows` lacks, as a job of an earlier release may."""
    for field_ in table.schema:
        if field_.nullable and field_.name not in rows.column_names:
            rows = rows.append_column(field_, pa.nulls(len(rows), field_.type))
    return rows


def write_job(
    folder: Path,
    recipe: Recipe,
    tables: Mapping[str, pa.Table],
    provenance: Mapping[str, Any],
    claims: Claims | None = None,
) -> Claims:
    """Check the tables and write them, with the job's record, into the existing `folder`.

    A caller that passes their `claims` has checked them, and may hold their text as dictionaries.
    """
    found: Claims = {}
    for name, rows in tables.items():
        table = TABLES[name]
        rows = _with_optional_columns(table, rows)
        own = [rows.field(column) for column in rows.column_names if column not in table.names]
        schema = pa.schema([*table.schema, *own])
        rows = rows.select(schema.names)
        if claims is None:
            check_rows(table, rows, f"{recipe.id}, {name}, row {{}}".format)
            found |= claims_of({name: (rows := rows.cast(schema))})
        path = folder / f"{name}.parquet"
        repetitive = [field_.name for field_ in schema if not pa.types.is_floating(field_.type)]
        options = {"compression": "zstd", "use_dictionary": repetitive, "write_page_checksum": True}
        # Arrow itself would take some paths for URIs, and refuse those that are not UTF-8.
        with path.open("wb") as sink, pq.ParquetWriter(sink, schema, **options) as file:
            for start in range(0, len(rows), _ROWS_PER_GROUP):
                file.write_table(rows.slice(start, _ROWS_PER_GROUP).cast(schema))
    claims = found if claims is None else claims
    record = asdict(recipe) | {
        "claims": claims,
        "n_rows": {name: len(rows) for name, rows in tables.items()},
        "provenance": {
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "tidycircuits": version("tidycircuits"),
            **provenance,
        },
    }
    (folder / RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
    return claims


def _damaged(path: Path, error: Exception | str) -> InputError:
    cause = " ".join(str(getattr(error, "strerror", None) or error).split())
    command = "import" if path.parent.name.startswith("import-") else "extract"
    return InputError(
        f"{path} is missing or damaged ({cause}); restore it, or delete its folder and repeat "
        f"the {command} that made it"
    )
