"""Questions on causal abstractions. Each reading is of one run."""

import polars as pl

import tidycircuits as tc
from tidycircuits.plots.labels import run_names
from tidycircuits.plots.words import words
from tidycircuits.questions.abstraction_words import (
    explain_criteria,
    overall_support,
    read_run,
    with_claims,
)
from tidycircuits.questions.claims import NO, NOT_SHOWN, YES
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import (
    Finding,
    GroupReading,
    Reading,
    listed,
    number,
    read_group,
)
from tidycircuits.verbs.abstraction.verdicts import meaning_of
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.kinds.abstractions import FIDELITY, OWN_ARMS


def _by_run(rows: pl.DataFrame, read: Reading) -> list[GroupReading]:
    runs = rows.with_columns(run=run_names(rows)).partition_by("run", maintain_order=True)
    return [read_group(run["run"][0], run, read) for run in runs]


def _read_verdicts(rows: pl.DataFrame) -> Finding:
    judged = rows.filter(pl.col("verdict") != "not_the_claim")["verdict"]
    if len(judged) == 1:
        subject = "The one candidate"
        if len(rows) > 1:
            subject = f"Of {len(rows)} candidates, only the simplest faithful one is judged. It"
        outcome = "is supported" if judged[0] == "supported" else "fails"
        return Finding(f"{subject} {outcome}: {meaning_of(judged[0])}.")
    failed = rows.filter(pl.col("verdict") != "supported")["verdict"].value_counts()
    causes = failed.sort("count", "verdict", descending=True).rows()
    n_failed = failed["count"].sum()
    answer = f"Of {len(rows)} candidates, {n_failed if n_failed < len(rows) else 'all'} fail"
    if len(causes) == 1:
        return Finding(f"{answer}: {meaning_of(causes[0][0])}.")
    reasons = [f"For {n} of them, {meaning_of(verdict)}." for verdict, n in causes]
    return Finding(" ".join([f"{answer}.", *reasons]))


def _read_frontier(rows: pl.DataFrame) -> Finding:
    candidates = rows.filter(pl.col("arm").is_in(OWN_ARMS))
    judged = candidates.drop_nulls("frontier_test")
    n_nulls = len(rows) - len(candidates)
    counts = f"The run has {counted(len(candidates), 'candidate')} and {n_nulls or 'no'} nulls."
    if judged.is_empty():
        return Finding("No candidate has nulls to be compared with.", counts)
    n_below = (judged["l_res_test"].round(6) < judged["frontier_test"].round(6)).sum()
    answer = f"Of the {len(judged)} candidates with a frontier, {n_below or 'none'} are below it."
    if len(judged) == 1:
        answer = f"The one candidate with a frontier is {'' if n_below else 'not '}below it."
    frontier = judged["frontier_test"].sort()
    bits = " to ".join(dict.fromkeys([number(frontier[0]), number(frontier[-1])]))
    return Finding(answer, f"{counts} The frontier is at {bits} bits. This is no test.")


def _read_fidelity(rows: pl.DataFrame) -> Finding:
    """The bounds decide on the test swaps, and the rates themselves on the others."""
    is_judged = "test" in rows["split"]
    deciding = pl.when(split="test").then("conf_low").otherwise("estimate")
    strata = rows.filter(pl.col("split") != "val") if is_judged else rows
    worst = strata.with_columns(rate=deciding).sort("rate", "term").row(0, named=True)
    figures = (
        f"The weakest stratum is {worst['term']} on the {words(worst['split'])} prompts, with "
        f"{worst['hits']} hits in {worst['tuples']}"
    )
    if worst["split"] == "test" and worst["method"] != "exact":
        figures += f", and a lower bound of {worst['conf_low']:.1%}"
    needed = f"{FIDELITY:.0%} hits"
    if is_judged and worst["rate"] >= FIDELITY:
        return Finding(f"Every stratum has {needed} or more.", f"{figures}.", YES)
    under = strata.filter(pl.col("estimate") < FIDELITY)["term"].unique(maintain_order=True)
    if under.is_empty():
        return Finding(f"Not every stratum is shown to have {needed}.", f"{figures}.", NOT_SHOWN)
    subject = "It" if is_judged else "Even the closest candidate"
    return Finding(f"{subject} has under {needed} in {listed(under)}.", f"{figures}.", NO)


def _read_accounting(rows: pl.DataFrame) -> Finding:
    total = rows.select(pl.col("configured", "recorded", "unevaluable", "not_run").sum())
    configured, recorded, unevaluable, not_run = total.row(0)
    if recorded == configured:
        if rows["arm"].is_in(OWN_ARMS).all():
            return Finding(
                "But it asked for no nulls, without which nothing is supported.", "", YES
            )
        return Finding("Nothing was left out.", short=YES)
    answer = f"Of {configured:,} candidates and nulls, {recorded:,} could be measured."
    if unevaluable:
        answer += f" For {unevaluable:,}, the search found no separate sites for the variables."
    if not_run:
        answer += f" With no faithful candidate to compare them with, {not_run} nulls were skipped."
    return Finding(answer, short=NO)


def _read_sensitivity(rows: pl.DataFrame) -> Finding:
    n_supporting = (rows["n_supported"] > 0).sum()
    tried = f"Of {counted(len(rows), 'variant')} of the criterion"
    if 0 < n_supporting < len(rows):
        answer = f"{tried}, {n_supporting} support a candidate."
        if n_declared := (rows["declared_verdict"] == "supported").sum():
            answer += f" The declared one is supported under {n_declared}."
        return Finding(answer, short=YES)
    return Finding(f"{tried}, {'each' if n_supporting else 'none'} supports a candidate.", short=NO)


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
            heading="Which candidates fail, and why?",
            caption="The test gap of every candidate that has a frontier.",
            read=_read_verdicts,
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
            heading="Does the model hold a causal abstraction?",
            caption="The test gaps of the deciding candidates. Further right is better.",
            context=with_claims,
            read=read_run,
            overall=overall_support,
            explains=explain_criteria,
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
            caption="What it costs to state each explanation, and what its errors cost.",
            read=_read_frontier,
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
            heading="Does the model answer swaps as the hypothesis says?",
            caption=f"The share of hits in each stratum. The dashes mark {FIDELITY:.0%}.",
            read=_read_fidelity,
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
            heading="Was everything measured that the study asked for?",
            caption="What became of all that the study asked for.",
            read=_read_accounting,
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
            heading="Does the outcome depend on how the criterion counts and compares bits?",
            read=_read_sensitivity,
            grouped=_by_run,
        ),
    ),
)
