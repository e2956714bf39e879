"""A store with another factor as its condition."""

from dataclasses import replace

import polars as pl

from tidycircuits.core.frames import Names, names
from tidycircuits.questions.question import Question
from tidycircuits.store import StoreTables, scored_circuits
from tidycircuits.verbs.structure.factors import SEVERAL, as_condition
from tidycircuits_schemas.errors import option


class AcrossFactor(StoreTables):
    """Only the tables that a question on edges or on scores reads are relabelled."""

    def __init__(self, whole: StoreTables, question: Question, factor: Names) -> None:
        vars(self).update(vars(whole))  # whatever has been read
        self.prompts = whole.prompts
        self.conditions = whole.conditions
        self.models = whole.models
        circuits = whole.circuits.filter(pl.col("n_edges").is_not_null(), kind="discovered")
        if question.needs == "scores":
            scored = scored_circuits(whole)
            relabelled = as_condition(scored.circuits, factor, models=whole.models)
            self._scored = replace(scored, circuits=relabelled)
            circuits = whole.circuits.join(scored.circuits, ["kind", "method"], "semi")
        else:
            edges = whole.edges.filter(kind="discovered")
            self.edges = as_condition(edges, factor, models=whole.models)
        self.circuits = as_condition(circuits, factor, models=whole.models)
        if "model" in names(factor):
            shape = whole.models.join(circuits, "model", "semi").head(1)
            self.models = shape.with_columns(model=pl.lit(SEVERAL["model"]))


def uncompared(store: StoreTables) -> str | None:
    """A note, if some model or method has no second condition, and there are others beside it."""
    circuits = store.circuits.filter(kind="discovered")
    for factor in ("model", "method"):
        levels = circuits.group_by(factor).agg(pl.n_unique("condition")).sort("condition", factor)
        if len(levels) > 1 and levels["condition"][0] == 1:
            return (
                f"the {factor} {levels[factor][0]} has one condition, and is not compared with "
                f"other {factor}s; {option('across', factor)} compares their edges"
            )
    return None
