"""Finding the header and the rows in a file, whichever kind of file its first bytes show it to be.

Rows come in batches, so that a table of millions never lies in memory as text.
"""

from collections.abc import Collection
from pathlib import Path

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.columnar import columnar_sheet
from tidycircuits_schemas.reading.delimited import delimited_sheet
from tidycircuits_schemas.reading.records import (
    JSON_SUFFIXES,
    json_sheet,
    json_values,
    starts_like_json,
)
from tidycircuits_schemas.reading.rows import Sheet, plain
from tidycircuits_schemas.reading.text import encoding_of, first_bytes
from tidycircuits_schemas.reading.workbook import workbook_sheets

__all__ = ["Sheet", "open_sheets", "plain"]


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
        return [columnar_sheet(path, "Parquet")]
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return [columnar_sheet(path, "Arrow" if head.startswith(b"A") else "Arrow stream")]
    if head.startswith(b"PK\3\4"):
        return workbook_sheets(path, known)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path}: an old or encrypted Excel file; save it as .xlsx or CSV")
    if starts_like_json(head) or path.suffix.lower() in JSON_SUFFIXES:
        return [json_sheet(path, json_values(path))]
    return [delimited_sheet(path, known, verbatim, encoding_of(path, encoding))]
