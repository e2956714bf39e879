"""The calibrated criterion: one claim, which must be faithful, no copy, and beat its nulls."""

import numpy as np
import polars as pl

from tidycircuits.verbs.abstraction.copies import Copies
from tidycircuits.verbs.abstraction.frontier import (
    GAP_SPLITS,
    first_where,
    gap_bounds,
    with_bounds,
    with_gaps,
)
from tidycircuits.verbs.abstraction.lengths import ScoredRun
from tidycircuits.verbs.abstraction.strata import bounded_strata, strata_of
from tidycircuits.verbs.abstraction.tables import GRID_CELL, RunTables
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.kinds.abstractions import (
    FIDELITY,
    LEAST_UNITS,
    MARGIN,
    NULL_FAMILIES,
    OWN_ARMS,
)
from tidycircuits_schemas.store.circuits import Row


def with_frontier(records: pl.DataFrame, families: list[str]) -> pl.DataFrame:
    """The records with the least residual bits of any null in their grid cell."""
    is_null = pl.col("arm").is_in(families)
    return records.with_columns(
        pl.col(f"l_res_{split}").filter(is_null).min().over(GRID_CELL).alias(f"frontier_{split}")
        for split in GAP_SPLITS
    )


def judge(scored: ScoredRun, codebook: str, seed: int | None) -> pl.DataFrame:
    """The candidates with their verdicts, the deciding one first.

    `best` marks the claim. Without one, `closest` marks the grid cell whose worst stratum on
    validation is best.
    """
    records = scored.records(codebook)
    strata = strata_of(scored, records.filter(pl.col("arm").is_in(OWN_ARMS))["record_id"].to_list())
    candidates = _in_order_of_merit(records, strata)
    first = candidates.row(0, named=True)
    nulls = _nulls_of(first, records, scored.run) if first["best"] else records.clear()

    for split in GAP_SPLITS:
        frontier = pl.lit(nulls[f"l_res_{split}"].min(), pl.Float64)
        candidates = candidates.with_columns(
            pl.when("best").then(frontier).alias(f"frontier_{split}")
        )
    bounds = {}
    if len(nulls) and not scored.run.is_enumerated:
        resampled = scored.resampled(seed)
        least = np.min([resampled[record_id] for record_id in nulls["record_id"]], axis=0)
        bounds[first["record_id"]] = gap_bounds(least - resampled[first["record_id"]])
    candidates = with_bounds(with_gaps(candidates), bounds)
    if scored.run.is_enumerated:
        candidates = candidates.with_columns(conf_low="gap_test", conf_high="gap_test")

    if not first["best"]:
        return candidates.with_columns(verdict=pl.lit("no_faithful_cell"), supported_class=False)
    claim = candidates.row(0, named=True)
    copies = Copies(scored.interventions, claim)
    verdict, detail = _verdict(claim, bounded_strata(scored, claim["record_id"]), copies)
    return candidates.with_columns(
        verdict=pl.when("best").then(pl.lit(verdict)).otherwise(pl.lit("not_the_claim")),
        detail=pl.when("best").then(pl.lit(detail, pl.String)),
        copies=pl.when("best").then(pl.lit(copies.in_words(), pl.String)),
        supported_class=pl.col("best") & (verdict == "supported"),
    )


def _in_order_of_merit(records: pl.DataFrame, strata: pl.DataFrame) -> pl.DataFrame:
    """Candidates that may be the claim, shortest first; then the others, most faithful first."""
    worst = strata.filter(split="val").group_by("record_id").agg(worst=pl.col("rate").min())
    is_eligible = (pl.col("worst") >= FIDELITY) | (pl.col("arm") == "declared")
    fidelity = pl.when(is_eligible).then(1).otherwise("worst")
    return (
        records.join(worst, "record_id")
        .sort(-fidelity, "l_struct", "l_res_val", "record_id")
        .with_columns(
            best=first_where(is_eligible),
            closest=~is_eligible.any() & (pl.int_range(pl.len()) == 0),
        )
    )


def _nulls_of(claim: Row, records: pl.DataFrame, run: RunTables) -> pl.DataFrame:
    """The nulls in the claim's grid cell, or none unless both families are whole."""
    families = NULL_FAMILIES["calibrated"]
    grid_cell = {name: claim[name] for name in GRID_CELL}
    nulls = records.filter(pl.col("arm").is_in(families), **grid_cell)
    are_whole = all((nulls["arm"] == arm).sum() >= run.n_replicates(arm) for arm in families)
    return nulls if are_whole else nulls.clear()


def _verdict(claim: Row, strata: pl.DataFrame, copies: Copies) -> tuple[str, str | None]:
    """The verdict and, if it is about a stratum, that stratum's counts."""
    test = strata.filter(split="test")
    doubted = test.filter(pl.col("conf_low") < FIDELITY)
    failing_strata = {  # in the order in which they decide
        "underpowered": test.filter(pl.col("n") < LEAST_UNITS, ~pl.col("is_exact")),
        "task_not_solved": doubted.filter(stratum="clean"),
        "unfaithful": doubted,
        "shift_unfaithful": strata.filter(pl.col("rate") < FIDELITY, split="shift"),
    }
    for verdict, failing in failing_strata.items():
        if len(failing):
            weakest = failing.sort("conf_low", "stratum").row(0, named=True)
            return verdict, _counts_in_words(weakest)
    if copies.of_output or copies.of_input:
        return ("output_copy" if copies.of_output else "input_copy"), None
    if claim["gap_test"] is None:
        return "nulls_not_run", None
    beats_nulls = (
        claim["gap_test"] > 0
        and claim["conf_low"] / claim["n_test"] > MARGIN
        and claim["gap_shift"] / claim["n_shift"] > MARGIN
    )
    if not beats_nulls:
        return "null_competitive", None
    return ("copies_not_checked" if copies.of_input is None else "supported"), None


def _counts_in_words(stratum: Row) -> str:
    counts = "{stratum}: {hits} of {tuples} on {split}".format_map(stratum)
    return (
        counts if stratum["unit"] == "tuple" else f"{counts}, from {counted(stratum['n'], 'unit')}"
    )
