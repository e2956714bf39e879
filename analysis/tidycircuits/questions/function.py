"""Questions on the function of circuits: how well they do, on their own and on other prompts."""

import polars as pl

import tidycircuits as tc
from tidycircuits.core.design import OWN_CONDITION
from tidycircuits.core.groups import SETTINGS
from tidycircuits.core.result import need
from tidycircuits.plots.labels import group_name
from tidycircuits.questions.claims import (
    IN_PART,
    NO,
    YES,
    bounded,
    by_interval,
    graded,
    not_shown,
    tested,
)
from tidycircuits.questions.question import SEVERAL_THRESHOLDS, InReport, Part, Plot, Question
from tidycircuits.questions.readings import (
    Finding,
    filled,
    known,
    listed,
    named,
    reading,
    says,
)
from tidycircuits.stats.arrays import TIE
from tidycircuits_schemas.kinds.design_limits import ALPHA

_IN_CONTROLS = "`extract` with {} under [[controls]] in the study"
_CORES = "results of cores: " + _IN_CONTROLS.format('derive = ["k_sweep"]')
_SOURCES = "results at source level: " + _IN_CONTROLS.format('granularities = ["edge", "source"]')
_ABLATIONS = "results under several ablations: " + _IN_CONTROLS.format('ablations = ["zero"]')
_NEARLY = 0.9  # of a reference
_CURVE = "curves of scored edges: " + _IN_CONTROLS.format("curve = true")


def _answer_faithfulness(rows: pl.DataFrame) -> Finding:
    if not rows.filter(term="retention")["estimate"].count():
        return Finding(filled(rows, "Their accuracy is {circuit:.2f}; the model's is not known."))
    sentence = filled(rows, "They keep {retention:.0%} of the model's accuracy.")
    return graded(known(rows, "retention")["estimate"], sentence)


def _read_transfer_matrix(rows: pl.DataFrame) -> Finding:
    estimate = pl.col("estimate")
    own = estimate.filter(OWN_CONDITION).max().over("test_condition")
    others = known(rows).with_columns(own=own).filter(~OWN_CONDITION, pl.col("own") > 0)
    need(len(others), "no test set has results for both its own circuits and others")
    others = others.with_columns(kept=estimate / pl.col("own")).sort("kept", maintain_order=True)
    worst = others.row(0, named=True)
    best = others.group_by("test_condition").agg(wins=pl.first("own") > estimate.max() + TIE)
    finding = graded(
        others["kept"],
        f"At worst, another condition's circuit reaches {worst['kept']:.0%} of the own one's "
        "accuracy.",
    )
    return finding._replace(
        figures=f"That is the circuit of {worst['condition']} on {worst['test_condition']}: "
        f"{worst['estimate']:.3f} against {worst['own']:.3f}. A condition's own circuit is the "
        f"best on {best['wins'].sum()} of {len(best)} conditions. These are means, and no test."
    )


def _answer_gains(rows: pl.DataFrame) -> Finding:
    judged = by_interval(known(rows, "gap"))
    need(len(judged), "there is only one draw")
    gain, lose = (judged.filter(side=side)["condition"] for side in (1, -1))
    answer = f"A gain is shown on {listed(gain)}." if len(gain) else "None is shown to."
    if len(lose):
        answer += f" On {listed(lose)}, the other conditions' circuits do better."
    return Finding(answer)


def _answer_asymmetry(rows: pl.DataFrame) -> Finding:
    finding = tested("circuit", "the circuits of one end do better on the same prompts")(
        rows.with_columns(pl.col("estimate").abs())
    )
    if finding.short != YES:
        return finding
    end = "lower" if known(rows, "circuit")["estimate"].item() > 0 else "higher"
    return Finding(f"The {end}-ranked conditions' circuits do better on the same prompts.", "", YES)


def _answer_cross_draw(rows: pl.DataFrame) -> Finding:
    sentence = filled(rows, "There they reach {ratio:.0%} of their accuracy on their own draw.")
    return graded(known(rows, "ratio")["estimate"], sentence)


def _answer_k_sweep(rows: pl.DataFrame) -> Finding:
    core = known(rows, "recovery").sort("sharing").tail(1)
    return Finding(
        f"The edges that {core['sharing'][0]} circuits share reach "
        f"{core['estimate'][0]:.0%} of a whole circuit's accuracy."
    )


def _answer_random(rows: pl.DataFrame) -> Finding:
    claim = "the circuits beat as many random edges"
    finding = bounded("excess", claim)(rows)
    return finding._replace(short=NO) if finding.short == YES else finding


def _answer_derived(rows: pl.DataFrame) -> Finding:
    own = named(known(rows, "own"))
    found = own.filter(kind="discovered")["estimate"]
    others = own.filter(pl.col("kind") != "discovered").sort("estimate", descending=True)
    need(len(found) and len(others), "it has no derived circuits beside the discovered ones")
    near = others.filter(pl.col("estimate") >= _NEARLY * found[0])["name"]
    if near.is_empty():
        tried = listed(others["name"], 3)
        return Finding(
            f"No kind that was tried ({tried}) reaches {_NEARLY:.0%} of the discovered circuits' "
            "accuracy."
        )
    return Finding(
        f"These reach {_NEARLY:.0%} of the discovered circuits' accuracy: {listed(near)}."
    )


def _answer_curve(rows: pl.DataFrame) -> Finding:
    worst = known(rows, "faithfulness").group_by("fraction").agg(pl.min("estimate"))
    enough = worst.filter(pl.col("estimate") >= _NEARLY)["fraction"]
    if enough.is_empty():
        return Finding(f"No size that was tried has a faithfulness of {_NEARLY} throughout.")
    least = enough.to_numpy().min()
    return Finding(f"The best {least:.1%} of all edges reach a faithfulness of {_NEARLY}.")


def _answer_ablations(rows: pl.DataFrame) -> Finding:
    own = named(known(rows, "own")).drop_nulls("conf_low")
    need(len(own) > 1, "it was scored under one ablation only, or in one draw")
    high = own.sort("conf_low").row(-1, named=True)
    low = own.sort("conf_high").row(0, named=True)
    if high["conf_low"] <= low["conf_high"]:
        return not_shown("the circuits' accuracy depends on it")
    answer = f"The circuits score higher under “{high['name']}” than under “{low['name']}”."
    return Finding(answer, short=YES)


def _answer_agreement(rows: pl.DataFrame) -> Finding:
    sentence = filled(
        rows, "Two circuits are both right or both wrong on {agreement:.0%} of prompts."
    )
    return graded(known(rows, "agreement")["estimate"], sentence)


def _read_bimodality(rows: pl.DataFrame) -> Finding:
    n_tests = rows["p_adjusted"].count()
    need(n_tests, rows["reason"][0])
    n_found = (rows["p_adjusted"] <= ALPHA).sum()
    figures = (
        f"Two modes are found in {n_found} of {n_tests} pairs of a circuit and a test set, at a "
        "false discovery rate of 5%."
    )
    claim = "prompts fall into two groups, with a high and a low probability of the answer"
    if not n_found:
        return not_shown(claim)._replace(figures=figures)
    if n_found < n_tests:
        return Finding(f"For some circuits, {claim}.", figures, IN_PART)
    return Finding(f"For every circuit, {claim}.", figures, YES)


def _read_pareto(rows: pl.DataFrame) -> Finding:
    need(len(rows) > 2, "it takes three settings of a model to show a trade")
    figures = f"Of {len(rows)} settings, {rows['on_front'].sum()} have a lower KL than any smaller."
    rule = "keeps 80% of the model's accuracy with a KL below 0.5"
    faithful = rows.filter("smallest_faithful")
    if faithful.is_empty():
        return Finding(f"No setting {rule}.", figures)
    smallest = faithful.row(0, named=True)
    name = group_name(smallest, [c for c in SETTINGS if c != "model" and c in rows])
    answer = f"The smallest setting that {rule} has {smallest['n_edges']:,.0f} edges."
    return Finding(answer, f"It is “{name}”. {figures}")


QUESTIONS: tuple[Question, ...] = (
    Question(
        "transfer",
        tc.transfer,
        "How large are the own-condition advantage, the boosts and the efficiency?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "model", "reference": 0, "label": "Accuracy gained"},
            terms={"advantage": "on average", "worst_advantage": "where it is furthest from 0"},
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=0,
            heading="Do circuits do better on their own condition?",
            caption=(
                "The accuracy of a condition's own circuit, minus that of the other conditions' "
                "circuits on the same prompts."
            ),
            read=reading(
                tested(
                    "advantage",
                    "a condition's own circuit does better there than the others, on average",
                ),
                "Its advantage is {advantage}.",
                "Of its gain over the core, the others also give {efficiency}.",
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
            part=Part.EVIDENCE,
            place=5,
            caption=(
                "Mean accuracy of each condition's circuits (rows) on each condition's prompts "
                "(columns). Prompts differ in difficulty, so compare within a column: the own "
                "circuit is outlined."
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
            {"x": "condition", "color": "term", "reference": 0, "label": "Accuracy"},
            terms={"circuit": "the condition's circuit", "model": "the whole model"},
        ),
        report=InReport(
            part=Part.EVIDENCE,
            place=1,
            heading="Do the circuits do what the model does?",
            caption="Accuracy on test prompts of the circuit's own condition.",
            read=reading(
                _answer_faithfulness, "Their accuracy is {circuit}.", "The model's is {model}."
            ),
        ),
    ),
    Question(
        "generalization",
        tc.generalization_gap,
        "Which conditions gain from their own circuit?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "condition", "color": "model", "reference": 0, "label": "Accuracy gained"},
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=1,
            caption="On each condition's prompts, its own circuit's accuracy minus the others'.",
            read=reading(_answer_gains, "The gain is {gap}."),
        ),
    ),
    Question(
        "asymmetry",
        tc.asymmetry,
        "Is transfer better in one direction, and is that the circuits or the tests?",
        needs="metrics",
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "model", "reference": 0, "label": "Accuracy"},
            terms={
                "total": "in all",
                "test_set": "due to the prompts",
                "circuit": "due to the circuits",
            },
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=2,
            heading="Do circuits transfer better in one direction?",
            caption=(
                "Circuits of the lower-ranked conditions on the higher-ranked ones' prompts, "
                "minus the reverse. Part of that is only that some prompts are easier."
            ),
            read=reading(
                _answer_asymmetry,
                "Lower minus higher circuits is {circuit}.",
                "The prompts' difficulty adds {test_set}.",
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
            read=reading(_answer_cross_draw, "The ratio is {ratio}."),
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
            {
                "x": "sharing",
                "color": "model",
                "reference": 1,
                "label": "Share of the own accuracy",
            },
            terms={"recovery": "recovery"},
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=3,
            caption=(
                "Accuracy of the edges that at least so many of a draw's circuits share, over "
                "that of a condition's own circuit."
            ),
            read=_answer_k_sweep,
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
            {"x": "term", "color": "model", "reference": 0, "label": "Accuracy gained"},
            terms={
                "excess": "circuit over as many random edges",
                "own_boost": "circuit over its core",
                "random_boost": "core plus random edges, over the core",
            },
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=4,
            caption="Differences in accuracy on the own condition.",
            read=reading(
                _answer_random,
                "Their lead is {excess}.",
                "Their own edges add {own_boost} to the core, and random ones {random_boost}.",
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
            heading="Which circuits made from the discovered ones do nearly as well?",
            caption="Accuracy of each kind of circuit.",
            read=reading(_answer_derived, "On the own condition, accuracy is {own}."),
            requires="results of derived circuits: " + _IN_CONTROLS.format("all = true"),
            needs_several=("kind",),
        ),
    ),
    Question(
        "curve",
        tc.faithfulness_curve,
        "How faithful is the best 0.1% to 100% of scored edges?",
        needs="metrics",
        plot=Plot("plot_estimates", {"x": "fraction", "color": "model", "reference": 1}),
        report=InReport(
            part=Part.FUNCTION,
            place=6,
            heading="How many of the best edges does it take?",
            caption="Faithfulness of the edges with the best scores, by how many are taken.",
            read=_answer_curve,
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
            read=reading(
                says(
                    "Over all sizes, faithfulness stays {cmd:.2f} away from the model's on average."
                ),
                "That is MIB's CMD, which is {cmd}.",
                "Its CPR, the area under the curve, is {cpr}.",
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
            {"x": "term", "color": "model", "label": "Accuracy"},
            terms={"edge": "its edges", "source": "its whole nodes"},
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=9,
            caption=(
                "Accuracy when only a circuit's edges are kept, and when every node that sends "
                "one keeps all its edges."
            ),
            read=reading(
                bounded("inflation", "whole nodes score higher than the edges alone"),
                "The gain is {inflation}.",
            ),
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
            {"x": "ablation", "color": "model", "reference": 0, "label": "Accuracy"},
            terms={"own": "on the own condition", "advantage": "own minus other circuits"},
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=10,
            caption=(
                "Results by what the edges outside a circuit carry: the twin's values (resample), "
                "zeros or means. A difference of 0 says little where accuracy is near 0."
            ),
            read=reading(
                _answer_ablations,
                "Their accuracy is {own}.",
                "Their advantage on the own condition is {advantage}.",
            ),
            requires=_ABLATIONS,
            needs_several=("ablation",),
        ),
    ),
    Question(
        "agreement",
        tc.agreement,
        "Do circuits get the same prompts right?",
        needs="outcomes",
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "model", "label": "Share of the prompts"},
            terms={
                "agreement": "two circuits agree",
                "always_right": "all are right",
                "always_wrong": "all are wrong",
            },
        ),
        report=InReport(
            part=Part.FUNCTION,
            place=11,
            caption="The circuits of different conditions, on the same prompts.",
            read=reading(_answer_agreement, "Beyond chance, as Cohen's kappa, that is {kappa}."),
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
            caption="Mean size and KL of each setting. Lower and further left is better.",
            read=_read_pareto,
            requires=SEVERAL_THRESHOLDS,
            needs_several=("discovery", "variant", "threshold", "size", "selection"),
        ),
    ),
)
