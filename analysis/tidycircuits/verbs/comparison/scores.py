"""One group's scores for each prompt, as arrays."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import numpy as np
import polars as pl

from tidycircuits.core.design import matching, refuse_repeats, with_defaults
from tidycircuits.core.frames import Frame, require
from tidycircuits.core.groups import CELL, groups
from tidycircuits.core.result import need
from tidycircuits.core.vectors import matrix
from tidycircuits.stats.arrays import Floats
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.differences import UnitScores, shares_of
from tidycircuits_schemas.tables.comparison import PROMPT_EDGES, PROMPT_SCORES

PAIR = {"condition_a": pl.String, "condition_b": pl.String}
USUAL_SIZE = 100
OF_SCORES = ("model", "discovery", "variant")  # what tells sets of scores apart
_ROW = "_row"


class ScoreTable:
    """All scores. Its `rows` are grouped without their vectors, since grouping copies."""

    def __init__(self, prompt_scores: Frame, prompt_edges: Frame) -> None:
        rows = require(prompt_scores, [*CELL, "prompt", "unit", "vector"], ["total"])
        self.vectors = rows["vector"]
        self.rows = with_defaults(rows.drop("vector"), PROMPT_SCORES).with_row_index(_ROW)
        edges = with_defaults(require(prompt_edges, ["position", "src", "dst"]), PROMPT_EDGES)
        self.edges = edges if "port" in edges else edges.with_columns(port=pl.lit("joint"))


class ScoresByPrompt:
    """`rows` are the table's of one model and method. Their draws are pooled."""

    def __init__(self, table: ScoreTable, rows: pl.DataFrame) -> None:
        refuse_repeats(rows, [*CELL, "prompt"])
        listed = matching(table.edges, rows.select(OF_SCORES).row(0, named=True))
        self.edges = listed.sort("position").select(EDGE)
        self._vectors = table.vectors
        self._rows = {key["condition"]: part for key, part in groups(rows, ["condition"])}
        if not (table.vectors.list.len().gather(rows[_ROW]) == len(self.edges)).all():
            raise InputError(
                f"prompt_edges lists {len(self.edges)} edges of these scores, and a vector in "
                "prompt_scores has another length"
            )
        self.unit = "prompt" if rows["unit"].n_unique() == len(rows) else "group of prompts"

    @property
    def conditions(self) -> list[str]:
        return sorted(self._rows)

    def pairs(self) -> Iterator[tuple[str, str]]:
        need(len(self._rows) > 1, "there is only one condition")
        return combinations(self.conditions, 2)

    @cached_property
    def is_cut(self) -> bool:
        """Whether the graph has further edges that score anything."""
        some = next(iter(self._rows.values())).head(10)
        recorded = np.abs(self._matrix(some)).sum(dtype=float)
        return bool(recorded < 0.999 * some["total"].to_numpy().sum())

    def raw(self, condition: str) -> UnitScores:
        """As circuits are cut from them."""
        return self._of_units(condition, self._matrix(self._rows[condition]))

    def shares(self, condition: str) -> UnitScores:
        """As they are tested."""
        rows = self._rows[condition]
        return self._of_units(condition, shares_of(self._matrix(rows), rows["total"].to_numpy()))

    def _matrix(self, rows: pl.DataFrame) -> Floats:
        return matrix(rows.with_columns(self._vectors.gather(rows[_ROW])))

    def _of_units(self, condition: str, values: Floats) -> UnitScores:
        units = self._rows[condition]["unit"].to_numpy().astype(str)
        scores = UnitScores.of(values, units)
        need(len(scores.units) > 1, f"the prompts of {condition} are all one unit")
        return scores


def in_top(means: Floats, size: int) -> np.ndarray:
    """Which of the edges [..., edges] are the `size` largest in magnitude."""
    order = np.argpartition(-np.abs(means), size - 1, axis=-1)[..., :size]
    chosen = np.zeros(means.shape, dtype=bool)
    np.put_along_axis(chosen, order, True, axis=-1)
    return chosen


def jaccard(one: np.ndarray, other: np.ndarray) -> Floats:
    """Of sets that are flags along the last axis. Two empty ones are alike."""
    union = (one | other).sum(-1)
    return np.where(union > 0, (one & other).sum(-1) / np.maximum(union, 1), 1)
