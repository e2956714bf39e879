"""Results in words. Each function reads the rows of one group."""

from collections.abc import Callable
from string import Formatter

import polars as pl

from tidycircuits.core.design import OWN_CONDITION
from tidycircuits.core.frames import Row, key_columns
from tidycircuits.core.groups import REPLICATES, SETTINGS
from tidycircuits.plots.style import group_name
from tidycircuits_schemas.errors import counted, first_few
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

Reading = Callable[[pl.DataFrame], str]


def group_columns(rows: pl.DataFrame) -> list[str]:
    return [
        name
        for name in key_columns(rows) or ["model"]
        if name in (*SETTINGS, *REPLICATES) and name in rows
    ]


def number(value: float) -> str:
    return (
        f"{value:,.0f}"
        if abs(value) >= 100
        else f"{value:.1f}"
        if abs(value) >= 10
        else f"{value:z.3f}"
    )


def effect(row: Row) -> str:
    """An estimate with whatever is known of its uncertainty."""
    if row["estimate"] is None:
        return f"not available ({row['reason']})"
    details = []
    if row["conf_low"] is not None and row["conf_high"] is not None:
        bounds = f"{number(row['conf_low'])} to {number(row['conf_high'])}"
        details.append(f"{row['conf_level']:.0%} interval {bounds}")
    if row["p_value"] is not None:
        details.append(f"p = {row['p_value']:.2g}")
    details += filter(None, [row["reason"]])
    return number(row["estimate"]) + (f" ({'; '.join(details)})" if details else "")


def summary(rows: pl.DataFrame) -> str:
    """One row's effect, or the range of several with the rows at its ends."""
    known = rows.drop_nulls("estimate").sort("estimate", maintain_order=True)
    if len(rows) == 1 or known.is_empty():
        return effect(rows.row(0, named=True))
    low, high = known.row(0, named=True), known.row(-1, named=True)
    if low["estimate"] == high["estimate"]:
        return number(low["estimate"])
    keys = [name for name in key_columns(rows) if rows[name].n_unique() > 1] or ["term"]
    ends = (f"{number(row['estimate'])} ({group_name(row, keys)})" for row in (low, high))
    return "from {} to {}".format(*ends)


def sentences(*templates: str) -> Reading:
    """Each {term} is filled in by `summary`, and {any} stands for all rows.

    After the first, a sentence with nothing to say is left out.
    """

    def read(rows: pl.DataFrame) -> str:
        said: list[str] = []
        for template in templates:
            terms = [term for _, term, _, _ in Formatter().parse(template) if term]
            parts = {term: rows if term == "any" else rows.filter(term=term) for term in terms}
            if all(map(len, parts.values())) and (
                not said or any(p["estimate"].count() for p in parts.values())
            ):
                said.append(
                    template.format_map({term: summary(part) for term, part in parts.items()})
                )
        return " ".join(said) or f"The result is {summary(rows)}."

    return read


def verdict(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    if row["crossover"] is None:
        return str(row["reason"])
    pair = f"{row['condition_a']} and {row['condition_b']}"
    if row["verdict"] == "genuine":
        return f"Yes: those of {pair}." if row["n_pairs"] == 1 else f"Yes, most of all for {pair}."
    answer = "No, not beyond the margin."
    if row["n_decided"] < row["n_pairs"]:
        answer = "The data do not decide it."
    if row["n_pairs"] > 1:
        answer += f" Of the pairs that can be judged, {pair} is the furthest from equivalence."
    if row["least_margin"] is None:
        return answer
    return f"{answer} Every crossover's interval lies within {row['least_margin']:.3f} of 0."


def pair_verdicts(rows: pl.DataFrame) -> str:
    named = rows.with_columns(pair=pl.format("{} and {}", "condition_a", "condition_b"))
    specialised = named.filter(verdict="genuine").sort("estimate", descending=True)["pair"]
    n_equivalent = rows["equivalent"].sum()
    text = "No pair is shown to be."
    if len(specialised):
        text = f"{'; '.join(first_few(specialised.to_list(), 5))}."
    return (
        f"{text} Of {counted(len(rows), 'pair')}: {len(specialised)} specialised, {n_equivalent} "
        f"equivalent and {len(rows) - len(specialised) - n_equivalent} undecided."
    )


def metric_verdicts(rows: pl.DataFrame) -> str:
    def labels(part: pl.DataFrame, column: str) -> str:
        *others, last = (METRIC_NAMED[name].label for name in part[column])
        return f"{', '.join(others)} and {last}" if others else last

    judged, unjudged = rows.drop_nulls("margin"), rows.filter(pl.col("margin").is_null())
    found = [
        f"{part['verdict'][0].replace('_', ' ')} in {labels(part, 'scale')}"
        for part in judged.partition_by("verdict", maintain_order=True)
    ]
    said = []
    if len(judged) == 1:
        said.append(f"One metric can be judged: the verdict is {found[0]}.")
    elif len(found) == 1:
        said.append(f"Yes: it is {found[0]}.")
    elif found:
        said.append(f"No, the metrics disagree: it is {'; '.join(found)}.")
    if len(found) == 2 and "inconclusive" in judged["verdict"]:
        said.append("An inconclusive verdict contradicts no other.")
    if len(unjudged):
        said.append(
            f"There is no verdict in {labels(unjudged, 'metric')}: with no natural margin, that "
            "takes results of the empty circuit, and a model that clearly beats it."
        )
    return " ".join(said)


def size(rows: pl.DataFrame) -> str:
    text = f"The mean number of edges is {summary(rows)}."
    if not rows["size_asked"].count():
        return text
    return f"{text} That is what pruning dead ends left of the {rows['size_asked'][0]:,} asked for."


def robustness(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    others = "as at every other setting" if row["holds"] else "but it changes with the setting"
    return f"The verdict is {row['verdict'].replace('_', ' ')}, {others}."


def transfer_matrix(rows: pl.DataFrame) -> str:
    best = pl.col("estimate").filter
    tests = rows.group_by("test_condition").agg(
        own=best(OWN_CONDITION).max(), other=best(~OWN_CONDITION).max()
    )
    if (tests := tests.drop_nulls()).is_empty():
        return "No test set has results for both its own circuits and others."
    wins = (tests["own"] > tests["other"] + 1e-12).sum()
    return f"A condition's own circuits beat all others on {wins} of {len(tests)} test conditions."


def overlap(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    chance = (
        ""
        if row["chance"] is None
        else f" Random circuits of these sizes would give {row['chance']:.3f}."
    )
    return f"The mean Jaccard index of all pairs is {effect(row)}.{chance}"


def stability(rows: pl.DataFrame) -> str:
    always = rows.filter(pl.col("in_draws") == pl.col("in_draws").max())
    if always["in_draws"][0] == 1:
        return "There is only one draw."
    return f"The share of edges that come back in every draw is {summary(always)}."


def hubs(rows: pl.DataFrame) -> str:
    top = (
        f"{node} ({value:.0f})" for node, value in rows.select("node", "estimate").head(5).rows()
    )
    return f"The nodes with the most edges are {', '.join(top)}."


def discoveries(rows: pl.DataFrame) -> str:
    """What is left after the false discovery rate is controlled."""
    if not (n := rows["p_adjusted"].count()):
        return f"No test can be run: {rows['reason'][0]}."
    found = rows.filter(pl.col("p_adjusted") <= ALPHA)
    text = f"{len(found)} of {n} tests reject at a false discovery rate of {ALPHA}"
    if "measure" not in rows or found.is_empty():
        return f"{text}."
    kinds = found.group_by("term", maintain_order=True).agg(pl.col("measure").str.join(", "))
    return f"{text}: {'; '.join(f'a {term} in {measures}' for term, measures in kinds.rows())}."


def bimodality(rows: pl.DataFrame) -> str:
    if not (n := rows["p_adjusted"].count()):
        return discoveries(rows)
    return (
        f"Two modes are found in {(rows['p_adjusted'] <= ALPHA).sum()} of {n} pairs of a circuit "
        f"and a test set, at a false discovery rate of {ALPHA}."
    )


def sharing(rows: pl.DataFrame) -> str:
    counts = rows.filter(term="edges").drop_nulls("estimate").select("level", "estimate").rows()
    parts = (f"{edges:,.0f} in {level}" for level, edges in counts)
    return f"Edges by how many of a draw's circuits hold them: {', '.join(parts)}."


def correlations(rows: pl.DataFrame) -> str:
    """The strongest pairs, but for measures that only restate each other."""
    size = pl.col("estimate").abs()
    top = rows.filter(size < 0.999).sort(size.round(9), descending=True, maintain_order=True)
    if top.is_empty():
        return "No two measures have a correlation to show."
    pairs = (
        f"{x} and {y} ({r:z.2f})" for x, y, r in top.select("x", "y", "estimate").head(3).rows()
    )
    return f"The strongest correlations are of {', '.join(pairs)}."


def pareto(rows: pl.DataFrame) -> str:
    chosen = rows.filter("smallest_faithful").to_dicts()
    text = f"{rows['on_front'].sum()} of {len(rows)} settings lie on the front."
    if not chosen:
        return f"{text} None keeps 80% of the model's accuracy with a KL below 0.5."
    name = group_name(chosen[0], [column for column in SETTINGS[1:] if column in rows])
    return f"{text} The smallest faithful one is {name}, with {chosen[0]['n_edges']:,.0f} edges."


def simpson(rows: pl.DataFrame) -> str:
    flags = rows["flag"]
    if not flags.count():
        return f"There is nothing to scan: {rows['reason'][0]}."
    return (
        f"Of {flags.count()} pairs of measures, pooling over models reverses "
        f"{(flags == 'reversal').sum()}, and more than doubles "
        f"{(flags == 'attenuation').sum()} others."
    )


def power(rows: pl.DataFrame) -> str:
    said = []
    for term, goal in (
        ("structure", "Detecting a gap of this size"),
        ("equivalence", "Showing equivalence"),
        ("genuine", "Finding specialisation"),
    ):
        part = rows.filter(term=term)
        if not part["estimate"].count():
            said.append(f"{goal} {part['reason'][0]}.")
        elif (enough := part.filter("enough").sort("n_draws", "n_prompts")).is_empty():
            cause = f" ({part['reason'][-1]})" if part["reason"][-1] else ""
            said.append(f"{goal} has under 80% power in every design tried{cause}.")
        else:
            least = enough.row(0, named=True)
            prompts = f" of {least['n_prompts']} test prompts" if least["n_prompts"] else ""
            formula = (
                f" (the paper's formula says {least['formula_draws']})"
                if least["formula_draws"]
                else ""
            )
            said.append(f"{goal} has 80% power with {least['n_draws']} draws{prompts}{formula}.")
    return " ".join(said)
