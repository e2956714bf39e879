"""The first screen's one answer, with its figure and its caveats."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tidycircuits.questions.claims import IN_PART, NO, YES
from tidycircuits.questions.readings import Finding
from tidycircuits.report.answers import Answer, Told
from tidycircuits.store import StoreTables

# The first of these that has a figure shows the answer, where its own question has none.
_FIGURES = (
    "pair-verdicts",
    "robustness",
    "held-out",
    "transfer-matrix",
    "jaccard",
    "mdl-fidelity",
    "mdl-records",
)
_FIGURES_OF_ONE_CONDITION = ("edge-stability", "core", "faithfulness")
_CAVEATS = {  # where the verdicts of a section are not all the same
    "robustness": "at some sizes of circuit",
    "metric-verdicts": "in some metrics",
}


class Opening(NamedTuple):
    question: str
    finding: Finding
    own: Answer | None  # the question that it answers, which then has no other section
    figure: Answer | None
    caveats: dict[str, str]  # by the section that tells more


def opening(store: StoreTables, answers: Mapping[str, Answer], why_none: str) -> Opening:
    """From the `answers` that a store has, in the order of the report."""
    if store.circuits.filter(kind="discovered")["condition"].n_unique() == 1:
        return _of_one_condition(answers)
    if not answers:
        return Opening("Are the circuits specialised?", Finding(f"{why_none}."), None, None, {})
    first = next(iter(answers.values()))
    finding = first.overall or _in_one_finding(first.told)
    drawn = _first_drawn(answers, (first.name, *_FIGURES))
    return Opening(first.heading, finding, first, drawn, dict(_caveats(answers)))


def _of_one_condition(answers: Mapping[str, Answer]) -> Opening:
    def said(*names: str) -> Iterator[Finding]:
        return (_in_one_finding(answers[name].told) for name in names if name in answers)

    findings = [*said("held-out", "faithfulness"), *said("edge-stability", "stability")]
    answer = " ".join(finding.answer for finding in findings) or "Neither was measured."
    figures = "There is one condition, so nothing is compared and there is no verdict."
    drawn = _first_drawn(answers, _FIGURES_OF_ONE_CONDITION)
    question = "How faithful and how stable are the circuits?"
    return Opening(question, Finding(answer, figures), None, drawn, {})


def _in_one_finding(told: Told) -> Finding:
    if not told.answers:
        return told.lead
    first = told.answers[0]
    return told.lead._replace(answer=f"For {first.groups}: {first.text}")


def _first_drawn(answers: Mapping[str, Answer], names: tuple[str, ...]) -> Answer | None:
    return next((answers[name] for name in names if name in answers and answers[name].svg), None)


def _caveats(answers: Mapping[str, Answer]) -> Iterator[tuple[str, str]]:
    for name, where in _CAVEATS.items():
        shorts = answers[name].shorts if name in answers else frozenset()
        if NO in shorts:
            yield name, f"The verdict is different {where}."
        elif IN_PART in shorts:
            yield name, f"There is a clear verdict only {where}."
    if "mdl-sensitivity" in answers and YES in answers["mdl-sensitivity"].shorts:
        yield "mdl-sensitivity", "A criterion's outcome changes with its own parameters."
