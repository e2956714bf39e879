"""The frontier verbs, for a plain table of candidates and nulls that was made anywhere."""

from collections.abc import Iterator

import polars as pl

from tidycircuits.core.frames import Frame, Row, require
from tidycircuits.core.groups import groups
from tidycircuits.verbs.abstraction.frontier import Rule, fit_frontier, judge, resample_groups
from tidycircuits.verbs.abstraction.verdicts import as_result
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import OWN_ARMS

_BITS = ["l_struct", "l_res_test", "l_res_shift"]


def null_frontier(
    records: Frame,
    *,
    bin_width: float = Rule.bin_width,
    quantile: float = Rule.quantile,
    min_count: int = Rule.min_count,
) -> pl.DataFrame:
    """The frontier of the published criterion: a row per split and bin that holds a null.

    `records` has `record_id`, `arm`, `l_struct`, `l_res_test` and `l_res_shift`. Every `arm` but
    `candidate` and `declared` is a null family, and each `run_id` is taken alone. A bin is `valid`
    if `k`, its least count of a family, reaches `min_count`.
    """
    rule = Rule(bin_width, quantile, min_count)
    return pl.concat(bins_of(rows, families, rule, key) for key, rows, families in _runs(records))


def frontier_verdict(
    records: Frame,
    group_bits: Frame | None = None,
    *,
    bin_width: float = Rule.bin_width,
    quantile: float = Rule.quantile,
    min_count: int = Rule.min_count,
    seed: int = 0,
) -> pl.DataFrame:
    """The published verdict, with the test gap as the estimate: a row per candidate.

    `records` is as for `null_frontier`, with `n_test`. A `declared` candidate is judged alone.
    `group_bits` (`record_id`, `group_id`, `bits`) splits `l_res_test` over the test groups, which
    are the unit of replication; without it, the gap stands in for its lower bound.
    """
    rule, found = Rule(bin_width, quantile, min_count), []
    note = "without group_bits, the gap stands in for its bound" if group_bits is None else None
    for key, rows, families in _runs(records, "n_test"):
        if not rows["arm"].is_in(OWN_ARMS).any():
            raise InputError("no record has the arm `candidate` or `declared`")
        if rows["n_test"].n_unique() > 1 or rows["n_test"][0] < 1:
            raise InputError("n_test must be one positive count, since total bits are compared")
        resampled, n_groups = None, 0
        if group_bits is not None:
            own = _group_bits(group_bits, rows, key)
            resampled, n_groups = resample_groups(own, seed), own["group_id"].n_unique()
        judged = judge(rows, families, rule, resampled)
        found.append(as_result(judged, [*key, "record_id", "arm"], n_groups, note))
    return pl.concat(found)


def bins_of(records: pl.DataFrame, families: list[str], rule: Rule, key: Row) -> pl.DataFrame:
    return pl.concat(
        fit_frontier(records, families, rule, split).select(
            *(pl.lit(value).alias(name) for name, value in (key | {"split": split}).items()),
            "bin",
            (pl.col("bin") + rule.bin_width / 2).alias("centre"),
            pl.exclude("bin", "kept"),
        )
        for split in ("test", "shift")
    )


def _runs(records: Frame, *more: str) -> Iterator[tuple[Row, pl.DataFrame, list[str]]]:
    numbers = [*_BITS, *more]
    table = _filled(records, ["record_id", "arm"], numbers)
    keys = ["run_id"] if "run_id" in table and table["run_id"].count() else []
    table = table.select(
        *keys,
        pl.col("record_id"),
        pl.col("arm").str.strip_chars().str.to_lowercase(),
        pl.col(_BITS).cast(pl.Float64),
        *more,
    )
    if table.is_empty():
        raise InputError("the table of records has no rows")
    for key, rows in groups(table, keys):
        if len(twice := rows.filter(pl.col("record_id").is_duplicated())):
            raise InputError(f"two records have the record_id {twice['record_id'][0]!r}")
        families = sorted(set(rows["arm"]) - set(OWN_ARMS))
        if not families and not keys:
            raise InputError("there is no null: every record's arm is `candidate` or `declared`")
        yield key, rows, families


def _filled(data: Frame, labels: list[str], numbers: list[str]) -> pl.DataFrame:
    rows = require(data, labels, numbers)
    for name in (*labels, *numbers):
        if len(empty := rows[name].is_null().arg_true()):
            raise InputError(f"row {empty[0] + 1}: {name} is empty")
    return rows.with_columns(pl.col(labels).cast(pl.String))


def _group_bits(group_bits: Frame, records: pl.DataFrame, key: Row) -> pl.DataFrame:
    """The rows of one run, once they are whole and agree with its records."""
    rows = _filled(group_bits, ["record_id", "group_id"], ["bits"])
    if key and "run_id" in rows and rows["run_id"].count():
        rows = rows.filter(**key)
    rows = rows.join(records, "record_id", "semi").cast({"bits": pl.Float64})
    n = rows["group_id"].n_unique()
    totals = rows.group_by("record_id").agg(
        pl.col("bits").sum(), whole=(pl.col("group_id").n_unique() == n) & (pl.len() == n)
    )
    for row in records.join(totals, "record_id", "left").sort("record_id").to_dicts():
        if not row["whole"]:
            raise InputError(
                f"group_bits needs one row for the record {row['record_id']} in each test group"
            )
        if abs(row["bits"] - row["l_res_test"]) > 1e-3 * max(1, row["l_res_test"]):
            raise InputError(
                f"the group_bits of the record {row['record_id']} sum to {row['bits']:g}, but its "
                f"l_res_test is {row['l_res_test']:g}"
            )
    return rows
