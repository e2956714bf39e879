"""What every verb does with its input and its output: one check, one grouping, one vocabulary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.store.circuits import Row as Row

Frame = pl.DataFrame | pl.LazyFrame
Names = str | Sequence[str] | None

RESULT = pl.Schema(
    {
        "term": pl.String,
        "n": pl.Int64,
        "estimate": pl.Float64,
        "std_error": pl.Float64,
        "conf_low": pl.Float64,
        "conf_high": pl.Float64,
        "conf_level": pl.Float64,
        "statistic": pl.Float64,
        "p_value": pl.Float64,
        "method": pl.String,
        "unit": pl.String,
        "reason": pl.String,
    }
)
NOISE = 1e-12  # of a measure whose size is about 1, less than this is left over from rounding
LEAST_P = 1e-300  # stands for any p-value below it, which a float would soon hold as 0
_IN_UNITS_OF_THE_MEASURE = ("estimate", "std_error", "conf_low", "conf_high", "statistic")


def names(value: Names) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def require(data: Frame, keys: Iterable[str] = (), finite: Iterable[str] = ()) -> pl.DataFrame:
    """`data` in memory, once it has these columns, with numbers in the `finite` ones."""
    if not isinstance(data, pl.DataFrame | pl.LazyFrame):
        raise InputError(
            f"expected a Polars frame, not {type(data).__name__}; pass a table such as "
            "store.edges, or convert with pl.from_pandas"
        )
    rows, finite = data.lazy().collect(), list(finite)
    for column in (*keys, *finite):
        if column not in rows.columns:
            raise InputError(f"the table has no column {column!r}; {suggest(column, rows.columns)}")
    for column in finite:
        if not (rows[column].dtype.is_numeric() or rows[column].dtype in (pl.Boolean, pl.Null)):
            raise InputError(f"the column {column!r} must hold numbers, not {rows[column].dtype}")
        if len(bad := (~rows[column].cast(pl.Float64).is_finite()).arg_true()):
            raise InputError(f"row {bad[0] + 1}: {column} is {rows[column][bad[0]]}; use null")
    return rows


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"the {name} {value!r} is unknown; {suggest(value, choices)}")


def check_level(conf_level: float) -> None:
    if not 0 < conf_level < 1:
        raise InputError(f"conf_level is {conf_level}, but must be a fraction such as 0.95")


def varying(rows: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    """The columns that are not constant. Most key columns are, and need not be hashed."""
    return [c for c in columns if len(rows) and rows[c].ne_missing(rows[c].head(1)).any()]


def natural(value: Any) -> tuple[Any, ...]:
    """A sort key: nulls first, and pythia-70m before pythia-160m before pythia-1b."""
    if not isinstance(value, str):
        return (value is not None, value)
    stem, _, size = value.rpartition("-")
    scale = {"m": 1e6, "b": 1e9}.get(size[-1:].lower())
    if scale and size[:-1].replace(".", "", 1).isdecimal():
        return (True, stem, float(size[:-1]) * scale)
    return (True, value, 0.0)


def result(
    rows: Iterable[Row],
    keys: Mapping[str, Any],
    extra: Mapping[str, Any] | None = None,
    noise: float = NOISE,
) -> pl.DataFrame:
    """Rows in the result vocabulary, after their `keys` columns and before any `extra` ones.

    A number that could not be computed becomes null, and one smaller than `noise` becomes 0.
    """
    schema = pl.Schema({**keys, **RESULT, **(extra or {})})
    frame = pl.DataFrame([[row.get(name) for name in schema] for row in rows], schema, orient="row")
    floats = [name for name, dtype in schema.items() if dtype == pl.Float64]
    frame = frame.with_columns(pl.when(pl.col(name).is_finite()).then(name) for name in floats)
    extra_floats = [name for name in extra or {} if name in floats and not name.startswith("p_")]
    return frame.with_columns(
        pl.col("p_value").clip(LEAST_P, 1),
        *(
            pl.when(pl.col(name).abs() <= noise).then(0.0).otherwise(name).alias(name)
            for name in (*_IN_UNITS_OF_THE_MEASURE, *extra_floats)
        ),
    )


def key_types(rows: pl.DataFrame, by: Sequence[str]) -> dict[str, Any]:
    return {name: rows.schema[name] for name in by}


def per_group(
    rows: pl.DataFrame,
    keys: Sequence[str],
    compute: Callable[[pl.DataFrame], Iterable[Row]],
    conf_level: float,
    inner: Mapping[str, Any] | None = None,
    extra: Mapping[str, Any] | None = None,
) -> pl.DataFrame:
    """The result rows that `compute` makes of each group. `inner` are key columns that it adds."""
    from tidycircuits.core.groups import groups

    check_level(conf_level)
    found = (
        key | {"conf_level": conf_level} | row
        for key, part in groups(rows, keys)
        for row in compute(part)
    )
    return result(found, key_types(rows, keys) | dict(inner or {}), extra)


def reasons(notes: Mapping[str, object], first: str | None = None) -> str | None:
    """The notes that hold, after any `first` reason, as one."""
    return "; ".join(filter(None, [first, *filter(notes.get, notes)])) or None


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
