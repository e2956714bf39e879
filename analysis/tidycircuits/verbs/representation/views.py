"""Which measured rows a verb looks at, and which of them belong together."""

from collections.abc import Iterable, Sequence

import polars as pl

from tidycircuits.core.frames import RESULT, Frame, Names, check_choice, names, require, varying
from tidycircuits.core.groups import REPLICATES, SETTINGS
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import SPLITS

# In these tables `condition` and `draw` are the prompts', so a circuit's condition is `found_on`.
INSIDE = (*SETTINGS[1:], *REPLICATES, "sharing", "found_on")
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
    rows = data.lazy() if isinstance(data, pl.LazyFrame) else require(data).lazy()
    if "test_condition" in rows.collect_schema():
        rows = rows.drop("draw" if "test_draw" in rows.collect_schema() else [], strict=False)
        rows = rows.rename(_RENAMED, strict=False)
    chosen = {name: value for name, value in chosen.items() if value is not None}
    have = require(rows.collect_schema().to_frame(), ["condition", *needed, *chosen]).columns
    defaults = {"draw": 1, "kind": "full", "split": split}
    rows = rows.with_columns(**{n: pl.lit(v) for n, v in defaults.items() if n not in have})
    chosen |= {"split": split} | ({"kind": kind} if kind else {})
    return rows.filter(
        pl.col(name).is_in(value) if isinstance(value, list | tuple) else pl.col(name).eq(value)
        for name, value in chosen.items()
    )


def row_keys(
    rows: pl.DataFrame, by: Names, *inner: str, units: Sequence[str] = ("draw", "prompt")
) -> list[str]:
    """The model, whatever tells circuits apart, `by`, and those of `inner` that the frame has."""
    have = require(rows, names(by)).schema
    for name in names(by):
        kind = have[name]
        if (
            name in units
            or name in RESULT
            or kind.is_float()
            or kind.is_nested()
            or kind == pl.Boolean
        ):
            raise InputError(f"by cannot be {name}: results are estimated from it, or over it")
    apart = varying(rows, [name for name in INSIDE if name in have])
    keys = ["model", *apart, *(name for name in names(by) if name not in inner), *inner]
    return [name for name in dict.fromkeys(keys) if name in have]


def first_draw(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("draw") == pl.col("draw").min())
