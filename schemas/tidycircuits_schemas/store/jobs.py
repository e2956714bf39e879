"""A job: a folder of tables, with a record of what made them and of the entries that they claim."""

import gzip
import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.entries import Claims, claims_of, digest
from tidycircuits_schemas.tables import TABLES, Table
from tidycircuits_schemas.tables.checks import check_rows

if TYPE_CHECKING:
    import pyarrow.parquet as pq

RECORD = "job.json"
CLAIMS = "claims.json.gz"  # from format 2, where they would swell the record
EVALUATE = "evaluate"  # the kind of job that holds outcomes and metrics
JOINED = "joined"  # a setting: how many evaluations a job holds that could each have been one

_MOST_CLAIMS_IN_RECORD = 100
_ROWS_PER_GROUP = 250_000
_PARQUET_MARK = b"PAR1"  # the first and the last bytes of a whole file


@dataclass(frozen=True)
class Recipe:
    """All that decides a job's result: its settings, and the entries that it reads."""

    kind: str
    settings: dict[str, Any]
    inputs: Claims = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{self.kind}-{digest([self.settings, self.inputs])}"

    @property
    def version(self) -> int:
        """Of the code that gives the result. The first need not be among the settings."""
        return int(self.settings.get("version", 1))

    @property
    def n_jobs(self) -> int:
        return int(self.settings.get(JOINED, 1))

    @property
    def is_import(self) -> bool:
        return self.kind == "import"


@dataclass(frozen=True)
class Job:
    """A finished job on disk. Its `provenance` is for people: no result may depend on it."""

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
            claims, n_rows, provenance = record["claims"], record["n_rows"], record["provenance"]
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise _damaged(folder / RECORD, error) from None
        if claims == CLAIMS:
            try:
                claims = json.loads(gzip.decompress((folder / CLAIMS).read_bytes()))
            except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
                raise _damaged(folder / CLAIMS, error) from None
        return cls(folder, recipe, claims, n_rows, provenance)

    def damage(self) -> str | None:
        """A part that is missing or cut short. Only its last bytes are read."""
        for name in self.n_rows:
            path = self.folder / f"{name}.parquet"
            try:
                with path.open("rb", buffering=0) as file:
                    size = file.seek(0, os.SEEK_END)
                    file.seek(max(size - len(_PARQUET_MARK), len(_PARQUET_MARK)))
                    if file.read() != _PARQUET_MARK:
                        return str(_damaged(path, "it is cut short"))
            except FileNotFoundError as error:
                return str(_damaged(path, error))
        return None

    def is_long(self, name: str) -> bool:
        """Whether a table is better read a circuit at a time."""
        return self.n_rows.get(name, 0) > _ROWS_PER_GROUP and "circuit_id" in TABLES[name].entry

    def read(self, name: str, circuit_id: str | None = None) -> pa.Table:
        """A table, or only one circuit's rows of it."""
        import pyarrow.parquet as pq

        path = self.folder / f"{name}.parquet"
        try:
            with pa.OSFile(bytes(path)) as source:
                file = pq.ParquetFile(source, page_checksum_verification=True)
                rows = file.read() if circuit_id is None else _rows_of(file, circuit_id)
                n_rows = file.metadata.num_rows
        except (OSError, pa.ArrowException) as error:
            raise _damaged(path, error) from None
        rows = _with_optional_columns(TABLES[name], rows)
        lacking = [column for column in TABLES[name].names if column not in rows.column_names]
        if lacking:
            raise _damaged(path, f"it lacks the column {lacking[0]}")
        if n_rows != self.n_rows[name]:
            raise _damaged(path, f"it has {n_rows} of its {self.n_rows[name]} rows")
        return rows


def _rows_of(file: "pq.ParquetFile", circuit_id: str) -> pa.Table:
    """Only the groups of rows that can hold the circuit are unpacked, and one at a time."""
    import pyarrow.compute as pc

    column = file.schema_arrow.get_field_index("circuit_id")
    parts = [file.read_row_groups([])]
    for i in range(file.num_row_groups if column >= 0 else 0):
        ids = file.metadata.row_group(i).column(column).statistics
        if not (ids and ids.has_min_max) or ids.min <= circuit_id <= ids.max:
            rows = file.read_row_group(i)
            parts.append(rows.filter(pc.equal(rows["circuit_id"], circuit_id)))
    return pa.concat_tables(parts)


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
    from importlib.metadata import version

    computed: Claims = {}
    for name, rows in tables.items():
        table = TABLES[name]
        rows = _with_optional_columns(table, rows)
        extra = [rows.field(column) for column in rows.column_names if column not in table.names]
        schema = pa.schema([*table.schema, *extra])
        rows = rows.select(schema.names)
        if claims is None:
            check_rows(table, rows, f"{recipe.id}, {name}, row {{}}".format)
            rows = rows.cast(schema)
            computed |= claims_of({name: rows})
        _write_table(folder / f"{name}.parquet", rows, schema)
    if claims is None:
        claims = computed
    are_many = len(claims) > _MOST_CLAIMS_IN_RECORD
    if are_many:
        (folder / CLAIMS).write_bytes(gzip.compress(json.dumps(claims).encode(), 6, mtime=0))
    record = asdict(recipe) | {
        "claims": CLAIMS if are_many else claims,
        "n_rows": {name: len(rows) for name, rows in tables.items()},
        "provenance": {
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "tidycircuits": version("tidycircuits"),
            **provenance,
        },
    }
    (folder / RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
    return claims


def _write_table(path: Path, rows: pa.Table, schema: pa.Schema) -> None:
    import pyarrow.parquet as pq

    repetitive = [field_.name for field_ in schema if not pa.types.is_floating(field_.type)]
    options = {"compression": "zstd", "use_dictionary": repetitive, "write_page_checksum": True}
    # Arrow itself would take some paths for URIs, and refuse those that are not UTF-8.
    with path.open("wb") as sink, pq.ParquetWriter(sink, schema, **options) as file:
        for start in range(0, len(rows), _ROWS_PER_GROUP):
            file.write_table(rows.slice(start, _ROWS_PER_GROUP).cast(schema))


def _damaged(path: Path, error: Exception | str) -> InputError:
    cause = " ".join(str(getattr(error, "strerror", None) or error).split())
    command = "import" if path.parent.name.startswith("import-") else "extract"
    return InputError(
        f"{path} is missing or damaged ({cause}); restore it, or delete its folder and repeat "
        f"the {command} that made it"
    )
