"""Questions on the structure of circuits: which edges they have, and which they share."""

import polars as pl

import tidycircuits as tc
from tidycircuits.core.design import HOW_TO_RANK
from tidycircuits.questions.question import (
    OVER_DRAWS,
    InReport,
    Part,
    Plot,
    Question,
)
from tidycircuits.questions.readings import (
    effect,
    sentences,
    summary,
)
from tidycircuits_schemas.kinds.design_limits import ALPHA


def _read_self_overlap(rows: pl.DataFrame) -> str:
    read = sentences(
        "A condition's overlap with itself is {self_overlap}.",
        "The highest exceeds the lowest by {spread}.",
    )
    text = read(rows)
    if (rows["p_value"] <= ALPHA).any():
        text += " So discovery is noisier in some conditions, which alone can give a Jaccard gap."
    return text


def _read_overlap(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    text = f"The mean Jaccard index of all pairs is {effect(row)}."
    if row["chance"] is not None:
        text += f" Random circuits of these sizes would give {row['chance']:.3f}."
    return text


def _read_size(rows: pl.DataFrame) -> str:
    text = f"The mean number of edges is {summary(rows)}."
    if not rows["size_asked"].count():
        return text
    return f"{text} That is what pruning dead ends left of the {rows['size_asked'][0]:,} asked for."


def _read_sharing(rows: pl.DataFrame) -> str:
    counts = rows.filter(term="edges").drop_nulls("estimate").select("level", "estimate").rows()
    levels = (f"{edges:,.0f} in {level}" for level, edges in counts)
    return f"Edges by how many of a draw's circuits hold them: {', '.join(levels)}."


def _read_stability(rows: pl.DataFrame) -> str:
    always = rows.filter(pl.col("in_draws") == pl.col("in_draws").max())
    if always["in_draws"][0] == 1:
        return "There is only one draw."
    return f"The share of edges that come back in every draw is {summary(always)}."


def _read_hubs(rows: pl.DataFrame) -> str:
    top = rows.select("node", "estimate").head(5).rows()
    nodes = (f"{node} ({degree:.0f})" for node, degree in top)
    return f"The nodes with the most edges are {', '.join(nodes)}."


QUESTIONS: tuple[Question, ...] = (
    Question(
        "jaccard",
        tc.jaccard_gap,
        "Do circuits overlap more within a condition than between?",
        needs="edges",
        plot=Plot("plot_jaccard"),
        report=InReport(
            part=Part.ANSWER,
            place=6,
            heading="Do conditions use different edges?",
            caption=(
                "Jaccard index of circuits from different draws, within and between conditions, "
                "with 95% intervals. Overlap within a condition shows how noisy discovery is."
            ),
            read=sentences(
                "The gap is {gap}.",
                "The index is {within} within a condition.",
                "It is {between} between conditions.",
                "On the same prompts it is {paired}.",
            ),
        ),
    ),
    Question(
        "jaccard-by-component",
        tc.jaccard_by,
        "Which components differ between conditions?",
        needs="edges",
        defaults={"part": "component"},
        plot=Plot(
            "plot_estimates", {"x": "component", "color": "model", "reference": 0}, terms=("gap",)
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=5,
            caption=(
                "The Jaccard gap among the edges into heads, MLPs and the logits, with 95% "
                "intervals."
            ),
            read=sentences("The gap is {gap}."),
        ),
    ),
    Question(
        "jaccard-by-layer",
        tc.jaccard_by,
        "Which layers differ?",
        needs="edges",
        defaults={"part": "layer"},
        plot=Plot(
            "plot_estimates",
            {"x": "layer", "color": "term", "label": "Jaccard"},
            terms=("within", "between"),
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=6,
            caption=(
                "Jaccard index of the edges into each layer, within and between conditions, with "
                "95% intervals."
            ),
            read=sentences("Between conditions, the index is {between}."),
        ),
    ),
    Question(
        "self-overlap",
        tc.self_overlap,
        "Is discovery equally noisy in every condition?",
        needs="edges",
        plot=Plot(
            "plot_estimates",
            {"x": "condition", "color": "model", "label": "Jaccard"},
            terms=("self_overlap",),
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=1,
            caption=(
                "Mean Jaccard index of each condition's circuits with each other, with 95% "
                "intervals."
            ),
            read=_read_self_overlap,
            requires="two or more draws",
        ),
    ),
    Question(
        "noise-floor",
        tc.noise_floor,
        "How much of the difference is due to the method's seed, draw and condition?",
        needs="edges",
        plot=Plot(
            "plot_estimates",
            {"x": "model", "color": "term", "reference": 0, "label": "1 − Jaccard"},
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=3,
            heading="How much of the difference is noise?",
            caption=(
                "Dissimilarity (1 minus Jaccard) due to the method's seed, which sets the order of "
                "its edges or prompts, and what another draw and another condition add to it, with "
                "95% intervals."
            ),
            read=sentences(
                "The dissimilarity due to the method's seed is {order}.",
                "Another draw adds {draw}.",
                "Another condition adds {condition}.",
            ),
        ),
    ),
    Question(
        "overlap",
        tc.mean_overlap,
        "Are Jaccard, Dice and containment above chance?",
        needs="edges",
        plot=Plot("plot_estimates", {"x": "term", "color": "model", "label": "Overlap"}),
        report=InReport(
            part=Part.STRUCTURE,
            place=4,
            heading="Do circuits overlap more than chance?",
            caption=(
                "Mean overlap of all pairs of circuits with 95% intervals. Crosses mark random "
                "circuits of the same sizes."
            ),
            read=_read_overlap,
        ),
    ),
    Question(
        "pairs",
        tc.pairwise_overlap,
        "What are the Jaccard, Dice and containment of every pair of circuits?",
        needs="edges",
        returns_data=True,
    ),
    Question(
        "size",
        tc.circuit_size,
        "How large are the circuits?",
        needs="edges",
        fits_folds=True,
        plot=Plot("plot_estimates", {"x": "condition"}),
        report=InReport(
            part=Part.ANSWER,
            place=4,
            caption=f"Edges per circuit, by condition: {OVER_DRAWS}",
            read=_read_size,
        ),
    ),
    Question(
        "sharing",
        tc.sharing_levels,
        "How many edges are in 1, 2, … of a draw's circuits?",
        needs="edges",
        plot=Plot("plot_estimates", {"x": "level"}, terms=("edges",)),
        report=InReport(
            part=Part.STRUCTURE,
            place=7,
            heading="How widely are edges shared?",
            caption=f"Edges that are in exactly so many of a draw's circuits: {OVER_DRAWS}",
            read=_read_sharing,
        ),
    ),
    Question(
        "core",
        tc.core_summary,
        "How large is the core?",
        needs="edges",
        plot=Plot("plot_circuit", table="edges"),
        report=InReport(
            part=Part.STRUCTURE,
            place=2,
            heading="What do the circuits look like?",
            caption=(
                "The edges of the first draw, by which conditions have them. Large circuits are "
                "summarised as the number of edges at each head and MLP."
            ),
            read=sentences(
                "The core has {core_edges} edges.",
                "As a share of a circuit, that is {core_fraction}.",
            ),
        ),
    ),
    Question(
        "stability",
        tc.draw_stability,
        "Do edges come back in every draw?",
        needs="edges",
        plot=Plot("plot_estimates", {"x": "in_draws", "color": "scope"}, terms=("share",)),
        report=InReport(
            part=Part.STRUCTURE,
            place=8,
            caption=(
                "Of the edges that a condition ever has, the share found in so many draws, with "
                "95% intervals: for all edges, and for those that nearly all or only single "
                "conditions have."
            ),
            read=_read_stability,
        ),
    ),
    Question(
        "anatomy",
        tc.anatomy,
        "What are the circuits' components, span, head use and topology?",
        needs="edges",
        plot=Plot(
            "plot_estimates",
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
        report=InReport(
            part=Part.STRUCTURE,
            place=9,
            heading="What are the circuits made of?",
            caption=f"Shares of edges by destination and span, head use and topology: {OVER_DRAWS}",
            read=sentences(
                "The share of edges that end in a head is {head_fraction}.",
                "The share of heads in use is {head_participation}.",
            ),
        ),
    ),
    Question(
        "hubs",
        tc.hubs,
        "Which nodes are hubs?",
        needs="edges",
        report=InReport(
            part=Part.STRUCTURE,
            place=10,
            read=_read_hubs,
        ),
    ),
    Question(
        "combine",
        tc.combine_circuits,
        "Which edges make the core, a k-sweep, the majority vote or the union?",
        needs="edges",
        returns_data=True,
    ),
    Question(
        "outside-core",
        tc.outside_core,
        "Which edges are outside the core? (`subtract_circuits` takes any two circuits.)",
        needs="edges",
        returns_data=True,
    ),
    Question(
        "complement",
        tc.complement_circuits,
        "Which edges of the graph does each circuit lack?",
        needs="edges",
        returns_data=True,
    ),
    Question(
        "collapse-ports",
        tc.collapse_ports,
        "What are the edges with their ports joined?",
        needs="edges",
        returns_data=True,
    ),
    Question(
        "overlap-trend",
        tc.overlap_trend,
        "Do circuits drift apart along the order of the conditions?",
        needs="edges",
        fits_folds=True,
        plot=Plot(
            "plot_estimates",
            {"x": "steps", "color": "model", "label": "Jaccard"},
            terms=("jaccard",),
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=13,
            caption=(
                "Jaccard index of two circuits of a draw, by the steps of rank between their "
                "conditions: means over draws with 95% intervals."
            ),
            read=sentences("With each step between conditions, the index changes by {slope}."),
            requires=f"three or more ordered conditions: {HOW_TO_RANK}",
        ),
    ),
    Question(
        "overlap-by-size",
        tc.overlap_by_size,
        "Does the difference depend on the size of the circuits?",
        needs="scores",
        plot=Plot(
            "plot_estimates",
            {"x": "top_k", "color": "term", "label": "Jaccard"},
            terms=("within", "between"),
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=11,
            caption=(
                "Jaccard index of the edges with the largest scores, within and between "
                "conditions, with 95% intervals. Crosses mark random circuits of each size."
            ),
            read=sentences(
                "Over the sizes, the gap is {gap}.", "Between conditions, the index is {between}."
            ),
        ),
    ),
    Question(
        "score-correlation",
        tc.score_correlation,
        "Do conditions rank the edges alike?",
        needs="scores",
        plot=Plot(
            "plot_estimates", {"x": "term", "color": "model", "label": "Spearman correlation"}
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=12,
            caption=(
                "Spearman correlation of the magnitudes of two circuits' scores, within and "
                "between conditions, and their gap, with 95% intervals."
            ),
            read=sentences(
                "Between conditions, the rank correlation is {between}.",
                "It is {within} within a condition.",
                "The gap is {gap}.",
            ),
        ),
    ),
)
