"""What a table file of any format comes to: a header, and batches of cells as they were saved.

Rows come in batches, so that a table of millions never lies in memory as Python strings.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_COLUMNS, MAX_ROWS
from tidycircuits_schemas.reading.text import readable
from tidycircuits_schemas.tables.checks import Locate

Batch = tuple[list[pa.ChunkedArray], Locate]  # a column per heading, and where each row is
Line = tuple[int, list[str]]  # a row's number in its file, and its cells

BATCH_ROWS = 100_000
MAX_TITLE_ROWS = 50
TOTALS = ("Total", "Totals", "TOTAL", "Grand Total")
# A table that was pasted as Markdown has a fence around it, or a rule under its header.
MARKDOWN_STARTS = "`:-"
_MARKDOWN = re.compile(r"```\w*|[:\s]*---[-:\s]*")
_TYPICAL_WIDTH = 8  # a batch of text has as many cells as BATCH_ROWS rows of this width


@dataclass(frozen=True)
class Sheet:
    """`batches` can be read once, and has at least one batch."""

    source: str
    format: str
    header: list[str]
    batches: Iterator[Batch]
    decimal_comma: bool = False
    encoding: str | None = None  # of delimited text
    passed_over: Sequence[str] = ()  # of a workbook's first table: the sheets that hold none

    @cached_property
    def headings(self) -> list[str]:
        """The header in its plain spelling."""
        return [plain(heading) for heading in self.header]


class SheetHints(NamedTuple):
    """What a format may need to know to find the table in a file."""

    headings: Collection[str]  # any that the table may have, by which the header is found
    verbatim: Collection[str]  # if one of these is there, spaces after a separator are kept
    encoding: str | None  # of delimited text, if the user names it


class HeaderRow(NamedTuple):
    position: int
    n_known: int  # of its headings


def plain(heading: str) -> str:
    """A heading as our columns are spelt: `Test Condition` is `test_condition`."""
    text = unicodedata.normalize("NFKC", readable(heading)).strip("\ufeff\u200b#:* \t\r\n")
    return re.sub(r"[\s.-]+", "_", text.casefold())


def find_header(lines: Sequence[Line], known: Collection[str]) -> HeaderRow:
    """The first of the rows with the most `known` headings."""
    squeezed = {name.replace("_", "") for name in known}
    best = HeaderRow(position=0, n_known=0)
    for position, (_, cells) in enumerate(lines):
        n_known = len(squeezed & {plain(cell).replace("_", "") for cell in cells})
        if n_known > best.n_known:
            best = HeaderRow(position, n_known)
    return best


def text_batches(
    lines: Iterable[Line], header: list[str], where: str, cure: str = ""
) -> Iterator[Batch]:
    """Drop empty rows and repeats of the header, and turn the rest into columns.

    `where` comes before a row's number, and `cure` after the error of a row that is too long.
    """
    width = len(header)
    if width > MAX_COLUMNS:
        raise InputError(f"{where} 1: tables are limited to {MAX_COLUMNS:,} columns")
    n_done = 0
    numbers: list[int] = []
    cells: list[str] = []  # row after row
    for number, row in lines:
        joined = "".join(row).strip()
        if not joined or row == header:
            continue
        if joined[0] in MARKDOWN_STARTS and _MARKDOWN.fullmatch(joined):
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise InputError(f"{where} {number}: {len(row)} cells under {width} headings{cure}")
            row = (row + [""] * width)[:width]
        numbers.append(number)
        cells += row
        if len(cells) >= BATCH_ROWS * _TYPICAL_WIDTH:
            n_done += len(numbers)
            check_row_count(where, n_done)
            yield _batch(cells, width, numbers, where)
            numbers = []
            cells = []
    last_row = cells[-width:]
    if last_row and last_row[0] in TOTALS and "" in last_row:
        raise InputError(f"{where} {numbers[-1]}: a row of totals is no data; remove it")
    if numbers or not n_done:
        yield _batch(cells, width, numbers, where)


def _batch(cells: list[str], width: int, numbers: list[int], where: str) -> Batch:
    columns = [pa.chunked_array([pa.array(cells[i::width], pa.string())]) for i in range(width)]
    compact_numbers = np.array(numbers)
    return columns, lambda row: f"{where} {compact_numbers[row]}"


def numbered_from(first: int, where: str) -> Locate:
    """The places of rows that follow each other without a gap."""
    return lambda row: f"{where} {first + row}"


def check_row_count(where: object, n: int) -> None:
    if n > MAX_ROWS:
        raise InputError(f"{where}: a file is limited to {MAX_ROWS:,} rows; split it")
