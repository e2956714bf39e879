"""Questions on the verdict: whether circuits are specialised, and what it takes to tell."""

import re

import polars as pl

import tidycircuits as tc
from tidycircuits.core.result import need
from tidycircuits.questions.claims import IN_PART, NO, YES
from tidycircuits.questions.question import SEVERAL_THRESHOLDS, InReport, Part, Plot, Question
from tidycircuits.questions.readings import (
    Finding,
    GroupReading,
    Reading,
    by_setting,
    known,
    listed,
    named,
)
from tidycircuits.questions.verdict_words import (
    is_open_by_its_interval,
    overall_verdict,
    read_verdict,
    verdict_name,
)
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

_POWER_GOALS = {
    "structure": "Detecting that edges differ",
    "equivalence": "Showing that no pair is specialised",
    "genuine": "Finding a specialised pair",
}


def _read_pair_verdicts(rows: pl.DataFrame) -> Finding:
    known(rows)
    pairs = rows.with_columns(pair=pl.format("{} and {}", "condition_a", "condition_b"))
    specialised = pairs.filter(verdict="genuine").sort("estimate", descending=True)["pair"]
    n_equivalent = rows["equivalent"].sum()
    figures = (
        f"Of {counted(len(rows), 'pair')}: {len(specialised)} specialised, {n_equivalent} within "
        f"the margin and {len(rows) - len(specialised) - n_equivalent} undecided."
    )
    if len(rows) == 1:
        row = rows.row(0, named=True)
        figures = (
            f"The other's circuit loses {row['b_on_a']:z.3f} on {row['condition_a']}, and "
            f"{row['a_on_b']:z.3f} on {row['condition_b']}."
        )
    if specialised.is_empty():
        return Finding("None is shown to be.", figures)
    return Finding(f"Specialisation is shown for {listed(specialised)}.", figures)


def _read_metric_verdicts(rows: pl.DataFrame) -> Finding:
    judged = rows.drop_nulls("margin")
    need(len(judged) > 1, "fewer than two of its metrics have a margin")
    verdicts = [
        f"{verdict_name(alike['verdict'][0])} in {_metric_labels(alike['scale'])}"
        for alike in judged.partition_by("verdict", maintain_order=True)
    ]
    figures = ""
    if len(unjudged := rows.filter(pl.col("margin").is_null())):
        figures = (
            f"There is no verdict in {_metric_labels(unjudged['metric'])}, which have no natural "
            "margin. That takes results of the empty circuit, and a model that clearly beats it."
        )
    return _the_same_or_not(judged, verdicts)._replace(figures=figures)


def _metric_labels(metrics: pl.Series) -> str:
    return listed((METRIC_NAMED[name].label for name in metrics), len(metrics))


def _the_same_or_not(rows: pl.DataFrame, verdicts: list[str]) -> Finding:
    """From a phrase for each verdict that the rows have."""
    answer = f"It is {'; '.join(verdicts)}."
    if len(verdicts) == 1:
        return Finding(answer, short=YES)
    if len(verdicts) == 2 and "inconclusive" in rows["verdict"]:
        return Finding(f"{answer} An inconclusive verdict contradicts no other.", short=IN_PART)
    return Finding(answer, short=NO)


def _by_method(rows: pl.DataFrame, read: Reading) -> list[GroupReading]:
    return by_setting(rows, read, across=("threshold", "size"))


def _read_robustness(rows: pl.DataFrame) -> Finding:
    need(len(rows) > 1, "it has one threshold or size")
    verdicts = [
        f"{verdict_name(alike['verdict'][0])} at {listed(alike['name'])}"
        for alike in named(rows).partition_by("verdict", maintain_order=True)
    ]
    verdicts = [re.sub(r" edges(?=,| and)", "", text) for text in verdicts]
    figures = [
        f"At {row['name']}: {row['reason']}"
        for row in named(rows).to_dicts()
        if row["verdict"] == "inconclusive" and not is_open_by_its_interval(row)
    ]
    return _the_same_or_not(rows, verdicts)._replace(figures="".join(figures[:1]))


def _read_power(rows: pl.DataFrame) -> Finding:
    known(rows)
    said = {goal: _least_design(rows.filter(term=term)) for term, goal in _POWER_GOALS.items()}
    return Finding(" ".join(f"{goal} {design}." for goal, design in said.items() if design))


def _least_design(designs: pl.DataFrame) -> str | None:
    """The end of a sentence on one goal: the smallest design that is enough, or why none is."""
    if not designs["estimate"].count():
        return None
    enough = designs.filter("enough").sort("n_draws", "n_prompts")
    if enough.is_empty():
        text = f"takes over {designs['n_draws'].to_numpy().max()} draws, or cannot be done"
        cause = designs["reason"][-1]
        return f"{text} ({cause})" if cause else text
    least = enough.row(0, named=True)
    text = f"takes {least['n_draws']} draws"
    fewer = designs.filter(pl.col("n_draws") < least["n_draws"])["n_draws"].sort()
    if len(fewer) and fewer[-1] + 1 < least["n_draws"]:  # those between were not simulated
        text = f"takes {fewer[-1] + 1} to {least['n_draws']} draws"
    if least["n_prompts"]:
        text += f" of {least['n_prompts']} test prompts"
    return text


QUESTIONS: tuple[Question, ...] = (
    Question(
        "verdict",
        tc.verdict,
        "Is it `phantom`, `genuine`, `no_difference` or `inconclusive`?",
        needs="circuits",
        fits_folds=True,
        plot=Plot("plot_verdict"),
        report=InReport(
            part=Part.ANSWER,
            place=1,
            heading="Are the circuits specialised?",
            caption=(
                "The crossover in {metric} of the pair of conditions that decides each verdict."
            ),
            read=read_verdict,
            overall=overall_verdict,
            table_note=(
                "The estimate here is the advantage: the mean crossover of all pairs. That of the "
                "deciding pair is further right, in the column Crossover."
            ),
        ),
    ),
    Question(
        "pair-verdicts",
        tc.pair_verdicts,
        "What is the verdict, crossover and loss of each pair of conditions?",
        needs="circuits",
        fits_folds=True,
        plot=Plot("plot_pair_verdicts"),
        report=InReport(
            part=Part.EVIDENCE,
            place=6,
            heading="Which pairs of conditions are specialised?",
            caption=(
                "Each pair's crossover in {metric}, between its two losses. A negative loss "
                "means that the swapped-in circuit is the better one."
            ),
            read=_read_pair_verdicts,
            requires="circuits of two conditions in two draws, each evaluated on both",
        ),
    ),
    Question(
        "metric-verdicts",
        tc.metric_verdicts,
        "Is the verdict the same in every metric?",
        needs="circuits",
        fits_folds=True,
        plot=Plot("plot_metric_verdicts"),
        report=InReport(
            part=Part.EVIDENCE,
            place=9,
            caption=(
                "The deciding crossover in each metric. One within the margin is still "
                "inconclusive if a condition leaves too little to lose in that metric."
            ),
            read=_read_metric_verdicts,
            requires="results in several metrics, of circuits of two conditions in two draws",
            needs_several=("metric",),
        ),
    ),
    Question(
        "robustness",
        tc.threshold_robustness,
        "Does the verdict hold across thresholds or sizes?",
        needs="circuits",
        across_sizes=True,
        fits_folds=True,
        plot=Plot("plot_verdict"),
        report=InReport(
            part=Part.EVIDENCE,
            place=8,
            heading="Is the verdict the same at every size of circuit?",
            caption=(
                "The deciding crossover in {metric} at each size or threshold. Large circuits "
                "can hold every mechanism, and so differ less."
            ),
            read=_read_robustness,
            grouped=_by_method,
            requires=SEVERAL_THRESHOLDS,
        ),
    ),
    Question(
        "power",
        tc.power,
        "How many draws, conditions and prompts does a study need?",
        needs="circuits",
        plot=Plot("plot_power", is_large=True),
        report=InReport(
            part=Part.ACROSS,
            place=9,
            heading="How large must the next study be, for an 80% chance of a result?",
            caption=(
                "The share of simulated studies, with this one's effects and noise, that show "
                "each finding."
            ),
            read=_read_power,
        ),
    ),
)
