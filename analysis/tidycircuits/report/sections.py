"""The report's questions, in their order."""

from tidycircuits.abstraction.sections import PARTS as ABSTRACTION
from tidycircuits.across.features import HEADLINE
from tidycircuits.plots.circuit import plot_circuit
from tidycircuits.plots.estimates import plot_derived, plot_estimates, plot_jaccard, plot_verdict
from tidycircuits.plots.matrix import plot_correlations, plot_transfer_matrix
from tidycircuits.plots.relations import plot_pareto, plot_power, plot_simpson, plot_size_trend
from tidycircuits.report import readings, scored
from tidycircuits.report.readings import sentences
from tidycircuits.report.section import Section
from tidycircuits.representation.sections import PARTS as REPRESENTATION
from tidycircuits.tokens.sections import PARTS as TOKENS

_OVER_DRAWS = "means over draws with 95% intervals."
_IN_CONTROLS = "`extract` with {} under [controls] in the study"
_CORES = "results of cores: " + _IN_CONTROLS.format('derive = ["k_sweep"]')
_CURVE = "curves of scored edges: " + _IN_CONTROLS.format("curve = true")
_THRESHOLDS = "evaluated circuits at several thresholds: give the study a list of them, or a sweep"
_MODELS = "circuits of several models"

_ANSWER = (
    Section(
        "verdict",
        "Are the circuits interchangeable?",
        "How much more accurate a condition's own circuit is than the other conditions' circuits "
        "on the same prompts, with a 90% interval. Inside the shaded margin, they are equivalent.",
        readings.verdict,
        plot_verdict,
    ),
    Section(
        "size",
        "How large are the circuits?",
        f"Edges per circuit, by condition: {_OVER_DRAWS}",
        readings.size,
        plot_estimates,
        {"x": "condition"},
    ),
    Section(
        "faithfulness",
        "Do the circuits do what the model does?",
        f"Accuracy of each circuit on its own condition, beside the model's: {_OVER_DRAWS}",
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

_STRUCTURE = (
    Section(
        "core",
        "What do the circuits look like?",
        "The edges of the first draw, by how many of its circuits hold them. The last panel is the "
        "core. A node's area shows its degree.",
        sentences(
            "The core has {core_edges} edges.", "As a share of a circuit, that is {core_fraction}."
        ),
        plot_circuit,
        drawn="edges",
    ),
    Section(
        "noise-floor",
        "How much of the difference is noise?",
        "Dissimilarity (1 minus Jaccard) due to the edge order, and what another draw and another "
        "condition add to it, with 95% intervals.",
        sentences(
            "The dissimilarity due to the edge order is {order}.",
            "Another draw adds {draw}.",
            "Another condition adds {condition}.",
        ),
        plot_estimates,
        {"x": "model", "color": "term", "reference": 0, "label": "1 − Jaccard"},
    ),
    Section(
        "overlap",
        "Do circuits overlap more than chance?",
        "Mean overlap of all pairs of circuits with 95% intervals. "
        "Crosses mark random circuits of the same sizes.",
        readings.overlap,
        plot_estimates,
        {"x": "term", "color": "model", "label": "Overlap"},
    ),
    Section(
        "jaccard-by-component",
        "Which components differ between conditions?",
        "The Jaccard gap among the edges into heads, MLPs and the logits, with 95% intervals.",
        sentences("The gap is {gap}."),
        plot_estimates,
        {"x": "component", "color": "model", "reference": 0},
        terms=("gap",),
    ),
    Section(
        "jaccard-by-layer",
        "Which layers differ?",
        "Jaccard index of the edges into each layer, within and between conditions, "
        "with 95% intervals.",
        sentences("Between conditions, the index is {between}."),
        plot_estimates,
        {"x": "layer", "color": "term", "label": "Jaccard"},
        terms=("within", "between"),
    ),
    Section(
        "sharing",
        "How widely are edges shared?",
        f"Edges that are in exactly so many of a draw's circuits: {_OVER_DRAWS}",
        sentences(
            "The number of edges is {edges}.", "The share that ends in a head is {into_heads}."
        ),
        plot_estimates,
        {"x": "level"},
        terms=("edges",),
    ),
    Section(
        "stability",
        "Do edges come back in every draw?",
        "Of the edges that a condition ever has, the share found in so many draws, with 95% "
        "intervals: for all edges, and for those that nearly all or only single conditions have.",
        readings.stability,
        plot_estimates,
        {"x": "in_draws", "color": "scope"},
        terms=("share",),
    ),
    Section(
        "anatomy",
        "What are the circuits made of?",
        f"Shares of edges by destination and span, head use and topology: {_OVER_DRAWS}",
        sentences(
            "The share of edges that end in a head is {head_fraction}.",
            "The share of heads in use is {head_participation}.",
        ),
        plot_estimates,
        {"x": "term", "color": "model", "label": "Share"},
        terms=(
            "edge_fraction",
            "head_fraction",
            "mlp_fraction",
            "skip_fraction",
            "head_participation",
            "head_entropy",
            "density",
            "clustering",
        ),
    ),
    Section("hubs", "Which nodes are hubs?", "", readings.hubs),
)

_FUNCTION = (
    Section(
        "generalization",
        "Which conditions gain from their own circuit?",
        f"Own minus other circuits' accuracy on each condition's prompts: {_OVER_DRAWS}",
        sentences("The gain is {gap}."),
        plot_estimates,
        {"x": "condition", "reference": 0},
    ),
    Section(
        "asymmetry",
        "Do circuits transfer better in one direction?",
        "Lower-ranked circuits on higher-ranked prompts minus the reverse, split into the part due "
        "to the test sets and the part due to the circuits, with 95% intervals.",
        sentences("The circuits' part is {circuit}.", "The test sets' part is {test_set}."),
        plot_estimates,
        {"x": "term", "color": "model", "reference": 0, "label": "Accuracy"},
    ),
    Section(
        "k-sweep",
        "How much can the shared edges do alone?",
        "Accuracy of the edges that at least so many circuits share, as a fraction of the own "
        f"circuit's: {_OVER_DRAWS}",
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
        f"edges and for as many random ones: {_OVER_DRAWS}",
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
        f"Accuracy of each kind of circuit, on its own and on other conditions: {_OVER_DRAWS}",
        sentences("Accuracy on the own condition is {own}.", "On the others it is {cross}."),
        plot_derived,
        needs="results of derived circuits: " + _IN_CONTROLS.format("all = true"),
        needs_several=("kind",),
    ),
    Section(
        "curve",
        "How many of the best edges does it take?",
        "Logit difference of the best-scoring fraction of all edges, from 0 for the empty circuit "
        f"to 1 for the model: {_OVER_DRAWS}",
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
        f"Accuracy when edges are ablated, and when only whole sources are: {_OVER_DRAWS}",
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
        f"all circuits get right or wrong: {_OVER_DRAWS}",
        sentences("Agreement is {agreement}.", "Kappa is {kappa}."),
        plot_estimates,
        {"x": "term", "color": "model", "label": "Share"},
    ),
    Section("bimodality", "Is the answer's probability bimodal?", "", readings.discoveries),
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
        "The advantage and the verdict at each threshold or size, with 90% intervals.",
        readings.robustness,
        plot_verdict,
        needs=_THRESHOLDS,
    ),
)

_ACROSS = (
    Section(
        "conditions",
        "Which measures depend on the condition?",
        "For each measure, the share of rank variance between conditions (Kruskal-Wallis) and the "
        "trend along their ranks (Somers' D), with 95% intervals.",
        readings.discoveries,
        plot_estimates,
        {"x": "measure", "color": "model", "reference": 0, "label": "Effect"},
    ),
    Section(
        "trend",
        "What changes with the size of the model?",
        "Each circuit's measures against its model's parameters; lines join the means.",
        sentences("Per tenfold parameters, the change is {slope}."),
        plot_size_trend,
        {"values": list(HEADLINE)},
        drawn="features",
        needs=f"{_MODELS} of known size",
    ),
    Section(
        "variance",
        "What explains the circuits' accuracy?",
        "Shares of the variance in own-condition accuracy, with 95% intervals.",
        sentences(
            "The condition's share is {condition}.",
            "The model's is {model}.",
            "The draw's is {draw}.",
        ),
        plot_estimates,
        {"x": "term", "label": "Share of variance"},
    ),
    Section(
        "simpson",
        "Does pooling over models mislead?",
        "Spearman correlations of structural with functional measures, pooled and within models. "
        "Away from the dashed line, pooling misleads.",
        readings.simpson,
        plot_simpson,
        needs=_MODELS,
        needs_several=("model",),
    ),
    Section(
        "clusters",
        "Which measures move together?",
        "Spearman correlations within models, in the order of their clustering.",
        sentences("The correlation is {correlation}."),
        plot_correlations,
    ),
    Section(
        "loo", "Does structure predict retention?", "", sentences("Leave-one-out R² is {any}.")
    ),
    Section(
        "mantel",
        "Do conditions with similar circuits transfer better?",
        "",
        sentences(
            "Over pairs of conditions, the correlation of overlap and relative transfer is {any}."
        ),
    ),
    Section(
        "kendall",
        "Do the measures rank the conditions alike?",
        "",
        sentences("Kendall's W is {concordance}."),
    ),
    Section(
        "power",
        "How large should the next study be?",
        "The chance of detecting this study's Jaccard gap, and of showing equivalence within 0.05, "
        "in simulated studies with this one's noise; with 95% intervals.",
        readings.power,
        plot_power,
    ),
)

PARTS = {
    "The answer": _ANSWER,
    "Structure": _STRUCTURE + scored.SECTIONS,
    "Function": _FUNCTION,
    **TOKENS,
    **REPRESENTATION,
    "Across measures": _ACROSS,
    **ABSTRACTION,
}
