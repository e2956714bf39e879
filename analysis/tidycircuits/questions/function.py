"""This package's part of the report."""

from tidycircuits.plots.estimates import plot_derived, plot_estimates
from tidycircuits.plots.relations import plot_pareto
from tidycircuits.plots.verdicts import plot_verdict
from tidycircuits.questions import readings
from tidycircuits.questions.readings import sentences
from tidycircuits.questions.section import OVER_DRAWS, Section

_IN_CONTROLS = "`extract` with {} under [[controls]] in the study"
_CORES = "results of cores: " + _IN_CONTROLS.format('derive = ["k_sweep"]')
_CURVE = "curves of scored edges: " + _IN_CONTROLS.format("curve = true")
_THRESHOLDS = "evaluated circuits at several thresholds: give the study a list of them, or a sweep"

_SECTIONS = (
    Section(
        "generalization",
        "Which conditions gain from their own circuit?",
        f"Own minus other circuits' accuracy on each condition's prompts: {OVER_DRAWS}",
        sentences("The gain is {gap}."),
        plot_estimates,
        {"x": "condition", "reference": 0},
    ),
    Section(
        "asymmetry",
        "Do circuits transfer better in one direction?",
        "Lower-ranked circuits on higher-ranked prompts minus the reverse, split into the part due "
        "to the test sets and the part due to the circuits, with 95% intervals.",
        sentences(
            "The asymmetry that is due to the circuits is {circuit}.",
            "That due to the test sets is {test_set}.",
        ),
        plot_estimates,
        {"x": "term", "color": "model", "reference": 0, "label": "Accuracy"},
    ),
    Section(
        "k-sweep",
        "How much can the shared edges do alone?",
        "Accuracy of the edges that at least so many circuits share, as a fraction of the own "
        f"circuit's: {OVER_DRAWS}",
        sentences("Recovery is {recovery}."),
        plot_estimates,
        {"x": "sharing", "color": "model", "reference": 1},
        terms=("recovery",),
        needs=_CORES,
    ),
    Section(
        "random",
        "Would random edges do as well?",
        "Accuracy above size-matched random circuits, and above the core for the circuit's own "
        f"edges and for as many random ones: {OVER_DRAWS}",
        sentences(
            "The excess over random circuits is {excess}.",
            "Their own edges add {own_boost} to the core.",
            "Random edges add {random_boost}.",
        ),
        plot_estimates,
        {"x": "model", "color": "term", "reference": 0, "label": "Accuracy"},
        terms=("excess", "own_boost", "random_boost"),
        needs="results of random circuits: " + _IN_CONTROLS.format("random = 20"),
    ),
    Section(
        "derived",
        "What do cores, votes and complements do?",
        f"Accuracy of each kind of circuit, on its own and on other conditions: {OVER_DRAWS}",
        sentences("Accuracy on the own condition is {own}.", "On the others it is {cross}."),
        plot_derived,
        needs="results of derived circuits: " + _IN_CONTROLS.format("all = true"),
        needs_several=("kind",),
    ),
    Section(
        "curve",
        "How many of the best edges does it take?",
        "Faithfulness of the best-scoring fraction of all edges, from 0 for the empty circuit "
        f"to 1 for the model: {OVER_DRAWS}",
        sentences("Faithfulness is {faithfulness}."),
        plot_estimates,
        {"x": "fraction", "reference": 1},
        needs=_CURVE,
    ),
    Section(
        "curve-areas",
        "How good is the ranking of edges, at all sizes?",
        "",
        sentences("CPR, where higher is better, is {cpr}.", "CMD, where lower is, is {cmd}."),
        needs=_CURVE,
    ),
    Section(
        "cross-draw",
        "Do circuits hold on another draw's prompts?",
        "",
        sentences("Accuracy on other draws over that on the own draw is {ratio}."),
        needs="results on other draws: " + _IN_CONTROLS.format("cross_draw = true"),
    ),
    Section(
        "granularity",
        "Does keeping whole nodes flatter a circuit?",
        f"Accuracy when edges are ablated, and when only whole sources are: {OVER_DRAWS}",
        sentences("The gain from source-level evaluation is {inflation}."),
        plot_estimates,
        {"x": "model", "color": "term", "label": "Accuracy"},
        terms=("edge", "source"),
        needs="results at source level: "
        + _IN_CONTROLS.format('granularities = ["edge", "source"]'),
    ),
    Section(
        "ablations",
        "Does the kind of ablation matter?",
        "Own accuracy and the advantage under each ablation, with 95% intervals. An advantage of 0 "
        "means little where accuracy is near 0.",
        sentences("Own accuracy is {own}.", "The advantage is {advantage}."),
        plot_estimates,
        {"x": "model", "color": "ablation", "label": "Accuracy"},
        terms=("own", "advantage"),
        needs="results under several ablations: " + _IN_CONTROLS.format('ablations = ["zero"]'),
        needs_several=("ablation",),
    ),
    Section(
        "agreement",
        "Do circuits get the same prompts right?",
        "Agreement of two circuits on the same prompts, its kappa, and the shares of prompts that "
        f"all circuits get right or wrong: {OVER_DRAWS}",
        sentences("Agreement is {agreement}.", "Kappa is {kappa}."),
        plot_estimates,
        {"x": "term", "color": "model", "label": "Share"},
    ),
    Section("bimodality", "Is the answer's probability bimodal?", "", readings.bimodality),
    Section(
        "pareto",
        "How does faithfulness trade against size?",
        "Mean size and KL of each setting. "
        "The line is the Pareto front, and the ring the smallest faithful setting.",
        readings.pareto,
        plot_pareto,
        needs=_THRESHOLDS,
        needs_several=("discovery", "variant", "threshold", "size", "selection"),
    ),
    Section(
        "robustness",
        "Does the verdict hold across thresholds?",
        "The verdict at each threshold or size, and the crossover that decides it, with 90% "
        "intervals.",
        readings.robustness,
        plot_verdict,
        needs=_THRESHOLDS,
    ),
)

PARTS: dict[str, tuple[Section, ...]] = {"Function": _SECTIONS}
