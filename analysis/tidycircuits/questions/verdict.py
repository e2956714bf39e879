"""Questions on the verdict: whether circuits are specialised, and what it takes to tell."""

import polars as pl

import tidycircuits as tc
from tidycircuits.plots.labels import MOST_PAIRS
from tidycircuits.questions.question import (
    SEVERAL_THRESHOLDS,
    InReport,
    Part,
    Plot,
    Question,
)
from tidycircuits_schemas.errors import counted, first_few
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

_POWER_GOALS = {
    "structure": "Detecting a gap of this size",
    "equivalence": "Showing equivalence",
    "genuine": "Finding specialisation",
}


def _read_verdict(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    if row["crossover"] is None:
        return str(row["reason"])
    pair = f"{row['condition_a']} and {row['condition_b']}"
    if row["verdict"] == "genuine":
        return f"Yes: those of {pair}." if row["n_pairs"] == 1 else f"Yes, most of all for {pair}."
    answer = "No, not beyond the margin."
    if row["n_decided"] < row["n_pairs"]:
        answer = "The data do not decide it."
    if row["n_pairs"] > 1:
        answer += f" Of the pairs that can be judged, {pair} is the furthest from equivalence."
    if row["least_margin"] is None:
        return answer
    return f"{answer} Every crossover's interval lies within {row['least_margin']:.3f} of 0."


def _read_pair_verdicts(rows: pl.DataFrame) -> str:
    named = rows.with_columns(pair=pl.format("{} and {}", "condition_a", "condition_b"))
    specialised = named.filter(verdict="genuine").sort("estimate", descending=True)["pair"]
    n_equivalent = rows["equivalent"].sum()
    text = "No pair is shown to be."
    if len(specialised):
        text = f"{'; '.join(first_few(specialised.to_list(), 5))}."
    return (
        f"{text} Of {counted(len(rows), 'pair')}: {len(specialised)} specialised, {n_equivalent} "
        f"equivalent and {len(rows) - len(specialised) - n_equivalent} undecided."
    )


def _read_metric_verdicts(rows: pl.DataFrame) -> str:
    judged = rows.drop_nulls("margin")
    unjudged = rows.filter(pl.col("margin").is_null())
    verdicts = [
        f"{alike['verdict'][0].replace('_', ' ')} in {_metric_labels(alike['scale'])}"
        for alike in judged.partition_by("verdict", maintain_order=True)
    ]
    said = []
    if len(judged) == 1:
        said.append(f"One metric can be judged: the verdict is {verdicts[0]}.")
    elif len(verdicts) == 1:
        said.append(f"Yes: it is {verdicts[0]}.")
    elif verdicts:
        said.append(f"No, the metrics disagree: it is {'; '.join(verdicts)}.")
    if len(verdicts) == 2 and "inconclusive" in judged["verdict"]:
        said.append("An inconclusive verdict contradicts no other.")
    if len(unjudged):
        said.append(
            f"There is no verdict in {_metric_labels(unjudged['metric'])}: with no natural margin, "
            "that takes results of the empty circuit, and a model that clearly beats it."
        )
    return " ".join(said)


def _metric_labels(metrics: pl.Series) -> str:
    *others, last = (METRIC_NAMED[name].label for name in metrics)
    return f"{', '.join(others)} and {last}" if others else last


def _read_robustness(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    others = "as at every other setting" if row["holds"] else "but it changes with the setting"
    return f"The verdict is {row['verdict'].replace('_', ' ')}, {others}."


def _read_power(rows: pl.DataFrame) -> str:
    return " ".join(
        f"{goal} {_least_design(rows.filter(term=term))}." for term, goal in _POWER_GOALS.items()
    )


def _least_design(designs: pl.DataFrame) -> str:
    """The end of a sentence on one goal: the smallest design that is enough, or why none is."""
    if not designs["estimate"].count():
        return str(designs["reason"][0])
    enough = designs.filter("enough").sort("n_draws", "n_prompts")
    if enough.is_empty():
        text = "has under 80% power in every design tried"
        cause = designs["reason"][-1]
        return f"{text} ({cause})" if cause else text
    least = enough.row(0, named=True)
    text = f"has 80% power with {least['n_draws']} draws"
    if least["n_prompts"]:
        text += f" of {least['n_prompts']} test prompts"
    if least["formula_draws"]:
        text += f" (the paper's formula says {least['formula_draws']})"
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
                "Swap the circuits of two conditions, and each loses some {metric} on the other's "
                "prompts. The crossover is the mean of those two losses. This is the crossover of "
                "the pair that decides the verdict, with its 90% interval."
            ),
            read=_read_verdict,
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
            part=Part.ANSWER,
            place=2,
            heading="Which pairs of conditions are specialised?",
            caption=(
                "Each pair's crossover with its 90% interval, and its two losses. A negative loss "
                f"means that the swapped-in circuit is the better one. At most {MOST_PAIRS} pairs "
                "are drawn."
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
            part=Part.ANSWER,
            place=3,
            caption=(
                "The deciding crossover in each metric, with its 90% interval. Faithfulness runs "
                "from 0 for the empty circuit to 1 for the model. An interval within the margin "
                "is still inconclusive if a condition leaves too little to lose in that metric; "
                "the table says so."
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
            part=Part.FUNCTION,
            place=14,
            caption=(
                "The verdict at each threshold or size, and the crossover that decides it, with "
                "90% intervals."
            ),
            read=_read_robustness,
            requires=SEVERAL_THRESHOLDS,
        ),
    ),
    Question(
        "power",
        tc.power,
        "How many draws, conditions and prompts does a study need?",
        needs="circuits",
        plot=Plot("plot_power"),
        report=InReport(
            part=Part.ACROSS,
            place=9,
            heading="How large should the next study be?",
            caption=(
                "The chance of detecting this study's Jaccard gap, of showing equivalence, and of "
                "finding specialisation, in simulated studies with this one's effects and noise; "
                "with 95% intervals."
            ),
            read=_read_power,
        ),
    ),
)
