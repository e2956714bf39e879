"""Questions on attention heads: their roles, and which of them the circuits use."""

import polars as pl

import tidycircuits as tc
from tidycircuits.questions.question import (
    MEANS_OVER_DRAWS,
    InReport,
    Part,
    Plot,
    Question,
)
from tidycircuits.questions.readings import (
    sentences,
)
from tidycircuits_schemas.errors import first_few


def _read_roles(heads: pl.DataFrame) -> str:
    with_role = heads.filter(pl.col("role") != "diffuse").sort("role", "layer", "head")
    clauses = [f"{len(with_role)} of {len(heads)} heads have a role"]
    for (role,), alike in with_role.group_by("role", maintain_order=True):
        names = [f"a{layer}.h{head}" for layer, head in alike.select("layer", "head").rows()]
        clauses.append(f"{str(role).replace('_', ' ')}: {', '.join(first_few(names, 6))}")
    return f"{'; '.join(clauses)}."


def _read_universal(heads: pl.DataFrame) -> str:
    return f"{heads['universal'].sum()} of {len(heads)} heads are in at least 80% of the circuits."


QUESTIONS: tuple[Question, ...] = (
    Question(
        "attention",
        tc.attention_profile,
        "Does attention depend on the condition?",
        needs="attention",
        plot=Plot("plot_estimates", {"x": "condition"}),
        report=InReport(
            part=Part.HEADS,
            place=3,
            caption=(
                "The mean head's weight on each kind of position, and its entropy in bits. "
                f"{MEANS_OVER_DRAWS}."
            ),
            read=sentences(
                "The entropy is {entropy}.", "The weight on the first position is {bos}."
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
            caption="Each head's role, from its mean attention at the last position.",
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
            caption=f"Heads per role. {MEANS_OVER_DRAWS}.",
            read=sentences(
                "The number of induction heads is {induction}.", "That of BOS sinks is {bos_sink}."
            ),
        ),
    ),
    Question(
        "universality",
        tc.head_universality,
        "Which heads do all circuits use?",
        needs="edges",
        plot=Plot("plot_heads"),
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
        plot=Plot("plot_estimates", {"x": "role", "color": "model", "reference": 1}),
        report=InReport(
            part=Part.HEADS,
            place=5,
            caption=(
                "The odds ratio of being in 80% of the circuits, with exact 95% intervals. A "
                "ratio that is infinite is in the table only."
            ),
            read=sentences("The odds ratio is {odds_ratio}."),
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
                "The share of the other answer tokens that a head raises less than the one it "
                "attends to. 0.5 is chance."
            ),
            read=sentences("The copy score is {copy_score}."),
        ),
    ),
    Question(
        "sinks",
        tc.sink_ablation,
        "Do the circuits need their BOS sinks?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "model", "label": "Accuracy"},
            terms=("intact", "without_sinks", "without_random"),
        ),
        report=InReport(
            part=Part.HEADS,
            place=7,
            caption=(
                "Accuracy of each circuit, without its edges into sinks, and without as many "
                f"random edges. {MEANS_OVER_DRAWS}."
            ),
            read=sentences(
                "Deleting the sinks' edges, against random ones, changes accuracy by {difference}."
            ),
            requires="circuits without their sinks: add [interventions.sinks] to the study",
        ),
    ),
)
