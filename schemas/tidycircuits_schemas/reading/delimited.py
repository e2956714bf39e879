"""Text with commas, semicolons, tabs or bars between its cells."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.cells import FORMULA_START
from tidycircuits_schemas.reading.limits import MAX_COLUMNS
from tidycircuits_schemas.reading.rows import (
    MAX_TITLE_ROWS,
    TOTALS,
    Batch,
    Line,
    Sheet,
    check_row_count,
    header_at,
    plain,
    text_batches,
)

_BLOCK_CHARACTERS = 4_000_000


def delimited_sheet(
    path: Path, known: Collection[str], verbatim: Collection[str], encoding: str
) -> Sheet:
    tops = {separator: _top(path, encoding, separator) for separator in ",;\t|"}
    found = {s: header_at([row for _, row in top], known) for s, top in tops.items()}
    separator = max(found, key=lambda s: found[s][0])
    if not tops[separator]:
        raise InputError(f"{path}: no row of headings can be found")
    header_end, header = tops[separator][found[separator][1]]
    keeps_spaces = not {*map(plain, header)}.isdisjoint(verbatim)

    def batches() -> Iterator[Batch]:
        with path.open(encoding=encoding, newline="") as file:
            above, done, block = "".join(islice(file, header_end)), header_end, list[str]()
            while not keeps_spaces and (block := file.readlines(_BLOCK_CHARACTERS)):
                if (columns := _simple(block, separator, header)) is None:
                    break
                yield columns, partial(_line, path, done + 1)
                check_row_count(path, done := done + len(block))
            text: Iterable[str] = chain(block, file)
            if keeps_spaces:
                text = _unpadded("".join(text), separator, header, above)
            lines = _lines(text, path, done, separator, keeps_spaces)
            cure = f"; put quotes around values that contain {separator!r}"
            for columns, place in text_batches(lines, header, f"{path}, line", cure):
                bare = [
                    pc.replace_substring_regex(c, f"^'({FORMULA_START})", r"\1") for c in columns
                ]
                yield bare, place

    format = "TSV" if separator == "\t" else "CSV"
    return Sheet(str(path), format, header, batches(), separator != ",", encoding)


def _top(path: Path, encoding: str, separator: str) -> list[Line]:
    """The rows among which the header may be, each with its last line."""
    rows = []
    with path.open(encoding=encoding, newline="") as file, suppress(csv.Error):
        text = chain([file.readline().removeprefix("\ufeff")], file)
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        for row in islice(reader, MAX_TITLE_ROWS):
            rows.append((reader.line_num, row))
    return rows


def _line(path: Path, first: int, row: int) -> str:
    return f"{path}, line {first + row}"


def _simple(block: list[str], separator: str, header: list[str]) -> list[pa.ChunkedArray] | None:
    """A long block's columns, split by Arrow, if no row is quoted, ragged or other than data."""
    text, names = "".join(block), list(map(str, range(len(header))))
    if len(text) < _BLOCK_CHARACTERS / 40 or len(names) > MAX_COLUMNS or '"' in text or "'" in text:
        return None
    try:
        rows = arrow_csv.read_csv(
            pa.BufferReader(text.encode()),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(delimiter=separator),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).combine_chunks()
    except pa.ArrowInvalid:
        return None
    firsts = {cell.strip() for cell in rows[0].unique().to_pylist()}
    odd = any(cell[:1] in "`:-" or cell in (header[0].strip(), *TOTALS) for cell in firsts)
    blank_end = sum(1 for _ in takewhile(str.isspace, reversed(block)))
    return None if odd or len(rows) + blank_end != len(block) else list(rows.columns)


def _lines(
    text: Iterable[str], path: Path, above: int, separator: str, keeps_spaces: bool
) -> Iterator[Line]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=not keeps_spaces, strict=True)
    number = above + 1
    try:
        for row in reader:
            yield number, row
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: not readable as CSV ({error}); a cell that starts with a "
            "quote must end with one, and have those inside doubled"
        ) from None


def _unpadded(text: str, separator: str, header: list[str], above: str) -> Iterable[str]:
    """Where the header has a space after each separator, that one space belongs to no cell."""
    mark, quoted = re.escape(separator), '"[^"]*(?:""[^"]*)*"'
    padded = re.search(f'"?{mark} "?'.join(map(re.escape, header[:3])), above)
    # Otherwise spaces go only from before quotes without which the cell would fall apart.
    pad = ' +(?=")| ?' if padded else f' +(?="[^"\r\n]*{mark}[^"\r\n]*"(?:{mark}|\r?$))|'
    return io.StringIO(re.sub(f"(?m)(?:({mark})(?:{pad})|^)({quoted})?", r"\1\2", text), newline="")
