"""The frontier verbs, for a plain table of candidates and nulls that was made anywhere."""

from collections.abc import Sequence

import polars as pl

from tidycircuits.core.frames import Frame, require
from tidycircuits.core.groups import Group, groups
from tidycircuits.verbs.abstraction.frontier import (
    FrontierRule,
    judge,
    resample_groups,
    table_of_bins,
)
from tidycircuits.verbs.abstraction.verdicts import Judgement, verdicts_per_run
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import OWN_ARMS

_LABELS = {"record_id": pl.String, "arm": pl.String}
_BITS = ["l_struct", "l_res_test", "l_res_shift"]
_SUM_TOLERANCE = 1e-3  # relative; a user's bits may be rounded


def null_frontier(
    records: Frame,
    *,
    bin_width: float = FrontierRule.bin_width,
    quantile: float = FrontierRule.quantile,
    min_count: int = FrontierRule.min_count,
) -> pl.DataFrame:
    """The frontier of the published criterion: a row per split and bin that holds a null.

    `records` has `record_id`, `arm`, `l_struct`, `l_res_test` and `l_res_shift`. Every `arm` but
    `candidate` and `declared` is a null family, and each `run_id` is taken alone. A bin is `valid`
    if `k`, its least count of a family, reaches `min_count`.
    """
    rule = FrontierRule(bin_width, quantile, min_count)
    table = _checked_records(records)
    return pl.concat(
        table_of_bins(run.rows, _null_families(run), rule, run.key)
        for run in groups(table, _run_keys(table))
    )


def frontier_verdict(
    records: Frame,
    group_bits: Frame | None = None,
    *,
    bin_width: float = FrontierRule.bin_width,
    quantile: float = FrontierRule.quantile,
    min_count: int = FrontierRule.min_count,
    seed: int = 0,
) -> pl.DataFrame:
    """The published verdict, with the test gap as the estimate: a row per candidate.

    `records` is as for `null_frontier`, with `n_test`. A `declared` candidate is judged alone.
    `group_bits` (`record_id`, `group_id`, `bits`) splits `l_res_test` over the test groups, which
    are the unit of replication; without it, the gap stands in for its lower bound.
    """
    rule = FrontierRule(bin_width, quantile, min_count)

    def judge_run(run: Group) -> Judgement:
        families = _null_families(run)
        if not run.rows["arm"].is_in(OWN_ARMS).any():
            raise InputError("no record has the arm `candidate` or `declared`")
        if run.rows["n_test"].n_unique() > 1 or run.rows["n_test"][0] < 1:
            raise InputError("n_test must be one positive count, since total bits are compared")
        if group_bits is None:
            note = "without group_bits, the gap stands in for its bound"
            return Judgement(judge(run.rows, families, rule, None), 0, note)
        bits = _checked_group_bits(group_bits, run)
        candidates = judge(run.rows, families, rule, resample_groups(bits, seed))
        return Judgement(candidates, bits["group_id"].n_unique())

    table = _checked_records(records, counts=["n_test"])
    return verdicts_per_run(table, _run_keys(table), judge_run, _LABELS)


def _run_keys(rows: pl.DataFrame) -> list[str]:
    """`run_id`, unless the column is missing or empty."""
    return ["run_id"] if "run_id" in rows and rows["run_id"].count() else []


def _checked_records(records: Frame, counts: Sequence[str] = ()) -> pl.DataFrame:
    table = _filled(records, list(_LABELS), [*_BITS, *counts])
    if table.is_empty():
        raise InputError("the table of records has no rows")
    return table.select(
        *_run_keys(table),
        "record_id",
        pl.col("arm").str.strip_chars().str.to_lowercase(),
        pl.col(_BITS).cast(pl.Float64),
        *counts,
    )


def _null_families(run: Group) -> list[str]:
    """Those of a run whose records are distinct. One run of several may have none."""
    repeated = run.rows.filter(pl.col("record_id").is_duplicated())
    if len(repeated):
        raise InputError(f"two records have the record_id {repeated['record_id'][0]!r}")
    families = sorted(set(run.rows["arm"]) - set(OWN_ARMS))
    if not families and not run.key:
        raise InputError("there is no null: every record's arm is `candidate` or `declared`")
    return families


def _filled(data: Frame, labels: list[str], numbers: list[str]) -> pl.DataFrame:
    """The table, once these columns have no nulls, with its `labels` as text."""
    rows = require(data, labels, numbers)
    for name in (*labels, *numbers):
        empty = rows[name].is_null().arg_true()
        if len(empty):
            raise InputError(f"row {empty[0] + 1}: {name} is empty")
    return rows.with_columns(pl.col(labels).cast(pl.String))


def _checked_group_bits(group_bits: Frame, run: Group) -> pl.DataFrame:
    """The rows of one run, once they are whole and agree with its records."""
    rows = _filled(group_bits, ["record_id", "group_id"], ["bits"])
    if run.key and _run_keys(rows):
        rows = rows.filter(**run.key)
    rows = rows.join(run.rows, "record_id", "semi").cast({"bits": pl.Float64})
    n_groups = rows["group_id"].n_unique()
    has_each_group_once = (pl.col("group_id").n_unique() == n_groups) & (pl.len() == n_groups)
    totals = rows.group_by("record_id").agg(pl.col("bits").sum(), whole=has_each_group_once)
    for row in run.rows.join(totals, "record_id", "left").sort("record_id").to_dicts():
        if not row["whole"]:
            raise InputError(
                f"group_bits needs one row for the record {row['record_id']} in each test group"
            )
        if abs(row["bits"] - row["l_res_test"]) > _SUM_TOLERANCE * max(1, row["l_res_test"]):
            raise InputError(
                f"the group_bits of the record {row['record_id']} sum to {row['bits']:g}, but its "
                f"l_res_test is {row['l_res_test']:g}"
            )
    return rows
