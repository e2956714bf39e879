"""Reading a user's table into one of our schemas."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_schemas.errors import InputError, UnknownFile, suggest
from tidycircuits_schemas.reading.cells import convert
from tidycircuits_schemas.reading.sheets import Sheet, open_sheets, plain
from tidycircuits_schemas.reading.text import read_text, readable
from tidycircuits_schemas.tables import TEXT, Column, Table
from tidycircuits_schemas.tables.checks import Place, check_key, check_values

__all__ = [
    "UserTable",
    "concatenate",
    "given_value",
    "read_batches",
    "read_cells",
    "read_table",
    "read_text",
    "sheets_of",
]

_ALIASES = {
    "src": ("source", "from", "sender"),
    "dst": ("dest", "destination", "target", "to", "receiver"),
    "kept": ("in_graph", "in_circuit", "selected"),
}


@dataclass(frozen=True)
class UserTable:
    table: Table
    rows: pa.Table
    place: Place
    ignored: list[str]  # the file's columns that the table does not have
    absent: tuple[str, ...] = ()  # the table's columns that the file does not have


def read_table(
    path: Path,
    candidates: Sequence[Table],
    fill: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> UserTable:
    """Read and check `path` as whichever of `candidates` its columns show it to be.

    `fill` gives the value of columns that the file lacks, and `columns` the file's own names for
    ours.
    """
    sheet = _only(sheets_of(path, candidates, columns or {}))
    return concatenate(list(read_batches(sheet, candidates, fill or {}, columns or {})))


def read_cells(path: Path, names: Collection[str]) -> tuple[pa.Table, Place]:
    """A table as it was saved, spaces included, under plain headings; `names` locate those."""
    sheet = _only(open_sheets(path, names, verbatim=names))
    headings = _distinct(sheet, [plain(heading) for heading in sheet.header])
    parts, places = [], []
    for cells, place in sheet.batches:
        parts.append(pa.table({n: c for n, c in zip(headings, cells, strict=True) if n}))
        places.append(place)
    return pa.concat_tables(parts), _joined(places, parts)


def sheets_of(
    path: Path, candidates: Sequence[Table], columns: Mapping[str, str], encoding: str | None = None
) -> list[Sheet]:
    ours = {name for table in candidates for name in table.names}
    aliases = {alias for name in ours for alias in _ALIASES.get(name, ())}
    verbatim = {c.name for table in candidates for c in table.columns if c.verbatim}
    return open_sheets(
        path,
        ours | aliases | {*map(plain, columns.values())},
        verbatim={plain(columns.get(name, name)) for name in verbatim},
        encoding=encoding,
    )


def read_batches(
    sheet: Sheet, candidates: Sequence[Table], fill: Mapping[str, str], columns: Mapping[str, str]
) -> Iterator[UserTable]:
    """A sheet's rows, a batch at a time, checked in all but their key."""
    if _has_only_accuracy(sheet, candidates, fill, columns):
        fill, columns = {"metric": "accuracy", **fill}, {"value": "accuracy", **columns}
    table = _recognise(sheet, candidates, fill, columns)
    names = _distinct(sheet, _our_names(sheet, table, columns))
    extra = [name for name in names if name and name not in table.names]
    own = [Column(name, TEXT, "", nullable=True) for name in extra if table.has_user_columns]
    given = {c.name: given_value(c, fill.get(c.name)) for c in (*table.columns, *own)}
    for column in table.columns:
        name = column.name
        if not (name in (*names, "test_draw") or column.nullable or given[name].is_valid):
            cure = "; add it, or pass --model" if name == "model" else ""
            cure = cure or (f"; {suggest(name, extra)}" if extra else "")
            raise InputError(
                f"{sheet.source}: a table of {table.name} needs a column {name!r}{cure[:200]}"
            )

    absent = tuple(name for name in table.names if name not in names)
    for cells, place in sheet.batches:
        found, done = dict(zip(names, cells, strict=True)), dict[str, pa.ChunkedArray]()
        for column in (*table.columns, *own):
            name = column.name
            stand_in = done["draw"] if name == "test_draw" and "draw" in done else given[name]
            if name not in found:
                repeat = isinstance(stand_in, pa.Scalar)
                n = len(cells[0]) if cells else 0
                done[name] = pa.chunked_array([pa.repeat(stand_in, n)]) if repeat else stand_in
                continue
            values = convert(found[name], column, place, decimal_comma=sheet.decimal_comma)
            if name in fill and pc.any(pc.not_equal(values, stand_in)).as_py():
                raise InputError(
                    f"{sheet.source}: its {name} column disagrees with --{name} {fill[name]}"
                )
            done[name] = pc.coalesce(values, stand_in) if values.null_count else values
        rows = pa.table(_without_na(done) if sheet.encoding else done)
        check_values(table, rows, place)
        yield UserTable(table, rows, place, [] if own else extra, absent)


def given_value(column: Column, text: str | None, source: str = "the command line") -> pa.Scalar:
    """One value for a whole column, which without `text` is its default."""
    if text is None:
        return pa.scalar(column.default, column.type)
    return convert(pa.chunked_array([[readable(text)]], TEXT), column, lambda _: source)[0]


def concatenate(parts: Sequence[UserTable]) -> UserTable:
    """Rows of one table as a whole, in which no key may repeat."""
    rows = pa.concat_tables([part.rows for part in parts], promote_options="default")
    place = _joined([part.place for part in parts], [part.rows for part in parts])
    check_key(parts[0].table, rows, place)
    return replace(parts[0], rows=rows, place=place)


def _joined(places: Sequence[Place], parts: Sequence[pa.Table]) -> Place:
    starts = [0, *accumulate(map(len, parts))]

    def place(row: int) -> str:
        i = bisect_right(starts, row, hi=len(places)) - 1
        return places[i](row - starts[i])

    return place


def _only(sheets: list[Sheet]) -> Sheet:
    if len(sheets) > 1:
        raise InputError(
            f"{sheets[0].source} and {sheets[1].source} both hold such a table; keep only one"
        )
    return sheets[0]


def _distinct(sheet: Sheet, names: list[str]) -> list[str]:
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{sheet.source}: two columns are named {repeated[0]!r}")
    return names


def _our_names(sheet: Sheet, table: Table, columns: Mapping[str, str]) -> list[str]:
    """The headings, with those that stand for a column of `table` under its name."""
    names = [plain(heading) for heading in sheet.header]
    mapped = {plain(theirs): ours for ours, theirs in columns.items() if ours in table.names}
    mapped = {theirs: ours for theirs, ours in mapped.items() if theirs in names}
    displaced = {ours: f"{ours}_unmapped" for ours in mapped.values()}
    names = [(displaced | mapped).get(name, name) for name in names]
    for ours in table.names:
        spellings = (ours.replace("_", ""), *_ALIASES.get(ours, ()))
        if ours not in names and len(alike := [n for n in names if n in spellings]) == 1:
            names[names.index(alike[0])] = ours
    return names


def _fitting(
    sheet: Sheet, candidates: Sequence[Table], fill: Collection[str], columns: Mapping[str, str]
) -> list[Table]:
    return [t for t in candidates if set(t.signature) <= {*_our_names(sheet, t, columns), *fill}]


def _has_only_accuracy(
    sheet: Sheet, candidates: Sequence[Table], fill: Collection[str], columns: Mapping[str, str]
) -> bool:
    """Whether a column `accuracy` stands for a table of metrics' `metric` and `value`."""
    return (
        "accuracy" in (headings := set(map(plain, sheet.header)))
        and (
            "test_condition" in columns
            or not {"test_condition", "testcondition"}.isdisjoint(headings)
        )
        and any(table.name == "metrics" for table in candidates)
        and not _fitting(sheet, candidates, fill, columns)
    )


def _recognise(
    sheet: Sheet, candidates: Sequence[Table], fill: Collection[str], columns: Mapping[str, str]
) -> Table:
    """A lone candidate is taken as it is, so that the error can name the column it lacks."""
    if (fitting := _fitting(sheet, candidates, fill, columns)) or len(candidates) == 1:
        return max(
            fitting or candidates, key=lambda t: len({*t.names} & {*_our_names(sheet, t, columns)})
        )
    raise UnknownFile(
        f"{sheet.source}: cannot tell which table has the columns "
        f"{', '.join(map(plain, sheet.header))[:200]!r}. Edges have src and dst, and outcomes "
        "prompt and correct. Metrics have one number a row, not a matrix: condition, draw, "
        "test_condition, and accuracy or else metric and value. Give your own names for them with "
        "--column src=NAME, or name the table with --table"
    )


def _without_na(columns: dict[str, pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    """R writes NA for the labels that a circuit lacks. Elsewhere it may be a label."""
    if "kind" not in columns or "variant" not in columns:
        return columns
    unconditional = pc.is_in(columns["kind"], pa.array(["full", "core"]))
    return columns | {
        name: pc.if_else(pc.and_(pc.equal(columns[name], "NA"), may_lack), None, columns[name])
        for name, may_lack in (("variant", True), ("selection", True), ("condition", unconditional))
        if name in columns
    }
