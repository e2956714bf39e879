"""Do circuits of one condition overlap more than circuits of different conditions?"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import polars as pl

from tidycircuits.core.design import edge_rows
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, check_choice
from tidycircuits.core.groups import CELL, Group, group_keys
from tidycircuits.core.nodes import component, layer
from tidycircuits.core.result import Result
from tidycircuits.verbs.structure.confounds import Confounds, find_confounds
from tidycircuits.verbs.structure.gap_rows import (
    CheckedGap,
    checked_gap,
    flagged_published_gap,
)
from tidycircuits.verbs.structure.paired import paired_rows
from tidycircuits.verbs.structure.sets import Overlaps, overlaps

# What `jaccard_by` can split edges by, from the node that they go into.
_PARTS = {
    "component": component("dst"),
    "layer": layer("dst").cast(pl.String).fill_null("logits"),
}


def jaccard_gap(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    prompts: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
    seed: int = 0,
    as_published: bool = False,
) -> pl.DataFrame:
    """Mean Jaccard index `within` and `between` conditions, and their `gap`: three rows a group.

    The unit is the circuit, and only pairs from different draws count. The gap's one-sided p-value
    comes from permuting condition labels within draws. The intervals are two-sided, and come from
    leaving out one draw at a time; the gap's needs three draws.

    There is no p-value if `prompts`, or `n_prompts` in `circuits`, show that the conditions have
    unequally many discovery prompts, or that draws share theirs. Unequal noise gives a gap too, so
    the reason says when the conditions' `self_overlap` differs.

    Where a draw's circuits all come from the same prompts, as `prompts` or `as_condition` show, two
    rows come first, whose unit is the draw. `paired` is the index of those pairs, and `paired_gap`
    is 1 minus that, for methods without a seed. The `gap` is then only what recurs in other draws.

    `edges` needs `condition`, `draw`, `src` and `dst`. Groups are `by`, the model, and any setting
    that tells circuits apart. Empty circuits have no edges: pass `circuits` to count them.

    `as_published` follows Bayat Makou et al.: same-draw pairs count as between, and pairs are
    taken as independent, each within pair twice. That test rejects far too often.

    >>> store = tc.open("two-route")
    >>> result = tc.jaccard_gap(store.edges, circuits=store.circuits, prompts=store.prompts)
    >>> result.select("term", pl.col("estimate").round(2)).rows()
    [('within', 0.8), ('between', 0.15), ('gap', 0.65)]
    """
    rows = edge_rows(edges, circuits, kind)

    def compute(group: Group) -> list[Result]:
        confounds = find_confounds(group.rows, circuits, prompts)
        overlap = overlaps(group.rows, CELL)
        checked = _gap_in(overlap, confounds, conf_level, seed, as_published)
        paired = [] if as_published else paired_rows(overlap, group.rows, confounds, conf_level)
        return [*paired, *checked.rows]

    return per_group(rows, group_keys(by, rows), compute, Result(conf_level=conf_level))


def jaccard_by(
    edges: Frame,
    part: Literal["component", "layer"] = "component",
    *,
    by: Names = None,
    circuits: Frame | None = None,
    prompts: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
    seed: int = 0,
    as_published: bool = False,
) -> pl.DataFrame:
    """`jaccard_gap` for the edges into each `component` (head, mlp, logits) or each `layer`.

    Three rows a group and part; the unit is the circuit. Edges into `logits` are a layer of their
    own. A circuit with no such edges counts as empty.
    """
    check_choice("part", part, list(_PARTS))
    rows = edge_rows(edges, circuits, kind)

    def compute(group: Group) -> Iterator[Result]:
        confounds = find_confounds(group.rows, circuits, prompts)
        every_circuit = group.rows.select(CELL).unique()
        labelled = group.rows.drop_nulls("src").with_columns(_part=_PARTS[part])
        in_order = labelled.sort(layer("dst"), component("dst"), nulls_last=True)
        for name in in_order["_part"].unique(maintain_order=True):
            chosen = pl.concat([labelled.filter(_part=name), every_circuit], how="diagonal")
            overlap = overlaps(chosen, CELL)
            for row in _gap_in(overlap, confounds, conf_level, seed, as_published).rows:
                yield row.with_columns(**{part: name})

    defaults = Result(conf_level=conf_level)
    return per_group(rows, group_keys(by, rows), compute, defaults, inner={part: pl.String})


class Gap(NamedTuple):
    row: Result
    caveat: str | None  # sentences that a verdict passes on


def gap_of(
    edges: pl.DataFrame,
    *,
    circuits: Frame | None,
    prompts: Frame | None,
    conf_level: float,
    seed: int,
    as_published: bool,
) -> Gap:
    """Of one group's edges, the `paired_gap` if independent draws test it, or else the `gap`."""
    confounds = find_confounds(edges, circuits, prompts)
    overlap = overlaps(edges, CELL)
    paired = [] if as_published else paired_rows(overlap, edges, confounds, conf_level)
    if paired and paired[-1].p_value is not None and not confounds.shared_prompts:
        return Gap(paired[-1], " ".join(confounds.caveats()) or None)
    rows, caveat = _gap_in(overlap, confounds, conf_level, seed, as_published)
    return Gap(rows.gap, caveat)


def _gap_in(
    overlap: Overlaps, confounds: Confounds, conf_level: float, seed: int, as_published: bool
) -> CheckedGap:
    if as_published:
        index = overlap.jaccard(both_empty=1)
        return flagged_published_gap(index, overlap.circuits, confounds, conf_level, seed)
    return checked_gap(overlap.jaccard(), overlap.circuits, confounds, conf_level, seed)
