"""What the high-level model predicts for each tuple, and whether the network agrees."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tidycircuits.verbs.abstraction.tables import RunTables, positions_in
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import SCORED_SPLITS, Ints, swapped


class _Swaps(NamedTuple):
    """For each tuple, the positions of its variable and of its two prompts."""

    variable: Ints
    base: Ints
    source: Ints


class Interventions:
    """A run's tuples and answers as arrays. The real tuples are in the order of `real`."""

    def __init__(self, run: RunTables) -> None:
        self.run = run
        # The variables' values are the digits of a `combination`, and their strides its places.
        variables = run.variables.group_by("variable").agg(pl.col("stride").first(), size=pl.len())
        self.variables = variables.sort("stride", descending=True)
        self.strides = self.variables["stride"].to_numpy()
        self.sizes = self.variables["size"].to_numpy()
        self.inputs = run.inputs.sort("input_id")
        self.combinations = self.inputs["combination"].to_numpy()
        self.true_values = self.combinations // self.strides[:, None] % self.sizes[:, None]

        tuples = run.tuples.filter(pl.col("split").is_in(SCORED_SPLITS)).sort("tuple_id")
        self.real = tuples.filter(pairing="real")
        self.swaps = {
            pairing: _swaps(
                run, tuples.filter(pairing=pairing), len(self.real), self.variables, self.inputs
            )
            for pairing in {"real", *run.records["pairing"]}
        }
        every_combination = pl.Series("combination", range(int(self.sizes.prod())))
        self.of_hypothesis = _answers_by(run, "mdl_hypotheses", "hypothesis", every_combination)

    def answers(self, hypothesis: str, values: Ints, pairing: str = "real") -> Ints:
        """What a hypothesis makes of each tuple, if the prompts have these `values`."""
        combinations = swapped(values, self.strides, *self.swaps[pairing])
        answers: Ints = self.of_hypothesis[hypothesis][combinations]
        return answers

    def outcomes(self, record_ids: pl.Series, column: str = "y") -> Ints:
        """[records, tuples]."""
        axes = record_ids, self.real["tuple_id"]
        return self.run.dense("mdl_outcomes", column, *axes, optional=column != "y")

    def states(self, record_ids: pl.Series, column: str = "z") -> Ints:
        """[records, variables, prompts]."""
        axes = record_ids, self.variables["variable"], self.inputs["input_id"]
        states = self.run.dense("mdl_states", column, *axes, optional=column != "z")
        n_classes = self.run.dense("mdl_readouts", "n_classes", *axes[:2])
        if (n_classes != self.sizes).any() or (states >= self.sizes[:, None]).any():
            raise InputError(
                f"the readouts of the run {self.run.id} give values that mdl_variables lacks"
            )
        return states


def score_tuples(given: Interventions) -> pl.DataFrame:
    """A row per record and tuple, with three flags.

    hit         under `locked`, the network says what the hypothesis makes of the readouts; under
                `calibrated`, both say what the hypothesis makes of the true values
    effective   the swap changes the true answer
    solved      the unpatched network gives the hypothesis's answer to the base
    """
    run = given.run
    record_ids = run.records["record_id"]
    patched_answers = given.outcomes(record_ids)
    read_values = given.states(record_ids)
    answers_of_model = _answers_by(run, "mdl_clean", "model_id", given.inputs["input_id"])

    hit, effective, solved = np.empty((3, *patched_answers.shape), bool)
    for i, record in enumerate(run.records.iter_rows(named=True)):
        hypothesis, pairing = record["hypothesis"], record["pairing"]
        base = given.swaps[pairing].base
        predicted = given.answers(hypothesis, read_values[i], pairing)
        target = given.answers(hypothesis, given.true_values, pairing)
        unswapped = given.of_hypothesis[hypothesis][given.combinations[base]]
        if run.design == "locked":
            hit[i] = patched_answers[i] == predicted
        elif run.design == "calibrated":
            permutation = record["answer_permutation"]
            wanted = target if permutation is None else np.array(permutation)[target]
            hit[i] = (patched_answers[i] == wanted) & (predicted == target)
        effective[i] = target != unswapped
        solved[i] = answers_of_model[record["model_id"]][base] == unswapped

    real = given.real
    labels = real.select(
        *(_as_enum(real[name]) for name in ("split", "variable", "group_id")), "tuple_id"
    )
    rows = _as_enum(record_ids).to_frame().join(labels, how="cross", maintain_order="left_right")
    return rows.with_columns(hit=hit.ravel(), effective=effective.ravel(), solved=solved.ravel())


def _answers_by(run: RunTables, table: str, owner: str, axis: pl.Series) -> dict[str, Ints]:
    """For each value that the records have in the column `owner`, its answers along `axis`."""
    owners = run.records[owner].unique()
    return dict(zip(owners, run.dense(table, "y", owners, axis), strict=True))


def _swaps(
    run: RunTables, tuples: pl.DataFrame, n: int, variables: pl.DataFrame, inputs: pl.DataFrame
) -> _Swaps:
    positions = tuples.select(
        positions_in(variables["variable"], "variable"),
        positions_in(inputs["input_id"], "base_input_id"),
        positions_in(inputs["input_id"], "source_input_id"),
    ).drop_nulls()
    if len(positions) != n:
        raise InputError(f"mdl_tuples of the run {run.id} lacks tuples, or names unknown prompts")
    return _Swaps(*(column.to_numpy() for column in positions))


def _as_enum(labels: pl.Series) -> pl.Series:
    """Labels that are repeated a million times take less room so."""
    return labels.cast(pl.Enum(labels.unique().sort()))
