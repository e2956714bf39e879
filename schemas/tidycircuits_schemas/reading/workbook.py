"""Excel workbooks."""

import io
import warnings
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_WORKBOOK_BYTES
from tidycircuits_schemas.reading.rows import MAX_TITLE_ROWS, Line, Sheet, header_at, text_batches
from tidycircuits_schemas.reading.text import archive_names

_EXCEL_ROWS = 1_048_576


def workbook_sheets(path: Path, known: Collection[str]) -> list[Sheet]:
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
        if top := list(islice(rows, MAX_TITLE_ROWS)):
            hits, at = header_at([row for _, row in top], known)
            source, header = f"{path}, sheet {page.title}", top[at][1]
            while header and not header[-1]:
                header.pop()
            batches = text_batches(chain(top[at + 1 :], rows), header, f"{source}, row")
            found.append((hits, Sheet(source, "Excel", header, batches)))
    if not found:
        raise InputError(f"{path}: the workbook is empty")
    return [sheet for hits, sheet in found if hits > 1] or [max(found, key=lambda f: f[0])[1]]
