"""Excel workbooks."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_WORKBOOK_BYTES
from tidycircuits_schemas.reading.sheets import (
    MAX_TITLE_ROWS,
    Line,
    Sheet,
    SheetHints,
    find_header,
    text_batches,
)
from tidycircuits_schemas.reading.text import archive_names

T = TypeVar("T")

_EXCEL_ROWS = 1_048_576


def workbook_sheets(path: Path, hints: SheetHints) -> list[Sheet]:
    """Every sheet that has two of our headings in a row, or failing that the likeliest."""
    if "xl/workbook.xml" not in archive_names(path, MAX_WORKBOOK_BYTES):
        raise InputError(
            f"{path}: a zip archive, but no .xlsx workbook; unpack it, or save it as .xlsx or CSV"
        )
    sheets = []
    n_known = []
    for worksheet in _guarded(_worksheets(path), path):
        lines = _guarded(_lines(worksheet), path)
        top = list(islice(lines, MAX_TITLE_ROWS))
        if not top:
            continue
        header_row = find_header(top, hints.headings)
        _, header = top[header_row.position]
        while header and not header[-1]:
            header.pop()
        source = f"{path}, sheet {worksheet.title}"
        below = chain(top[header_row.position + 1 :], lines)
        sheets.append(Sheet(source, "Excel", header, text_batches(below, header, f"{source}, row")))
        n_known.append(header_row.n_known)
    if not sheets:
        raise InputError(f"{path}: the workbook is empty")
    tables = [sheet for sheet, n in zip(sheets, n_known, strict=True) if n >= 2]
    first, *more = tables or [sheets[n_known.index(max(n_known))]]
    read = {sheet.source for sheet in (first, *more)}
    others = [sheet.source for sheet in sheets if sheet.source not in read]
    return [replace(first, passed_over=others), *more]


def refuse_old_workbook(path: Path, hints: SheetHints) -> list[Sheet]:
    raise InputError(f"{path}: an old or encrypted Excel file; save it as .xlsx or CSV")


def _worksheets(path: Path) -> Iterator[Any]:
    import openpyxl

    content = io.BytesIO(path.read_bytes())
    yield from openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets


def _lines(worksheet: Any) -> Iterator[Line]:
    worksheet.reset_dimensions()  # some writers state them wrongly
    rows = islice(worksheet.iter_rows(values_only=True), _EXCEL_ROWS)
    for number, row in enumerate(rows, start=1):
        if row:
            yield number, ["" if cell is None else str(cell) for cell in row]


def _guarded(items: Iterator[T], path: Path) -> Iterator[T]:
    """What openpyxl reads lazily, with its errors as ours, and without its warnings of styles."""
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                some = list(islice(items, 1000))
        except Exception as error:  # openpyxl raises whatever its parsers do
            raise InputError(f"{path}: not a readable Excel workbook ({error})") from None
        if not some:
            return
        yield from some
