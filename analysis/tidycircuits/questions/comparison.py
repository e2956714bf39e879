"""Questions on one data set: which edges its conditions use differently, and how stably."""

from collections.abc import Callable

import polars as pl

import tidycircuits as tc
from tidycircuits.core.result import need
from tidycircuits.plots.labels import edge_name
from tidycircuits.plots.words import capitalised
from tidycircuits.questions.claims import by_interval, by_test, whether
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import Finding, effect, known, number, span
from tidycircuits.verbs.verdict.wording import overlap_beside_noise
from tidycircuits_schemas.errors import counted, first_few
from tidycircuits_schemas.kinds.design_limits import ALPHA

_PAIR = ["condition_a", "condition_b"]
_SEVERAL = "two conditions"
_PAIRS_READ = 6
_NAMED = 3  # for each condition of a pair
_STABLE = 0.9


def _of_each_pair(rows: pl.DataFrame, read: Callable[[pl.DataFrame], str]) -> str:
    """A line for each."""
    pairs = rows.drop_nulls(_PAIR).partition_by(_PAIR, maintain_order=True)
    if len(pairs) == 1:
        return read(pairs[0])
    said = [f"{one['condition_a'][0]} and {one['condition_b'][0]}: {read(one)}" for one in pairs]
    return "\n".join(first_few(said, _PAIRS_READ))


def _by_pair(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(name=pl.format("{} and {}", *_PAIR))


def _report_structure(rows: pl.DataFrame) -> Finding:
    def figures(pair: pl.DataFrame) -> str:
        row = pair.drop(_PAIR).row(0, named=True)
        test = row["reason"] if row["p_value"] is None else f"p = {row['p_value']:.2g}"
        return f"{capitalised(overlap_beside_noise(row))} ({test})."

    rows = known(rows)
    judged = by_test(_by_pair(rows).with_columns(estimate=1))  # the test has no direction
    finding = whether(judged, "the edges' scores differ by more than noise")
    return finding._replace(figures=_of_each_pair(rows, figures))


def _report_differences(rows: pl.DataFrame) -> Finding:
    rows = known(rows)
    different = rows.filter(call="different")
    answer = _of_each_pair(different, _largest) if len(different) else "None is shown to differ."
    if len(different) and different.n_unique(_PAIR) == 1 < rows.n_unique(_PAIR):
        answer = f"{_by_pair(different)['name'][0]}: {answer}"
    return Finding(answer, _of_each_pair(rows, _calls))


def _largest(different: pl.DataFrame) -> str:
    is_all = different["larger_in"].value_counts()["count"].to_numpy().max() <= _NAMED
    if is_all:
        return _larger(different)
    return f"{len(different):,} do, and these the most. {_larger(different)}"


def _report_swaps(rows: pl.DataFrame) -> Finding:
    known(rows, "before")
    clear = rows.filter(term="named").drop_nulls("estimate")
    need(len(clear), "no pair has a clear crossover for a swap to remove")
    tried = rows.join(clear, _PAIR, "semi", maintain_order="left")
    claim = "swapping them removes more of the crossover than swapping random ones does"
    finding = whether(by_interval(_by_pair(known(tried, "excess"))), claim)
    if len(clear) < rows.n_unique(_PAIR):
        answer = finding.answer.replace("in every pair", "in every pair that has a clear one")
        finding = finding._replace(answer=answer)
    return finding._replace(figures=_of_each_pair(rows, read_swap))


def _report_held_out(rows: pl.DataFrame) -> Finding:
    own = known(rows.filter(pl.col("condition") == pl.col("test_condition")))
    recovered = span(own["estimate"], ".0%")
    answer = f"They recover {recovered} of what the model gains over the empty circuit."
    return Finding(answer, read_held_out(rows))


def _report_stability(rows: pl.DataFrame) -> Finding:
    in_circuit = known(rows).filter("in_circuit")
    need(len(in_circuit), "the circuit has no edges")
    shares = in_circuit.group_by("condition").agg((pl.col("estimate") >= _STABLE).mean())
    share = span(shares["estimate"], ".0%")
    answer = f"{share} of a circuit's edges come back in nearly every resample of the prompts."
    return Finding(answer, read_stability(rows))


def _report_noise(rows: pl.DataFrame) -> Finding:
    overlap = span(known(rows, "noise")["estimate"], ".2f")
    answer = f"Circuits from two halves of one condition's prompts overlap by {overlap}."
    return Finding(answer, read_noise(rows))


def read_structure(pair: pl.DataFrame) -> str:
    row = pair.drop(_PAIR).row(0, named=True)
    if row["p_value"] is None:
        return f"Not known ({row['reason']})."
    found = "Yes" if row["p_value"] <= ALPHA else "No difference was detected"
    return f"{found} (p = {row['p_value']:.2g}); {overlap_beside_noise(row)}."


def read_differences(pair: pl.DataFrame) -> str:
    """Of one pair's edges or nodes."""
    if not pair["estimate"].count():
        return f"Not known ({pair['reason'][0]})."
    return f"{_calls(pair)} {_larger(pair)}".rstrip()


def _calls(pair: pl.DataFrame) -> str:
    noun = "node" if "node" in pair else "edge"
    n = {call: (pair["call"] == call).sum() for call in ("different", "equivalent", "undecided")}
    reach = pl.max_horizontal(-pl.col("conf_low"), "conf_high")
    n_slight = len(pair.filter(reach < pl.col("margin"), call="different"))
    slight = f" ({n_slight} only slightly)" if n_slight else ""
    return (
        f"Of {counted(len(pair), noun)}, {n['different']} differ{slight}, {n['equivalent']} are "
        f"equivalent and {n['undecided']} undecided."
    )


def _larger(pair: pl.DataFrame) -> str:
    larger = pl.when(pl.col("larger_in") == pl.col("condition_a")).then("share_a")
    sign = pl.when(larger.otherwise("share_b") < 0).then(pl.lit(" (negative)"))
    name = pl.col("node") if "node" in pair else edge_name()
    different = pair.filter(call="different").with_columns(
        name=pl.concat_str(name, sign, ignore_nulls=True)
    )
    said = []
    for condition in pair.select(_PAIR).row(0):
        names = different.filter(larger_in=condition)["name"].head(_NAMED)
        if len(names):
            said.append(f"Larger in {condition}: {', '.join(names)}.")
    return " ".join(said)


def read_swap(pair: pl.DataFrame) -> str:
    rows = {row["term"]: row for row in pair.to_dicts()}
    before, excess = rows["before"], rows["excess"]
    if before["estimate"] is None:
        return f"Not known ({before['reason']})."
    if not before["n_swapped"]:
        return "No edge that only one circuit has is shown to differ, so none was swapped."
    if rows["named"]["estimate"] is None:
        return f"There is no clear crossover for a swap to remove: it is {effect(before)}."
    is_ahead = excess["conf_low"] is not None and excess["conf_low"] > 0
    return (
        f"Of the {before['n_differing']:.0f} edges that only one circuit has, "
        f"{before['n_swapped']:.0f} are shown to differ. Swapping those takes the crossover from "
        f"{before['estimate']:z.2f} to {rows['after_named']['estimate']:z.2f}, and swapping as "
        f"many random ones to {rows['after_random']['estimate']:z.2f}, which is "
        f"{'' if is_ahead else 'not shown to be '}a smaller change."
    )


def read_held_out(rows: pl.DataFrame) -> str:
    own = rows.filter(pl.col("condition") == pl.col("test_condition")).to_dicts()
    scored = [f"{row['condition']} {effect(row)}" for row in own if row["estimate"] is not None]
    lacking = [f"{row['condition']}: {row['reason']}." for row in own if row["estimate"] is None]
    said = (
        [f"On their own condition: {'; '.join(first_few(scored, _PAIRS_READ))}."] if scored else []
    )
    return " ".join([*said, *(f"No result for {text}" for text in lacking[:_PAIRS_READ])])


def read_stability(rows: pl.DataFrame) -> str:
    said = []
    for edges in rows.partition_by("condition", maintain_order=True):
        name = edges["condition"][0]
        circuit = edges.filter("in_circuit")
        if not edges["estimate"].count():
            said.append(f"{name}: not known ({edges['reason'][0]}).")
            continue
        strongest = circuit.sort(pl.col("score").abs(), descending=True).head(2 * _NAMED)
        said.append(
            f"{name}: of the circuit's {counted(len(circuit), 'edge')}, "
            f"{(circuit['estimate'] >= _STABLE).sum()} are selected in at least {_STABLE:.0%} of "
            f"resamples. {counted(len(edges) - len(circuit), 'other')} are selected in some. "
            f"The circuit's strongest are {', '.join(strongest.select(edge_name()).to_series())}."
        )
    return "\n".join(said)


def read_noise(rows: pl.DataFrame) -> str:
    said = []
    for row in rows.to_dicts():
        if row["estimate"] is None:
            said.append(f"{row['condition']}: not known ({row['reason']}).")
        elif row["term"] == "noise":
            said.append(
                f"{row['condition']}: circuits from two halves of the prompts overlap by "
                f"{row['estimate']:.2f} ({row['conf_low']:.2f} to {row['conf_high']:.2f})."
            )
        else:
            found = "less than" if row["p_value"] <= ALPHA else "not shown to be less than"
            said.append(
                f"The circuit ({row['other']}) overlaps it by {number(row['estimate'])}, which is "
                f"{found} the {number(row['noise'])} that noise leaves (p = {row['p_value']:.2g})."
            )
    return "\n".join(first_few(said, 4 * _PAIRS_READ))


_DIFFERENCES = (
    "The largest differences that were found. A score is an estimated effect on the answer, as a "
    "share of all edges' on that prompt; a negative one works against the answer, and larger "
    "means further from 0. The false discovery rate is 5% within each pair of conditions, and at "
    "most the 1,000 largest are tested."
)

QUESTIONS: tuple[Question, ...] = (
    Question(
        "held-out",
        tc.held_out_results,
        "How faithful are the circuits on prompts that they have not seen?",
        needs="metrics",
        fits_folds=True,
        plot=Plot(
            "plot_estimates",
            {"x": "test_condition", "color": "condition", "reference": 1, "label": "Faithfulness"},
        ),
        report=InReport(
            part=Part.EVIDENCE,
            place=1,
            caption=(
                "The faithfulness of each condition's circuits (colours), on each one's prompts."
            ),
            read=_report_held_out,
            only_with_folds=True,
        ),
    ),
    Question(
        "circuit-results",
        tc.circuit_results,
        "How faithful is each single circuit, with an interval over its test prompts?",
        needs="outcomes",
        fits_folds=True,
    ),
    Question(
        "score-structure",
        tc.score_structure,
        "Do the conditions use the edges differently?",
        needs="prompt_scores",
        report=InReport(
            part=Part.EVIDENCE,
            place=2,
            read=_report_structure,
            requires=_SEVERAL,
            only_with_folds=True,
        ),
    ),
    Question(
        "node-differences",
        tc.node_differences,
        "Which heads and MLPs differ?",
        needs="prompt_scores",
        plot=Plot("plot_differences"),
        report=InReport(
            part=Part.EVIDENCE,
            place=3,
            caption=_DIFFERENCES,
            read=_report_differences,
            requires=_SEVERAL,
            only_with_folds=True,
        ),
    ),
    Question(
        "edge-differences",
        tc.edge_differences,
        "Which edges differ?",
        needs="prompt_scores",
        plot=Plot("plot_differences"),
        report=InReport(
            part=Part.EVIDENCE,
            place=4,
            caption=_DIFFERENCES,
            read=_report_differences,
            requires=_SEVERAL,
            only_with_folds=True,
        ),
    ),
    Question(
        "swap",
        tc.swap_effects,
        "Do those edges carry the crossover?",
        needs="swaps",
        plot=Plot("plot_swaps"),
        report=InReport(
            part=Part.EVIDENCE,
            place=7,
            heading="Do the edges that differ carry the crossover?",
            caption=(
                "The crossover before and after two circuits trade some edges. Had they wholly "
                "traded places, it would change its sign. It is measured on fewer prompts than the "
                "verdict's, and its interval holds only the spread of the folds, so it may be too "
                "narrow."
            ),
            read=_report_swaps,
            only_with_folds=True,
        ),
    ),
    Question(
        "edge-stability",
        tc.edge_stability,
        "How often is each edge selected when the prompts are resampled?",
        needs="prompt_scores",
        plot=Plot("plot_stability"),
        report=InReport(
            part=Part.STRUCTURE,
            place=1,
            heading="How many edges are selected again when the prompts are resampled?",
            caption="Every edge that is in the circuit for some resample of the prompts.",
            read=_report_stability,
            only_with_folds=True,
        ),
    ),
    Question(
        "noise-overlap",
        tc.noise_overlap,
        "How much overlap does noise alone leave, and does another circuit have less?",
        needs="prompt_scores",
        report=InReport(
            part=Part.STRUCTURE,
            place=2,
            heading="How much overlap does noise alone leave?",
            read=_report_noise,
            only_with_folds=True,
        ),
    ),
    Question(
        "circuit",
        tc.pooled_circuit,
        "Which edges make each condition's circuit, from all its prompts?",
        needs="scores",
        returns_data=True,
    ),
)
