"""Which measured rows a verb looks at, and which of them belong together."""

from collections.abc import Iterable, Sequence

import polars as pl

from tidycircuits.core.frames import Frame, Names, as_lazy, check_choice, names, require
from tidycircuits.core.groups import (
    REPLICATES,
    SETTINGS,
    Grouping,
    group_keys,
    wherever_they_vary,
)
from tidycircuits.core.result import VOCABULARY
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.tables import SPLITS

# The columns that say inside which of a model's circuits something was measured. In these tables
# `condition` and `draw` are the prompts', so a circuit's condition is `found_on`.
CIRCUIT_COLUMNS = (
    *(name for name in SETTINGS if name != "model"),
    *REPLICATES,
    "sharing",
    "found_on",
)
OF_MEASUREMENTS = Grouping(settings=wherever_they_vary(CIRCUIT_COLUMNS))

_RENAMED = {
    "method": "discovery",
    "condition": "found_on",
    "test_condition": "condition",
    "test_draw": "draw",
    "test_split": "split",
}


def observed(
    data: Frame, needed: Iterable[str], *, kind: str | None, split: str, **chosen: object
) -> pl.LazyFrame:
    """The rows of one `kind` of circuit and one `split`, named from the prompts' side.

    A frame without circuit columns is taken to be of the full model, and one without draws to be
    a single draw. Each of `chosen` that is not None selects the rows with that value, or values.
    """
    check_choice("split", split, SPLITS)
    rows = as_lazy(data)
    if "test_condition" in rows.collect_schema():
        if "test_draw" in rows.collect_schema():
            rows = rows.drop("draw", strict=False)
        rows = rows.rename(_RENAMED, strict=False)

    wanted = {name: value for name, value in chosen.items() if value is not None}
    present = require(rows.collect_schema().to_frame(), ["condition", *needed, *wanted]).columns
    for name, default in {"draw": 1, "kind": "full", "split": split}.items():
        if name not in present:
            rows = rows.with_columns(pl.lit(default).alias(name))
    wanted["split"] = split
    if kind:
        wanted["kind"] = kind
    return rows.filter(
        pl.col(name).is_in(value) if isinstance(value, list | tuple) else pl.col(name).eq(value)
        for name, value in wanted.items()
    )


def measurement_keys(
    rows: pl.DataFrame, by: Names, *last: str, units: Sequence[str] = ("draw", "prompt")
) -> list[str]:
    """The `group_keys` of measurements, followed by those of `last` that the frame has.

    `by` can name neither one of the `units`, nor a column that holds what was measured.
    """
    schema = require(rows, names(by)).schema
    for name in names(by):
        dtype = schema[name]
        is_measured = dtype.is_float() or dtype.is_nested() or dtype == pl.Boolean
        if name in units or name in VOCABULARY or is_measured:
            raise InputError(
                f"{option('by')} cannot be {name}: results are estimated from it, or over it"
            )
    asked = [name for name in names(by) if name not in last]
    asked += [name for name in last if name in schema]
    keys = group_keys(asked, rows, grouping=OF_MEASUREMENTS)
    if "model" in schema:  # even if no row names one, since the wide tables are joined on it
        return list(dict.fromkeys(["model", *keys]))
    return keys


def first_draw(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("draw") == pl.col("draw").min())
