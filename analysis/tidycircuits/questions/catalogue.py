"""All questions: by kind, by name, and in the order of the report."""

import polars as pl

from tidycircuits.questions import (
    abstraction,
    across,
    comparison,
    function,
    general,
    heads,
    interventions,
    nodes,
    representation,
    structure,
    tokens,
    verdict,
)
from tidycircuits.questions.options import Option
from tidycircuits.questions.question import Part, Question

KINDS = {
    "verdict": verdict.QUESTIONS,
    "comparison": comparison.QUESTIONS,
    "structure": structure.QUESTIONS,
    "nodes": nodes.QUESTIONS,
    "function": function.QUESTIONS,
    "across": across.QUESTIONS,
    "general": general.QUESTIONS,
    "tokens": tokens.QUESTIONS,
    "representation": representation.QUESTIONS,
    "heads": heads.QUESTIONS,
    "interventions": interventions.QUESTIONS,
    "abstraction": abstraction.QUESTIONS,
}
ANALYSES = {question.name: question for questions in KINDS.values() for question in questions}


def catalogue() -> pl.DataFrame:
    """Each analysis with the name of its verb."""
    verbs = [question.verb.__name__ for question in ANALYSES.values()]
    return pl.DataFrame({"analysis": list(ANALYSES), "verb": verbs})


def in_part(part: Part) -> list[Question]:
    """The questions of one part of the report, in their order."""
    places = {
        q.name: q.report.place for q in ANALYSES.values() if q.report and q.report.part == part
    }
    return [ANALYSES[name] for name in sorted(places, key=lambda name: places[name])]


def analyses_taking(name: str) -> dict[str, Option]:
    """The option of that name, in each analysis that has it."""
    return {q.name: q.options[name] for q in ANALYSES.values() if name in q.options}
