"""The one path from a user's file to typed columns. A caller only declares its columns.

    sheets_of      tells the file's format, and finds its header
    read_batches   matches headings to a declared table's columns, converts the cells, checks them
    concatenate    joins batches, and checks their key

`read_table` takes the three steps at once.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_schemas.errors import InputError, UnknownFile, argument_or_flag, option, suggest
from tidycircuits_schemas.reading.cells import AS_SAVED, convert
from tidycircuits_schemas.reading.columnar import arrow_sheets, arrow_stream_sheets, parquet_sheets
from tidycircuits_schemas.reading.delimited import delimited_sheets
from tidycircuits_schemas.reading.given import GivenTable
from tidycircuits_schemas.reading.records import JSON_SUFFIXES, json_sheets, starts_like_json
from tidycircuits_schemas.reading.sheets import Sheet, SheetHints, plain
from tidycircuits_schemas.reading.text import first_bytes, readable
from tidycircuits_schemas.reading.workbook import refuse_old_workbook, workbook_sheets
from tidycircuits_schemas.tables import TEXT, Column, Table
from tidycircuits_schemas.tables.checks import Locate, check_key, check_values

TableSource = Path | GivenTable


class TableFormat(NamedTuple):
    open: Callable[[Path, SheetHints], list[Sheet]]
    has_first_bytes: Callable[[bytes], bool]
    suffixes: tuple[str, ...] = ()  # that name the format whatever the first bytes are


# A file has the first format that fits it.
TABLE_FORMATS = (
    TableFormat(parquet_sheets, lambda head: head.startswith(b"PAR1"), (".parquet",)),
    TableFormat(arrow_sheets, lambda head: head.startswith(b"ARROW1")),
    TableFormat(arrow_stream_sheets, lambda head: head.startswith(b"\xff\xff\xff\xff")),
    TableFormat(workbook_sheets, lambda head: head.startswith(b"PK\3\4")),
    TableFormat(refuse_old_workbook, lambda head: head.startswith(b"\xd0\xcf\x11\xe0")),
    TableFormat(json_sheets, starts_like_json, JSON_SUFFIXES),
    TableFormat(delimited_sheets, lambda head: True),
)

# Other tools' headings for the columns of a store's tables.
_ALIASES = {
    "src": ("source", "from", "sender"),
    "dst": ("dest", "destination", "target", "to", "receiver"),
    "kept": ("in_graph", "in_circuit", "selected"),
}


@dataclass(frozen=True, kw_only=True)
class OpenTable(Table):
    """A table of the user's own design, such as a task file, whose undeclared columns are kept."""

    key: tuple[str, ...] = ()
    signature: tuple[str, ...] = ()
    # For a column, the headings that may stand for it; the first that a file has is taken.
    spellings: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class UserTable:
    table: Table
    rows: pa.Table  # every declared column, under our name for it
    place: Locate
    ignored: list[str]  # the file's columns that the table does not have
    headings: Mapping[str, str] = field(default_factory=dict)  # the file's, for each of our columns
    # Of an `OpenTable`, the undeclared columns as they were saved.
    others: pa.Table = field(default_factory=lambda: pa.table({}))

    @property
    def absent(self) -> tuple[str, ...]:
        """The table's columns that the file does not have."""
        return tuple(name for name in self.table.names if name not in self.headings)


def read_table(
    path: TableSource,
    candidates: Sequence[Table],
    fill: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> UserTable:
    """Read and check `path` as whichever of `candidates` its columns show it to be.

    `fill` gives the value of columns that the file lacks, and `columns` the file's own names for
    ours.
    """
    sheet, *more = sheets_of(path, candidates, columns or {})
    if more:
        raise InputError(
            f"{sheet.source} and {more[0].source} both hold such a table; keep only one"
        )
    return concatenate(list(read_batches(sheet, candidates, fill or {}, columns or {})))


def sheets_of(
    path: TableSource,
    candidates: Sequence[Table],
    columns: Mapping[str, str],
    encoding: str | None = None,
) -> list[Sheet]:
    """The table in a file, or the tables in a workbook."""
    if isinstance(path, GivenTable):
        return [path.sheet()]
    headings = {plain(heading) for heading in columns.values()}
    verbatim = set[str]()
    for table in candidates:
        for column in table.columns:
            spellings = _spellings(table, column.name)
            headings.update(spellings, _ALIASES.get(column.name, ()))
            if column.verbatim and column.name in columns:
                verbatim.add(plain(columns[column.name]))
            elif column.verbatim:
                verbatim.update(spellings)

    head = first_bytes(path)
    format = next(
        format
        for format in TABLE_FORMATS
        if format.has_first_bytes(head) or path.suffix.lower() in format.suffixes
    )
    return format.open(path, SheetHints(headings, verbatim, encoding))


def read_batches(
    sheet: Sheet, candidates: Sequence[Table], fill: Mapping[str, str], columns: Mapping[str, str]
) -> Iterator[UserTable]:
    """A sheet's rows, a batch at a time, checked in all but their key."""
    if _has_only_accuracy(sheet, candidates, fill, columns):
        fill = {"metric": "accuracy", **fill}
        columns = {"value": "accuracy", **columns}
    table = _recognise(sheet, candidates, fill, columns)
    _check_distinct(sheet, sheet.headings)
    headings = _match_headings(sheet, table, columns)
    undeclared = _undeclared(sheet, table, headings)
    _check_distinct(sheet, list(undeclared.values()))

    wanted = list(table.columns)
    ignored = []
    for heading, name in undeclared.items():
        if table.has_user_columns:
            wanted.append(Column(name, TEXT, "", nullable=True))
            headings[name] = heading
        else:
            ignored.append(name)
    kept_as_saved = list(undeclared) if isinstance(table, OpenTable) else []
    defaults = {column.name: given_value(column, fill.get(column.name)) for column in wanted}
    _check_required(sheet, table, headings, defaults, list(undeclared.values()))

    for cells, place in sheet.batches:
        saved = dict(zip(sheet.headings, cells, strict=True))
        n_rows = len(cells[0]) if cells else 0
        typed: dict[str, pa.ChunkedArray] = {}
        for column in wanted:
            name = column.name
            default = defaults[name]
            if name == "test_draw" and "draw" in typed:  # by default, a circuit's own
                default = typed["draw"]
            if name not in headings:
                typed[name] = _repeated(default, n_rows)
                continue
            values = convert(saved[headings[name]], column, place, sheet.decimal_comma)
            if name in fill and pc.any(pc.not_equal(values, default)).as_py():
                raise InputError(
                    f"{sheet.source}: its {name} column disagrees with {option(name, fill[name])}"
                )
            if values.null_count and column.type != AS_SAVED:
                values = pc.coalesce(values, default)
            typed[name] = values
        is_delimited = sheet.encoding is not None
        rows = pa.table(_without_na(typed) if is_delimited else typed)
        check_values(table, rows, place)
        others = pa.table({heading: saved[heading] for heading in kept_as_saved})
        yield UserTable(table, rows, place, ignored, headings, others)


def concatenate(parts: Sequence[UserTable]) -> UserTable:
    """Rows of one table as a whole, in which no key may repeat."""
    first = parts[0]
    rows = pa.concat_tables([part.rows for part in parts], promote_options="default")
    places = [part.place for part in parts]
    starts = [0, *accumulate(len(part.rows) for part in parts[:-1])]

    def place(row: int) -> str:
        i = bisect_right(starts, row) - 1
        return places[i](row - starts[i])

    if first.table.key:
        check_key(first.table, rows, place)
    others = pa.concat_tables([part.others for part in parts])
    return replace(first, rows=rows, place=place, others=others)


def given_value(column: Column, text: str | None, source: str | None = None) -> pa.Scalar:
    """One value for a whole column, which without `text` is its default."""
    if text is None:
        return pa.scalar(column.default, column.type)
    where = source or argument_or_flag("the arguments", "the command line")
    return convert(pa.chunked_array([[readable(text)]], TEXT), column, lambda _: where)[0]


def _repeated(default: pa.Scalar | pa.ChunkedArray, n_rows: int) -> pa.ChunkedArray:
    if isinstance(default, pa.Scalar):
        return pa.chunked_array([pa.repeat(default, n_rows)])
    return default


def _spellings(table: Table, name: str) -> Sequence[str]:
    if isinstance(table, OpenTable):
        return table.spellings.get(name, [name])
    return [name]


def _match_headings(sheet: Sheet, table: Table, columns: Mapping[str, str]) -> dict[str, str]:
    """For each column of `table` that the sheet has, the heading that it stands under.

    The user's choice comes first, then the declared spellings, and then an alias if there is only
    one. No heading stands for two columns.
    """
    names = table.names
    chosen = {plain(heading): name for name, heading in columns.items() if name in names}
    matched = {name: heading for heading, name in chosen.items() if heading in sheet.headings}
    for name in names:
        if name in matched:
            continue
        free = [heading for heading in sheet.headings if heading not in matched.values()]
        declared = [spelling for spelling in _spellings(table, name) if spelling in free]
        aliases = (name.replace("_", ""), *_ALIASES.get(name, ()))
        alike = [heading for heading in free if heading in aliases]
        if declared:
            matched[name] = declared[0]
        elif len(alike) == 1 and not isinstance(table, OpenTable):
            matched[name] = alike[0]
    return {name: matched[name] for name in names if name in matched}


def _undeclared(sheet: Sheet, table: Table, headings: Mapping[str, str]) -> dict[str, str]:
    """Each heading that stands for no column, with a name for it that no declared column has."""
    return {
        heading: f"{heading}_unmapped" if heading in table.names else heading
        for heading in sheet.headings
        if heading and heading not in headings.values()
    }


def _check_distinct(sheet: Sheet, names: list[str]) -> None:
    for name in names:
        if name and names.count(name) > 1:
            raise InputError(f"{sheet.source}: two columns are named {name!r}")


def _check_required(
    sheet: Sheet,
    table: Table,
    present: Collection[str],
    defaults: Mapping[str, pa.Scalar],
    undeclared: list[str],
) -> None:
    for column in table.columns:
        name = column.name
        has_default = defaults[name].is_valid or name == "test_draw"
        if name in present or column.nullable or has_default:
            continue
        cure = ""
        if name == "model":
            cure = f"; add it, or pass {option('model')}"
        elif undeclared:
            cure = f"; {suggest(name, undeclared)}"
        raise InputError(
            f"{sheet.source}: a table of {table.name} needs a column {name!r}{cure[:200]}"
        )


def _recognise(
    sheet: Sheet, candidates: Sequence[Table], fill: Collection[str], columns: Mapping[str, str]
) -> Table:
    """A lone candidate is taken as it is, so that the error can name the column it lacks."""
    if len(candidates) == 1:
        return candidates[0]
    if fitting := _fitting(sheet, candidates, fill, columns):
        return max(fitting, key=lambda table: len(_match_headings(sheet, table, columns)))
    renaming = argument_or_flag("`columns={'src': NAME}`", "--column src=NAME")
    raise UnknownFile(
        f"{sheet.source}: cannot tell which table has the columns "
        f"{', '.join(sheet.headings)[:200]!r}. Edges have src and dst, and outcomes "
        "prompt and correct. Metrics have one number a row, not a matrix: condition, draw, "
        "test_condition, and accuracy or else metric and value. Give your own names for them with "
        f"{renaming}, or name the table with {option('table')}"
    )


def _fitting(
    sheet: Sheet, candidates: Sequence[Table], fill: Collection[str], columns: Mapping[str, str]
) -> list[Table]:
    """The candidates of whose signature no column is lacking."""
    return [
        table
        for table in candidates
        if set(table.signature) <= {*_match_headings(sheet, table, columns), *fill}
    ]


def _has_only_accuracy(
    sheet: Sheet, candidates: Sequence[Table], fill: Collection[str], columns: Mapping[str, str]
) -> bool:
    """Whether a column `accuracy` stands for a table of metrics' `metric` and `value`."""
    if "accuracy" not in sheet.headings or all(table.name != "metrics" for table in candidates):
        return False
    has_test_condition = "test_condition" in columns or any(
        heading in ("test_condition", "testcondition") for heading in sheet.headings
    )
    return has_test_condition and not _fitting(sheet, candidates, fill, columns)


def _without_na(columns: dict[str, pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    """R writes NA for the labels that a circuit lacks. Elsewhere it may be a label."""
    if "kind" not in columns or "variant" not in columns:
        return columns
    has_no_condition = pc.is_in(columns["kind"], pa.array(["full", "core"]))
    cleaned = dict(columns)
    for name, may_lack in (("variant", True), ("selection", True), ("condition", has_no_condition)):
        if name in columns:
            is_lacking = pc.and_(pc.equal(columns[name], "NA"), may_lack)
            cleaned[name] = pc.if_else(is_lacking, None, columns[name])
    return cleaned
