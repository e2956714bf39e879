"""What makes the rows of a table valid, wherever they come from."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_schemas.errors import InputError, first_few, suggest
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED
from tidycircuits_schemas.tables import REAL, Column, Table

Place = Callable[[int], str]  # from a row's index to where the user finds it: "a.csv, line 7"


def describe(row: Mapping[str, Any]) -> str:
    """A key in words, without its null parts."""
    return ", ".join(f"{name} {value}" for name, value in row.items() if value is not None)


def check_rows(table: Table, rows: pa.Table, place: Place) -> None:
    """Raise an `InputError` at the first fault."""
    check_values(table, rows, place)
    check_key(table, rows, place)


def check_values(table: Table, rows: pa.Table, place: Place) -> None:
    """All that can be checked one row at a time."""

    def refuse(bad: pa.ChunkedArray, cause: Callable[[dict[str, Any]], str]) -> None:
        if (i := pc.index(bad, True).as_py()) >= 0:
            raise InputError(f"{place(i)}: {cause(rows.slice(i, 1).to_pylist()[0])}")

    if "kind" in table.names:
        for name in ("condition", "draw"):
            cause = f"a discovered circuit needs a {name}; fill in that column, or pass --{name}"
            lacking = pc.and_(pc.equal(rows["kind"], "discovered"), rows[name].is_null())
            refuse(lacking, cause.format_map)
    for column in table.columns:
        _check_column(column, rows[column.name], place)
    if table.name == "metrics":
        for metric in METRIC_NAMED.values():
            if metric.is_bounded:  # KL is not held to its floor, which rounding can cross
                low, high = metric.limits
                outside = pc.or_(pc.less(rows["value"], low), pc.greater(rows["value"], high))
                cause = f"{{metric}} is {{value}}, but must be a fraction from {low} to {high}"
                refuse(pc.and_(pc.equal(rows["metric"], metric.name), outside), cause.format_map)
    if table.name == "prompts":
        _check_twins(rows, place)


def _check_column(column: Column, values: pa.ChunkedArray, place: Place) -> None:
    def refuse(bad: pa.ChunkedArray, cause: Callable[[Any], str]) -> None:
        if (i := pc.index(bad, True).as_py()) >= 0:
            raise InputError(f"{place(i)}: {column.name} {cause(values[i].as_py())}")

    if not column.nullable:
        refuse(values.is_null(), lambda _: "is empty")
    if column.type == REAL:
        refuse(pc.invert(pc.is_finite(values)), lambda v: f"is {'NaN' if v != v else 'infinite'}")
    if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        numbers = pc.list_flatten(values).cast(pa.float32())
        if (i := pc.index(pc.is_finite(numbers).fill_null(False), False).as_py()) >= 0:
            row = pc.list_parent_indices(values)[i].as_py()
            raise InputError(f"{place(row)}: {column.name} holds NaN, infinity or a gap")
    if column.choices:
        refuse(
            pc.and_(values.is_valid(), pc.invert(pc.is_in(values, pa.array(column.choices)))),
            lambda v: f"{v!r} is unknown; {suggest(v, column.choices)}",
        )
    if column.low is not None:
        refuse(pc.less(values, column.low), lambda v: f"is {v}, below {column.low}")
    if column.high is not None:
        refuse(pc.greater(values, column.high), lambda v: f"is {v}, above {column.high}")


def _check_twins(rows: pa.Table, place: Place) -> None:
    clean, corrupt = (pc.list_value_length(rows[twin]).to_numpy() for twin in ("clean", "corrupt"))
    if len(unequal := np.flatnonzero(clean != corrupt).tolist()):
        named = first_few([f"{place(i)} has {clean[i]} and {corrupt[i]}" for i in unequal], 5)
        raise InputError(
            f"clean and corrupt prompts must have equal length in tokens: {'; '.join(named)}"
        )
    if not clean.all():
        raise InputError(f"{place(int(clean.argmin()))}: the prompt has no tokens")
    for twin in ("clean", "corrupt"):
        ids = rows[twin].combine_chunks()
        if (i := pc.index(pc.less(ids.flatten().fill_null(-1), 0), True).as_py()) >= 0:
            row = ids.value_parent_indices()[i].as_py()
            raise InputError(f"{place(row)}: {twin} holds a missing or negative token id")


def check_key(table: Table, rows: pa.Table, place: Place) -> None:
    keys = rows.select(table.key)
    numbered = keys.append_column("_row", pa.array(np.arange(len(rows))))
    groups = numbered.group_by(table.key).aggregate([("_row", "min"), ("_row", "max")])
    repeated = groups.filter(pc.field("_row_min") != pc.field("_row_max")).sort_by("_row_min")
    if len(repeated):
        first, last = repeated["_row_min"][0].as_py(), repeated["_row_max"][0].as_py()
        key = describe(keys.slice(first, 1).to_pylist()[0])
        raise InputError(f"{place(last)}: duplicate key ({key}), also at {place(first)}")
