"""Parquet and Arrow, whose columns have types."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_BINARY_BYTES
from tidycircuits_schemas.reading.rows import BATCH_ROWS, Batch, Sheet, check_row_count


def columnar_sheet(path: Path, format: str) -> Sheet:
    def read() -> Iterator[Any]:
        """The schema, and then the batches."""
        try:
            yield from _parquet(path) if format == "Parquet" else _arrow(path, format == "Arrow")
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{path}: not a readable {format} file ({cause})") from None

    def batches() -> Iterator[Batch]:
        done = 0
        for batch in chain(items, [schema.empty_table()]):
            if len(batch) or not done:
                yield (
                    pa.table(batch).columns,
                    lambda i, done=done: f"{path}, row {done + i + 1}",  # type: ignore[misc]
                )
            check_row_count(path, done := done + len(batch))

    items = read()
    schema = next(items)
    return Sheet(str(path), format, schema.names, batches())


def _parquet(path: Path) -> Iterator[Any]:
    with path.open("rb") as source, pq.ParquetFile(source) as file:
        about = file.metadata
        check_row_count(path, about.num_rows)
        groups = map(about.row_group, range(about.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_BINARY_BYTES:
            raise InputError(f"{path}: it unpacks to more than {MAX_BINARY_BYTES / 1e9:g} GB")
        yield from _validated(file.schema_arrow, file.iter_batches(BATCH_ROWS))


def _arrow(path: Path, has_footer: bool) -> Iterator[Any]:
    with pa.memory_map(bytes(path)) as source:  # so that a damaged length allocates nothing
        file = pa.ipc.open_file(source) if has_footer else pa.ipc.open_stream(source)
        parts = map(file.get_batch, range(file.num_record_batches)) if has_footer else file
        yield from _validated(file.schema, parts)


def _validated(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    yield pa.schema(zip(schema.names, schema.types, strict=True))
    for batch in batches:
        batch.validate(full=True)
        yield from (batch.slice(i, BATCH_ROWS) for i in range(0, len(batch), BATCH_ROWS))
