"""What the general verbs share: from any frame to one sample per group, and back to a result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, Literal

import numpy as np
import polars as pl

from tidycircuits.core.frames import (
    NOISE,
    RESULT,
    Frame,
    Names,
    Row,
    check_level,
    key_types,
    names,
    natural,
    require,
    result,
    varying,
)
from tidycircuits.core.groups import groups
from tidycircuits.core.ranges import range_of
from tidycircuits.stats.arrays import Floats, difference_limits, tied
from tidycircuits.stats.resampling import bounded
from tidycircuits.verbs.general.units import (
    DRAW_KEYS,
    cannot_vary_with,
    draw_codes,
    first_rows,
    shared_draws,
    varying_within,
)
from tidycircuits_schemas.errors import InputError

Alternative = Literal["two-sided", "greater", "less"]
Compute = Callable[[pl.DataFrame], Iterable[Row]]
CONTRAST = {"level": pl.String, "reference": pl.String}
MAX_RESAMPLES = 1_000_000
CONSTANT = "degenerate: the values do not vary"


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
    estimates: Literal["mean", "difference"] | None = None,
    merge_draws: bool = True,
) -> pl.DataFrame:
    """Call `compute` on each `by` group, in which rows that share a `unit` are averaged first.

    It gets the `values` as floats, sorted so that the order of the rows cannot matter, and if
    `complete` without rows that have a null. `inner` are key columns that its own rows add.
    Values that differ only by rounding are made equal. Where it `estimates` a mean or a difference
    of a measure whose range is known, its intervals are cut to that. With `merge_draws`, a single
    measure that has one value per draw comes with one row per draw.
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

    measures = list(dict.fromkeys(values))
    if merge_draws and len(values) == 1:
        compute = _over_draws_if_shared(compute, values[0], kept)
    of_draws = []  # what tells the draws apart, unless the caller has named the unit
    if "draw" in rows and not units:
        of_draws = ["draw", *varying(rows, [name for name in DRAW_KEYS if name in rows])]
    of_draws = [name for name in dict.fromkeys(of_draws) if name not in (*kept, *measures)]

    found, noise = [], NOISE
    for key, group in groups(rows, by):
        part = group.select(*kept, *measures, *of_draws)
        part = part.drop_nulls([*kept, *measures] if complete else kept)
        if units and kept:
            part = part.group_by(kept).mean()
        part = part.with_columns(_tied(part[name]) for name in measures).sort(part.columns)
        own: list[Row] = [{"n": 0, "reason": "every value is missing"}]
        if len(part):
            own = list(compute(part))
        if estimates:
            limits = range_of(group, values[0])
            limits = difference_limits(limits) if estimates == "difference" else limits
            own = [bounded(row, *limits) for row in own]
        found += [constants | renamed(key) | row for row in own]
        # A user's column may be in units in which all of it is tiny.
        largest = np.nanmax(np.abs(part.select(measures).to_numpy()), initial=0)
        noise = min(noise, NOISE * (float(largest) or 1))

    return result(found, renamed(key_types(rows, by)) | dict(inner or {}), extra, noise)


def _tied(column: pl.Series) -> pl.Series:
    return pl.Series(column.name, tied(column.to_numpy()), nan_to_null=True)


def _over_draws_if_shared(compute: Compute, value: str, labels: Sequence[str]) -> Compute:
    """A value per draw is one unit, and is not compared between rows that share the draw."""

    def each(part: pl.DataFrame) -> Iterable[Row]:
        draws = shared_draws(draw_codes(part), part[value].to_numpy())
        if draws is None:
            return compute(part)
        if inside := varying_within(part, labels, draws):
            return [
                {name: row[name] for name in ("term", *CONTRAST) if name in row}
                | {"reason": cannot_vary_with(inside[0])}
                for row in compute(part)
            ]
        return [row | {"unit": "draw"} for row in compute(first_rows(part, draws))]

    return each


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
    both = a.join(b, pair).sort(pair).drop(pair).to_numpy()
    need(len(both), f"no {pair} has both levels")
    return tied(both[:, 0] - both[:, 1], np.abs(both).max())
