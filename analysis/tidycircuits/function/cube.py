"""A group's evaluations as arrays over draws, circuits and test sets."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from tidycircuits.design import CELL, REPLICATES, matching, refuse_repeats
from tidycircuits.frames import Row, groups
from tidycircuits.inference.resampling import Floats

_TEST = ("test_draw", "test_condition")


@dataclass(frozen=True)
class Cube:
    """NaN marks a cell that was not evaluated."""

    conditions: list[str]
    draws: list[int]
    values: Floats  # [draw, circuit's condition, test condition]
    core: Floats  # [draw, test condition]: the edges that all of a draw's circuits share
    model: Floats  # [draw, test condition]

    @property
    def gap(self) -> str | None:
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
        return Cube(self.conditions, draws, self.values[whole], self.core[whole], self.model[whole])


def cubes(rows: pl.DataFrame, keys: list[str]) -> Iterator[tuple[Row, Cube]]:
    """One cube per group of discovered circuits, from the rows of one view."""
    for key, part in groups(rows.filter(kind="discovered"), keys):
        yield key, cube_of(part, rows, key)


def cube_of(discovered: pl.DataFrame, rows: pl.DataFrame, key: Row) -> Cube:
    conditions, draws = (discovered[name].unique().sort().to_list() for name in CELL)
    same_draw = pl.col("test_draw") == pl.col("draw")
    own = discovered.filter(same_draw)
    refuse_repeats(own, [*key, *CELL, "test_condition"])
    parents = {name: value for name, value in key.items() if name != REPLICATES[1]}
    core = matching(rows, parents).filter(same_draw, kind="core", sharing=len(conditions))

    def array(part: pl.DataFrame, *axes: str) -> Floats:
        levels = [draws if axis.endswith("draw") else conditions for axis in axes]
        places = [{level: i for i, level in enumerate(some)} for some in levels]
        filled = np.full([len(some) for some in levels], np.nan)
        for *labels, value in part.group_by(axes).agg(pl.col("value").mean()).rows():
            if all(label in place for label, place in zip(labels, places, strict=True)):
                filled[tuple(p[label] for label, p in zip(labels, places, strict=True))] = value
        return filled

    values = array(own, "draw", "condition", "test_condition")
    return Cube(
        conditions, draws, values, array(core, *_TEST), array(model_rows(rows, key), *_TEST)
    )


def model_rows(rows: pl.DataFrame, key: Row) -> pl.DataFrame:
    """The full model's results for a group, whichever method they were stored with."""
    return matching(rows, {"model": key.get("model"), "kind": "full"})
