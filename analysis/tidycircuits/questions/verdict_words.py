"""The verdict for a reader who has not met our terms: of one setting, and of all together."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from tidycircuits.plots.labels import EQUIVALENCE_SHOWN
from tidycircuits.questions.claims import NO, YES
from tidycircuits.questions.readings import Finding, listed, named
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED
from tidycircuits_schemas.store.circuits import Row

_FINDINGS = {
    "genuine": Finding("Some work better on their own condition than on another.", short=YES),
    "phantom": Finding(
        "Their edges differ, but swapping them costs little. We call that a phantom.", short=NO
    ),
    "no_difference": Finding(
        "Swapping them costs little, and no difference in their edges was detected.", short=NO
    ),
    "inconclusive": Finding("The data allow both answers.", short="Undecided"),
}
_EDGES_UNTESTED = Finding(
    "Swapping them costs little. Whether their edges differ could not be tested.", short=NO
)
_IN_WORDS = {YES: "yes", NO: "no", "Undecided": "undecided"}


def verdict_name(verdict: str) -> str:
    return verdict.replace("_", " ")


def _finding(row: Row) -> Finding:
    """A verdict that is open only for want of a test of the edges still answers the question."""
    if row["verdict"] == "inconclusive" and EQUIVALENCE_SHOWN in row["reason"]:
        return _EDGES_UNTESTED
    return _FINDINGS[row["verdict"]]


def read_verdict(rows: pl.DataFrame) -> Finding:
    row = rows.row(0, named=True)
    finding = _finding(row)
    if row["verdict"] == "genuine" and row["condition_a"]:
        pair = f"{row['condition_a']} and {row['condition_b']}"
        answer = f"On average, those of {pair} work better on their own condition."
        finding = finding._replace(answer=answer)
    return finding._replace(figures=f"Verdict: {verdict_name(row['verdict'])}. {row['reason']}")


def overall_verdict(rows: pl.DataFrame) -> Finding:
    """Its figures are those of one setting: a specialised one if any is, and then the largest."""
    rows = named(rows) if len(rows) > 1 else rows
    order = [pl.col("verdict") != "genuine", pl.col("crossover").is_null(), -pl.col("n")]
    leading = rows.sort(order, nulls_last=True, maintain_order=True).head(1)
    row = leading.row(0, named=True)
    finding = read_verdict(leading)
    figures = list(_figures(row))
    if len(rows) > 1:
        are_alike = len(set(map(_finding, rows.to_dicts()))) == 1
        if not are_alike:
            finding = _by_verdict(rows)
        every = "both" if len(rows) == 2 else f"all {len(rows)}"
        same = f"The verdict is the same in {every} settings. " if are_alike else ""
        figures.insert(0, f"{same}These numbers are for {row['name']}.")
    return finding._replace(figures=" ".join(figures))


def _by_verdict(rows: pl.DataFrame) -> Finding:
    counts = Counter(_finding(row).short for row in rows.to_dicts())
    if counts.keys() == {NO}:
        return Finding("Swapping them costs little in every setting.", short=NO)
    said = listed(
        f"{words} in {counts[short]}" for short, words in _IN_WORDS.items() if counts[short]
    )
    return Finding(f"Of {len(rows)} settings, the answer is {said}.", short="It depends")


def _figures(row: Row) -> Iterator[str]:
    if row["crossover_low"] is None or row["margin"] is None:
        yield row["reason"]
        return
    cost = (
        f"{row['crossover']:z.3f} in {METRIC_NAMED[row['scale']].label} ({row['conf_level']:.0%} "
        f"interval {row['crossover_low']:z.3f} to {row['crossover_high']:z.3f})"
    )
    yield (
        f"Swapping the circuits of {row['condition_a']} and {row['condition_b']} costs {cost}, "
        f"against a margin of {row['margin']:g}."
    )
    if row["n_pairs"] > 1:
        yield f"That is the deciding one of {counted(row['n_pairs'], 'pair')}."
    if row["verdict"] in ("phantom", "no_difference") and not row["interchangeable"]:
        yield "It is the mean of two directions, and one alone may cost more than the margin."
    if row["verdict"] == "inconclusive":
        yield from _why_open(row)


def is_open_by_its_interval(row: Row) -> bool:
    """If not, an inconclusive verdict has a cause that only its reason tells."""
    low, high, margin = row["crossover_low"], row["crossover_high"], row["margin"]
    return low is not None and margin is not None and low <= margin <= max(-low, high)


def _why_open(row: Row) -> Iterator[str]:
    if not is_open_by_its_interval(row):
        yield row["reason"]
        return
    if row["least_margin"] is not None and row["n_pairs"] > 1:
        yield f"No interval of these pairs reaches beyond {row['least_margin']:.3f}."
    if row["gap_p_value"] is not None and row["gap_p_value"] <= ALPHA:
        yield f"The circuits' edges do differ between conditions (p = {row['gap_p_value']:.2g})."
