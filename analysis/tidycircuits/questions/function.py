"""Questions on the function of circuits: how well they do, on their own and on other prompts."""

import polars as pl

import tidycircuits as tc
from tidycircuits.core.design import OWN_CONDITION
from tidycircuits.core.groups import SETTINGS
from tidycircuits.plots.labels import group_name
from tidycircuits.questions.question import (
    OVER_DRAWS,
    SEVERAL_THRESHOLDS,
    InReport,
    Part,
    Plot,
    Question,
)
from tidycircuits.questions.readings import (
    read_discoveries,
    sentences,
)
from tidycircuits.stats.arrays import TIE
from tidycircuits_schemas.kinds.design_limits import ALPHA

_IN_CONTROLS = "`extract` with {} under [[controls]] in the study"
_CORES = "results of cores: " + _IN_CONTROLS.format('derive = ["k_sweep"]')
_SOURCES = "results at source level: " + _IN_CONTROLS.format('granularities = ["edge", "source"]')
_ABLATIONS = "results under several ablations: " + _IN_CONTROLS.format('ablations = ["zero"]')
_CURVE = "curves of scored edges: " + _IN_CONTROLS.format("curve = true")


def _read_transfer_matrix(rows: pl.DataFrame) -> str:
    estimate = pl.col("estimate")
    best = rows.group_by("test_condition").agg(
        own=estimate.filter(OWN_CONDITION).max(), other=estimate.filter(~OWN_CONDITION).max()
    )
    best = best.drop_nulls()
    if best.is_empty():
        return "No test set has results for both its own circuits and others."
    wins = (best["own"] > best["other"] + TIE).sum()
    return f"A condition's own circuits beat all others on {wins} of {len(best)} test conditions."


def _read_bimodality(rows: pl.DataFrame) -> str:
    n_tests = rows["p_adjusted"].count()
    if not n_tests:
        return read_discoveries(rows)
    return (
        f"Two modes are found in {(rows['p_adjusted'] <= ALPHA).sum()} of {n_tests} pairs of a "
        f"circuit and a test set, at a false discovery rate of {ALPHA}."
    )


def _read_pareto(rows: pl.DataFrame) -> str:
    text = f"{rows['on_front'].sum()} of {len(rows)} settings lie on the front."
    faithful = rows.filter("smallest_faithful")
    if faithful.is_empty():
        return f"{text} None keeps 80% of the model's accuracy with a KL below 0.5."
    smallest = faithful.row(0, named=True)
    name = group_name(smallest, [c for c in SETTINGS if c != "model" and c in rows])
    return f"{text} The smallest faithful one is {name}, with {smallest['n_edges']:,.0f} edges."


QUESTIONS: tuple[Question, ...] = (
    Question(
        "transfer",
        tc.transfer,
        "How large are the own-condition advantage, the boosts and the efficiency?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "model", "color": "term", "reference": 0, "label": "Accuracy"},
            terms=("advantage", "worst_advantage"),
        ),
        report=InReport(
            part=Part.ANSWER,
            place=8,
            heading="How large is the own-condition advantage?",
            caption=(
                "Own minus cross-condition accuracy, on average and on the condition where it is "
                "furthest from 0, with 95% intervals."
            ),
            read=sentences(
                "The advantage is {advantage}.",
                "Transfer efficiency, the share of the gain over the core that other "
                "circuits also give, is {efficiency}.",
            ),
        ),
    ),
    Question(
        "transfer-matrix",
        tc.transfer_matrix,
        "Does each circuit work on the other conditions?",
        needs="metrics",
        plot=Plot("plot_transfer_matrix"),
        report=InReport(
            part=Part.ANSWER,
            place=7,
            caption=(
                "Accuracy of each condition's circuits (rows) on each condition's prompts "
                "(columns), averaged over draws. Test sets differ in difficulty, so compare "
                "within a column."
            ),
            read=_read_transfer_matrix,
        ),
    ),
    Question(
        "faithfulness",
        tc.faithfulness,
        "What are the circuits' retention and completeness?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "condition", "color": "term", "label": "Accuracy"},
            terms=("circuit", "model"),
        ),
        report=InReport(
            part=Part.ANSWER,
            place=5,
            heading="Do the circuits do what the model does?",
            caption=(
                f"Accuracy of each circuit on its own condition, beside the model's: {OVER_DRAWS}"
            ),
            read=sentences(
                "The circuits' accuracy is {circuit}.",
                "As a share of the model's, that is {retention}.",
                "Completeness is {completeness}.",
            ),
        ),
    ),
    Question(
        "generalization",
        tc.generalization_gap,
        "Which conditions gain from their own circuit?",
        needs="metrics",
        plot=Plot("plot_estimates", {"x": "condition", "reference": 0}),
        report=InReport(
            part=Part.FUNCTION,
            place=1,
            caption=f"Own minus other circuits' accuracy on each condition's prompts: {OVER_DRAWS}",
            read=sentences("The gain is {gap}."),
        ),
    ),
    Question(
        "asymmetry",
        tc.asymmetry,
        "Is transfer better in one direction, and is that the circuits or the tests?",
        needs="metrics",
        plot=Plot(
            "plot_estimates", {"x": "term", "color": "model", "reference": 0, "label": "Accuracy"}
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=2,
            heading="Do circuits transfer better in one direction?",
            caption=(
                "Lower-ranked circuits on higher-ranked prompts minus the reverse, split into the "
                "part due to the test sets and the part due to the circuits, with 95% intervals."
            ),
            read=sentences(
                "The asymmetry that is due to the circuits is {circuit}.",
                "That due to the test sets is {test_set}.",
            ),
        ),
    ),
    Question(
        "cross-draw",
        tc.cross_draw,
        "Do circuits hold on another draw's prompts?",
        needs="metrics",
        report=InReport(
            part=Part.FUNCTION,
            place=8,
            read=sentences("Accuracy on other draws over that on the own draw is {ratio}."),
            requires="results on other draws: " + _IN_CONTROLS.format("cross_draw = true"),
        ),
    ),
    Question(
        "k-sweep",
        tc.k_sweep,
        "How much can the shared edges do alone?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "sharing", "color": "model", "reference": 1},
            terms=("recovery",),
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=3,
            caption=(
                "Accuracy of the edges that at least so many circuits share, as a fraction of the "
                f"own circuit's: {OVER_DRAWS}"
            ),
            read=sentences("Recovery is {recovery}."),
            requires=_CORES,
        ),
    ),
    Question(
        "critical-sharing", tc.critical_sharing, "Which sharing level is enough?", needs="metrics"
    ),
    Question(
        "random",
        tc.random_baselines,
        "Would random edges do as well?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "model", "color": "term", "reference": 0, "label": "Accuracy"},
            terms=("excess", "own_boost", "random_boost"),
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=4,
            caption=(
                "Accuracy above size-matched random circuits, and above the core for the "
                f"circuit's own edges and for as many random ones: {OVER_DRAWS}"
            ),
            read=sentences(
                "The excess over random circuits is {excess}.",
                "Their own edges add {own_boost} to the core.",
                "Random edges add {random_boost}.",
            ),
            requires="results of random circuits: " + _IN_CONTROLS.format("random = 20"),
        ),
    ),
    Question(
        "derived",
        tc.derived_results,
        "What does each kind of derived circuit do, on its own and other conditions?",
        needs="metrics",
        plot=Plot("plot_derived"),
        report=InReport(
            part=Part.FUNCTION,
            place=5,
            heading="What do cores, votes and complements do?",
            caption=(
                "Accuracy of each kind of circuit, on its own and on other conditions: "
                f"{OVER_DRAWS}"
            ),
            read=sentences(
                "Accuracy on the own condition is {own}.", "On the others it is {cross}."
            ),
            requires="results of derived circuits: " + _IN_CONTROLS.format("all = true"),
            needs_several=("kind",),
        ),
    ),
    Question(
        "curve",
        tc.faithfulness_curve,
        "How faithful is the best 0.1% to 100% of scored edges?",
        needs="metrics",
        plot=Plot("plot_estimates", {"x": "fraction", "reference": 1}),
        report=InReport(
            part=Part.FUNCTION,
            place=6,
            heading="How many of the best edges does it take?",
            caption=(
                "Faithfulness of the best-scoring fraction of all edges, from 0 for the empty "
                f"circuit to 1 for the model: {OVER_DRAWS}"
            ),
            read=sentences("Faithfulness is {faithfulness}."),
            requires=_CURVE,
        ),
    ),
    Question(
        "curve-areas",
        tc.curve_areas,
        "What are MIB's CPR and CMD: the areas under the curve, and between it and 1?",
        needs="metrics",
        report=InReport(
            part=Part.FUNCTION,
            place=7,
            heading="How good is the ranking of edges, at all sizes?",
            read=sentences(
                "CPR, where higher is better, is {cpr}.", "CMD, where lower is, is {cmd}."
            ),
            requires=_CURVE,
        ),
    ),
    Question(
        "granularity",
        tc.granularity_gap,
        "Does keeping whole nodes flatter a circuit?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "model", "color": "term", "label": "Accuracy"},
            terms=("edge", "source"),
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=9,
            caption=(
                f"Accuracy when edges are ablated, and when only whole sources are: {OVER_DRAWS}"
            ),
            read=sentences("The gain from source-level evaluation is {inflation}."),
            requires=_SOURCES,
        ),
    ),
    Question(
        "ablations",
        tc.ablation_effects,
        "Does the kind of ablation matter?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "model", "color": "ablation", "label": "Accuracy"},
            terms=("own", "advantage"),
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=10,
            caption=(
                "Own accuracy and the advantage under each ablation, with 95% intervals. An "
                "advantage of 0 means little where accuracy is near 0."
            ),
            read=sentences("Own accuracy is {own}.", "The advantage is {advantage}."),
            requires=_ABLATIONS,
            needs_several=("ablation",),
        ),
    ),
    Question(
        "agreement",
        tc.agreement,
        "Do circuits get the same prompts right?",
        needs="outcomes",
        plot=Plot("plot_estimates", {"x": "term", "color": "model", "label": "Share"}),
        report=InReport(
            part=Part.FUNCTION,
            place=11,
            caption=(
                "Agreement of two circuits on the same prompts, its kappa, and the shares of "
                f"prompts that all circuits get right or wrong: {OVER_DRAWS}"
            ),
            read=sentences("Agreement is {agreement}.", "Kappa is {kappa}."),
        ),
    ),
    Question(
        "bimodality",
        tc.bimodality,
        "Is the answer's probability bimodal?",
        needs="outcomes",
        report=InReport(
            part=Part.FUNCTION,
            place=12,
            read=_read_bimodality,
        ),
    ),
    Question(
        "pareto",
        tc.pareto_front,
        "How does faithfulness trade against size?",
        needs="metrics",
        table="sweep",
        across_sizes=True,
        returns_data=True,
        plot=Plot("plot_pareto"),
        report=InReport(
            part=Part.FUNCTION,
            place=13,
            caption=(
                "Mean size and KL of each setting. The line is the Pareto front, and the ring the "
                "smallest faithful setting."
            ),
            read=_read_pareto,
            requires=SEVERAL_THRESHOLDS,
            needs_several=("discovery", "variant", "threshold", "size", "selection"),
        ),
    ),
)
