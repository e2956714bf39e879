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
from tidycircuits.core.groups import CELL, FOUND_ON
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
    # In each draw, all conditions' circuits come from the same prompts. This is no fault.
    paired: bool = False
    found_here: bool = True  # or else they were imported, and nothing records how they were found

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
    paired = FOUND_ON in edges and edges[FOUND_ON].n_unique() == 1
    if circuits is None and prompts is None:
        return Confounds(paired=paired)
    cells = _recorded_counts(edges, circuits)
    found = Confounds(found_here=circuits is None or not cells["n_prompts"].has_nulls())
    if prompts is not None:
        used = _discovery_prompts(cells, _by_new_condition(require(prompts, CELL), edges))
        listed = used.group_by(CELL).len("listed")
        cells = cells.join(listed, CELL, "left").with_columns(pl.coalesce("n_prompts", "listed"))
        found = replace(_shared_prompts(used), found_here=found.found_here)
        if not cells["listed"].has_nulls():
            paired = _are_the_same_in_each_draw(used)
    return replace(found, unequal_counts=_unequal_counts(cells), paired=paired)


def _by_new_condition(prompts: pl.DataFrame, edges: pl.DataFrame) -> pl.DataFrame:
    if FOUND_ON not in edges:
        return prompts
    labels = edges.select("condition", FOUND_ON).unique()
    return prompts.rename({"condition": FOUND_ON}).join(labels, FOUND_ON, maintain_order="left")


def _are_the_same_in_each_draw(used: pl.DataFrame) -> bool:
    twins = used.select(_CLEAN_AND_CORRUPT).hash_rows()
    sets = used.with_columns(twins=twins).group_by(CELL).agg(pl.col("twins").sort())
    return sets.n_unique(["draw", "twins"]) == sets.n_unique("draw") < len(sets)


def _recorded_counts(edges: pl.DataFrame, circuits: Frame | None) -> pl.DataFrame:
    """A row per cell, with its `n_prompts` or null."""
    key = [*CIRCUIT, FOUND_ON] if FOUND_ON in edges else list(CIRCUIT)
    compared, _ = distinct_rows(edges, key)
    recorded = compared.with_columns(n_prompts=pl.lit(None, pl.Int64))
    if circuits is not None and "n_prompts" in require(circuits, CELL).columns:
        listed = with_defaults(require(circuits, finite=["n_prompts"]), EDGES)
        listed = require(listed, key).select(*key, "n_prompts").cast(compared.schema, strict=False)
        recorded = compared.join(listed, key, "left", nulls_equal=True)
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
