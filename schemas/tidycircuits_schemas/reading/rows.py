"""What all kinds of table file share: finding the header, and turning lines into batches."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_COLUMNS, MAX_ROWS
from tidycircuits_schemas.reading.text import readable
from tidycircuits_schemas.tables.checks import Place

Batch = tuple[list[pa.ChunkedArray], Place]
Line = tuple[int, list[str]]  # a row's number in its file, and its cells
BATCH_ROWS = 100_000
MAX_TITLE_ROWS = 50
TOTALS = ("Total", "Totals", "TOTAL", "Grand Total")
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


def header_at(rows: Sequence[list[str]], known: Collection[str]) -> tuple[int, int]:
    """How many of our headings the best row has, and which row that is, the first if tied."""
    squeezed = {name.replace("_", "") for name in known}
    hits = [len(squeezed & {plain(cell).replace("_", "") for cell in row}) for row in rows] or [0]
    return max(hits), hits.index(max(hits))


def text_batches(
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
        if len(cells) >= BATCH_ROWS * 8:
            check_row_count(where, total := total + len(numbers))
            yield batch()
            numbers, cells = [], []
    if numbers and cells[-width] in TOTALS and "" in cells[-width:]:
        raise InputError(f"{where} {numbers[-1]}: a row of totals is no data; remove it")
    if numbers or not total:
        yield batch()


def check_row_count(where: object, n: int) -> None:
    if n > MAX_ROWS:
        raise InputError(f"{where}: a file is limited to {MAX_ROWS:,} rows; split it")
