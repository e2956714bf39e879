"""The calibrated criterion: one claim, which must be faithful and beat every one of its nulls."""

import numpy as np
import polars as pl
from scipy.stats import beta

from tidycircuits.core.frames import Row
from tidycircuits.verbs.abstraction.frontier import gap_bounds, with_bounds, with_gaps
from tidycircuits.verbs.abstraction.lengths import Scored
from tidycircuits.verbs.abstraction.tables import GRID_CELL
from tidycircuits_schemas.kinds.abstractions import ALPHA, FIDELITY, MARGIN, NULL_FAMILIES, OWN_ARMS

# With fewer tuples, even a perfect record's bound is under FIDELITY.
LEAST_TUPLES = int(np.ceil(np.log(ALPHA) / np.log(FIDELITY)))


def with_rate_bounds(strata: pl.DataFrame) -> pl.DataFrame:
    """The one-sided Clopper-Pearson bounds of `hits` in `n`."""
    k, n = strata["hits"].to_numpy(), strata["n"].to_numpy()
    return strata.with_columns(
        conf_low=np.where(k > 0, beta.ppf(ALPHA, k, n - k + 1), 0),
        conf_high=np.where(k < n, beta.ppf(1 - ALPHA, k + 1, n - k), 1),
    )


def strata_of(scored: Scored) -> pl.DataFrame:
    """Per candidate, split and stratum that has tuples: `n`, `hits`, their rate and its bounds."""
    own = scored.run.records.filter(pl.col("arm").is_in(OWN_ARMS))["record_id"].to_list()
    counts = (
        scored.hits.filter(pl.col("record_id").is_in(own))
        .group_by("record_id", "split", "variable", "effective")
        .agg(n=pl.len(), hits=pl.col("hit").sum(), solved=pl.col("solved").sum())
    )
    kind = pl.when("effective").then(pl.lit("effective")).otherwise(pl.lit("inert"))
    patched = counts.with_columns(stratum=pl.format("{} {}", "variable", kind))
    clean = counts.with_columns(stratum=pl.lit("clean"), hits="solved")
    return (
        pl.concat([clean, patched])
        .group_by(pl.col("record_id", "split").cast(pl.String), "stratum")
        .agg(pl.col("n", "hits").sum().cast(pl.Int64))
        .with_columns(rate=pl.col("hits") / pl.col("n"))
        .sort("record_id", "split", pl.col("stratum") != "clean", "stratum")
        .pipe(with_rate_bounds)
    )


def judge(scored: Scored, codebook: str, seed: int | None) -> pl.DataFrame:
    """The candidates with their verdicts. `best` marks the claim; without one, `closest` marks
    the cell whose worst stratum on validation is best."""
    records, strata = scored.records(codebook), strata_of(scored)
    worst = strata.filter(split="val").group_by("record_id").agg(worst=pl.col("rate").min())
    fit = (pl.col("worst") >= FIDELITY) | (pl.col("arm") == "declared")
    rows = (
        records.join(worst, "record_id")
        .sort(
            pl.when(fit).then(-1).otherwise(-pl.col("worst")), "l_struct", "l_res_val", "record_id"
        )
        .with_columns(
            best=fit & fit.is_first_distinct(), closest=~fit.any() & fit.is_first_distinct()
        )
    )
    claim = rows.row(0, named=True)
    nulls = contest(scored, records, claim) if claim["best"] else records.clear()
    rows = with_gaps(
        rows.with_columns(
            pl.when("best")
            .then(pl.lit(nulls[f"l_res_{s}"].min(), pl.Float64))
            .alias(f"frontier_{s}")
            for s in ("test", "shift")
        )
    )
    bounds: list[tuple[float, float] | None] = [None] * len(rows)
    if len(nulls):
        drawn = scored.resampled(seed)
        least = np.min([drawn[record_id] for record_id in nulls["record_id"]], 0)
        bounds[0] = gap_bounds(least - drawn[claim["record_id"]])
    rows = with_bounds(rows, bounds)

    verdict, rest, detail = "no_faithful_cell", "no_faithful_cell", None
    if claim["best"]:
        own = strata.filter(record_id=claim["record_id"])
        (verdict, detail), rest = _verdict(rows.row(0, named=True), own), "not_the_claim"
    return rows.with_columns(
        verdict=pl.when("best").then(pl.lit(verdict)).otherwise(pl.lit(rest)),
        detail=pl.when("best").then(pl.lit(detail, pl.String)),
        supported_class=pl.col("best") & (verdict == "supported"),
    )


def contest(scored: Scored, records: pl.DataFrame, claim: Row) -> pl.DataFrame:
    """The nulls in the claim's cell, or none unless both families are whole."""
    families = NULL_FAMILIES["calibrated"]
    nulls = records.filter(
        pl.col("arm").is_in(families), **{name: claim[name] for name in GRID_CELL}
    )
    whole = all((nulls["arm"] == arm).sum() >= scored.run.n_replicates(arm) for arm in families)
    return nulls if whole else nulls.clear()


def _verdict(claim: Row, strata: pl.DataFrame) -> tuple[str, str | None]:
    test, is_clean = strata.filter(split="test"), pl.col("stratum") == "clean"
    doubted = test.filter(pl.col("conf_low") < FIDELITY)
    for verdict, failing in (
        ("underpowered", test.filter(pl.col("n") < LEAST_TUPLES)),
        ("task_not_solved", doubted.filter(is_clean)),
        ("unfaithful", doubted),
        ("shift_unfaithful", strata.filter(pl.col("rate") < FIDELITY, split="shift")),
    ):
        if len(failing):
            row = failing.sort("conf_low", "stratum").row(0, named=True)
            return verdict, "{stratum}: {hits} of {n} on {split}".format_map(row)
    if claim["gap_test"] is None:
        return "nulls_not_run", None
    clear = (
        claim["gap_test"] > 0
        and claim["conf_low"] / claim["n_test"] > MARGIN
        and claim["gap_shift"] / claim["n_shift"] > MARGIN
    )
    return "supported" if clear else "null_competitive", None
