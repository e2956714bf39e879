"""This package's part of the report."""

import polars as pl

from tidycircuits.core.design import HOW_TO_RANK
from tidycircuits.plots.circuit import plot_circuit
from tidycircuits.plots.estimates import plot_estimates
from tidycircuits.questions import readings
from tidycircuits.questions.readings import sentences
from tidycircuits.questions.section import OVER_DRAWS, Section
from tidycircuits_schemas.kinds.design_limits import ALPHA


def _read_self_overlap(rows: pl.DataFrame) -> str:
    text = sentences(
        "A condition's overlap with itself is {self_overlap}.",
        "The highest exceeds the lowest by {spread}.",
    )(rows)
    if (rows["p_value"] <= ALPHA).any():
        text += " So discovery is noisier in some conditions, which alone can give a Jaccard gap."
    return text


_SECTIONS = (
    Section(
        "self-overlap",
        "Is discovery equally noisy in every condition?",
        "Mean Jaccard index of each condition's circuits with each other, with 95% intervals.",
        _read_self_overlap,
        plot_estimates,
        {"x": "condition", "color": "model", "label": "Jaccard"},
        terms=("self_overlap",),
        needs="two or more draws",
    ),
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
        f"Edges that are in exactly so many of a draw's circuits: {OVER_DRAWS}",
        readings.sharing,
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
        f"Shares of edges by destination and span, head use and topology: {OVER_DRAWS}",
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
    Section(
        "overlap-by-size",
        "Does the difference depend on the size of the circuits?",
        "Jaccard index of the edges with the largest scores, within and between conditions, with "
        "95% intervals. Crosses mark random circuits of each size.",
        sentences(
            "Over the sizes, the gap is {gap}.", "Between conditions, the index is {between}."
        ),
        plot_estimates,
        {"x": "top_k", "color": "term", "label": "Jaccard"},
        terms=("within", "between"),
    ),
    Section(
        "score-correlation",
        "Do conditions rank the edges alike?",
        "Spearman correlation of the magnitudes of two circuits' scores, within and between "
        "conditions, and their gap, with 95% intervals.",
        sentences(
            "Between conditions, the rank correlation is {between}.",
            "It is {within} within a condition.",
            "The gap is {gap}.",
        ),
        plot_estimates,
        {"x": "term", "color": "model", "label": "Spearman correlation"},
    ),
    Section(
        "overlap-trend",
        "Do circuits drift apart along the order of the conditions?",
        "Jaccard index of two circuits of a draw, by the steps of rank between their conditions: "
        "means over draws with 95% intervals.",
        sentences("With each step between conditions, the index changes by {slope}."),
        plot_estimates,
        {"x": "steps", "color": "model", "label": "Jaccard"},
        terms=("jaccard",),
        needs=f"three or more ordered conditions: {HOW_TO_RANK}",
    ),
)

PARTS: dict[str, tuple[Section, ...]] = {"Structure": _SECTIONS}
