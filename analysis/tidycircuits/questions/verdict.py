"""The report's first part."""

from tidycircuits.plots.estimates import plot_estimates, plot_jaccard
from tidycircuits.plots.matrix import plot_transfer_matrix
from tidycircuits.plots.verdicts import (
    MOST_PAIRS,
    plot_metric_verdicts,
    plot_pair_verdicts,
    plot_verdict,
)
from tidycircuits.questions import readings
from tidycircuits.questions.readings import sentences
from tidycircuits.questions.section import OVER_DRAWS, Section

_SECTIONS = (
    Section(
        "verdict",
        "Are the circuits specialised?",
        "Swap the circuits of two conditions, and each loses some accuracy on the other's prompts. "
        "The crossover is the mean of those two losses. This is the crossover of the pair that "
        "decides the verdict, with its 90% interval.",
        readings.verdict,
        plot_verdict,
    ),
    Section(
        "pair-verdicts",
        "Which pairs of conditions are specialised?",
        "Each pair's crossover with its 90% interval, and its two losses. A negative loss means "
        f"that the swapped-in circuit is the better one. At most {MOST_PAIRS} pairs are drawn.",
        readings.pair_verdicts,
        plot_pair_verdicts,
        needs="circuits of two conditions in two draws, each evaluated on both",
    ),
    Section(
        "metric-verdicts",
        "Is the verdict the same in every metric?",
        "The deciding crossover in each metric, with its 90% interval. Faithfulness runs from 0 "
        "for the empty circuit to 1 for the model. An interval within the margin is still "
        "inconclusive if a condition leaves too little to lose in that metric; the table says so.",
        readings.metric_verdicts,
        plot_metric_verdicts,
        needs="results in several metrics, of circuits of two conditions in two draws",
        needs_several=("metric",),
    ),
    Section(
        "size",
        "How large are the circuits?",
        f"Edges per circuit, by condition: {OVER_DRAWS}",
        readings.size,
        plot_estimates,
        {"x": "condition"},
    ),
    Section(
        "faithfulness",
        "Do the circuits do what the model does?",
        f"Accuracy of each circuit on its own condition, beside the model's: {OVER_DRAWS}",
        sentences(
            "The circuits' accuracy is {circuit}.",
            "As a share of the model's, that is {retention}.",
            "Completeness is {completeness}.",
        ),
        plot_estimates,
        {"x": "condition", "color": "term", "label": "Accuracy"},
        terms=("circuit", "model"),
    ),
    Section(
        "jaccard",
        "Do conditions use different edges?",
        "Jaccard index of circuits from different draws, within and between conditions, with 95% "
        "intervals. Overlap within a condition shows how noisy discovery is.",
        sentences(
            "The gap is {gap}.",
            "The index is {within} within a condition.",
            "It is {between} between conditions.",
        ),
        plot_jaccard,
    ),
    Section(
        "transfer-matrix",
        "Does each circuit work on the other conditions?",
        "Accuracy of each condition's circuits (rows) on each condition's prompts (columns), "
        "averaged over draws. Test sets differ in difficulty, so compare within a column.",
        readings.transfer_matrix,
        plot_transfer_matrix,
    ),
    Section(
        "transfer",
        "How large is the own-condition advantage?",
        "Own minus cross-condition accuracy, on average and on the condition where it is furthest "
        "from 0, with 95% intervals.",
        sentences(
            "The advantage is {advantage}.",
            "Transfer efficiency, the share of the gain over the core that other "
            "circuits also give, is {efficiency}.",
        ),
        plot_estimates,
        {"x": "model", "color": "term", "reference": 0, "label": "Accuracy"},
        terms=("advantage", "worst_advantage"),
    ),
)

PARTS: dict[str, tuple[Section, ...]] = {"The answer": _SECTIONS}
