"""The documents of a corpus: the cells of one column of a table, or a file of text as a whole.

A corpus may be far above the limits of other files, so Parquet, JSON Lines and compressed text are
streamed here. Any other table goes through `read_table`.
"""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tidycircuits_schemas.errors import InputError, option, suggest
from tidycircuits_schemas.reading.cells import AS_SAVED
from tidycircuits_schemas.reading.reader import OpenTable, read_table
from tidycircuits_schemas.reading.sheets import plain
from tidycircuits_schemas.reading.text import read_text
from tidycircuits_schemas.tables import Column

_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst")
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".xlsx", ".arrow", ".feather")
_STREAMED_ROWS = 1000
_STREAMED_CHARACTERS = 1_000_000


def read_documents(path: Path, column: str) -> Iterator[str]:
    """The texts of a file, which in a table stand under `column`."""
    compressed = path.suffix.lower() in _COMPRESSED_SUFFIXES
    suffix = Path(path.stem if compressed else path).suffix.lower()
    try:
        if suffix == ".parquet":
            yield from _stream_parquet(path, column)
        elif suffix in (".jsonl", ".ndjson") or (suffix == ".json" and compressed):
            yield from _stream_json_lines(path, column)
        elif suffix in _TABLE_SUFFIXES:
            yield from _table_texts(path, column)
        elif compressed:
            yield from _stream_text(path)
        else:
            yield read_text(path).replace("\r\n", "\n")
    except (UnicodeDecodeError, pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: cannot be read as a corpus ({error})") from None


def _table_texts(path: Path, column: str) -> Iterator[str]:
    text = Column("text", AS_SAVED, "A document.", nullable=True, verbatim=True)
    corpus = OpenTable("corpus", "document", (text,), spellings={"text": [plain(column)]})
    file = read_table(path, [corpus])
    if file.absent:
        raise _no_column(path, column, file.others.column_names)
    yield from _texts(path, column, file.rows["text"].to_pylist())


def _stream_parquet(path: Path, column: str) -> Iterator[str]:
    file = pq.ParquetFile(path)
    if column not in file.schema_arrow.names:
        raise _no_column(path, column, file.schema_arrow.names)
    for rows in file.iter_batches(_STREAMED_ROWS, columns=[column]):
        yield from _texts(path, column, rows[column].to_pylist())


def _stream_json_lines(path: Path, column: str) -> Iterator[str]:
    with _open_stream(path) as lines:
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            place = f"{path}, line {number}"
            try:
                record = dict(json.loads(line))
            except (ValueError, TypeError, RecursionError):
                raise InputError(f"{place}: not a JSON object") from None
            if column not in record:
                raise _no_column(place, column, list(record))
            yield from _texts(place, column, [record[column]])


def _stream_text(path: Path) -> Iterator[str]:
    """Long pieces, each of whole lines."""
    with _open_stream(path) as lines:
        while piece := lines.read(_STREAMED_CHARACTERS):
            yield piece + lines.readline()


def _open_stream(path: Path) -> io.TextIOWrapper:
    """Arrow unpacks a file by its suffix. A stream is always UTF-8."""
    unpacked = pa.input_stream(path, buffer_size=_STREAMED_CHARACTERS)
    return io.TextIOWrapper(unpacked, encoding="utf-8-sig")


def _no_column(place: Path | str, column: str, present: Sequence[str]) -> InputError:
    return InputError(
        f"{place}: no column {column!r}; name the text with {option('column')}: "
        f"{suggest(column, present)}"
    )


def _texts(place: Path | str, column: str, values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif value is not None:
            raise InputError(f"{place}: {column} must hold text, not {str(value)[:60]}")
