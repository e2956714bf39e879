"""Questions on attention heads: their roles, and which of them the circuits use."""

import polars as pl

import tidycircuits as tc
from tidycircuits.core.result import need
from tidycircuits.plots.words import capitalised, words
from tidycircuits.questions.claims import NO, YES, apart, by_interval, by_test, not_shown
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import Finding, known, listed, reading

_NAME = pl.format("a{}.h{}", "layer", "head")
_HEADS_NAMED = 8


def _read_roles(heads: pl.DataFrame) -> Finding:
    with_role = heads.filter(pl.col("role") != "diffuse").sort("role", "layer", "head")
    said = [
        f"{capitalised(words(str(role)))}: {listed(alike.select(_NAME).to_series(), _HEADS_NAMED)}."
        for (role,), alike in with_role.group_by("role", maintain_order=True)
    ]
    figures = (
        f"{len(with_role)} of {len(heads)} heads have a role. The others' attention is diffuse."
    )
    return Finding(" ".join(said) or "No head attends mostly to one kind of token.", figures)


def _read_role_counts(rows: pl.DataFrame) -> Finding:
    counts = known(rows).select("term", "estimate").rows()
    said = listed(f"{words(role)} {count:.3g}" for role, count in counts)
    return Finding(f"On average over the draws: {said}.")


def _read_universal(heads: pl.DataFrame) -> Finding:
    always = known(heads).filter(estimate=1).select(_NAME).to_series()
    figures = f"{heads['universal'].sum()} of {len(heads)} heads are in at least 80% of them."
    if always.is_empty():
        return Finding("No head is in every circuit.", figures)
    return Finding(
        f"Every circuit has {len(always)} of the {len(heads)}: {listed(always, _HEADS_NAMED)}.",
        figures,
    )


def _read_enrichment(rows: pl.DataFrame) -> Finding:
    need(rows["p_value"].count(), rows["reason"][0])
    finite = rows.with_columns(pl.col("estimate").fill_null(float("inf")))
    judged = by_test(finite, null=1)
    said = []
    for side, how in ((1, "more"), (-1, "less")):
        if len(roles := judged.filter(side=side)["role"]):
            said.append(f"{capitalised(listed(map(words, roles)))} heads are {how} often in them.")
    tests = (f"{words(role)} {p:.2g}" for role, p in judged.select("role", "p_value").rows())
    finding = Finding(" ".join(said), short=YES) if said else not_shown("a head's role matters")
    return finding._replace(figures=f"The p-values are: {listed(tests)}.")


def _answer_copying(rows: pl.DataFrame) -> Finding:
    heads = by_interval(known(rows)).filter(side=1).sort("estimate", descending=True)
    if heads.is_empty():
        return Finding("No head is shown to.")
    return Finding(f"The strongest first: {listed(heads.select(_NAME).to_series(), _HEADS_NAMED)}.")


def _answer_sinks(rows: pl.DataFrame) -> Finding:
    sides = by_interval(known(rows, "difference"))["side"]
    if 1 in sides:
        return Finding("Deleting the edges into them costs less than deleting random ones.", "", NO)
    if -1 in sides:
        return Finding(
            "Deleting the edges into them costs more than deleting random ones.", "", YES
        )
    return not_shown("the edges into them matter more or less than random ones")


QUESTIONS: tuple[Question, ...] = (
    Question(
        "attention",
        tc.attention_profile,
        "Does attention depend on the condition?",
        needs="attention",
        plot=Plot(
            "plot_estimates",
            {"x": "condition", "label": "Mean over heads"},
            terms={
                "bos": "weight on the first token",
                "previous": "on the previous token",
                "duplicate": "on the last token's earlier copy",
                "induction": "on the token after that copy",
                "entropy": "entropy, bits",
            },
        ),
        report=InReport(
            part=Part.HEADS,
            place=3,
            heading="Is attention more spread out in some conditions?",
            caption="Where the heads attend from the last token, and how evenly.",
            read=reading(
                apart(
                    "entropy",
                    "its entropy depends on the condition",
                    "It is more spread out on {high} than on {low}",
                ),
                "Its entropy in bits is {entropy}.",
            ),
        ),
    ),
    Question(
        "heads",
        tc.head_roles,
        "What does each head attend to?",
        needs="attention",
        returns_data=True,
        plot=Plot("plot_heads"),
        report=InReport(
            part=Part.HEADS,
            place=1,
            heading="Which heads have a role?",
            caption=(
                "Where each head mostly attends from the last token: to the first token (a sink), "
                "to the previous one, to an earlier copy of the last one (duplicate), or to the "
                "token after that copy (induction)."
            ),
            read=_read_roles,
        ),
    ),
    Question(
        "roles",
        tc.role_counts,
        "How many heads have each role?",
        needs="attention",
        plot=Plot("plot_estimates", {"x": "term", "color": "model", "label": "Heads"}),
        report=InReport(
            part=Part.HEADS,
            place=2,
            caption="The number of heads that have each role in a draw.",
            read=_read_role_counts,
        ),
    ),
    Question(
        "universality",
        tc.head_universality,
        "Which heads do all circuits use?",
        needs="edges",
        plot=Plot("plot_heads", is_large=True),
        report=InReport(
            part=Part.HEADS,
            place=4,
            caption="The share of the circuits in which a head has an incoming edge.",
            read=_read_universal,
        ),
    ),
    Question(
        "enrichment",
        tc.role_enrichment,
        "Are heads of some role more often universal?",
        needs="attention",
        report=InReport(
            part=Part.HEADS,
            place=5,
            heading="Does a head's role bear on whether it is in nearly all circuits?",
            read=_read_enrichment,
        ),
    ),
    Question(
        "copy-score",
        tc.copy_score,
        "Which heads copy the token that they attend to?",
        needs="copying",
        plot=Plot("plot_heads"),
        report=InReport(
            part=Part.HEADS,
            place=6,
            caption=(
                "The copy score: the share of the other answer tokens that a head raises less "
                "than the one that it attends to. Chance is 0.5."
            ),
            read=reading(_answer_copying, "Over all heads, the copy score is {copy_score}."),
        ),
    ),
    Question(
        "sinks",
        tc.sink_ablation,
        "Do the circuits need their BOS sinks?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "model", "reference": 0, "label": "Accuracy"},
            terms={
                "intact": "the circuit",
                "without_sinks": "without its edges into sinks",
                "without_random": "without as many random ones",
            },
        ),
        report=InReport(
            part=Part.HEADS,
            place=7,
            heading="Do heads that attend to the first token matter more than others?",
            caption="Accuracy of each circuit on its own condition.",
            read=reading(
                _answer_sinks,
                "Without those edges, accuracy is {without_sinks}.",
                "Without random ones, it is {without_random}.",
            ),
            requires="circuits without their sinks: add [interventions.sinks] to the study",
        ),
    ),
)
