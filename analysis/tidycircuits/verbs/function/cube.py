"""A group's evaluations as arrays over draws, circuits and test sets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tidycircuits.core.design import OWN_DRAW, matching, parent_keys, refuse_repeats
from tidycircuits.core.frames import Names, Row, check_level, key_types, reasons, result
from tidycircuits.core.groups import CELL, group_keys, groups
from tidycircuits.stats.arrays import Floats
from tidycircuits.verbs.function.terms import left_out


@dataclass(frozen=True)
class Cube:
    """In the metric's own units. NaN marks a cell that was not evaluated, or has no value."""

    conditions: list[str]
    draws: list[int]
    values: Floats  # [draw, circuit's condition, test condition]
    core: Floats  # [draw, test condition]: the edges that all of a draw's circuits share
    model: Floats  # [draw, test condition]
    undefined: str | None = None  # why some circuit's evaluation has no value in the metric
    core_undefined: str | None = None  # the same for the cores

    @property
    def missing(self) -> str | None:
        """The first missing cell, in words."""
        if not len(missing := np.argwhere(np.isnan(self.values))):
            return None
        d, s, t = missing[0]
        return (
            f"the circuit of {self.conditions[s]}, draw {self.draws[d]} has no result on "
            f"{self.conditions[t]}"
            + (f" ({len(missing)} cells are missing)" if len(missing) > 1 else "")
        )

    def complete_draws(self) -> "Cube":
        whole = ~np.isnan(self.values).any((1, 2))
        draws = np.array(self.draws)[whole].tolist()
        values, core, model = (array[whole] for array in (self.values, self.core, self.model))
        return replace(self, draws=draws, values=values, core=core, model=model)


def per_cube(
    rows: pl.DataFrame,
    by: Names,
    compute: Callable[[Cube], Iterable[Row]],
    constants: Row,
    inner: Mapping[str, Any] | None = None,
    terms: Sequence[str] = (),
) -> pl.DataFrame:
    """The result rows that `compute` makes of each group's complete draws, from one view's rows.

    A group that has none, or one condition, gets a row with the reason for each of `terms`.
    """
    check_level(constants["conf_level"])
    discovered = rows.filter(kind="discovered")
    keys, found = group_keys(by, discovered), []
    for key, part in groups(discovered, keys):
        cube = cube_of(part, rows, key)
        whole, lone = cube.complete_draws(), len(cube.conditions) < 2
        notes = {"there is only one condition": lone}
        if cube.undefined and not whole.draws:
            notes[cube.undefined] = True
        elif why := cube.undefined or cube.missing:
            notes[left_out(why)] = True
        blank = [{"term": term} for term in terms] or [{}]
        for row in compute(whole) if whole.draws and not lone else blank:
            reason = reasons(notes, row.get("reason"))
            found.append(key | constants | row | {"reason": reason})
    return result(found, key_types(rows, keys) | dict(inner or {}))


def cube_of(discovered: pl.DataFrame, rows: pl.DataFrame, key: Row) -> Cube:
    conditions, draws = (discovered[name].unique().sort().to_list() for name in CELL)
    own = discovered.filter(OWN_DRAW)
    refuse_repeats(own, [*key, *CELL, "test_condition"])
    parents = {name: key[name] for name in parent_keys(list(key))}
    core = matching(rows, parents).filter(OWN_DRAW, kind="core", sharing=len(conditions))

    def array(part: pl.DataFrame, *axes: str) -> Floats:
        levels = [draws if axis.endswith("draw") else conditions for axis in axes]
        places = [{level: i for i, level in enumerate(some)} for some in levels]
        filled = np.full([len(some) for some in levels], np.nan)
        for *labels, value in part.group_by(axes).agg(pl.col("value").mean()).rows():
            if all(label in place for label, place in zip(labels, places, strict=True)):
                filled[tuple(p[label] for label, p in zip(labels, places, strict=True))] = value
        return filled

    model = matching(rows, {"model": key.get("model"), "kind": "full"})  # under whichever method
    values = array(own, "draw", "condition", "test_condition")
    return Cube(
        conditions,
        draws,
        values,
        core=array(core, "test_draw", "test_condition"),
        model=array(model, "test_draw", "test_condition"),
        undefined=_undefined(own),
        core_undefined=_undefined(core),
    )


def _undefined(rows: pl.DataFrame) -> str | None:
    return min(rows["undefined"].drop_nulls(), default=None) if "undefined" in rows else None
