"""The rules by which an import selects circuits from scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

import polars as pl

from tidycircuits.core.frames import check_choice
from tidycircuits.io.formats.parsed import Identity
from tidycircuits.verbs.structure.selection import (
    SelectionRule,
    merit,
    tie_note,
    top,
    without_dead_ends,
)
from tidycircuits_schemas.errors import InputError, option

_FLOAT32_ERROR = 1e-6


class SelectedEdges(NamedTuple):
    identity: Identity  # the columns that record the rule
    rule: str | None  # in words; None for a file's own selection
    edges: pl.DataFrame
    note: str | None = None


@dataclass(frozen=True)
class SelectionRules:
    """See `import_files`."""

    top_k: Sequence[int]
    threshold: Sequence[float]
    selection: str
    keep_dead_ends: bool
    scores_only: bool

    def __post_init__(self) -> None:
        check_choice("selection", self.selection, get_args(SelectionRule))
        if any(size < 1 for size in self.top_k):
            raise InputError(f"{option('top_k')} is {min(self.top_k)}, but must be at least 1")
        if not all(map(math.isfinite, self.threshold)):
            raise InputError(f"{option('threshold')} must be a finite number")
        if self.selection == "greedy" and self.threshold:
            raise InputError(
                f"{option('selection', 'greedy')} grows a circuit to a size, so it takes "
                f"{option('top_k')} and no {option('threshold')}"
            )
        if self.scores_only and self.has_rule:
            raise InputError(
                f"{option('scores_only')} selects nothing, so it takes no {option('top_k')} or "
                f"{option('threshold')}"
            )

    @property
    def has_rule(self) -> bool:
        return bool(self.top_k or self.threshold)

    @property
    def ranks_by_sign(self) -> bool:
        return self.has_rule and self.selection in ("signed", "negated")

    def from_scores(self, scores: pl.DataFrame) -> list[SelectedEdges]:
        """A circuit for each size and each threshold."""
        by = self.selection
        selected = []
        for size in self.top_k:
            if size > len(scores):
                raise InputError(
                    f"{option('top_k')} is {size:,}, but only {len(scores):,} edges are scored"
                )
            rule = f"the top {size:,} ({by})"
            chosen = top(scores, size, by)
            ties = tie_note(scores["score"], chosen["score"], by)
            selected.append(self._pruned({"size": size}, rule, chosen)._replace(note=ties))
        for threshold in self.threshold:
            passing = scores.filter(merit(scores["score"].to_numpy(), by) >= threshold)
            rule = f"those from {threshold:g} up ({by})"
            selected.append(self._pruned({"threshold": threshold}, rule, passing))
        return selected

    def from_thresholds(self, removed_at: pl.DataFrame) -> list[SelectedEdges]:
        """Where an edge's score is the least of ACDC's thresholds that removed it."""
        if self.top_k:
            raise InputError(
                "ACDC's values are the thresholds that removed edges, not effects, so "
                f"{option('top_k')} cannot rank them; leave it out, or pass a "
                f"{option('threshold')} that the run tried"
            )
        return [
            SelectedEdges(
                {"threshold": threshold},
                f"not removed at {threshold:g}",
                removed_at.filter(pl.col("score") > threshold * (1 + _FLOAT32_ERROR)),
            )
            for threshold in self.threshold
        ]

    def _pruned(self, identity: Identity, rule: str, edges: pl.DataFrame) -> SelectedEdges:
        if self.keep_dead_ends:
            identity = identity | {"selection": f"{self.selection}, dead ends kept"}
            return SelectedEdges(identity, rule, edges)
        identity = identity | {"selection": self.selection}
        return SelectedEdges(identity, f"{rule}, less dead ends", without_dead_ends(edges))
