"""The analyses of the `mdl_*` tables. Each takes a store, or a dict of those tables by name.

`bin_width`, `quantile` and `min_count` shape the frontier of `locked`; `calibrated` has no bins.
`codebook` is `primary` or `quantized`. `seed` is that of the bootstrap, by default the run's own.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from typing import Any

import polars as pl

from tidycircuits.core.frames import Row, result
from tidycircuits.verbs.abstraction import calibrated, frontier
from tidycircuits.verbs.abstraction.frontier import Rule
from tidycircuits.verbs.abstraction.lengths import Scored, scored_runs
from tidycircuits.verbs.abstraction.plain import bins_of
from tidycircuits.verbs.abstraction.tables import GRID_CELL, RunTables, Tables
from tidycircuits.verbs.abstraction.verdicts import LOCKED_WARNING, as_result
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import (
    ALPHA,
    BUDGETS,
    CODEBOOKS,
    MAPS,
    N_NULLS,
    SCORED_SPLITS,
)

_RUN = {"run_id": pl.String, "design": pl.String, "scope": pl.String}
_MAX_SETTINGS = 1000


def mdl_verdict(
    store: Tables,
    *,
    run_id: str | None = None,
    codebook: str = "primary",
    bin_width: float = Rule.bin_width,
    quantile: float = Rule.quantile,
    min_count: int = Rule.min_count,
    seed: int | None = None,
) -> pl.DataFrame:
    """Whether each candidate is supported under its run's design: a row per candidate.

    The estimate is the test gap in bits, and the unit of replication is the test group. `kind`
    tells a failure of `eligibility` from one of `fidelity` or of the `null_gap`.
    """
    rule = Rule(bin_width, quantile, min_count)
    return pl.concat(_verdicts(run, codebook, rule, seed) for run in scored_runs(store, run_id))


def mdl_summary(
    store: Tables,
    *,
    run_id: str | None = None,
    codebook: str = "primary",
    bin_width: float = Rule.bin_width,
    quantile: float = Rule.quantile,
    min_count: int = Rule.min_count,
    seed: int | None = None,
) -> pl.DataFrame:
    """The criteria side by side: the rows of `mdl_verdict` that decide each run, by `role`."""
    rule, found = Rule(bin_width, quantile, min_count), []
    for scored in scored_runs(store, run_id):
        rows, locked = _verdicts(scored, codebook, rule, seed), scored.run.design == "locked"
        declared = pl.col("arm") == "declared"
        roles = {
            "best" if locked else "claim": pl.col("best") & ~declared,
            "closest": pl.col("closest"),
            "declared": declared,
        }
        sites = scored.records(codebook).select("record_id", "sites")
        rejected = pl.lit(locked) & (pl.col("verdict") != "supported")
        rows = rows.join(sites, "record_id", maintain_order="left").with_columns(
            n_supported=(pl.col("verdict") == "supported").sum().cast(pl.Int64),
            warning=pl.when(rejected).then(pl.lit(LOCKED_WARNING)),
        )
        rows = rows.with_columns(
            reason=pl.concat_str("reason", "warning", separator=". ", ignore_nulls=True)
        )
        found += [
            rows.filter(holds)
            .select(*_RUN, pl.lit(role).alias("role"), pl.exclude(_RUN))
            .drop("arm", "budget", "l_struct", "best", "closest", "supported_class", "warning")
            for role, holds in roles.items()
        ]
    return pl.concat(found)


def mdl_records(
    store: Tables,
    *,
    run_id: str | None = None,
    codebook: str = "primary",
    bin_width: float = Rule.bin_width,
    quantile: float = Rule.quantile,
    min_count: int = Rule.min_count,
) -> pl.DataFrame:
    """A row per candidate and null: its sites, misses and code lengths, and the frontier there."""
    rule, found = Rule(bin_width, quantile, min_count), []
    splits = ("test", "shift")
    for scored in scored_runs(store, run_id):
        run, rows = scored.run, scored.records(codebook)
        if run.design == "locked":
            bins = {s: frontier.fit_frontier(rows, run.families, rule, s) for s in splits}
            rows = frontier.with_frontier(rows, bins, rule)
        else:
            null = pl.col("arm").is_in(run.families)
            rows = rows.with_columns(
                pl.col(f"l_res_{s}").filter(null).min().over(GRID_CELL).alias(f"frontier_{s}")
                for s in splits
            )
        found.append(_labelled(rows, run))
    return pl.concat(found, how="diagonal")


def mdl_frontier(
    store: Tables,
    *,
    run_id: str | None = None,
    codebook: str = "primary",
    bin_width: float = Rule.bin_width,
    quantile: float = Rule.quantile,
    min_count: int = Rule.min_count,
) -> pl.DataFrame:
    """The bins of each `locked` run, as `null_frontier` gives them."""
    rule = Rule(bin_width, quantile, min_count)
    found = [
        bins_of(scored.records(codebook), scored.run.families, rule, _key(scored.run))
        for scored in scored_runs(store, run_id)
        if scored.run.design == "locked"
    ]
    return pl.concat(found) if found else pl.DataFrame()


def mdl_fidelity(
    store: Tables, *, run_id: str | None = None, codebook: str = "primary"
) -> pl.DataFrame:
    """The hit rate of each `calibrated` claim, per split and stratum, with Clopper-Pearson bounds.

    The unit of replication is the tuple. A run with no claim shows the validation strata of the
    cell that came closest.
    """
    rows: list[Row] = []
    for scored in scored_runs(store, run_id):
        if scored.run.design == "calibrated":
            first = calibrated.judge(scored, codebook, None).row(0, named=True)
            strata = calibrated.strata_of(scored).filter(record_id=first["record_id"])
            shared = _key(scored.run) | {"method": "Clopper-Pearson", "unit": "tuple"}
            shared |= {"conf_level": 1 - 2 * ALPHA}
            shared |= (
                {} if first["best"] else {"reason": "no cell is faithful; this is the closest"}
            )
            rows += [
                shared | row | {"term": row["stratum"], "estimate": row["rate"]}
                for split in (SCORED_SPLITS if first["best"] else ["val"])
                for row in strata.filter(split=split).to_dicts()
            ]
    return result(rows, _RUN | {"record_id": pl.String, "split": pl.String}, {"hits": pl.Int64})


def mdl_accounting(store: Tables, *, run_id: str | None = None) -> pl.DataFrame:
    """Configured against realized cells: a row per arm, map family and budget."""
    status = pl.col("status")
    counts = {
        "configured": pl.len(),
        "recorded": (status == "recorded").sum(),
        "unevaluable": status.str.starts_with("unevaluable").sum(),
        "not_run": (status == "not_run").sum(),
    }
    return pl.concat(
        scored.run.cells.group_by("arm", "map_family", "budget")
        .agg(**{name: count.cast(pl.Int64) for name, count in counts.items()})
        .sort("arm", "map_family", "budget")
        .pipe(_labelled, scored.run)
        for scored in scored_runs(store, run_id)
    )


def mdl_sensitivity(
    store: Tables,
    *,
    run_id: str | None = None,
    codebook: str | Sequence[str] = CODEBOOKS,
    bin_width: float | Sequence[float] = (1, 2, 4),
    quantile: float | Sequence[float] = (0.01, 0.05, 0.25),
    min_count: int | Sequence[int] = (4, 5),
    seed: int | None = None,
) -> pl.DataFrame:
    """How the outcome depends on the criterion's settings: a row per run and combination."""
    codebooks, *settings = given = list(map(_several, (codebook, bin_width, quantile, min_count)))
    if not 0 < (n := prod(map(len, given))) <= _MAX_SETTINGS:
        raise InputError(f"that is {n:,} combinations of settings; give 1 to {_MAX_SETTINGS:,}")
    rules, rows = [Rule(*setting) for setting in product(*settings)], []
    for scored, book in product(scored_runs(store, run_id), codebooks):
        run, records = scored.run, scored.records(book)
        for rule in rules if run.design == "locked" else rules[:1]:
            judged = _judged(scored, book, rule, seed)
            row = _key(run) | {"codebook": book} | _outcome(judged)
            if run.design == "locked":
                bins = frontier.fit_frontier(records, run.families, rule, "test")
                row |= vars(rule) | {"valid_bins": bins["valid"].sum()}
            rows.append(row)
    schema = _RUN | {"codebook": pl.String, "bin_width": pl.Float64, "quantile": pl.Float64}
    schema |= dict.fromkeys(["min_count", "valid_bins", "n_with_gap", "n_supported"], pl.Int64)
    schema |= dict.fromkeys(["best_record_id", "best_verdict", "declared_verdict"], pl.String)
    return pl.DataFrame(rows, schema)


def _outcome(judged: pl.DataFrame) -> Row:
    best, declared = judged.filter("best", arm="candidate"), judged.filter(arm="declared")
    return {
        "n_with_gap": judged["gap_test"].count(),
        "n_supported": (judged["verdict"] == "supported").sum(),
        "best_record_id": best["record_id"].first(),
        "best_verdict": best["verdict"].first() or judged.filter("closest")["verdict"].first(),
        "declared_verdict": declared["verdict"].first(),
    }


def _judged(scored: Scored, codebook: str, rule: Rule, seed: int | None) -> pl.DataFrame:
    if scored.run.design == "calibrated":
        return calibrated.judge(scored, codebook, seed)
    records = scored.records(codebook)
    return frontier.judge(
        records, scored.run.families, rule, scored.resampled(seed) if len(records) else None
    )


def _verdicts(scored: Scored, codebook: str, rule: Rule, seed: int | None) -> pl.DataFrame:
    run, n = scored.run, scored.run.n_replicates("permuted_answer")
    few = run.design == "calibrated" and n < N_NULLS
    note = (
        f"{run.row['n_names']} answers allow only {n} of {N_NULLS} permuted nulls" if few else None
    )
    judged = _judged(scored, codebook, rule, seed)
    n_groups = run.tuples.filter(split="test")["group_id"].n_unique()
    return _labelled(as_result(judged, ["record_id", "arm", *GRID_CELL], n_groups, note), run)


def _key(run: RunTables) -> Row:
    full = run.hypotheses["hypothesis"].n_unique() * len(MAPS) * len(BUDGETS)
    scope = "full" if len(run.grid) == full else "reduced-scope" if run.grid else "declared"
    return {"run_id": run.id, "design": run.design, "scope": scope}


def _labelled(rows: pl.DataFrame, run: RunTables) -> pl.DataFrame:
    labels = {name: pl.lit(value) for name, value in _key(run).items()}
    return rows.with_columns(**labels).select(*labels, *rows.columns)


def _several(value: object) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    return list(dict.fromkeys(value))
