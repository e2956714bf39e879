"""What the general verbs share: from any frame to one sample per group, and back to a result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, Literal

import numpy as np
import polars as pl

from tidycircuits.frames import (
    RESULT,
    Frame,
    Names,
    Row,
    check_level,
    groups,
    key_types,
    names,
    natural,
    require,
    result,
)
from tidycircuits.inference.resampling import Floats
from tidycircuits_schemas.errors import InputError

Alternative = Literal["two-sided", "greater", "less"]
Compute = Callable[[pl.DataFrame], Iterable[Row]]
CONTRAST = {"level": pl.String, "reference": pl.String}
MAX_RESAMPLES = 1_000_000


class Undefined(Exception):
    """A statistic cannot be computed, for the reason given."""


def need(holds: object, reason: str) -> None:
    if not holds:
        raise Undefined(reason)


def attempt(compute: Callable[..., Row], *arguments: Any) -> Row:
    """A result row, or one that holds only the reason why there is none."""
    try:
        with np.errstate(all="ignore"):
            return compute(*arguments)
    except Undefined as reason:
        return {"reason": str(reason)}


def check_resamples(n: int) -> None:
    if not 1 < n <= MAX_RESAMPLES:
        raise InputError(f"{n} resamples were asked for; choose from 2 to {MAX_RESAMPLES:,}")


def apply(
    data: Frame,
    compute: Compute,
    *,
    values: Sequence[str],
    labels: Iterable[str | None] = (),
    unit: Names,
    by: Names,
    constants: Row,
    inner: Mapping[str, Any] | None = None,
    extra: Mapping[str, Any] | None = None,
    complete: bool = True,
) -> pl.DataFrame:
    """Call `compute` on each `by` group, in which rows that share a `unit` are averaged first.

    It gets the `values` as floats, sorted so that the order of the rows cannot matter, and if
    `complete` without rows that have a null. `inner` are key columns that its own rows add.
    """
    check_level(constants["conf_level"])
    by, units = names(by), names(unit)
    kept = list(dict.fromkeys([*filter(None, labels), *units]))
    kept = [name for name in kept if name not in values]
    rows = require(data, [*by, *kept], values).with_columns(pl.col(values).cast(pl.Float64))
    if taken := set(by) & {*RESULT, *(inner or {}), *(extra or {})} - {"term", "method"}:
        raise InputError(f"results have a column {min(taken)!r} of their own; rename yours")
    constants = {"unit": " and ".join(units) or "row"} | constants

    def renamed(key: Mapping[str, Any]) -> Row:
        return {"discovery" if name == "method" else name: value for name, value in key.items()}

    def terms() -> Iterator[Row]:
        for key, part in groups(rows, by):
            part = part.select(*kept, *dict.fromkeys(values))
            part = part.drop_nulls() if complete else part.drop_nulls(kept)
            part = (part.group_by(kept).mean() if units and kept else part).sort(part.columns)
            found = compute(part) if len(part) else [{"n": 0, "reason": "every value is missing"}]
            yield from (constants | renamed(key) | row for row in found)

    return result(terms(), renamed(key_types(rows, by)) | dict(inner or {}), extra)


def single(compute: Callable[[pl.DataFrame], Row]) -> Compute:
    return lambda part: [attempt(compute, part)]


def contrasts(
    group: str,
    levels: Sequence[Any] | None,
    compute: Callable[[pl.DataFrame, pl.DataFrame], Row],
) -> Compute:
    """Call `compute` on the rows of two `levels` of `group`, or by default of every two levels."""
    if levels is not None and len(levels) != 2:
        raise InputError(f"levels must be two values of {group}: one, and its reference")

    def each(part: pl.DataFrame) -> Iterator[Row]:
        present = [str(level) for level in sorted(part[group].unique(), key=natural)]
        labelled = pl.Series([str(level) for level in part[group]])
        pairs = [tuple(map(str, levels))] if levels else list(combinations(present, 2))
        for level, reference in pairs:
            row = {"reason": f"{group} has only the levels {', '.join(present)}"}
            if {level, reference} <= set(present):
                row = attempt(compute, *(part.filter(labelled == x) for x in (level, reference)))
            yield {"level": level, "reference": reference} | row
        if not pairs:
            yield {"reason": f"{group} has only one level"}

    return each


def differences(first: pl.DataFrame, second: pl.DataFrame, value: str, pair: str) -> Floats:
    """First minus second for each `pair` that both have, with its repeats averaged."""
    a, b = (part.group_by(pair).agg(pl.col(value).mean()) for part in (first, second))
    both = a.join(b, pair).sort(pair)
    need(len(both), f"no {pair} has both levels")
    return (both[:, 1] - both[:, 2]).to_numpy()
