"""A group's evaluations as arrays over draws, circuits and test sets."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from tidycircuits.core.design import OWN_DRAW, matching, parent_keys, refuse_repeats
from tidycircuits.core.groups import CELL, Group
from tidycircuits.core.result import need
from tidycircuits.stats.arrays import Floats
from tidycircuits.verbs.function.results import VALUE, first_undefined
from tidycircuits.verbs.function.terms import left_out


@dataclass(frozen=True)
class Cube:
    """In the metric's own units. NaN marks a result that is missing, or has no value."""

    conditions: list[str]
    draws: list[int]
    values: Floats  # [draw, circuit's condition, test condition]
    core: Floats  # [draw, test condition]: the edges that all of a draw's circuits share
    undefined: str | None = None  # why some circuit's evaluation has no value in the metric
    core_undefined: str | None = None  # the same for the cores
    note: str | None = None  # what every row must say if draws were left out

    @property
    def missing(self) -> str | None:
        """The first missing result, in words."""
        places = np.argwhere(np.isnan(self.values))
        if not len(places):
            return None
        draw, circuit, test = places[0]
        text = (
            f"the circuit of {self.conditions[circuit]}, draw {self.draws[draw]} has no result on "
            f"{self.conditions[test]}"
        )
        if len(places) > 1:
            text += f" ({len(places)} cells are missing)"
        return text

    def need(self, holds: object, reason: str) -> None:
        """`need`, with the `note` after the reason."""
        need(holds, f"{reason}; {self.note}" if self.note else reason)


def complete_cube(group: Group, results: pl.DataFrame) -> Cube:
    """The draws of `cube_of` that lack no result. Undefined without any, or with one condition."""
    cube = cube_of(group, results)
    why = cube.undefined or cube.missing
    if why:
        is_complete = ~np.isnan(cube.values).any((1, 2))
        cube = replace(
            cube,
            draws=np.array(cube.draws)[is_complete].tolist(),
            values=cube.values[is_complete],
            core=cube.core[is_complete],
            note=why if cube.undefined and not is_complete.any() else left_out(why),
        )
    cube.need(len(cube.conditions) > 1, "there is only one condition")
    need(cube.draws, str(cube.note))
    return cube


def cube_of(group: Group, results: pl.DataFrame) -> Cube:
    """From a group of discovered circuits' results. `results` is the whole view, with the cores."""
    conditions = group.rows["condition"].unique().sort().to_list()
    draws = group.rows["draw"].unique().sort().to_list()
    in_own_draw = group.rows.filter(OWN_DRAW)
    refuse_repeats(in_own_draw, [*group.key, *CELL, "test_condition"])
    parents = {name: group.key[name] for name in parent_keys(list(group.key))}
    cores = matching(results, parents).filter(OWN_DRAW, kind="core", sharing=len(conditions))
    return Cube(
        conditions,
        draws,
        values=_array(in_own_draw, draw=draws, condition=conditions, test_condition=conditions),
        core=_array(cores, test_draw=draws, test_condition=conditions),
        undefined=first_undefined(in_own_draw),
        core_undefined=first_undefined(cores),
    )


def _array(rows: pl.DataFrame, **axes: list[Any]) -> Floats:
    """The mean `value` at each combination of these columns' levels, or NaN."""
    means = {tuple(labels): mean for *labels, mean in rows.group_by(*axes).agg(VALUE.mean()).rows()}
    values = [means.get(labels) for labels in product(*axes.values())]
    shape = [len(levels) for levels in axes.values()]
    return np.array(values, dtype=float).reshape(shape)
