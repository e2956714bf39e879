"""Questions on one data set: which edges its conditions use differently, and how stably."""

from collections.abc import Callable

import polars as pl

import tidycircuits as tc
from tidycircuits.plots.labels import edge_name
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import Reading, effect, number
from tidycircuits.verbs.verdict.wording import overlap_beside_noise
from tidycircuits_schemas.errors import counted, first_few
from tidycircuits_schemas.kinds.design_limits import ALPHA

_PAIR = ["condition_a", "condition_b"]
_SEVERAL = "two conditions"
_PAIRS_READ = 6
_NAMED = 3  # for each condition of a pair
_STABLE = 0.9


def _of_each_pair(read: Callable[[pl.DataFrame], str]) -> Reading:
    def of_all(rows: pl.DataFrame) -> str:
        pairs = rows.drop_nulls(_PAIR).partition_by(_PAIR, maintain_order=True)
        said = [
            f"{one['condition_a'][0]} and {one['condition_b'][0]}: {read(one)}" for one in pairs
        ]
        return "\n".join(first_few(said, _PAIRS_READ))

    return of_all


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
    noun = "node" if "node" in pair else "edge"
    n = {call: (pair["call"] == call).sum() for call in ("different", "equivalent", "undecided")}
    text = (
        f"Of {counted(len(pair), noun)}, {n['different']} differ, {n['equivalent']} are equivalent "
        f"and {n['undecided']} undecided."
    )
    different = pair.filter(call="different")
    larger = pl.when(pl.col("larger_in") == pl.col("condition_a")).then("share_a")
    sign = pl.when(larger.otherwise("share_b") < 0).then(pl.lit(" (negative)"))
    name = pl.col("node") if noun == "node" else edge_name()
    different = different.with_columns(name=pl.concat_str(name, sign, ignore_nulls=True))
    for condition in pair.select(_PAIR).row(0):
        names = different.filter(larger_in=condition)["name"].head(_NAMED)
        if len(names):
            text += f" Larger in {condition}: {', '.join(names)}."
    return text


def read_swap(pair: pl.DataFrame) -> str:
    rows = {row["term"]: row for row in pair.to_dicts()}
    before, excess = rows["before"], rows["excess"]
    if before["estimate"] is None:
        return f"Not known ({before['reason']})."
    if not before["n_swapped"]:
        return "No edge in which the two circuits differ was named, so none was swapped."
    if rows["named"]["estimate"] is None:
        return f"There is no clear crossover for a swap to remove: it is {effect(before)}."
    lead = "not shown to be more than"
    if excess["conf_low"] is not None and excess["conf_low"] > 0:
        lead = "more than"
    return (
        f"Swapping the {before['n_swapped']:.0f} named edges, of {before['n_differing']:.0f} in "
        f"which the circuits differ, takes the crossover from {before['estimate']:z.2f} to "
        f"{rows['after_named']['estimate']:z.2f}. That is {lead} as many random ones do "
        f"({rows['after_random']['estimate']:z.2f})."
    )


def read_held_out(rows: pl.DataFrame) -> str:
    own = rows.filter(pl.col("condition") == pl.col("test_condition")).to_dicts()
    known = [f"{row['condition']} {effect(row)}" for row in own if row["estimate"] is not None]
    lacking = [f"{row['condition']}: {row['reason']}." for row in own if row["estimate"] is None]
    said = [f"On their own condition: {'; '.join(first_few(known, _PAIRS_READ))}."] if known else []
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
            f"The strongest are {', '.join(strongest.select(edge_name()).to_series())}."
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
    "The largest differences that were found, with 95% intervals. A score is an estimated "
    "effect, as a share of the prompt's total. The false discovery rate is 5% within each pair."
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
            part=Part.ANSWER,
            place=5,
            caption=(
                "Each condition's circuits (colours) on each condition's prompts, with 95% "
                "intervals. The empty circuit scores 0 and the model 1."
            ),
            read=read_held_out,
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
            part=Part.ANSWER,
            place=6,
            read=_of_each_pair(read_structure),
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
            part=Part.ANSWER,
            place=7,
            caption=_DIFFERENCES,
            read=_of_each_pair(read_differences),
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
            part=Part.ANSWER,
            place=8,
            caption=_DIFFERENCES,
            read=_of_each_pair(read_differences),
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
            part=Part.ANSWER,
            place=9,
            caption=(
                "The crossover on held-out prompts, before and after two circuits swap edges, with "
                "95% intervals. Had they wholly traded places, it would change its sign."
            ),
            read=_of_each_pair(read_swap),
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
            caption="Every edge that is in the circuit for some resample of the prompts.",
            read=read_stability,
            only_with_folds=True,
        ),
    ),
    Question(
        "noise-overlap",
        tc.noise_overlap,
        "How much overlap does noise alone leave, and does another circuit have less?",
        needs="prompt_scores",
        report=InReport(part=Part.STRUCTURE, place=2, read=read_noise, only_with_folds=True),
    ),
    Question(
        "circuit",
        tc.pooled_circuit,
        "Which edges make each condition's circuit, from all its prompts?",
        needs="scores",
        returns_data=True,
    ),
)
