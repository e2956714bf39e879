"""Parquet and Arrow, whose columns have types."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_BINARY_BYTES
from tidycircuits_schemas.reading.sheets import (
    BATCH_ROWS,
    Batch,
    Sheet,
    SheetHints,
    check_row_count,
    numbered_from,
)


def parquet_sheets(path: Path, hints: SheetHints) -> list[Sheet]:
    def parts() -> Iterator[pa.Table]:
        with _reading(path, "Parquet"), path.open("rb") as source, pq.ParquetFile(source) as file:
            metadata = file.metadata
            check_row_count(path, metadata.num_rows)
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_BINARY_BYTES:
                raise InputError(f"{path}: it unpacks to more than {MAX_BINARY_BYTES / 1e9:g} GB")
            yield from _validated(file.schema_arrow, file.iter_batches(BATCH_ROWS))

    return [_sheet(path, "Parquet", parts())]


def arrow_sheets(path: Path, hints: SheetHints) -> list[Sheet]:
    """Arrow is mapped into memory, not read, so that a damaged length allocates nothing."""

    def parts() -> Iterator[pa.Table]:
        with _reading(path, "Arrow"), pa.memory_map(bytes(path)) as source:
            file = pa.ipc.open_file(source)
            yield from _validated(file.schema, map(file.get_batch, range(file.num_record_batches)))

    return [_sheet(path, "Arrow", parts())]


def arrow_stream_sheets(path: Path, hints: SheetHints) -> list[Sheet]:
    def parts() -> Iterator[pa.Table]:
        with _reading(path, "Arrow stream"), pa.memory_map(bytes(path)) as source:
            stream = pa.ipc.open_stream(source)
            yield from _validated(stream.schema, stream)

    return [_sheet(path, "Arrow stream", parts())]


def table_sheet(name: str, rows: pa.Table) -> Sheet:
    return _sheet(name, "frame", _validated(rows.schema, rows.to_batches()))


@contextmanager
def _reading(path: Path, format: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: not a readable {format} file ({cause})") from None


def _validated(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """First a table without rows, which has the header, and then the rows in parts."""
    yield pa.table([pa.nulls(0, type) for type in schema.types], names=schema.names)
    for batch in batches:
        batch.validate(full=True)
        for start in range(0, len(batch), BATCH_ROWS):
            yield pa.table(batch.slice(start, BATCH_ROWS))


def _flattened(rows: pa.Table) -> pa.Table:
    """A struct gives columns such as `metadata.subject`."""
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    return rows


def _sheet(path: Path | str, format: str, parts: Iterator[pa.Table]) -> Sheet:
    parts = map(_flattened, parts)
    no_rows = next(parts)

    def batches() -> Iterator[Batch]:
        n_done = 0
        first = next(parts, no_rows)
        for part in chain([first], parts):
            yield part.columns, numbered_from(n_done + 1, f"{path}, row")
            n_done += len(part)
            check_row_count(path, n_done)

    return Sheet(str(path), format, no_rows.column_names, batches())
