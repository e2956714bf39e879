"""The analyses of the `mdl_*` tables. Each takes a store, its path, or a dict of those tables.

`bin_width`, `quantile` and `min_count` shape the frontier of `locked`; `calibrated` has no bins.
`codebook` is `primary` or `quantized`. `seed` is that of the bootstrap, by default the run's own.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import polars as pl

from tidycircuits.core.driver import per_group
from tidycircuits.core.groups import Group, Key
from tidycircuits.core.result import Result
from tidycircuits.stats.intervals import Interval
from tidycircuits.verbs.abstraction import calibrated, frontier
from tidycircuits.verbs.abstraction.frontier import FrontierRule
from tidycircuits.verbs.abstraction.lengths import ScoredRun, scored_runs
from tidycircuits.verbs.abstraction.strata import bounded_strata
from tidycircuits.verbs.abstraction.tables import GRID_CELL, MdlSource, RunTables
from tidycircuits.verbs.abstraction.verdicts import (
    CONF_LEVEL,
    LOCKED_WARNING,
    OF_CLAIMS,
    Judgement,
    verdicts_per_run,
)
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import BUDGETS, CODEBOOKS, MAPS, N_NULLS, SCORED_SPLITS
from tidycircuits_schemas.store.circuits import Row

_RUN_KEY = {"run_id": pl.String, "design": pl.String, "scope": pl.String}
_SENSITIVITY = {
    **_RUN_KEY,
    "codebook": pl.String,
    "bin_width": pl.Float64,
    "quantile": pl.Float64,
    "min_count": pl.Int64,
    "valid_bins": pl.Int64,
    "n_with_gap": pl.Int64,
    "n_supported": pl.Int64,
    "best_record_id": pl.String,
    "best_verdict": pl.String,
    "declared_verdict": pl.String,
}
_MAX_SETTINGS = 1000


def _judge_locked(
    scored: ScoredRun, codebook: str, rule: FrontierRule, seed: int | None
) -> Judgement:
    records = scored.records(codebook)
    resampled = scored.resampled(seed) if len(records) else None
    candidates = frontier.judge(records, scored.run.families, rule, resampled)
    return Judgement(candidates, scored.run.n_test_groups)


def _judge_calibrated(
    scored: ScoredRun, codebook: str, _: FrontierRule, seed: int | None
) -> Judgement:
    run = scored.run
    n_permuted = run.n_replicates("permuted_answer")
    held_out = run.inputs.filter(readout_split="test")
    n_groups = run.n_test_groups if run.is_closed else held_out["unit"].n_unique()
    notes = [f"the claim is about new units like the {n_groups} held out, swapped with known ones"]
    if run.is_closed:
        notes = [
            f"the claim covers a closed set alone: swaps among {len(held_out)} held-out prompts"
        ]
    if n_permuted < N_NULLS:
        notes.append(
            f"{run.row['n_names']} answers allow only {n_permuted} of {N_NULLS} permuted nulls"
        )
    return Judgement(
        calibrated.judge(scored, codebook, seed),
        n_groups,
        note="; ".join(notes),
        held_out=None if run.is_closed else n_groups,
        is_exact=run.is_enumerated,
    )


def _with_locked_frontier(
    records: pl.DataFrame, families: list[str], rule: FrontierRule
) -> pl.DataFrame:
    return frontier.with_frontier(records, frontier.fit_frontiers(records, families, rule), rule)


def _with_calibrated_frontier(
    records: pl.DataFrame, families: list[str], _: FrontierRule
) -> pl.DataFrame:
    return calibrated.with_frontier(records, families)


class _Criterion(NamedTuple):
    judge: Callable[[ScoredRun, str, FrontierRule, int | None], Judgement]
    with_frontier: Callable[[pl.DataFrame, list[str], FrontierRule], pl.DataFrame]
    has_bins: bool
    role_of_best: str  # in `mdl_summary`
    warning: str | None  # there, on a rejection


_CRITERION_OF_DESIGN = {
    "locked": _Criterion(_judge_locked, _with_locked_frontier, True, "best", LOCKED_WARNING),
    "calibrated": _Criterion(_judge_calibrated, _with_calibrated_frontier, False, "claim", None),
}


def mdl_verdict(
    store: MdlSource,
    *,
    run_id: str | None = None,
    codebook: str = "primary",
    bin_width: float = FrontierRule.bin_width,
    quantile: float = FrontierRule.quantile,
    min_count: int = FrontierRule.min_count,
    seed: int | None = None,
) -> pl.DataFrame:
    """Whether each candidate is supported under its run's design: a row per candidate.

    The estimate is the test gap in bits. The unit of replication is the test group under `locked`,
    and the held-out unit under `calibrated`, where the gap of a closed set is exact. `kind` tells a
    failure of `eligibility` from one of `fidelity`, a `copy` or the `null_gap`.
    `store` may also be its path, or a dict of its `mdl_*` tables by name.

    >>> verdicts = tc.mdl_verdict("mdl-planted", run_id="planted-calibrated")
    >>> verdicts.filter("best").select("hypothesis", "verdict").row(0)
    ('H_true_other', 'supported')
    """
    rule = FrontierRule(bin_width, quantile, min_count)
    return pl.concat(_verdicts(run, codebook, rule, seed) for run in scored_runs(store, run_id))


def _verdicts(
    scored: ScoredRun, codebook: str, rule: FrontierRule, seed: int | None
) -> pl.DataFrame:
    judgement = _criterion(scored).judge(scored, codebook, rule, seed)
    labels = judgement.candidates.select("record_id", "arm", *GRID_CELL).schema
    run = pl.DataFrame([_run_key(scored.run)], _RUN_KEY)
    return verdicts_per_run(run, list(_RUN_KEY), lambda _: judgement, labels, OF_CLAIMS)


def mdl_summary(
    store: MdlSource,
    *,
    run_id: str | None = None,
    codebook: str = "primary",
    bin_width: float = FrontierRule.bin_width,
    quantile: float = FrontierRule.quantile,
    min_count: int = FrontierRule.min_count,
    seed: int | None = None,
) -> pl.DataFrame:
    """The criteria side by side: the rows of `mdl_verdict` that decide each run, by `role`."""
    rule = FrontierRule(bin_width, quantile, min_count)
    return pl.concat(_summary(run, codebook, rule, seed) for run in scored_runs(store, run_id))


def _summary(
    scored: ScoredRun, codebook: str, rule: FrontierRule, seed: int | None
) -> pl.DataFrame:
    criterion = _criterion(scored)
    is_supported = pl.col("verdict") == "supported"
    warning = pl.when(~is_supported).then(pl.lit(criterion.warning, pl.String))
    rows = (
        _verdicts(scored, codebook, rule, seed)
        .join(
            scored.records(codebook).select("record_id", "sites"),
            "record_id",
            maintain_order="left",
        )
        .with_columns(
            n_supported=is_supported.sum().cast(pl.Int64),
            reason=pl.concat_str("reason", warning, separator=". ", ignore_nulls=True),
        )
    )
    is_declared = pl.col("arm") == "declared"
    roles = {
        criterion.role_of_best: pl.col("best") & ~is_declared,
        "closest": pl.col("closest"),
        "declared": is_declared,
    }
    deciding = pl.concat(
        rows.filter(has_role).select(*_RUN_KEY, pl.lit(role).alias("role"), pl.exclude(_RUN_KEY))
        for role, has_role in roles.items()
    )
    return deciding.drop("arm", "budget", "l_struct", "best", "closest", "supported_class")


def mdl_records(
    store: MdlSource,
    *,
    run_id: str | None = None,
    codebook: str = "primary",
    bin_width: float = FrontierRule.bin_width,
    quantile: float = FrontierRule.quantile,
    min_count: int = FrontierRule.min_count,
) -> pl.DataFrame:
    """A row per candidate and null: its sites, misses and code lengths, and the frontier there."""
    rule = FrontierRule(bin_width, quantile, min_count)
    parts = []
    for scored in scored_runs(store, run_id):
        records = scored.records(codebook)
        records = _criterion(scored).with_frontier(records, scored.run.families, rule)
        parts.append(_with_run_key(records, scored.run))
    return pl.concat(parts, how="diagonal")


def mdl_frontier(
    store: MdlSource,
    *,
    run_id: str | None = None,
    codebook: str = "primary",
    bin_width: float = FrontierRule.bin_width,
    quantile: float = FrontierRule.quantile,
    min_count: int = FrontierRule.min_count,
) -> pl.DataFrame:
    """The bins of each `locked` run, as `null_frontier` gives them."""
    rule = FrontierRule(bin_width, quantile, min_count)
    parts = []
    for scored in scored_runs(store, run_id):
        if _criterion(scored).has_bins:
            run = scored.run
            records = scored.records(codebook)
            parts.append(frontier.table_of_bins(records, run.families, rule, _run_key(run)))
    return pl.concat(parts) if parts else pl.DataFrame()


def mdl_fidelity(
    store: MdlSource, *, run_id: str | None = None, codebook: str = "primary"
) -> pl.DataFrame:
    """The hit rate of each `calibrated` claim, per split and stratum, with Clopper-Pearson bounds.

    The bounds are over `n` units of prompts, or over the tuples of a closed set, whose test rates
    are exact. A run with no claim shows the validation strata of the grid cell that came closest.
    """
    runs = [scored for scored in scored_runs(store, run_id) if scored.run.design == "calibrated"]
    parts = [_deciding_strata(scored, codebook) for scored in runs]
    labels = {**_RUN_KEY, "record_id": pl.String, "split": pl.String}
    counts = {"hits": pl.Int64, "tuples": pl.Int64}

    def rows_of(strata: Group) -> Iterator[Result]:
        for stratum in strata.rows.iter_rows(named=True):
            columns = {name: stratum[name] for name in (*labels, *counts)}
            method = "exact" if stratum["is_exact"] else "Clopper-Pearson"
            row = Result(
                term=stratum["stratum"],
                n=stratum["n"],
                method=method,
                unit=stratum["unit"],
                columns=columns,
            )
            if stratum["is_exact"]:
                row = row.noted("all held-out tuples of the closed set were measured")
            if not stratum["is_claim"]:
                row = row.noted("no cell is faithful; this is the closest")
            yield row.with_interval(
                Interval(stratum["rate"], stratum["conf_low"], stratum["conf_high"])
            )

    return per_group(
        pl.concat(parts) if parts else pl.DataFrame(),
        [],  # as keys, the runs and splits would lose their order
        rows_of,
        Result(conf_level=CONF_LEVEL),
        inner=labels,
        extra=counts,
    )


def _deciding_strata(scored: ScoredRun, codebook: str) -> pl.DataFrame:
    """The claim's strata on every split, or else the closest candidate's on validation."""
    first = calibrated.judge(scored, codebook, None).row(0, named=True)
    strata = bounded_strata(scored, first["record_id"])
    splits = SCORED_SPLITS if first["best"] else ["val"]
    strata = pl.concat(strata.filter(split=split) for split in splits)
    return _with_run_key(strata.with_columns(is_claim=first["best"]), scored.run)


def mdl_accounting(store: MdlSource, *, run_id: str | None = None) -> pl.DataFrame:
    """Configured against realized grid cells: a row per arm, map family and budget."""
    status = pl.col("status")
    counts = {
        "configured": pl.len(),
        "recorded": (status == "recorded").sum(),
        "unevaluable": status.str.starts_with("unevaluable").sum(),
        "not_run": (status == "not_run").sum(),
    }
    return pl.concat(
        scored.run.grid_cells.group_by("arm", "map_family", "budget")
        .agg(**{name: count.cast(pl.Int64) for name, count in counts.items()})
        .sort("arm", "map_family", "budget")
        .pipe(_with_run_key, scored.run)
        for scored in scored_runs(store, run_id)
    )


def mdl_sensitivity(
    store: MdlSource,
    *,
    run_id: str | None = None,
    codebook: str | Sequence[str] = CODEBOOKS,
    bin_width: float | Sequence[float] = (1, 2, 4),
    quantile: float | Sequence[float] = (0.01, 0.05, 0.25),
    min_count: int | Sequence[int] = (4, 5),
    seed: int | None = None,
) -> pl.DataFrame:
    """How the outcome depends on the criterion's settings: a row per run and combination."""
    codebooks = _several(codebook)
    choices = [_several(bin_width), _several(quantile), _several(min_count)]
    n_settings = len(codebooks) * prod(map(len, choices))
    if not 0 < n_settings <= _MAX_SETTINGS:
        raise InputError(
            f"that is {n_settings:,} combinations of settings; give 1 to {_MAX_SETTINGS:,}"
        )
    rules = [FrontierRule(*setting) for setting in product(*choices)]
    rows: list[Row] = []
    for scored, one_codebook in product(scored_runs(store, run_id), codebooks):
        rows += _outcomes(scored, one_codebook, rules, seed)
    return pl.DataFrame(rows, _SENSITIVITY)


def _outcomes(
    scored: ScoredRun, codebook: str, rules: Sequence[FrontierRule], seed: int | None
) -> Iterator[Row]:
    """A row for each rule, or a single one if the criterion has no bins."""
    criterion = _criterion(scored)
    key = _run_key(scored.run) | {"codebook": codebook}
    if not criterion.has_bins:
        yield key | _outcome(criterion.judge(scored, codebook, FrontierRule(), seed).candidates)
        return
    records = scored.records(codebook)
    for rule in rules:
        outcome = _outcome(criterion.judge(scored, codebook, rule, seed).candidates)
        bins = frontier.fit_frontier(records, scored.run.families, rule, "test")
        yield key | vars(rule) | {"valid_bins": bins["valid"].sum()} | outcome


def _outcome(candidates: pl.DataFrame) -> Row:
    best = candidates.filter("best", arm="candidate")
    closest = candidates.filter("closest")
    return {
        "n_with_gap": candidates["gap_test"].count(),
        "n_supported": (candidates["verdict"] == "supported").sum(),
        "best_record_id": best["record_id"].first(),
        "best_verdict": best["verdict"].first() or closest["verdict"].first(),
        "declared_verdict": candidates.filter(arm="declared")["verdict"].first(),
    }


def _several(value: object) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    return list(dict.fromkeys(value))


def _criterion(scored: ScoredRun) -> _Criterion:
    return _CRITERION_OF_DESIGN[scored.run.design]


def _run_key(run: RunTables) -> Key:
    full_grid = run.hypotheses["hypothesis"].n_unique() * len(MAPS) * len(BUDGETS)
    if not run.grid:
        scope = "declared"
    elif len(run.grid) == full_grid:
        scope = "full"
    else:
        scope = "reduced-scope"
    return {"run_id": run.id, "design": run.design, "scope": scope}


def _with_run_key(rows: pl.DataFrame, run: RunTables) -> pl.DataFrame:
    labels = {name: pl.lit(value) for name, value in _run_key(run).items()}
    return rows.with_columns(**labels).select(*labels, *rows.columns)
