"""Overlap between every two circuits, beside what chance would give."""

import numpy as np
import polars as pl

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names, Row, per_group, reasons
from tidycircuits.core.groups import CELL, group_keys, groups
from tidycircuits.core.shapes import NO_SHAPE, with_shapes
from tidycircuits.stats.arrays import SHARE
from tidycircuits.stats.gap import jackknife_mean
from tidycircuits.verbs.structure.rows import interval_row
from tidycircuits.verbs.structure.sets import overlaps

_MEASURES = ("jaccard", "dice", "containment", "other_containment")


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
    """
    rows = with_shapes(edge_rows(edges, circuits, kind), models)
    keys = group_keys(by, rows)
    parts = [
        _pairs(part).select(*(pl.lit(v, rows.schema[k]).alias(k) for k, v in key.items()), pl.all())
        for key, part in groups(rows, keys)
    ]
    return (
        pl.concat(parts)
        if parts
        else pl.concat([rows.select(keys), _pairs(rows)], how="horizontal")
    )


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

    def each(part: pl.DataFrame) -> list[Row]:
        pairs = _pairs(part)
        n = part.n_unique(CELL)
        found = []
        for term, columns in {
            "jaccard": ["jaccard"],
            "dice": ["dice"],
            "containment": _MEASURES[2:],
        }.items():
            values = pairs.select(columns).to_numpy().mean(1)
            row: Row = {"reason": "needs two circuits, and an index for every pair"}
            if n > 1 and np.isfinite(values).all():
                fit = jackknife_mean(values, *np.triu_indices(n, 1))
                chance = pairs.select(f"{name}_chance" for name in columns).to_numpy().mean()
                row = interval_row(fit, conf_level, SHARE, "too few circuits for an interval")
                reason = reasons({NO_SHAPE: np.isnan(chance)}, row["reason"])
                row |= {"chance": chance, "reason": reason}
            found.append(
                row
                | {"term": term, "n": n, "unit": "circuit", "method": "mean over pairs, jackknife"}
            )
        return found

    return per_group(rows, group_keys(by, rows), each, conf_level, extra={"chance": pl.Float64})


def _pairs(edges: pl.DataFrame) -> pl.DataFrame:
    found = overlaps(edges, list(CELL))
    first, second = np.triu_indices(len(found.circuits), 1)
    one, other = pl.col("n_edges"), pl.col("other_n_edges")

    def measures(shared: pl.Expr, suffix: str) -> list[pl.Expr]:
        values = (
            shared / (one + other - shared),
            2 * shared / (one + other),
            shared / one,
            shared / other,
        )
        return [
            v.fill_nan(None).alias(name + suffix) for name, v in zip(_MEASURES, values, strict=True)
        ]

    sized = found.circuits.with_columns(n_edges=found.sizes)
    pairs = sized[first].hstack(sized[second].select(pl.all().name.prefix("other_")))
    expected = one * other / pl.lit(edges["_possible"].max(), pl.Int64)
    pairs = pairs.with_columns(shared=found.shared[first, second])
    return pairs.with_columns(*measures(pl.col("shared"), ""), *measures(expected, "_chance"))
