"""Checks of a verb's arguments, and small operations on frames that many verbs need."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.frames import ArrowStream, arrow_table, is_frame
from tidycircuits_schemas.tables import CIRCUITS, CONDITIONS, METRICS, MODELS

Frame = pl.DataFrame | pl.LazyFrame | ArrowStream  # the last is of pandas or Arrow
Names = str | Sequence[str] | None

_MAX_RESAMPLES = 1_000_000
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_DECLARED = {
    name: dtype
    for table in (CIRCUITS, CONDITIONS, METRICS, MODELS)
    for name, dtype in pl.Schema(table.schema).items()
}


def names(value: Names) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def as_lazy(data: Frame) -> pl.LazyFrame:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy()
    if not is_frame(data):
        raise InputError(
            f"expected a frame of Polars, pandas or Arrow, not {type(data).__name__}; pass a table "
            "such as store.edges"
        )
    rows = pl.DataFrame(arrow_table(data, "the frame"))
    return rows.cast(pl.Schema(_types_lost(rows))).lazy()


def _types_lost(rows: pl.DataFrame) -> dict[str, pl.DataType]:
    """pandas holds whole numbers with gaps as floats, and an empty column without a type."""
    lost = {}
    for name, declared in _DECLARED.items():
        column = rows.get_column(name, default=None)
        if column is None or column.dtype == declared:
            continue
        is_whole = column.dtype.is_float() and (column == column.round()).all()
        if not column.count() or (declared == pl.Int64 and is_whole and column.has_nulls()):
            lost[name] = declared
    return lost


def require(data: Frame, keys: Iterable[str] = (), finite: Iterable[str] = ()) -> pl.DataFrame:
    """`data` in memory, once it has these columns, with numbers in the `finite` ones."""
    rows = as_lazy(data).collect()
    finite = list(finite)
    for column in (*keys, *finite):
        if column not in rows.columns:
            raise InputError(f"the table has no column {column!r}; {suggest(column, rows.columns)}")
    for column in finite:
        values = rows[column]
        if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
            raise InputError(f"the column {column!r} must hold numbers, not {values.dtype}")
        not_finite = (~values.cast(pl.Float64).is_finite()).arg_true()
        if len(not_finite):
            first = not_finite[0]
            raise InputError(f"row {first + 1}: {column} is {values[first]}; use null")
    return rows


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"the {name} {value!r} is unknown; {suggest(value, choices)}")


def check_resamples(n: int) -> None:
    if not 1 < n <= _MAX_RESAMPLES:
        raise InputError(f"{n} resamples were asked for; choose from 2 to {_MAX_RESAMPLES:,}")


def check_level(conf_level: float) -> None:
    if not 0 < conf_level < 1:
        raise InputError(f"conf_level is {conf_level}, but must be a fraction such as 0.95")


def varying(rows: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    """The columns that are not constant. Most key columns are, and need not be hashed."""
    return [c for c in columns if len(rows) and rows[c].ne_missing(rows[c].head(1)).any()]


def natural(value: Any) -> tuple[Any, ...]:
    """A sort key: nulls first, 2 before 10, and pythia-70m before pythia-160m before pythia-1b."""
    if not isinstance(value, str):
        return (value is not None, value)
    if _NUMBER.fullmatch(value):
        return (True, "", float(value), value)
    stem, _, size = value.rpartition("-")
    scale = {"m": 1e6, "b": 1e9}.get(size[-1:].lower())
    if scale and size[:-1].replace(".", "", 1).isdecimal():
        return (True, stem, float(size[:-1]) * scale)
    return (True, value, 0.0)


def key_columns(rows: pl.DataFrame) -> list[str]:
    """The columns that name a result's group, which stand before `term`."""
    keys = rows.columns[: rows.columns.index("term")] if "term" in rows.columns else []
    return [name for name in keys if name != "verdict"]


def window(keys: Sequence[str]) -> pl.Expr:
    """One value per group of `keys`, for `over` and `rle_id`. No keys make one group."""
    return pl.struct(keys) if keys else pl.repeat(0, pl.len())


def each_with(left: pl.DataFrame, right: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Every pair of rows that agree in `keys`; with no keys, every pair."""
    return left.join(right, keys, nulls_equal=True) if keys else left.join(right, how="cross")
