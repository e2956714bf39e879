"""Questions on causal abstractions. Each reading is of one run."""

from collections.abc import Mapping
from typing import Any

import polars as pl

import tidycircuits as tc
from tidycircuits.questions.question import (
    InReport,
    Part,
    Plot,
    Question,
)
from tidycircuits.questions.readings import (
    Finding,
    GroupReading,
    Reading,
    number,
    read_group,
)
from tidycircuits.verbs.abstraction.verdicts import LOCKED_WARNING
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.kinds.abstractions import FIDELITY, OWN_ARMS


def _by_run(rows: pl.DataFrame, read: Reading) -> list[GroupReading]:
    readings = []
    for run in rows.partition_by("run_id", maintain_order=True):
        name = run["run_id"][0]
        if run["scope"][0] == "reduced-scope":
            name += ", reduced-scope"
        readings.append(read_group(name, run, read))
    return readings


def _read_verdicts(rows: pl.DataFrame) -> str:
    counts = rows.group_by("verdict", "kind").len().sort("len", "verdict", descending=[True, False])
    verdicts = (
        f"{n} {verdict} ({kind})" if kind else f"{n} {verdict}"
        for verdict, kind, n in counts.rows()
    )
    return f"Verdicts: {', '.join(verdicts)}.".replace("_", " ")


def _read_summary(rows: pl.DataFrame) -> str:
    first = rows.row(0, named=True)
    is_locked = first["design"] == "locked"
    criterion = "the published criterion, locked" if is_locked else "the calibrated criterion"
    closest = "The shortest one with a frontier" if is_locked else "The most nearly faithful cell"
    roles = {
        "best": "The shortest candidate",
        "claim": "The claim",
        "closest": closest,
        "declared": "The declared candidate",
    }
    lines = [f"Supported under {criterion}: {first['n_supported'] or 'none'}."]
    lines += [f"{roles[row['role']]} is {_candidate(row)}" for row in rows.to_dicts()]
    if is_locked:
        lines.append(f"Warning: {LOCKED_WARNING}")
    return "\n".join(lines)


def _candidate(row: Mapping[str, Any]) -> str:
    """Its grid cell, its verdict, and any gaps."""
    verdict = row["verdict"].replace("_", " ")
    why = row["reason"].removesuffix(f". {LOCKED_WARNING}")
    text = f"{row['hypothesis']}, {row['hyper']}, at {row['sites']}. Verdict: {verdict}; {why}."
    if row["estimate"] is None:
        return text
    bound = "exact" if row["method"] == "exact" else f"lower bound {number(row['conf_low'])}"
    return (
        f"{text} Its test gap is {number(row['estimate'])} bits ({bound}), and its shift gap "
        f"{number(row['gap_shift'])}."
    )


def _read_frontier(rows: pl.DataFrame) -> str:
    candidates = rows.filter(pl.col("arm").is_in(OWN_ARMS))
    frontier = candidates["frontier_test"].drop_nulls().sort()
    counts = (
        f"Candidates: {len(candidates)}, of which {len(frontier)} have a frontier. "
        f"Nulls: {len(rows) - len(candidates)}."
    )
    if frontier.is_empty():
        return counts
    low = number(frontier[0])
    high = number(frontier[-1])
    bits = low if low == high else f"{low} to {high}"
    return f"{counts} The frontier is at {bits} bits."


def _read_fidelity(rows: pl.DataFrame) -> str:
    split = "test" if "test" in rows["split"] else "val"
    worst = rows.filter(split=split).sort("conf_low", "term").row(0, named=True)
    rate = f"a lower bound of {number(worst['conf_low'])}"
    if worst["method"] == "exact":
        rate = f"all that this closed set has, a rate of {number(worst['estimate'])}"
    elif worst["unit"] != "tuple":
        rate = f"from {counted(worst['n'], 'unit')}, which give {rate}"
    return (
        f"The weakest {split} stratum is {worst['term']}: {worst['hits']} hits in "
        f"{worst['tuples']} tuples, {rate} where {FIDELITY} is needed."
    )


def _read_accounting(rows: pl.DataFrame) -> str:
    total = rows.select(pl.col("configured", "recorded", "unevaluable", "not_run").sum())
    return (
        "Cells configured, over all arms: {configured}. Recorded: {recorded}. Without disjoint "
        "sites: {unevaluable}. Nulls skipped for want of a claim that stands: {not_run}."
    ).format_map(total.row(0, named=True))


def _read_sensitivity(rows: pl.DataFrame) -> str:
    return (
        f"Something is supported in {(rows['n_supported'] > 0).sum()} of the {len(rows)} "
        "combinations of settings in the table."
    )


QUESTIONS: tuple[Question, ...] = (
    Question(
        "mdl",
        tc.mdl_verdict,
        "By how much does each candidate beat the frontier?",
        needs="mdl_runs",
        plot=Plot("plot_gaps"),
        report=InReport(
            part=Part.ABSTRACTIONS,
            place=3,
            caption=(
                "Every candidate that has a frontier, with a 90% bootstrap interval unless its gap "
                "is exact, coloured by the kind of its failure."
            ),
            read=lambda rows: Finding(_read_verdicts(rows)),
            grouped=_by_run,
        ),
    ),
    Question(
        "mdl-summary",
        tc.mdl_summary,
        "Is any causal abstraction supported, under each criterion?",
        needs="mdl_runs",
        plot=Plot("plot_gaps"),
        report=InReport(
            part=Part.ABSTRACTIONS,
            place=1,
            caption=(
                "The two criteria side by side: the test gaps of the candidates that decide each "
                f"run, with 90% intervals. {LOCKED_WARNING}"
            ),
            read=lambda rows: Finding(_read_summary(rows)),
            grouped=_by_run,
        ),
    ),
    Question(
        "mdl-records",
        tc.mdl_records,
        "Where do the candidates stand against their nulls?",
        needs="mdl_runs",
        returns_data=True,
        plot=Plot("plot_frontier"),
        report=InReport(
            part=Part.ABSTRACTIONS,
            place=2,
            caption=(
                "Candidates (circles) and nulls (crosses), by the bits that name them and the "
                "bits that they leave unexplained. A candidate must lie below the frontier (black "
                "dashes)."
            ),
            read=lambda rows: Finding(_read_frontier(rows)),
            grouped=_by_run,
        ),
    ),
    Question(
        "mdl-frontier",
        tc.mdl_frontier,
        "Where is the published criterion's frontier, in each bin and split?",
        needs="mdl_runs",
        returns_data=True,
    ),
    Question(
        "mdl-fidelity",
        tc.mdl_fidelity,
        "Is the calibrated claim faithful?",
        needs="mdl_runs",
        plot=Plot("plot_fidelity"),
        report=InReport(
            part=Part.ABSTRACTIONS,
            place=4,
            caption=(
                "Hit rates where a swap should change the answer (effective), where it should not "
                "(inert), and without a patch (clean), with 90% intervals unless a rate is exact."
            ),
            read=lambda rows: Finding(_read_fidelity(rows)),
            grouped=_by_run,
            requires="a run of the design calibrated",
        ),
    ),
    Question(
        "mdl-accounting",
        tc.mdl_accounting,
        "Was the whole grid measured?",
        needs="mdl_runs",
        returns_data=True,
        plot=Plot("plot_accounting"),
        report=InReport(
            part=Part.ABSTRACTIONS,
            place=5,
            caption=(
                "Configured cells per arm. The table breaks them down by map family and budget."
            ),
            read=lambda rows: Finding(_read_accounting(rows)),
            grouped=_by_run,
        ),
    ),
    Question(
        "mdl-sensitivity",
        tc.mdl_sensitivity,
        "Does the outcome depend on the bins, the quantile or the codebook?",
        needs="mdl_runs",
        returns_data=True,
        report=InReport(
            part=Part.ABSTRACTIONS,
            place=6,
            read=lambda rows: Finding(_read_sensitivity(rows)),
            grouped=_by_run,
        ),
    ),
)
