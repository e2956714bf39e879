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


def score_tuples(run: RunTables) -> pl.DataFrame:
    """A row per record and tuple, with three flags.

    hit         under `locked`, the network says what the hypothesis makes of the readouts; under
                `calibrated`, both say what the hypothesis makes of the true values
    effective   the swap changes the true answer
    solved      the unpatched network gives the hypothesis's answer to the base
    """
    # The variables' values are the digits of a `combination`, and their strides its place values.
    variables = run.variables.group_by("variable").agg(pl.col("stride").first(), size=pl.len())
    variables = variables.sort("stride", descending=True)
    strides = variables["stride"].to_numpy()
    sizes = variables["size"].to_numpy()
    inputs = run.inputs.sort("input_id")
    combinations = inputs["combination"].to_numpy()
    true_values = combinations // strides[:, None] % sizes[:, None]

    tuples = run.tuples.filter(pl.col("split").is_in(SCORED_SPLITS)).sort("tuple_id")
    real = tuples.filter(pairing="real")
    record_ids = run.records["record_id"]
    patched_answers = run.dense("mdl_outcomes", "y", record_ids, real["tuple_id"])
    read_values = run.dense(
        "mdl_states", "z", record_ids, variables["variable"], inputs["input_id"]
    )
    n_classes = run.dense("mdl_readouts", "n_classes", record_ids, variables["variable"])
    if (n_classes != sizes).any() or (read_values >= sizes[:, None]).any():
        raise InputError(f"the readouts of the run {run.id} give values that mdl_variables lacks")

    every_combination = pl.Series("combination", range(int(sizes.prod())))
    answers_of_hypothesis = _answers_by(run, "mdl_hypotheses", "hypothesis", every_combination)
    answers_of_model = _answers_by(run, "mdl_clean", "model_id", inputs["input_id"])
    swaps_of_pairing = {
        pairing: _swaps(run, tuples.filter(pairing=pairing), len(real), variables, inputs)
        for pairing in run.records["pairing"].unique()
    }

    hit, effective, solved = np.empty((3, *patched_answers.shape), bool)
    for i, record in enumerate(run.records.iter_rows(named=True)):
        answers = answers_of_hypothesis[record["hypothesis"]]
        swaps = swaps_of_pairing[record["pairing"]]
        predicted = answers[swapped(read_values[i], strides, *swaps)]
        target = answers[swapped(true_values, strides, *swaps)]
        unswapped = answers[combinations[swaps.base]]
        if run.design == "locked":
            hit[i] = patched_answers[i] == predicted
        elif run.design == "calibrated":
            permutation = record["answer_permutation"]
            wanted = target if permutation is None else np.array(permutation)[target]
            hit[i] = (patched_answers[i] == wanted) & (predicted == target)
        effective[i] = target != unswapped
        solved[i] = answers_of_model[record["model_id"]][swaps.base] == unswapped

    labels = real.select(_as_enum(real[name]) for name in ("split", "variable", "group_id"))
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
