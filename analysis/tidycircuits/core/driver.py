"""The one driver under all verbs: from groups of rows to a frame in the result vocabulary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from tidycircuits.core.frames import check_level
from tidycircuits.core.groups import Group, groups
from tidycircuits.core.result import VOCABULARY, Result, Undefined
from tidycircuits.stats.arrays import TIE
from tidycircuits_schemas.errors import InputError

Compute = Callable[[Group], Iterable[Result]]
Columns = Mapping[str, Any]  # the name and the Polars type of each

LEAST_P = 1e-300  # stands for any p-value below it, which a float would soon hold as 0
_IN_UNITS_OF_THE_MEASURE = ("estimate", "std_error", "conf_low", "conf_high", "statistic")


def per_group(
    rows: pl.DataFrame,
    keys: Sequence[str],
    compute: Compute,
    defaults: Result,
    *,
    terms: Sequence[str] = (),
    inner: Columns | None = None,
    extra: Columns | None = None,
    noise: float = TIE,
) -> pl.DataFrame:
    """The rows that `compute` makes of each group of `keys`.

    defaults   what a row says unless it says otherwise, such as its `conf_level` and `unit`
    terms      if a whole group is `Undefined`, each of these gets a row with the reason
    inner      the verb's own columns that tell a group's rows apart, which stand before `term`
    extra      its other columns, which stand last
    noise      a number smaller than this is left over from rounding, and becomes 0

    A key keeps its values even if the verb has a column of that name, but for a `term` that the
    verb needs to tell a group's rows apart. A key `method` is a circuit's, so it is called
    `discovery`. A number that is not finite becomes null.
    """
    if defaults.conf_level is not None:
        check_level(defaults.conf_level)
    own = {**(inner or {}), **(extra or {})}
    key_types = {_key_name(name): rows.schema[name] for name in keys}
    schema = dict(key_types)
    for name, dtype in {**(inner or {}), **VOCABULARY, **(extra or {})}.items():
        schema.setdefault(name, dtype)
    if taken := (key_types.keys() & VOCABULARY.keys()) - {"term"}:
        raise InputError(f"results have a column {min(taken)!r} of their own; rename yours")

    cells = []
    for group in groups(rows, keys):
        key = {_key_name(name): value for name, value in group.key.items()}
        results = _rows_of(group, compute, terms)
        if len({row.term for row in results}) > 1:
            key.pop("term", None)
        for row in results:
            if undeclared := row.columns.keys() - own.keys():
                raise KeyError(f"the verb has not declared the column {min(undeclared)!r}")
            values = _stated(defaults) | _stated(row) | key
            cells.append([values.get(name) for name in schema])
    frame = pl.DataFrame(cells, pl.Schema(schema), orient="row")
    return _without_noise(frame, [name for name in extra or {} if name not in key_types], noise)


def _key_name(column: str) -> str:
    return "discovery" if column == "method" else column


def _rows_of(group: Group, compute: Compute, terms: Sequence[str]) -> list[Result]:
    try:
        with np.errstate(all="ignore"):
            return list(compute(group))
    except Undefined as undefined:
        row = undefined.row
        return [Result(term=term, n=row.n, reason=row.reason) for term in terms] or [row]


def _stated(row: Result) -> dict[str, object]:
    values = {name: getattr(row, name) for name in VOCABULARY} | dict(row.columns)
    return {name: value for name, value in values.items() if value is not None}


def _is_p_value(column: str) -> bool:
    return column.startswith("p_") or column.endswith("_p_value")


def _without_noise(frame: pl.DataFrame, extra: Sequence[str], noise: float) -> pl.DataFrame:
    floats = [name for name, dtype in frame.schema.items() if dtype == pl.Float64]
    frame = frame.with_columns(pl.when(pl.col(name).is_finite()).then(name) for name in floats)
    measures = [name for name in extra if name in floats and not _is_p_value(name)]
    return frame.with_columns(
        pl.col("p_value").clip(LEAST_P, 1),
        *(
            pl.when(pl.col(name).abs() <= noise).then(0.0).otherwise(name).alias(name)
            for name in (*_IN_UNITS_OF_THE_MEASURE, *measures)
        ),
    )
