"""The report's questions on causal abstractions. Each reading is of one run."""

from collections.abc import Iterator

import polars as pl

from tidycircuits.core.frames import Row
from tidycircuits.plots.abstractions import plot_accounting, plot_fidelity, plot_frontier, plot_gaps
from tidycircuits.questions.readings import number
from tidycircuits.questions.section import Section
from tidycircuits.verbs.abstraction.verdicts import LOCKED_WARNING
from tidycircuits_schemas.kinds.abstractions import FIDELITY, OWN_ARMS


class _PerRun(Section):
    def readings(self, rows: pl.DataFrame) -> Iterator[tuple[str, str]]:
        for part in rows.partition_by("run_id", maintain_order=True):
            reduced = ", reduced-scope" * (part["scope"][0] == "reduced-scope")
            yield part["run_id"][0] + reduced, self.read(part)


def _gap(row: Row) -> str:
    if row["estimate"] is None:
        return ""
    return (
        f" Its test gap is {number(row['estimate'])} bits (lower bound {number(row['conf_low'])}), "
        f"and its shift gap {number(row['gap_shift'])}."
    )


def _summary(rows: pl.DataFrame) -> str:
    first = rows.row(0, named=True)
    locked = first["design"] == "locked"
    names = {
        "best": "The shortest candidate",
        "claim": "The claim",
        "closest": "The shortest one with a frontier"
        if locked
        else "The most nearly faithful cell",
        "declared": "The declared candidate",
    }
    criterion = "the published criterion, locked" if locked else "the calibrated criterion"
    said = [f"Supported under {criterion}: {first['n_supported'] or 'none'}."]
    for row in rows.to_dicts():
        cell = "{hypothesis}, {hyper}, at {sites}".format_map(row)
        why = row["reason"].removesuffix(f". {LOCKED_WARNING}")
        verdict = row["verdict"].replace("_", " ")
        said.append(f"{names[row['role']]} is {cell}. Verdict: {verdict}; {why}.{_gap(row)}")
    return "\n".join([*said, *[f"Warning: {LOCKED_WARNING}"] * locked])


def _frontier(rows: pl.DataFrame) -> str:
    own = rows.filter(pl.col("arm").is_in(OWN_ARMS))
    values = own["frontier_test"].drop_nulls().sort()
    counts = f"Candidates: {len(own)}, of which {len(values)} have a frontier. "
    counts += f"Nulls: {len(rows) - len(own)}."
    if values.is_empty():
        return counts
    ends = " to ".join(dict.fromkeys(map(number, (values[0], values[-1]))))
    return f"{counts} The frontier is at {ends} bits."


def _verdicts(rows: pl.DataFrame) -> str:
    counts = rows.group_by("verdict", "kind").len().sort("len", "verdict", descending=[True, False])
    parts = (
        f"{n} {verdict}" + (f" ({kind})" if kind else "") for verdict, kind, n in counts.rows()
    )
    return f"Verdicts: {', '.join(parts)}.".replace("_", " ")


def _fidelity(rows: pl.DataFrame) -> str:
    split = "test" if "test" in rows["split"] else "val"
    worst = rows.filter(split=split).sort("conf_low", "term").row(0, named=True)
    return (
        f"The weakest {split} stratum is {worst['term']}: {worst['hits']} hits in {worst['n']}, "
        f"with a lower bound of {number(worst['conf_low'])} where {FIDELITY} is needed."
    )


def _accounting(rows: pl.DataFrame) -> str:
    total = rows.select(pl.col("configured", "recorded", "unevaluable", "not_run").sum())
    return (
        "Cells configured, over all arms: {configured}. Recorded: {recorded}. Without disjoint "
        "sites: {unevaluable}. Nulls skipped for want of a faithful claim: {not_run}."
    ).format_map(total.row(0, named=True))


def _sensitivity(rows: pl.DataFrame) -> str:
    return (
        f"Something is supported in {(rows['n_supported'] > 0).sum()} of the {len(rows)} "
        "combinations of settings in the table."
    )


_SECTIONS = (
    _PerRun(
        "mdl-summary",
        "Is any causal abstraction supported, under each criterion?",
        "The two criteria side by side: the test gaps of the candidates that decide each run, with "
        f"90% intervals. {LOCKED_WARNING}",
        _summary,
        plot_gaps,
    ),
    _PerRun(
        "mdl-records",
        "Where do the candidates stand against their nulls?",
        "Candidates (circles) and nulls (crosses), by the bits that name them and the bits that "
        "they leave unexplained. A candidate must lie below the frontier (black dashes).",
        _frontier,
        plot_frontier,
    ),
    _PerRun(
        "mdl",
        "By how much does each candidate beat the frontier?",
        "Every candidate that has a frontier, with a 90% bootstrap interval over test groups, "
        "coloured by the kind of its failure.",
        _verdicts,
        plot_gaps,
    ),
    _PerRun(
        "mdl-fidelity",
        "Is the calibrated claim faithful?",
        "Hit rates where a swap should change the answer (effective), where it should not (inert), "
        "and without a patch (clean), with 90% intervals.",
        _fidelity,
        plot_fidelity,
        needs="a run of the design calibrated",
    ),
    _PerRun(
        "mdl-accounting",
        "Was the whole grid measured?",
        "Configured cells per arm. The table breaks them down by map family and budget.",
        _accounting,
        plot_accounting,
    ),
    _PerRun(
        "mdl-sensitivity",
        "Does the outcome depend on the bins, the quantile or the codebook?",
        "",
        _sensitivity,
    ),
)

PARTS: dict[str, tuple[Section, ...]] = {"Causal abstractions": _SECTIONS}
