"""What in the discovery prompts would make the circuits of like conditions differ.

A circuit from fewer prompts is noisier, and circuits from the same prompts share their noise.
Either raises the overlap within conditions above that between them.
`benchmarks/structure_calibration.py` measures the false rejections at the limits allowed here.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tidycircuits.core.design import CIRCUIT, with_defaults
from tidycircuits.core.frames import Frame, require
from tidycircuits.core.groups import CELL
from tidycircuits.core.result import Result, joined
from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits.verbs.structure.sets import cell_codes, distinct_rows
from tidycircuits_schemas.kinds.design_limits import MOST_COUNT_RATIO, MOST_SHARING
from tidycircuits_schemas.tables import EDGES

_CELL_TYPES = pl.Schema(dict.fromkeys(CELL, pl.String))  # users' tables may differ in their types
_CLEAN_AND_CORRUPT = pl.col("^(clean|corrupt)$")  # a table may lack the second


@dataclass(frozen=True)
class Confounds:
    """What is wrong with one group's discovery prompts, in words, with the cure."""

    unequal_counts: str | None = None
    shared_prompts: str | None = None
    # Different conditions share as many, which biases no gap, but leaves the draws dependent.
    shared_alike: bool = False

    @property
    def forbid_test(self) -> bool:
        return bool(self.unequal_counts or (self.shared_prompts and not self.shared_alike))

    def applied_to(self, row: Result) -> Result:
        """A test's row, without a p-value if it would mislead, and with the reason."""
        if self.forbid_test:
            row = replace(row, p_value=None)
        return self.noted_in(row)

    def noted_in(self, row: Result) -> Result:
        """A row whose reason begins with the confounds."""
        return replace(row, reason=joined(self.unequal_counts, self.shared_prompts, row.reason))

    def caveats(self) -> list[str]:
        """A sentence for each confound, without figures or cure."""
        sentences = []
        if self.shared_prompts:
            sentences.append(
                "The draws share discovery prompts, so they are not independent, and intervals "
                "over them may be too narrow."
            )
        if self.unequal_counts:
            sentences.append("The conditions have unequally many discovery prompts.")
        return sentences


def find_confounds(edges: pl.DataFrame, circuits: Frame | None, prompts: Frame | None) -> Confounds:
    """Of one group's circuits, as far as `n_prompts` of `circuits` and the `prompts` tell.

    A circuit's discovery prompts are the first `n_prompts` of its cell's `train` split.
    """
    if circuits is None and prompts is None:
        return Confounds()
    cells = _recorded_counts(edges, circuits)
    if prompts is None:
        return Confounds(unequal_counts=_unequal_counts(cells))
    used = _discovery_prompts(cells, prompts)
    listed = used.group_by(CELL).len("listed")
    cells = cells.join(listed, CELL, "left").with_columns(pl.coalesce("n_prompts", "listed"))
    return replace(_shared_prompts(used), unequal_counts=_unequal_counts(cells))


def _recorded_counts(edges: pl.DataFrame, circuits: Frame | None) -> pl.DataFrame:
    """A row per cell, with its `n_prompts` or null."""
    compared, _ = distinct_rows(edges, CIRCUIT)
    recorded = compared.with_columns(n_prompts=pl.lit(None, pl.Int64))
    if circuits is not None and "n_prompts" in require(circuits, CELL).columns:
        listed = with_defaults(require(circuits, finite=["n_prompts"]), EDGES)
        listed = listed.select(*CIRCUIT, "n_prompts").cast(compared.schema, strict=False)
        recorded = compared.join(listed, CIRCUIT, "left", nulls_equal=True)
    counts = recorded.cast(_CELL_TYPES).group_by(CELL)
    return counts.agg(pl.col("n_prompts").cast(pl.Int64).min())


def _discovery_prompts(cells: pl.DataFrame, prompts: Frame) -> pl.DataFrame:
    """A row per prompt that a cell's circuit was found on, with hashes for its text."""
    train = require(prompts, [*CELL, "split", "clean"]).filter(split="train").cast(_CELL_TYPES)
    if "prompt" in train.columns:
        train = train.sort("prompt")
    hashed = train.select(*CELL, _CLEAN_AND_CORRUPT.hash())
    position = pl.int_range(pl.len()).over(CELL)
    return hashed.join(cells, CELL, maintain_order="left").filter(
        pl.col("n_prompts").is_null() | (position < pl.col("n_prompts"))
    )


def _unequal_counts(cells: pl.DataFrame) -> str | None:
    """Conditions are compared within draws, as in the test, so whole draws may differ in size."""
    count = pl.col("n_prompts")
    known = cells.filter(count > 0).filter(pl.len().over("draw") > 1)
    conditions = (
        known.with_columns(relative=count.log() - count.log().mean().over("draw"))
        .group_by("condition")
        .agg(pl.col("relative").mean().round(9), count.mean())
        .sort("relative", "condition")
        .to_dicts()
    )
    if not conditions:
        return None
    fewest = conditions[0]
    most = conditions[-1]
    if np.exp(most["relative"] - fewest["relative"]) <= MOST_COUNT_RATIO:
        return None
    return (
        f"confounded: the circuits of {most['condition']} come from {most['n_prompts']:,.0f} "
        f"discovery prompts and those of {fewest['condition']} from {fewest['n_prompts']:,.0f}, "
        "which alone makes edges differ; find them on equally many (prompts = N in [[discovery]])"
    )


def _shared_prompts(used: pl.DataFrame) -> Confounds:
    """The fault if draws share prompts, and whether different conditions share as many."""
    cells, cell = distinct_rows(used, CELL)
    condition, draw = cell_codes(cells)
    across_draws = draw[:, None] < draw
    same_condition = condition[:, None] == condition
    within = across_draws & same_condition
    between = across_draws & ~same_condition
    if not within.any():
        return Confounds()
    # The test notices a smaller bias the more pairs it has, as their standard error shrinks.
    limit = MOST_SHARING / np.sqrt(within.sum())
    clean_shares = _shares(cell, used.select("clean"))
    shared = clean_shares[within].mean()
    if shared <= limit:
        return Confounds()

    # Conditions may have the same clean prompts, and differ in their corrupt twins.
    twin_shares = _shares(cell, used.select(_CLEAN_AND_CORRUPT))
    alike = between.any() and all(
        shares[within].mean() - shares[between].mean() <= limit
        for shares in (clean_shares, twin_shares)
    )
    fault = (
        f"two draws of a condition share {100 * shared:.3g}% of their discovery "
        "prompts on average, so they are not independent"
    )
    cure = "give each draw prompts of its own"
    if alike:
        text = f"{fault}, and the result holds for these prompts only; {cure}"
        return Confounds(shared_prompts=text, shared_alike=True)
    return Confounds(shared_prompts=f"confounded: {fault}, which alone makes edges differ; {cure}")


def _shares(cell: Ints, prompts: pl.DataFrame) -> Floats:
    """[cells, cells]: the prompts in common, over the geometric mean of the two counts."""
    from scipy import sparse

    _, prompt = np.unique(prompts.hash_rows().to_numpy(), return_inverse=True)
    has = sparse.csr_array((np.ones(len(cell)), (cell, prompt))).sign()
    common = (has @ has.T).toarray()
    return np.asarray(common / np.sqrt(np.outer(common.diagonal(), common.diagonal())))
