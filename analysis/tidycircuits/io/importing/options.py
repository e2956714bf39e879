"""What the user says about files that do not say it themselves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from tidycircuits.core.frames import check_choice
from tidycircuits.verbs.structure.selection import Selection
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph


@dataclass(frozen=True)
class Options:
    """See `import_files`."""

    shape: Graph | None
    top_k: Sequence[int]
    threshold: Sequence[float]
    selection: str
    keep_dead_ends: bool
    scores_only: bool
    collapse_ports: bool
    merge_positions: bool
    input_edges: str | None
    kv_groups: int | None
    encoding: str | None
    distinct_labels: bool

    def __post_init__(self) -> None:
        check_choice("selection", self.selection, get_args(Selection))
        if self.input_edges is not None:
            check_choice("value of --input-edges", self.input_edges, ["all", "listed"])
        if any(size < 1 for size in self.top_k):
            raise InputError(f"--top-k is {min(self.top_k)}, but must be at least 1")
        if not all(map(math.isfinite, self.threshold)):
            raise InputError("--threshold must be a finite number")
        if self.scores_only and self.has_rule:
            raise InputError("--scores-only selects nothing, so it takes no --top-k or --threshold")

    @property
    def has_rule(self) -> bool:
        return bool(self.top_k or self.threshold)
