"""Text with commas, semicolons, tabs or bars between its cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.cells import FORMULA_START
from tidycircuits_schemas.reading.limits import MAX_COLUMNS
from tidycircuits_schemas.reading.sheets import (
    MARKDOWN_STARTS,
    MAX_TITLE_ROWS,
    TOTALS,
    Batch,
    Line,
    Sheet,
    SheetHints,
    check_row_count,
    find_header,
    numbered_from,
    plain,
    text_batches,
)
from tidycircuits_schemas.reading.text import decode

_SEPARATORS = ",;\t|"
_SPACE_BETWEEN_QUOTES = '" "'  # R's write.table separates by spaces, and quotes all text
_TOP_LINES = 100 * MAX_TITLE_ROWS  # a cell may hold several
_BLOCK_CHARACTERS = 4_000_000
_SHORT_BLOCK = 1 / 40  # of a full one; the csv module is quick enough for less


@dataclass(frozen=True)
class _Layout:
    path: Path
    encoding: str
    separator: str
    header: list[str]
    header_end: int  # the number of the header's last line
    keeps_spaces: bool
    quotes_text: bool  # as R does, so that NA without quotes is no text


def delimited_sheets(path: Path, hints: SheetHints) -> list[Sheet]:
    layout = _find_layout(path, hints)
    sheet = Sheet(
        source=str(path),
        format="TSV" if layout.separator == "\t" else "CSV",
        header=layout.header,
        batches=_batches(layout),
        decimal_comma=layout.separator not in ", ",
        encoding=layout.encoding,
    )
    return [sheet]


def _find_layout(path: Path, hints: SheetHints) -> _Layout:
    """The separator is the first under which some row has the most headings that we know."""
    encoding = decode(path, hints.encoding).encoding  # the text is let go, and read again in blocks
    with path.open(encoding=encoding, newline="") as file:
        text = [line.removeprefix("\ufeff") for line in islice(file, _TOP_LINES)]
    separators = _SEPARATORS + (" " if text and _SPACE_BETWEEN_QUOTES in text[0] else "")
    tops = {separator: _top_rows(text, separator) for separator in separators}
    headers = {separator: find_header(top, hints.headings) for separator, top in tops.items()}
    separator = max(separators, key=lambda separator: headers[separator].n_known)
    if not tops[separator]:
        raise InputError(f"{path}: no row of headings can be found")
    (header_end, header), *below = tops[separator][headers[separator].position :]
    quotes_text = text[header_end - 1].strip() == separator.join(f'"{cell}"' for cell in header)
    if (quotes_text or separator == "\t") and _has_row_names(header, below):
        header = ["", *header]
    keeps_spaces = any(plain(heading) in hints.verbatim for heading in header)
    return _Layout(path, encoding, separator, header, header_end, keeps_spaces, quotes_text)


def _has_row_names(header: list[str], below: list[Line]) -> bool:
    """R's write.table numbers the rows, and gives those numbers no heading."""
    rows = [row for _, row in below if row]
    return (
        all(len(row) == len(header) + 1 and row[0].isdecimal() for row in rows)
        and any(row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


def _top_rows(text: list[str], separator: str) -> list[Line]:
    """The rows among which the header may be, each with its last line."""
    rows = []
    with suppress(csv.Error):
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        for row in islice(reader, MAX_TITLE_ROWS):
            rows.append((reader.line_num, row))
    return rows


def _batches(layout: _Layout) -> Iterator[Batch]:
    """Arrow splits the blocks while they are simple, and the slower csv module all the rest."""
    where = f"{layout.path}, line"
    with layout.path.open(encoding=layout.encoding, newline="") as file:
        top = "".join(islice(file, layout.header_end))
        lines_read = layout.header_end
        if layout.keeps_spaces:
            rest = _without_padding(file.read(), top, layout)
        else:
            while block := file.readlines(_BLOCK_CHARACTERS):
                columns = _split_simple_block(block, layout)
                if columns is None:
                    break
                yield columns, numbered_from(lines_read + 1, where)
                lines_read += len(block)
                check_row_count(layout.path, lines_read)
            rest = chain(block, file)

        if layout.quotes_text:
            rest = _without_bare_na(rest, layout.separator)
        lines = _split_lines(rest, lines_read, layout)
        cure = f"; put quotes around values that contain {layout.separator!r}"
        for columns, place in text_batches(lines, layout.header, where, cure):
            yield [_without_formula_guard(column) for column in columns], place


def _split_simple_block(block: list[str], layout: _Layout) -> list[pa.ChunkedArray] | None:
    """A long block's columns, if no row is quoted, ragged or other than data."""
    text = "".join(block)
    names = [str(i) for i in range(len(layout.header))]
    if len(text) < _BLOCK_CHARACTERS * _SHORT_BLOCK or len(names) > MAX_COLUMNS:
        return None
    if '"' in text or "'" in text or (layout.quotes_text and "NA" in text):
        return None
    try:
        rows = arrow_csv.read_csv(
            pa.BufferReader(text.encode()),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(delimiter=layout.separator),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).combine_chunks()
    except pa.ArrowInvalid:
        return None

    no_data = ("", layout.header[0].strip(), *TOTALS)
    for first_cell in map(str.strip, rows[0].unique().to_pylist()):
        if first_cell in no_data or first_cell[0] in MARKDOWN_STARTS:
            return None
    # Arrow skips empty lines, after which the rows would have the wrong line numbers.
    n_empty_at_end = len(list(takewhile(str.isspace, reversed(block))))
    if len(rows) + n_empty_at_end != len(block):
        return None
    return list(rows.columns)


def _split_lines(text: Iterable[str], lines_above: int, layout: _Layout) -> Iterator[Line]:
    reader = csv.reader(
        text, delimiter=layout.separator, skipinitialspace=not layout.keeps_spaces, strict=True
    )
    number = lines_above + 1
    try:
        for row in reader:
            yield number, row
            number = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{layout.path}, line {number}: not readable as CSV ({error}); a cell that starts with "
            "a quote must end with one, and have those inside doubled"
        ) from None


def _without_bare_na(lines: Iterable[str], separator: str) -> Iterator[str]:
    """A cell that is NA without quotes becomes empty."""
    ends = re.escape(separator) + "\r\n"
    bare = re.compile(f"(?<![^{ends}])NA(?![^{ends}])")
    is_in_quotes = False
    for line in lines:
        parts = line.split('"')
        if "NA" in line:
            parts[is_in_quotes::2] = [bare.sub('""', part) for part in parts[is_in_quotes::2]]
        is_in_quotes ^= len(parts) % 2 == 0
        yield '"'.join(parts)


def _without_formula_guard(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Our exports put an apostrophe before a cell that a spreadsheet would run."""
    return pc.replace_substring_regex(cells, f"^'({FORMULA_START})", r"\1")


def _without_padding(text: str, top: str, layout: _Layout) -> Iterable[str]:
    """The lines of a file whose spaces count, without those spaces that belong to no cell."""
    if layout.separator == " ":
        return io.StringIO(text, newline="")
    separator = re.escape(layout.separator)
    spaced_header = f'"?{separator} "?'.join(map(re.escape, layout.header[:3]))
    if re.search(spaced_header, top):
        # As in the header, one space follows each separator; before a quote, any number.
        padding = ' +(?=")| ?'
    else:
        # Spaces go only from before quotes without which the cell would fall apart.
        padding = f' +(?="[^"\r\n]*{separator}[^"\r\n]*"(?:{separator}|\r?$))|'
    quoted_cell = '"[^"]*(?:""[^"]*)*"'  # matched whole, so that nothing inside it is changed
    cell_start = f"(?m)(?:({separator})(?:{padding})|^)({quoted_cell})?"
    return io.StringIO(re.sub(cell_start, r"\1\2", text), newline="")
