"""Overlap between every two circuits, beside what chance would give."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tidycircuits.core.design import edge_rows
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import CELL, Group, group_keys, groups
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.core.shapes import NO_SHAPE, with_shapes
from tidycircuits.stats.arrays import SHARE
from tidycircuits.stats.gap import all_pairs, jackknife_mean
from tidycircuits.verbs.structure.estimates import FEW_CIRCUITS, interval_row
from tidycircuits.verbs.structure.sets import overlaps

_SIZE = pl.col("n_edges")
_OTHER_SIZE = pl.col("other_n_edges")

# Each term of `mean_overlap`, and the columns of `pairwise_overlap` that it averages.
_AVERAGED = {
    "jaccard": ["jaccard"],
    "dice": ["dice"],
    "containment": ["containment", "other_containment"],
}


def pairwise_overlap(
    edges: Frame,
    *,
    by: Names = None,
    models: Frame | None = None,
    circuits: Frame | None = None,
    kind: str = "discovered",
) -> pl.DataFrame:
    """A row per pair of a group's circuits, each pair once: data for other verbs, not estimates.

    `containment` is the share of the first circuit that the other has too, and `other_containment`
    the reverse; they differ only by the sizes. Each measure has a `_chance` column, its value at
    the expected overlap of random circuits of these sizes, null if the model's shape is unknown.

    >>> edges = pl.DataFrame(
    ...     {
    ...         "condition": ["rare", "rare", "rare", "common"],
    ...         "draw": 1,
    ...         "src": ["input", "m0", "input", "input"],
    ...         "dst": ["m0", "logits", "logits", "logits"],
    ...     }
    ... )
    >>> pair = tc.pairwise_overlap(edges).row(0, named=True)
    >>> pair["condition"], pair["other_condition"], pair["shared"]
    ('common', 'rare', 1)
    >>> round(pair["jaccard"], 2), pair["containment"]
    (0.33, 1.0)
    """
    rows = with_shapes(edge_rows(edges, circuits, kind), models)
    keys = group_keys(by, rows)
    if rows.is_empty():
        return pl.concat([rows.select(keys), _pairs(rows)], how="horizontal")
    parts = []
    for group in groups(rows, keys):
        key = [pl.lit(value, rows.schema[name]).alias(name) for name, value in group.key.items()]
        parts.append(_pairs(group.rows).select(*key, pl.all()))
    return pl.concat(parts)


def mean_overlap(
    edges: Frame,
    *,
    by: Names = None,
    models: Frame | None = None,
    circuits: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Mean `jaccard`, `dice` and `containment` over all pairs, each beside its `chance` level.

    The unit is the circuit, over which the intervals are jackknifed.
    """
    rows = with_shapes(edge_rows(edges, circuits, kind), models)

    def compute(group: Group) -> Iterator[Result]:
        pairs = _pairs(group.rows)
        n = group.rows.n_unique(CELL)
        for term, columns in _AVERAGED.items():
            yield replace(attempt(_mean_row, pairs, columns, n, conf_level), term=term, n=n)

    defaults = Result(conf_level=conf_level, unit="circuit", method="mean over pairs, jackknife")
    return per_group(rows, group_keys(by, rows), compute, defaults, extra={"chance": pl.Float64})


def _mean_row(pairs: pl.DataFrame, columns: Sequence[str], n: int, conf_level: float) -> Result:
    values = pairs.select(columns).to_numpy().mean(axis=1)
    need(n > 1 and np.isfinite(values).all(), "needs two circuits, and an index for every pair")
    row = interval_row(jackknife_mean(values, *all_pairs(n)), conf_level, SHARE, FEW_CIRCUITS)
    chance = pairs.select(f"{name}_chance" for name in columns).to_numpy().mean()
    if np.isnan(chance):
        return row.noted(NO_SHAPE)
    return row.with_columns(chance=chance)


def _pairs(edges: pl.DataFrame) -> pl.DataFrame:
    """The rows of `pairwise_overlap` for one group."""
    overlap = overlaps(edges, CELL)
    first, second = all_pairs(len(overlap.circuits))
    circuits = overlap.circuits.with_columns(n_edges=overlap.sizes)
    others = circuits.select(pl.all().name.prefix("other_"))
    pairs = circuits[first].hstack(others[second])
    pairs = pairs.with_columns(shared=overlap.shared[first, second])
    expected = _SIZE * _OTHER_SIZE / pl.lit(edges["_possible"].max(), pl.Int64)
    return pairs.with_columns(*_measures(pl.col("shared"), ""), *_measures(expected, "_chance"))


def _measures(shared: pl.Expr, suffix: str) -> list[pl.Expr]:
    measures = {
        "jaccard": shared / (_SIZE + _OTHER_SIZE - shared),
        "dice": 2 * shared / (_SIZE + _OTHER_SIZE),
        "containment": shared / _SIZE,
        "other_containment": shared / _OTHER_SIZE,
    }
    return [value.fill_nan(None).alias(name + suffix) for name, value in measures.items()]
