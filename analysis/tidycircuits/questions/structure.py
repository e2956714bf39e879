"""Questions on the structure of circuits: which edges they have, and which they share."""

import polars as pl

import tidycircuits as tc
from tidycircuits.core.design import HOW_TO_RANK
from tidycircuits.core.result import need
from tidycircuits.plots.labels import edge_name
from tidycircuits.questions.claims import (
    IN_PART,
    NO,
    UNTESTED,
    YES,
    by_interval,
    by_test,
    tested,
    whether,
)
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import (
    Finding,
    effect,
    filled,
    known,
    listed,
    named,
    reading,
    says,
    sentences,
)
from tidycircuits_schemas.errors import counted

_WITHIN_AND_BETWEEN = {"within": "within a condition", "between": "between conditions"}
_PAIRS_READ = 3


def _answer_jaccard(rows: pl.DataFrame) -> Finding:
    if rows.filter(term="paired_gap")["p_value"].count():
        return tested("paired_gap", "the conditions' circuits differ on the same prompts")(rows)
    claim = "two circuits of one condition share more edges than those of different conditions"
    return tested("gap", claim)(rows)


def _where_edges_differ(rows: pl.DataFrame) -> Finding:
    judged = by_test(named(known(rows, "gap")))
    if judged.is_empty():
        return Finding("This design allows no test of that.")
    plural = {"head": "heads", "MLP": "MLPs", "logits": "the logits"}
    names = judged.filter(side=1)["name"].replace(plural)
    if names.is_empty():
        return Finding("None is shown to differ.")
    return Finding(f"The edges into {listed(names, 8)} are shown to differ.")


def _read_presence(rows: pl.DataFrame) -> Finding:
    pair = pl.format("{} and {}", "condition_a", "condition_b")
    rows = known(rows).with_columns(pair=pair, name=edge_name())
    different = rows.filter(call="different")
    tried = f"{rows['pair'].n_unique()} pairs of conditions were"
    if rows["pair"].n_unique() == 1:
        tried = f"{counted(len(rows), 'edge')} in which the circuits ever differ were"
    figures = f"{tried} tested, at a false discovery rate of 5% within a pair."
    if different.is_empty():
        return Finding("No single edge is shown to differ.", figures)
    pairs = different.partition_by("pair", maintain_order=True)
    pairs.sort(key=len, reverse=True)
    said = [
        f"Between {pairs[0]['pair'][0]}, {counted(len(pairs[0]), 'edge')} can be shown to differ."
    ]
    ends = pl.concat([pairs[0]["src"], pairs[0]["dst"]]).rename("node").value_counts()
    node, n_at_node = ends.sort("count", "node").row(-1)
    if n_at_node > 2:
        said.append(f"Of those, {n_at_node} begin or end at {node}.")
    for (condition,), edges in pairs[0].group_by("larger_in", maintain_order=True):
        said.append(f"The circuits of {condition} more often have {listed(edges['name'], 3)}.")
    if len(pairs) > 1:
        others = listed((f"{one['pair'][0]} ({len(one)})" for one in pairs[1:]), _PAIRS_READ)
        figures += f" The others with such edges are {others}."
    return Finding(" ".join(said), figures)


def _answer_self_overlap(rows: pl.DataFrame) -> Finding:
    claim = "discovery is noisier in some conditions"
    finding = tested("spread", claim)(rows)
    if finding.short == YES:
        return Finding("It is noisier in some, which alone can make edges differ.", short=NO)
    if rows["p_value"].count():
        return Finding("The conditions are not shown to differ in that.", short="It may be")
    return finding


def _answer_noise(rows: pl.DataFrame) -> Finding:
    known(rows, "order")
    added = known(rows, "condition")["estimate"].item()
    total = rows["estimate"].sum()
    need(total > 0, "the circuits do not differ at all")
    share = min(max(1 - added / total, 0), 1)
    return Finding(f"About {share:.0%} of how two conditions' circuits differ is noise.")


def _read_overlap(rows: pl.DataFrame) -> Finding:
    rows = named(known(rows, "jaccard"))
    row = rows.row(0, named=True)
    figures = f"The mean overlap of all pairs is {effect(row)}."
    if row["chance"] is None:
        return Finding("Chance is not known, since the model's graph is not.", figures, UNTESTED)
    finding = whether(by_interval(rows), "they share more edges than random circuits would")
    return finding._replace(figures=f"{figures} Random ones would give {row['chance']:.3f}.")


def _read_size(rows: pl.DataFrame) -> Finding:
    answer = filled(rows, "They have {edges:,.0f} edges on average")
    if not rows["size_asked"].count():
        return Finding(f"{answer}.")
    return Finding(f"{answer}, of the {rows['size_asked'][0]:,} that were asked for.")


def _read_sharing(rows: pl.DataFrame) -> Finding:
    counts = known(rows, "edges").sort("level")
    need(len(counts) > 1, "there is only one condition")
    one, every = (counts["estimate"][i] / counts["estimate"].sum() for i in (0, -1))
    all_of_them = "both" if len(counts) == 2 else f"all {len(counts)}"
    return Finding(
        f"Of the edges in any of a draw's circuits, {every:.0%} are in {all_of_them}, and "
        f"{one:.0%} in only one."
    )


def _read_stability(rows: pl.DataFrame) -> Finding:
    shares = known(rows, "share").filter(scope="all")
    n_draws = shares["in_draws"].max()
    need(n_draws != 1, "there is only one draw")
    always = shares.filter(in_draws=n_draws)
    share = always["estimate"].item()
    answer = f"Of the edges that a condition ever has, {share:.0%} are in all {n_draws!s} draws."
    figures = sentences(always, "That share is {share}.")
    return Finding(answer, figures, YES if share == 1 else IN_PART if share else NO)


def _read_hubs(rows: pl.DataFrame) -> Finding:
    top = known(rows).head(5)
    nodes = listed(f"{node} ({degree:.0f})" for node, degree in top["node", "estimate"].rows())
    return Finding(f"The most edges are at {nodes}.")


def _answer_trend(rows: pl.DataFrame) -> Finding:
    falls = known(rows, "slope").with_columns(-pl.col("estimate"))
    claim = "circuits overlap less the further apart their conditions are"
    return tested("slope", claim, opposite="distant conditions' circuits overlap more")(falls)


QUESTIONS: tuple[Question, ...] = (
    Question(
        "jaccard",
        tc.jaccard_gap,
        "Do circuits overlap more within a condition than between?",
        needs="edges",
        plot=Plot("plot_jaccard"),
        report=InReport(
            part=Part.EVIDENCE,
            place=2,
            heading="Do conditions use different edges?",
            caption=(
                "Overlap of circuits from different draws. That within a condition shows how "
                "noisy discovery is: only the gap can be due to the conditions."
            ),
            read=reading(
                _answer_jaccard,
                "The overlap is {within:.3f} within a condition and {between:.3f} between.",
                "The gap is {gap}.",
                "On the same prompts, the overlap is {paired}.",
            ),
        ),
    ),
    Question(
        "presence-differences",
        tc.presence_differences,
        "Which edges do one condition's circuits hold more often than another's?",
        needs="edges",
        plot=Plot("plot_differences"),
        report=InReport(
            part=Part.EVIDENCE,
            place=3,
            heading="Which edges differ?",
            caption=(
                "The edges whose presence differs most, for the pairs of conditions with the most "
                "such edges. At 1, the first condition's circuit always has the edge and the "
                "other's never. Larger circuits have more edges for that reason alone."
            ),
            read=_read_presence,
        ),
    ),
    Question(
        "jaccard-by-component",
        tc.jaccard_by,
        "Which components differ between conditions?",
        needs="edges",
        defaults={"part": "component"},
        plot=Plot(
            "plot_estimates",
            {"x": "component", "color": "model", "reference": 0, "label": "Gap"},
            terms={"gap": "gap"},
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=5,
            caption=(
                "Overlap within minus between conditions, among the edges into each kind of node."
            ),
            read=reading(_where_edges_differ, "The gap is {gap}."),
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
            {"x": "layer", "color": "model", "reference": 0, "label": "Gap"},
            terms={"gap": "gap"},
            is_large=True,
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=6,
            caption="Overlap within minus between conditions, among the edges into each layer.",
            read=reading(_where_edges_differ, "The gap is {gap}."),
        ),
    ),
    Question(
        "self-overlap",
        tc.self_overlap,
        "Is discovery equally noisy in every condition?",
        needs="edges",
        plot=Plot(
            "plot_estimates",
            {"x": "condition", "color": "model", "label": "Overlap"},
            terms={"self_overlap": "overlap"},
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=2,
            caption="Mean overlap of each condition's circuits with each other.",
            read=reading(
                _answer_self_overlap,
                "A condition's overlap with itself is {self_overlap}.",
                "The highest exceeds the lowest by {spread}.",
            ),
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
            {"x": "term", "color": "model", "reference": 0, "label": "1 minus the overlap"},
            terms={
                "order": "another seed",
                "draw": "added by another draw",
                "condition": "added by another condition",
            },
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=3,
            heading="How much of the difference is noise?",
            caption=(
                "How much two circuits differ, by cause. The seed sets the order in which the "
                "method takes edges or prompts."
            ),
            read=reading(
                _answer_noise,
                "Two seeds differ by {order}.",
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
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "model", "label": "Mean over all pairs"},
            terms={"jaccard": "Jaccard index", "dice": "Dice index", "containment": "containment"},
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=4,
            heading="Do circuits overlap more than chance?",
            caption=(
                "The edges that two circuits share: over those in either (Jaccard), over their "
                "mean size (Dice), and over the smaller one's size (containment)."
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
        plot=Plot("plot_estimates", {"x": "condition", "color": "model", "reference": 0}),
        report=InReport(
            part=Part.STRUCTURE,
            place=0,
            caption="Mean number of edges in a circuit, by condition.",
            read=_read_size,
        ),
    ),
    Question(
        "sharing",
        tc.sharing_levels,
        "How many edges are in 1, 2, … of a draw's circuits?",
        needs="edges",
        plot=Plot("plot_estimates", {"x": "level", "color": "model"}, terms={"edges": "edges"}),
        report=InReport(
            part=Part.STRUCTURE,
            place=7,
            heading="How widely are edges shared?",
            caption="Edges that are in exactly so many of a draw's circuits.",
            read=_read_sharing,
        ),
    ),
    Question(
        "core",
        tc.core_summary,
        "How large is the core?",
        needs="edges",
        plot=Plot("plot_circuit", table="edges", is_large=True),
        report=InReport(
            part=Part.STRUCTURE,
            place=1,
            heading="What do the circuits have in common?",
            caption="The circuits of the first draw, by which conditions have each edge.",
            read=reading(
                says(
                    "The core has about {core_edges:,.0f} edges, or {core_fraction:.0%} of "
                    "a circuit."
                ),
                "As a share, it is {core_fraction}.",
            ),
        ),
    ),
    Question(
        "stability",
        tc.draw_stability,
        "Do edges come back in every draw?",
        needs="edges",
        plot=Plot(
            "plot_estimates",
            {"x": "in_draws", "color": "scope", "label": "Share of the edges"},
            terms={"share": "share"},
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=8,
            caption="Of the edges that a condition ever has, the share that is in so many draws.",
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
            terms={
                "edge_fraction": "of all edges, in a circuit",
                "head_fraction": "of its edges, into heads",
                "mlp_fraction": "of its edges, into MLPs",
                "skip_fraction": "of its edges, that skip a layer",
                "head_participation": "of all heads, in use",
            },
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=9,
            heading="What are the circuits made of?",
            caption="Means over the circuits. The table also has measures of their topology.",
            read=says(
                "They use {head_participation:.0%} of the heads. Of their edges, "
                "{head_fraction:.0%} end in a head and {mlp_fraction:.0%} in an MLP."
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
            {"x": "steps", "color": "model", "label": "Overlap"},
            terms={"jaccard": "overlap"},
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=13,
            caption=(
                "Overlap of two circuits of a draw, by how far apart their conditions are in "
                "their order."
            ),
            read=reading(_answer_trend, "With each step, the overlap changes by {slope}."),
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
            {"x": "top_k", "color": "term", "label": "Overlap"},
            terms=_WITHIN_AND_BETWEEN,
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=11,
            heading="Do the edges differ at every size?",
            caption="Overlap of the edges with the largest scores, by how many are taken.",
            read=reading(tested("gap", "the conditions' best edges differ"), "The gap is {gap}."),
        ),
    ),
    Question(
        "score-correlation",
        tc.score_correlation,
        "Do conditions rank the edges alike?",
        needs="scores",
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "model", "label": "Spearman correlation"},
            terms=_WITHIN_AND_BETWEEN,
        ),
        report=InReport(
            part=Part.STRUCTURE,
            place=12,
            heading="Do conditions order the edges differently?",
            caption="Correlation of the sizes of two circuits' scores, over all edges.",
            read=reading(
                tested("gap", "two rankings agree better within a condition than between"),
                "They correlate at {within:.3f} within and {between:.3f} between.",
                "The gap is {gap}.",
            ),
        ),
    ),
)
