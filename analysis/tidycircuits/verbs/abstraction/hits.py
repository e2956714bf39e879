"""What the high-level model predicts for each tuple, and whether the network agrees."""

import numpy as np
import polars as pl

from tidycircuits.verbs.abstraction.tables import RunTables
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import SCORED_SPLITS, Ints, swapped


def score_tuples(run: RunTables) -> pl.DataFrame:
    """A row per record and tuple: `hit`; `effective` if the swap changes the true answer; and
    `solved` if the unpatched network gives the hypothesis's answer to the base.

    Under `locked`, a hit is a network that says what the hypothesis makes of the readouts. Under
    `calibrated`, both must say what the hypothesis makes of the true values.
    """
    digits = run.variables.group_by("variable").agg(pl.col("stride").first(), size=pl.len())
    digits, inputs = digits.sort("stride", descending=True), run.inputs.sort("input_id")
    tuples = run.tuples.filter(pl.col("split").is_in(SCORED_SPLITS)).sort("tuple_id")
    real, ids = tuples.filter(pairing="real"), run.records["record_id"]
    hypotheses, models = (run.records[name].unique() for name in ("hypothesis", "model_id"))
    strides, sizes = digits["stride"].to_numpy(), digits["size"].to_numpy()

    observed = run.dense("outcomes", "y", ids, real["tuple_id"])
    states = run.dense("states", "z", ids, digits["variable"], inputs["input_id"])
    classes = run.dense("readouts", "n_classes", ids, digits["variable"])
    if (classes != sizes).any() or (states >= sizes[:, None]).any():
        raise InputError(f"the readouts of the run {run.id} give values that mdl_variables lacks")
    combinations = pl.Series("combination", range(int(sizes.prod())))
    tables = dict(
        zip(hypotheses, run.dense("hypotheses", "y", hypotheses, combinations), strict=True)
    )
    clean = dict(zip(models, run.dense("clean", "y", models, inputs["input_id"]), strict=True))
    plain = inputs["combination"].to_numpy()
    true = plain // strides[:, None] % sizes[:, None]
    pairings = {
        pairing: _swaps(run, tuples.filter(pairing=pairing), len(real), digits, inputs)
        for pairing in run.records["pairing"].unique()
    }

    flags = np.empty((3, *observed.shape), bool)
    for i, record in enumerate(run.records.iter_rows(named=True)):
        table, (v, base, source) = tables[record["hypothesis"]], pairings[record["pairing"]]
        predicted, target = (table[swapped(z, strides, v, base, source)] for z in (states[i], true))
        hit, unswapped = observed[i] == predicted, table[plain[base]]
        if run.design == "calibrated":
            permutation = record["answer_permutation"]
            wanted = target if permutation is None else np.array(permutation)[target]
            hit = (observed[i] == wanted) & (predicted == target)
        flags[:, i] = hit, target != unswapped, clean[record["model_id"]][base] == unswapped

    labels = real.select(_coded(real[name]) for name in ("split", "variable", "group_id"))
    columns = dict(zip(("hit", "effective", "solved"), flags.reshape(3, -1), strict=True))
    rows = _coded(ids).to_frame().join(labels, how="cross", maintain_order="left_right")
    return rows.with_columns(**columns)


def _swaps(
    run: RunTables, tuples: pl.DataFrame, n: int, digits: pl.DataFrame, inputs: pl.DataFrame
) -> list[Ints]:
    """Each tuple's variable, base and source, by their places in `digits` and `inputs`."""
    axes = {"variable": digits["variable"]}
    axes |= dict.fromkeys(["base_input_id", "source_input_id"], inputs["input_id"])
    places = tuples.select(
        pl.col(name).replace_strict(axis, range(len(axis)), default=None)
        for name, axis in axes.items()
    ).drop_nulls()
    if len(places) != n:
        raise InputError(f"mdl_tuples of the run {run.id} lacks tuples, or names unknown prompts")
    return [column.to_numpy() for column in places]


def _coded(labels: pl.Series) -> pl.Series:
    return labels.cast(pl.Enum(labels.unique().sort()))
