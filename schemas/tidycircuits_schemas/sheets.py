"""Finding the header and the rows in a file, whichever kind of file its first bytes show it to be.

Rows come in batches, so that a table of millions never lies in memory as text.
"""

import csv
import io
import json
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tidycircuits_schemas.cells import FORMULA_START
from tidycircuits_schemas.checks import Place
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.limits import MAX_BINARY_BYTES, MAX_COLUMNS, MAX_ROWS, MAX_WORKBOOK_BYTES
from tidycircuits_schemas.text import (
    archive_names,
    encoding_of,
    first_bytes,
    parse_json,
    read_text,
    readable,
)

Batch = tuple[list[pa.ChunkedArray], Place]
Line = tuple[int, list[str]]  # a row's number in its file, and its cells

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_BATCH_ROWS = 100_000
_MAX_TITLE_ROWS = 50
_EXCEL_ROWS = 1_048_576
_TOTALS = ("Total", "Totals", "TOTAL", "Grand Total")
_RULE = re.compile(r"```\w*|[:\s]*---[-:\s]*")  # from a table that was pasted as Markdown


@dataclass(frozen=True)
class Sheet:
    """`batches` can be read once, and has at least one batch, with a column per heading."""

    source: str
    format: str
    header: list[str]
    batches: Iterator[Batch]
    decimal_comma: bool = False
    encoding: str | None = None  # of delimited text


def plain(heading: str) -> str:
    """A heading as our columns are spelt: `Test Condition` is `test_condition`."""
    text = unicodedata.normalize("NFKC", readable(heading)).strip("\ufeff\u200b#:* \t\r\n")
    return re.sub(r"[\s.-]+", "_", text.casefold())


def open_sheets(
    path: Path,
    known: Collection[str],
    *,
    verbatim: Collection[str] = (),
    encoding: str | None = None,
) -> list[Sheet]:
    """The table in a file, or the tables in a workbook. `known` headings locate the header.

    Spaces after a separator are dropped, unless one of the `verbatim` headings is there.
    """
    head = first_bytes(path)
    if head.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        return [_typed(path, "Parquet")]
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return [_typed(path, "Arrow" if head.startswith(b"A") else "Arrow stream")]
    if head.startswith(b"PK\3\4"):
        return _workbook(path, known)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path}: an old or encrypted Excel file; save it as .xlsx or CSV")
    if starts_like_json(head) or path.suffix.lower() in JSON_SUFFIXES:
        return [json_sheet(path, json_values(path))]
    return [_delimited(path, known, verbatim, encoding_of(path, encoding))]


def starts_like_json(head: bytes) -> bool:
    pattern = rb'[\xef\xbb\xbf\xfe\xff\s]*(\{\s*["\'}/]|\[\s*[\[{"\]])'
    return bool(re.match(pattern, head.replace(b"\0", b"")))


def json_values(path: Path) -> list[tuple[int, Any]]:
    """The one value of a JSON file, or those of a JSON Lines file, each with its line."""
    text = read_text(path)
    if not re.match(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{", text):
        return [(1, parse_json(text, path))]
    lines = enumerate(re.split(r"\r\n?|\n", text), start=1)
    return [(n, parse_json(line, path, n)) for n, line in lines if line.strip()]


def json_sheet(path: Path, values: list[tuple[int, Any]]) -> Sheet:
    """Objects as rows: one a line, or in a list, which may stand under the key `prompts`."""
    format, word, only = "JSON Lines", "line", values[0][1] if len(values) == 1 else None
    only = only.get("prompts") if isinstance(only, dict) else only
    if isinstance(only, list):
        format, word, values = "JSON", "item", list(enumerate(only, start=1))
    for n, value in values:
        if not isinstance(value, dict):
            raise InputError(f'{path}, {word} {n}: a row must be an object, like {{"draw": 1}}')
    spellings = {key: plain(key) for key in dict.fromkeys(k for _, row in values for k in row)}
    header = list(dict.fromkeys(spellings.values()))

    def lines() -> Iterator[Line]:
        for n, value in values:
            row = {spellings[key]: _json_cell(cell) for key, cell in value.items()}
            if len(row) < len(value):
                raise InputError(f"{path}, {word} {n}: two keys differ only in their spelling")
            yield n, [row.get(name, "") for name in header]

    return Sheet(str(path), format, header, _text_batches(lines(), header, f"{path}, {word}"))


def _json_cell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "" if value is None else text if text.isascii() else readable(text)


def _text_batches(
    lines: Iterable[Line], header: list[str], where: str, cure: str = ""
) -> Iterator[Batch]:
    """Drop empty rows and repeats of the header, and turn the rest into columns."""
    width, total = len(header), 0
    if width > MAX_COLUMNS:
        raise InputError(f"{where} 1: tables are limited to {MAX_COLUMNS:,} columns")
    numbers: list[int] = []
    cells: list[str] = []

    def batch() -> Batch:
        at = np.array(numbers)
        columns = [pa.chunked_array([pa.array(cells[i::width], pa.string())]) for i in range(width)]
        return columns, lambda i: f"{where} {at[i]}"

    for number, row in lines:
        joined = "".join(row).strip()
        if not joined or row == header or (joined[0] in "`:-" and _RULE.fullmatch(joined)):
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise InputError(f"{where} {number}: {len(row)} cells under {width} headings{cure}")
            row = (row + [""] * width)[:width]
        numbers.append(number)
        cells += row
        if len(cells) >= _BATCH_ROWS * 8:
            _check_rows(where, total := total + len(numbers))
            yield batch()
            numbers, cells = [], []
    if numbers and cells[-width] in _TOTALS and "" in cells[-width:]:
        raise InputError(f"{where} {numbers[-1]}: a row of totals is no data; remove it")
    if numbers or not total:
        yield batch()


def _check_rows(where: object, n: int) -> None:
    if n > MAX_ROWS:
        raise InputError(f"{where}: a file is limited to {MAX_ROWS:,} rows; split it")


def _header_at(rows: Sequence[list[str]], known: Collection[str]) -> tuple[int, int]:
    """How many of our headings the best row has, and which row that is, the first if tied."""
    squeezed = {name.replace("_", "") for name in known}
    hits = [len(squeezed & {plain(cell).replace("_", "") for cell in row}) for row in rows] or [0]
    return max(hits), hits.index(max(hits))


def _delimited(
    path: Path, known: Collection[str], verbatim: Collection[str], encoding: str
) -> Sheet:
    def lines(separator: str, *, strict: bool) -> Iterator[Line]:
        with path.open(encoding=encoding, errors="strict", newline="") as file:
            text: Iterable[str] = chain([file.readline().removeprefix("\ufeff")], file)
            if not (skip := not strict or {*map(plain, header)}.isdisjoint(verbatim)):
                text = _unpadded("".join(text), separator, header)
            reader = csv.reader(text, delimiter=separator, skipinitialspace=skip, strict=strict)
            last = 0
            try:
                for row in reader:
                    yield last + 1, row
                    last = reader.line_num
            except (csv.Error, UnicodeError) as error:
                if strict:
                    raise InputError(
                        f"{path}, line {last + 1}: not readable as CSV ({error}); a cell that "
                        "starts with a quote must end with one, and have those inside doubled"
                    ) from None

    tops = {s: list(islice(lines(s, strict=False), _MAX_TITLE_ROWS)) for s in ",;\t|"}
    found = {s: _header_at([row for _, row in top], known) for s, top in tops.items()}
    separator = max(found, key=lambda s: found[s][0])
    if not tops[separator]:
        raise InputError(f"{path}: no row of headings can be found")
    start, header = tops[separator][found[separator][1]]
    body = (line for line in lines(separator, strict=True) if line[0] > start)
    cure = f"; put quotes around values that contain {separator!r}"
    batches = (
        ([pc.replace_substring_regex(c, f"^'({FORMULA_START})", r"\1") for c in columns], place)
        for columns, place in _text_batches(body, header, f"{path}, line", cure)
    )
    return Sheet(
        str(path),
        "TSV" if separator == "\t" else "CSV",
        header,
        batches,
        separator != ",",
        encoding,
    )


def _unpadded(text: str, separator: str, header: list[str]) -> Iterable[str]:
    """Where the header has a space after each separator, that one space belongs to no cell."""
    mark, quoted = re.escape(separator), '"[^"]*(?:""[^"]*)*"'
    padded = re.search(f'"?{mark} "?'.join(map(re.escape, header[:3])), text)
    # Otherwise spaces go only from before quotes without which the cell would fall apart.
    pad = ' +(?=")| ?' if padded else f' +(?="[^"\r\n]*{mark}[^"\r\n]*"(?:{mark}|\r?$))|'
    return io.StringIO(re.sub(f"(?m)(?:({mark})(?:{pad})|^)({quoted})?", r"\1\2", text), newline="")


def _workbook(path: Path, known: Collection[str]) -> list[Sheet]:
    """Every sheet that has two of our headings in a row, or failing that the likeliest."""
    if "xl/workbook.xml" not in archive_names(path, MAX_WORKBOOK_BYTES):
        raise InputError(
            f"{path}: a zip archive, but no .xlsx workbook; unpack it, or save it as .xlsx or CSV"
        )
    import openpyxl

    def guarded(items: Iterator[Any]) -> Iterator[Any]:
        try:
            while True:
                with warnings.catch_warnings(action="ignore"):  # of styles, which we do not read
                    some = list(islice(items, 1000))
                if not some:
                    return
                yield from some
        except Exception as error:  # openpyxl raises whatever its parsers do
            raise InputError(f"{path}: not a readable Excel workbook ({error})") from None

    def pages() -> Iterator[Any]:
        content = io.BytesIO(path.read_bytes())
        yield from openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets

    def lines(page: Any) -> Iterator[Line]:
        page.reset_dimensions()  # some writers state them wrongly
        for number, row in enumerate(islice(page.iter_rows(values_only=True), _EXCEL_ROWS), 1):
            if row:
                yield number, ["" if cell is None else str(cell) for cell in row]

    found = []
    for page in guarded(pages()):
        rows = guarded(lines(page))
        if top := list(islice(rows, _MAX_TITLE_ROWS)):
            hits, at = _header_at([row for _, row in top], known)
            source, header = f"{path}, sheet {page.title}", top[at][1]
            while header and not header[-1]:
                header.pop()
            batches = _text_batches(chain(top[at + 1 :], rows), header, f"{source}, row")
            found.append((hits, Sheet(source, "Excel", header, batches)))
    if not found:
        raise InputError(f"{path}: the workbook is empty")
    return [sheet for hits, sheet in found if hits > 1] or [max(found, key=lambda f: f[0])[1]]


def _typed(path: Path, format: str) -> Sheet:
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
            _check_rows(path, done := done + len(batch))

    items = read()
    schema = next(items)
    return Sheet(str(path), format, schema.names, batches())


def _parquet(path: Path) -> Iterator[Any]:
    with path.open("rb") as source, pq.ParquetFile(source) as file:
        about = file.metadata
        _check_rows(path, about.num_rows)
        groups = map(about.row_group, range(about.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_BINARY_BYTES:
            raise InputError(f"{path}: it unpacks to more than {MAX_BINARY_BYTES / 1e9:g} GB")
        yield from _validated(file.schema_arrow, file.iter_batches(_BATCH_ROWS))


def _arrow(path: Path, has_footer: bool) -> Iterator[Any]:
    with pa.memory_map(bytes(path)) as source:  # so that a damaged length allocates nothing
        file = pa.ipc.open_file(source) if has_footer else pa.ipc.open_stream(source)
        parts = map(file.get_batch, range(file.num_record_batches)) if has_footer else file
        yield from _validated(file.schema, parts)


def _validated(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    yield pa.schema(zip(schema.names, schema.types, strict=True))
    for batch in batches:
        batch.validate(full=True)
        yield from (batch.slice(i, _BATCH_ROWS) for i in range(0, len(batch), _BATCH_ROWS))
