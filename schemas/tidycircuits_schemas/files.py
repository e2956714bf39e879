"""Reading a user's table, saved as CSV or Parquet, into one of our schemas."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from charset_normalizer import from_path

from tidycircuits_schemas.cells import FORMULA_START, convert
from tidycircuits_schemas.checks import Place, check_rows
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import TEXT, Column, Table

MAX_TEXT_BYTES = 500_000_000
_MAX_TITLE_ROWS = 50


@dataclass(frozen=True)
class UserTable:
    table: Table
    rows: pa.Table
    place: Place
    ignored: list[str]  # the file's columns that the table does not have


def read_text(path: Path) -> str:
    if _size(path) > MAX_TEXT_BYTES:
        raise InputError(f"{path}: text files are limited to 500 MB; save it as Parquet")
    match = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise InputError(f"{path}: not a text file; save it as UTF-8 (a table as CSV or Parquet)")
    return str(match)


def read_table(
    path: Path, candidates: Sequence[Table], fill: Mapping[str, str] | None = None
) -> UserTable:
    """Read and check `path` as whichever of `candidates` its columns show it to be.

    `fill` gives the value of columns that the file lacks.
    """
    if not _size(path):
        raise InputError(f"{path}: the file is empty")
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"
    raw, place, decimal_comma = _parquet(path) if is_parquet else _csv(path, candidates)
    names = [_plain(name) for name in raw.column_names]
    table = _recognise(names, candidates, path)
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}: two columns are named {repeated[0]!r}")

    found = dict(zip(names, raw.columns, strict=True))
    found.pop("", None)
    extra = [name for name in found if name not in table.names]
    own = [Column(name, TEXT, "", nullable=True) for name in extra if table.has_user_columns]
    columns: dict[str, pa.ChunkedArray] = {}
    for column in (*table.columns, *own):
        name, given = column.name, (fill or {}).get(column.name)
        stand_in = pa.chunked_array([pa.repeat(pa.scalar(given, TEXT), len(raw))])
        stand_in = convert(stand_in, column, lambda _: "the command line")
        if name == "test_draw":
            stand_in = columns["draw"]
        if name in found:
            values = convert(found[name], column, place, decimal_comma=decimal_comma)
            if given is not None and pc.any(pc.not_equal(values, stand_in)).as_py():
                raise InputError(f"{path}: its {name} column disagrees with --{name} {given}")
            columns[name] = pc.coalesce(values, stand_in) if values.null_count else values
        elif column.nullable or name == "test_draw" or not stand_in.null_count:
            columns[name] = stand_in
        else:
            cure = "; add it, or pass --model" if name == "model" else ""
            raise InputError(f"{path}: a table of {table.name} needs a column {name!r}{cure}")
    rows = pa.table(columns)
    check_rows(table, rows, place)
    return UserTable(table, rows, place, [] if own else extra)


def _size(path: Path) -> int:
    if not path.is_file():
        raise InputError(f"{path}: {'a folder, not a file' if path.is_dir() else 'no such file'}")
    return path.stat().st_size


def _plain(header: str) -> str:
    return re.sub(r"[\s-]+", "_", header.strip().lower())


def _recognise(names: Sequence[str], candidates: Sequence[Table], path: Path) -> Table:
    """A lone candidate is taken as it is, so that the error can name the column it lacks."""
    fitting = [table for table in candidates if set(table.signature) <= set(names)]
    if len(candidates) == 1 or fitting:
        return max(fitting or candidates, key=lambda t: len(set(t.names) & set(names)))
    needs = "; ".join(f"{table.name}: {', '.join(table.signature)}" for table in candidates)
    raise InputError(
        f"{path}: cannot tell which table has the columns {', '.join(names)[:200]}; "
        f"name it with --table, or add the columns that mark one ({needs})"
    )


def _parquet(path: Path) -> tuple[pa.Table, Place, bool]:
    try:
        rows = pq.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error})") from None
    return rows, lambda i: f"{path}, row {i + 1}", False


def _csv(path: Path, candidates: Sequence[Table]) -> tuple[pa.Table, Place, bool]:
    text = read_text(path)
    try:
        separator, header_at = _find_header(text, candidates)
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        header = next(islice(reader, header_at, None), [])
        lines, body = [], []
        for cells in reader:
            if not any(map(str.strip, cells)) or cells == header:
                continue
            if any(map(str.strip, cells[len(header) :])):
                raise InputError(
                    f"{path}, line {reader.line_num}: {len(cells)} cells under {len(header)} "
                    f"headings; put quotes around values that contain {separator!r}"
                )
            lines.append(reader.line_num)
            body.append(cells + [""] * (len(header) - len(cells)))
    except csv.Error as error:
        raise InputError(f"{path}: not a readable CSV file ({error})") from None
    columns = [
        pc.replace_substring_regex(
            pa.array([cells[i] for cells in body], TEXT), f"^'({FORMULA_START})", r"\1"
        )
        for i in range(len(header))
    ]
    return pa.table(columns, header), lambda i: f"{path}, line {lines[i]}", separator != ","


def _find_header(text: str, candidates: Sequence[Table]) -> tuple[str, int]:
    """The separator and the row under which most of our column names appear, the first if tied."""
    known = {name for table in candidates for name in table.names}
    best = (0, ",", 0)
    for separator in ",;\t|":
        head = io.StringIO(text[:100_000], newline="")
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        for i, cells in enumerate(islice(reader, _MAX_TITLE_ROWS)):
            if (hits := len(known.intersection(map(_plain, cells)))) > best[0]:
                best = (hits, separator, i)
    return best[1:]
