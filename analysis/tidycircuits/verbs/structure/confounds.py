"""What in the discovery prompts would make the circuits of like conditions differ.

A circuit from fewer prompts is noisier, and circuits from the same prompts share their noise.
Either raises the overlap within conditions above that between them.
`benchmarks/structure_calibration.py` measures the false rejections at the limits allowed here.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from tidycircuits.core.design import CIRCUIT, with_defaults
from tidycircuits.core.frames import Frame, Row, reasons, require
from tidycircuits.core.groups import CELL
from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits.verbs.structure.sets import cell_codes, distinct_rows
from tidycircuits_schemas.kinds.design_limits import MOST_COUNT_RATIO, MOST_SHARING
from tidycircuits_schemas.tables import EDGES

_CELL_TYPES = pl.Schema(dict.fromkeys(CELL, pl.String))  # users' tables may differ in their types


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

    def applied_to(self, row: Row) -> Row:
        """A test's row, without a p-value if it would mislead, and with the reason."""
        if self.forbid_test:
            row = row | {"p_value": None}
        return self.noted_in(row)

    def noted_in(self, row: Row) -> Row:
        """A row whose reason names the confounds."""
        found = [self.unequal_counts, self.shared_prompts, row.get("reason")]
        return row | {"reason": reasons({text: True for text in found if text})}


NONE_KNOWN = Confounds()


def find_confounds(edges: pl.DataFrame, circuits: Frame | None, prompts: Frame | None) -> Confounds:
    """Of one group's circuits, as far as `n_prompts` of `circuits` and the `prompts` tell.

    A circuit's discovery prompts are the first `n_prompts` of its cell's `train` split.
    """
    if circuits is None and prompts is None:
        return NONE_KNOWN
    cells = _recorded_counts(edges, circuits)
    if prompts is None:
        return Confounds(_unequal_counts(cells))
    used = _discovery_prompts(cells, prompts)
    listed = used.group_by(CELL).len("listed")
    cells = cells.join(listed, CELL, "left").with_columns(pl.coalesce("n_prompts", "listed"))
    return Confounds(_unequal_counts(cells), *_shared_prompts(used))


def _recorded_counts(edges: pl.DataFrame, circuits: Frame | None) -> pl.DataFrame:
    """A row per cell, with its `n_prompts` or null."""
    own = distinct_rows(edges, CIRCUIT)[0]
    recorded = own.with_columns(n_prompts=pl.lit(None, pl.Int64))
    if circuits is not None and "n_prompts" in (listed := require(circuits, CELL)).columns:
        listed = with_defaults(require(listed, finite=["n_prompts"]), EDGES)
        listed = listed.select(*CIRCUIT, "n_prompts").cast(own.schema, strict=False)
        recorded = own.join(listed, CIRCUIT, "left", nulls_equal=True)
    counts = recorded.cast(_CELL_TYPES).group_by(CELL)
    return counts.agg(pl.col("n_prompts").cast(pl.Int64).min())


def _discovery_prompts(cells: pl.DataFrame, prompts: Frame) -> pl.DataFrame:
    train = require(prompts, [*CELL, "split", "clean"]).filter(split="train").cast(_CELL_TYPES)
    if "prompt" in train.columns:
        train = train.sort("prompt")
    hashed = train.select(*CELL, pl.col("^(clean|corrupt)$").hash())
    place = pl.int_range(pl.len()).over(CELL)
    return hashed.join(cells, CELL, maintain_order="left").filter(
        pl.col("n_prompts").is_null() | (place < pl.col("n_prompts"))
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
    fewest, most = conditions[0], conditions[-1]
    if np.exp(most["relative"] - fewest["relative"]) <= MOST_COUNT_RATIO:
        return None
    return (
        f"confounded: the circuits of {most['condition']} come from {most['n_prompts']:,.0f} "
        f"discovery prompts and those of {fewest['condition']} from {fewest['n_prompts']:,.0f}, "
        "which alone makes edges differ; find them on equally many (prompts = N in [[discovery]])"
    )


def _shared_prompts(used: pl.DataFrame) -> tuple[str | None, bool]:
    """The fault if draws share prompts, and whether different conditions share as many."""
    cells, cell = distinct_rows(used, CELL)
    condition, draw = cell_codes(cells)
    across, same = draw[:, None] < draw, condition[:, None] == condition
    within, between = across & same, across & ~same
    if not within.any():
        return None, False
    limit = MOST_SHARING / np.sqrt(within.sum())
    share = _shares(cell, used.select("clean"))
    if share[within].mean() <= limit:
        return None, False

    # Conditions may have the same clean prompts, and differ in their corrupt twins.
    both = _shares(cell, used.select(pl.col("^(clean|corrupt)$")))
    alike = bool(between.any()) and all(
        shares[within].mean() - shares[between].mean() <= limit for shares in (share, both)
    )
    told = (
        f"two draws of a condition share {100 * share[within].mean():.3g}% of their discovery "
        "prompts on average, so they are not independent"
    )
    cure = "give each draw prompts of its own"
    if alike:
        return f"{told}, and the result holds for these prompts only; {cure}", True
    return f"confounded: {told}, which alone makes edges differ; {cure}", False


def _shares(cell: Ints, prompts: pl.DataFrame) -> Floats:
    """[cells, cells]: the prompts in common, over the geometric mean of the two counts."""
    prompt = np.unique(prompts.hash_rows().to_numpy(), return_inverse=True)[1]
    has = sparse.csr_array((np.ones(len(cell)), (cell, prompt))).sign()
    common = (has @ has.T).toarray()
    return np.asarray(common / np.sqrt(np.outer(common.diagonal(), common.diagonal())))
