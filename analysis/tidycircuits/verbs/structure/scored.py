"""Comparing scored edges, without settling on one size of circuit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from tidycircuits.core.design import refuse_repeats
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import CELL, Group, group_keys, refuse_mixed_ports
from tidycircuits.core.result import Result, attempt_rows, need
from tidycircuits.core.scored import PART, ScoredCircuits, by_circuit
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, Floats, Ints
from tidycircuits.verbs.structure.confounds import Confounds, find_confounds
from tidycircuits.verbs.structure.gap_rows import TERMS, checked_gap
from tidycircuits.verbs.structure.selection import Selection, merit, tie_order
from tidycircuits.verbs.structure.sets import EDGE, distinct_rows
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.graph import curve_sizes

_BLANKS = [Result(term=term) for term in TERMS]
_HARMLESS_TIES = 0.01  # of a circuit's edges


class _Scored(NamedTuple):
    """The scored circuits of one group."""

    # [circuits, edges], NaN where unscored, with edges in the order that breaks ties
    merits: Floats
    cells: pl.DataFrame
    confounds: Confounds
    note: str | None  # what every row must say

    @property
    def fewest(self) -> int:
        """The least number of edges that a circuit scores."""
        return int((~np.isnan(self.merits)).sum(axis=1).min())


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
        raise InputError(f"{option('top_k')} must list sizes from 1 up")
    parts = _compared(scores, by)

    def compute(group: Group) -> Iterator[Result]:
        scored = _scored(group.rows, parts, selection, circuits, prompts)
        ranking = np.stack([np.argsort(-one, kind="stable") for one in scored.merits])
        for k in sorted(set(top_k or _usual_sizes(scored.fewest))):
            for row in attempt_rows(_BLANKS, _overlap_rows, scored, ranking, k, conf_level, seed):
                yield row.noted(scored.note).with_columns(top_k=k)

    return per_group(
        parts.circuits,
        group_keys(by, parts.circuits),
        compute,
        Result(conf_level=conf_level, unit="circuit").with_columns(ranked_by=selection),
        inner={"top_k": pl.Int64},
        extra={"chance": pl.Float64, "ranked_by": pl.String},
    )


def _usual_sizes(n_edges: int) -> list[int]:
    return [max(size, 1) for share, size in curve_sizes(n_edges).items() if share < 1]


def _overlap_rows(
    scored: _Scored, ranking: Ints, k: int, conf_level: float, seed: int
) -> list[Result]:
    need(k <= scored.fewest, f"a circuit has only {scored.fewest:,} scored edges")
    in_top = np.zeros(ranking.shape, dtype=np.float32)
    np.put_along_axis(in_top, ranking[:, :k], 1, axis=1)
    shared = (in_top @ in_top.T).astype(float)
    index = shared / (2 * k - shared)
    rows = checked_gap(index, scored.cells, scored.confounds, conf_level, seed, SHARE).rows
    ties = _tie_note(scored.merits, ranking, k)

    # Two random sets of k among n edges share k * k / n on average, which gives this index.
    n_edges = ranking.shape[1]
    chance = k / (2 * n_edges - k)
    return [
        rows.within.with_columns(chance=chance).noted(ties),
        rows.between.with_columns(chance=chance).noted(ties),
        rows.gap.with_columns(chance=0).noted(ties),
    ]


def _tie_note(merits: Floats, ranking: Ints, k: int) -> str | None:
    """Ties are broken alike in every circuit, so they add to the overlap."""
    most = 0
    for values, order in zip(merits, ranking, strict=True):
        if k < len(order) and values[order[k]] == values[order[k - 1]]:
            most = max(most, int((values[order[:k]] == values[order[k]]).sum()))
    if most <= _HARMLESS_TIES * k:
        return None
    return (
        f"up to {most:,} of a circuit's edges are tied and chosen by position, which adds overlap"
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
    parts = _compared(scores, by)

    def compute(group: Group) -> Iterator[Result]:
        scored = _scored(group.rows, parts, selection, circuits, prompts)
        for row in attempt_rows(_BLANKS, _correlation_rows, scored, conf_level, seed):
            yield row.noted(scored.note)

    return per_group(
        parts.circuits,
        group_keys(by, parts.circuits),
        compute,
        Result(conf_level=conf_level, unit="circuit").with_columns(ranked_by=selection),
        extra={"n_edges": pl.Int64, "ranked_by": pl.String},
    )


def _correlation_rows(scored: _Scored, conf_level: float, seed: int) -> list[Result]:
    from scipy import stats

    is_common = ~np.isnan(scored.merits).any(axis=0)
    common = scored.merits if is_common.all() else scored.merits[:, is_common]
    n_edges = common.shape[1]
    need(
        n_edges >= 3 and np.ptp(common, axis=1).all(),
        "needs three edges that every circuit scores, and scores that vary",
    )
    spearman = np.atleast_2d(np.corrcoef([stats.rankdata(values) for values in common]))
    checked = checked_gap(spearman, scored.cells, scored.confounds, conf_level, seed, SIGNED_SHARE)
    return [row.with_columns(n_edges=n_edges) for row in checked.rows]


def _compared(scores: Frame, by: Names) -> ScoredCircuits:
    parts = by_circuit(scores, by)
    is_compared = pl.col("kind").is_in(["scored", "discovered"])
    return replace(parts, circuits=parts.circuits.filter(is_compared))


def _scored(
    rows: pl.DataFrame,
    parts: ScoredCircuits,
    selection: str,
    circuits: Frame | None,
    prompts: Frame | None,
) -> _Scored:
    """`rows` are those of one group among the `parts`."""
    lists: list[pl.DataFrame] = []  # of edges; mostly all circuits have the same
    listed = []  # for each circuit, which list, and its merits there
    meanings: set[str] = set()
    for part in map(parts.read, rows[PART]):
        if not (lists and part.select(EDGE).equals(lists[-1])):
            lists.append(part.select(EDGE))
        listed.append((len(lists) - 1, merit(part["score"].cast(pl.Float64).to_numpy(), selection)))
        meanings.update(part["meaning"].unique() if "meaning" in part else [])

    edges, numbers = distinct_rows(pl.concat(lists), EDGE)
    refuse_mixed_ports(edges.with_columns(model=pl.lit(rows["model"][0], pl.String)), [])
    places = np.argsort(tie_order(edges))[numbers]
    places_in = np.split(places, np.cumsum([len(one) for one in lists[:-1]], dtype=np.int64))
    cells, cell = distinct_rows(rows, CELL)
    merits = np.full((len(cells), len(edges)), np.nan)
    for row, (i, values) in zip(cell, listed, strict=True):
        merits[row, places_in[i]] = values
    if (~np.isnan(merits)).sum() < sum(len(values) for _, values in listed):
        refuse_repeats(pl.concat(replace(parts, circuits=rows).flat()), [*CELL, *EDGE])
    note = "the scores differ in meaning" if len(meanings) > 1 else None
    return _Scored(merits, cells, find_confounds(rows, circuits, prompts), note)
