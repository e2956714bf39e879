"""Whether a claim's sites only repeat the prompt, or only hold the answer."""

import polars as pl

from tidycircuits.verbs.abstraction.hits import Interventions
from tidycircuits.verbs.abstraction.tables import UNKNOWN
from tidycircuits_schemas.kinds.abstractions import is_input_copy, is_output_copy
from tidycircuits_schemas.store.circuits import Row


class Copies:
    """The variables of a record that are copies on the test tuples.

    A variable that never changes the answer is no part of the claim. The embeddings are measured
    only for a claim, so for any other record `of_input` is None.
    """

    def __init__(self, given: Interventions, record: Row) -> None:
        hypothesis = record["hypothesis"]
        record_id = pl.Series("record_id", [record["record_id"]])
        swaps = given.swaps["real"]
        unpatched = given.of_hypothesis[hypothesis][given.combinations]
        target = given.answers(hypothesis, given.true_values)
        (patched,) = given.outcomes(record_id)
        (swapping,) = given.outcomes(record_id, "y_embedding")
        (states,) = given.states(record_id, "z_embedding")
        has_embeddings = (swapping != UNKNOWN).all() and (states != UNKNOWN).all()
        is_test = (given.real["split"] == "test").to_numpy()
        at_output = given.run.sites.filter("is_output", record_id=record["record_id"])["variable"]

        self.of_input: list[str] | None = [] if has_embeddings else None
        self.of_output: list[str] = []
        for v, name in enumerate(given.variables["variable"]):
            rows = is_test & (swaps.variable == v)
            effective = rows & (target != unpatched[swaps.base])
            if not effective.any():
                continue
            of_base, of_source = (unpatched[ends[rows]] for ends in (swaps.base, swaps.source))
            if name in at_output or is_output_copy(target[rows], of_base, of_source, patched[rows]):
                self.of_output.append(name)
            if self.of_input is not None:
                values = given.true_values.copy()
                values[v] = states[v]
                reading = given.answers(hypothesis, values)
                if is_input_copy(target[effective], swapping[effective], reading[effective]):
                    self.of_input.append(name)

    def in_words(self) -> str | None:
        kinds = {"input copy": self.of_input, "output copy": self.of_output}
        found = [f"{kind}: {', '.join(names)}" for kind, names in kinds.items() if names]
        return "; ".join(found) or None
