"""Comparing scored edges, without settling on one size of circuit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.design import edge_rows, refuse_repeats
from tidycircuits.core.frames import Frame, Names, Row, per_group, reasons, require
from tidycircuits.core.groups import CELL, group_keys
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, Floats, Limits
from tidycircuits.verbs.structure.confounds import Confounds, find_confounds
from tidycircuits.verbs.structure.jaccard import TERMS, checked_gap
from tidycircuits.verbs.structure.selection import Selection, merit, tie_order
from tidycircuits.verbs.structure.sets import EDGE, distinct_rows
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import curve_sizes


class _Scored(NamedTuple):
    # [circuits, edges], NaN where unscored, with edges in the order that breaks ties
    merits: Floats
    cells: pl.DataFrame
    confounds: Confounds


def overlap_by_size(
    scores: Frame,
    *,
    top_k: Sequence[int] | None = None,
    selection: Selection = "magnitude",
    by: Names = None,
    circuits: Frame | None = None,
    prompts: Frame | None = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """`jaccard_gap` of each circuit's `top_k` edges, by default from 0.1% to 50% of those scored.

    Dead ends stay, so that sizes are equal. `chance` is the index of two random sets of that size
    among the scored edges. The unit is the circuit; the sizes' p-values are not independent.
    """
    if top_k is not None and min(top_k, default=0) < 1:
        raise InputError("top_k must list sizes from 1 up")

    def each(found: _Scored) -> Iterator[Row]:
        n, fewest = found.merits.shape[1], int((~np.isnan(found.merits)).sum(1).min())
        order = np.argsort(-found.merits, axis=1, kind="stable")
        top = np.zeros(order.shape, dtype=np.float32)
        usual = {max(size, 1) for share, size in curve_sizes(fewest).items() if share < 1}
        for k in sorted(set(top_k or usual)):
            if k > fewest:
                reason = f"a circuit has only {fewest:,} scored edges"
                yield from ({"top_k": k, "term": term, "reason": reason} for term in TERMS)
                continue
            np.put_along_axis(top, order[:, :k], 1, axis=1)
            shared = (top @ top.T).astype(float)
            for row in _terms(shared / (2 * k - shared), found, SHARE, conf_level, seed):
                yield row | {"top_k": k, "chance": 0 if row["term"] == "gap" else k / (2 * n - k)}

    return _per_group(
        scores,
        circuits,
        prompts,
        by,
        selection,
        each,
        conf_level,
        {"top_k": pl.Int64},
        {"chance": pl.Float64},
    )


def score_correlation(
    scores: Frame,
    *,
    selection: Selection = "magnitude",
    by: Names = None,
    circuits: Frame | None = None,
    prompts: Frame | None = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Mean Spearman correlation of two circuits' scores `within` and `between` conditions.

    It is over the `n_edges` that all of a group's circuits score, ranked by `selection`. The unit
    is the circuit, and the intervals and the test of the `gap` are those of `jaccard_gap`.
    """

    def each(found: _Scored) -> Iterator[Row]:
        common = found.merits[:, ~np.isnan(found.merits).any(0)]
        if common.shape[1] < 3 or not np.ptp(common, axis=1).all():
            reason = "needs three edges that every circuit scores, and scores that vary"
            yield from ({"term": term, "reason": reason} for term in TERMS)
            return
        similarity = np.atleast_2d(np.corrcoef([stats.rankdata(values) for values in common]))
        for row in _terms(similarity, found, SIGNED_SHARE, conf_level, seed):
            yield row | {"n_edges": common.shape[1]}

    return _per_group(
        scores, circuits, prompts, by, selection, each, conf_level, {}, {"n_edges": pl.Int64}
    )


def _terms(
    similarity: Floats, found: _Scored, limits: Limits, conf_level: float, seed: int
) -> Iterator[Row]:
    rows = checked_gap(similarity, found.cells, found.confounds, conf_level, seed, limits)
    for term, row in zip(TERMS, rows, strict=True):
        yield row | {"term": term}


def _per_group(
    scores: Frame,
    circuits: Frame | None,
    prompts: Frame | None,
    by: Names,
    selection: str,
    compute: Callable[[_Scored], Iterator[Row]],
    conf_level: float,
    inner: Mapping[str, Any],
    extra: Mapping[str, Any],
) -> pl.DataFrame:
    rows = edge_rows(require(scores, finite=["score"]), None, None)
    rows = rows.filter(
        pl.col("kind").is_in(["scored", "discovered"]), pl.col("score").is_not_null()
    )

    def each(part: pl.DataFrame) -> Iterator[Row]:
        mixed = "meaning" in part and part["meaning"].n_unique() > 1
        found = _Scored(*_matrix(part, selection), find_confounds(part, circuits, prompts))
        for row in compute(found):
            reason = reasons({"the scores differ in meaning": mixed}, row.get("reason"))
            yield row | {"unit": "circuit", "ranked_by": selection, "reason": reason}

    extra = {**extra, "ranked_by": pl.String}
    return per_group(rows, group_keys(by, rows), each, conf_level, inner, extra)


def _matrix(rows: pl.DataFrame, selection: str) -> tuple[Floats, pl.DataFrame]:
    (circuits, circuit), (edges, edge) = distinct_rows(rows, CELL), distinct_rows(rows, EDGE)
    merits = np.full((len(circuits), len(edges)), np.nan)
    merits[circuit, edge] = merit(rows["score"].cast(pl.Float64).to_numpy(), selection)
    if (~np.isnan(merits)).sum() < len(rows):
        refuse_repeats(rows, [*CELL, *EDGE])
    return merits[:, tie_order(edges)], circuits
