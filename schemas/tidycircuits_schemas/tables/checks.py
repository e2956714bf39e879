"""What makes the rows of a table valid, wherever they come from."""

from collections.abc import Callable, Mapping
from itertools import product
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa

from tidycircuits_schemas.errors import InputError, first_few, option, suggest
from tidycircuits_schemas.kinds.circuits import CIRCUIT_KINDS
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED
from tidycircuits_schemas.tables import REAL, Column, Table

Locate = Callable[[int], str]  # from a row's index to where the user finds it: "a.csv, line 7"


def describe(row: Mapping[str, Any]) -> str:
    """A key in words, without its null parts."""
    return ", ".join(f"{name} {value}" for name, value in row.items() if value is not None)


def check_rows(table: Table, rows: pa.Table, place: Locate) -> None:
    """Raise an `InputError` at the first fault."""
    check_values(table, rows, place)
    check_key(table, rows, place)


def check_values(table: Table, rows: pa.Table, place: Locate) -> None:
    """All that can be checked one row at a time."""
    if "kind" in table.names:
        _check_cells(rows, place)
    for column in table.columns:
        _check_column(column, rows[column.name], place)
    if table.name == "metrics":
        _check_metrics(rows, place)
    if table.name == "prompts":
        _check_twins(rows, place)


def _first(flags: pa.Array | pa.ChunkedArray) -> int | None:
    """The index of the first flag that is true."""
    import pyarrow.compute as pc

    index: int = pc.index(flags, True).as_py()
    return None if index < 0 else index


def _check_cells(rows: pa.Table, place: Locate) -> None:
    import pyarrow.compute as pc

    kinds = [kind.name for kind in CIRCUIT_KINDS.values() if kind.needs_cell]
    for kind, name in product(kinds, ("condition", "draw")):
        row = _first(pc.and_(pc.equal(rows["kind"], kind), rows[name].is_null()))
        if row is not None:
            raise InputError(
                f"{place(row)}: a {kind} circuit needs a {name}; fill in that column, or pass "
                f"{option(name)}"
            )


def _check_metrics(rows: pa.Table, place: Locate) -> None:
    import pyarrow.compute as pc

    for metric in METRIC_NAMED.values():
        if not metric.is_bounded:  # KL is not held to its floor, which rounding can cross
            continue
        low, high = metric.limits
        outside = pc.or_(pc.less(rows["value"], low), pc.greater(rows["value"], high))
        row = _first(pc.and_(pc.equal(rows["metric"], metric.name), outside))
        if row is not None:
            raise InputError(
                f"{place(row)}: {metric.name} is {rows['value'][row].as_py()}, but must be a "
                f"fraction from {low} to {high}"
            )


def _check_column(column: Column, values: pa.ChunkedArray, place: Locate) -> None:
    import pyarrow.compute as pc

    def refuse(bad: pa.ChunkedArray, cause: Callable[[Any], str]) -> None:
        row = _first(bad)
        if row is not None:
            raise InputError(f"{place(row)}: {column.name} {cause(values[row].as_py())}")

    if not column.nullable:
        refuse(values.is_null(), lambda _: "is empty")
    if column.type == REAL:
        refuse(pc.invert(pc.is_finite(values)), lambda v: "is NaN" if isnan(v) else "is infinite")
    if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        numbers = pc.list_flatten(values).cast(pa.float32())
        bad_number = _first(pc.invert(pc.is_finite(numbers).fill_null(False)))
        if bad_number is not None:
            row = pc.list_parent_indices(values)[bad_number].as_py()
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


def _check_twins(rows: pa.Table, place: Locate) -> None:
    import pyarrow.compute as pc

    clean, corrupt = (pc.list_value_length(rows[twin]).to_numpy() for twin in ("clean", "corrupt"))
    unequal = np.flatnonzero(clean != corrupt).tolist()
    if unequal:
        named = first_few([f"{place(i)} has {clean[i]} and {corrupt[i]}" for i in unequal], 5)
        raise InputError(
            f"clean and corrupt prompts must have equal length in tokens: {'; '.join(named)}"
        )
    if not clean.all():
        raise InputError(f"{place(int(clean.argmin()))}: the prompt has no tokens")
    for twin in ("clean", "corrupt"):
        ids = rows[twin].combine_chunks()
        bad_token = _first(pc.less(ids.flatten().fill_null(-1), 0))
        if bad_token is not None:
            row = ids.value_parent_indices()[bad_token].as_py()
            raise InputError(f"{place(row)}: {twin} holds a missing or negative token id")


def check_key(table: Table, rows: pa.Table, place: Locate) -> None:
    import pyarrow.compute as pc

    keys = rows.select(table.key)
    numbered = keys.append_column("_row", pa.array(np.arange(len(rows))))
    groups = numbered.group_by(table.key).aggregate([("_row", "min"), ("_row", "max")])
    repeated = groups.filter(pc.field("_row_min") != pc.field("_row_max")).sort_by("_row_min")
    if len(repeated):
        first, last = repeated["_row_min"][0].as_py(), repeated["_row_max"][0].as_py()
        key = describe(keys.slice(first, 1).to_pylist()[0])
        raise InputError(f"{place(last)}: duplicate key ({key}), also at {place(first)}")
