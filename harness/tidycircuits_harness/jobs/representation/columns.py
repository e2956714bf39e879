"""Between tensors and the columns of a table: results, weights, and the answers of prompts."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tidycircuits_harness.engine.answers import Prediction, Targets
from tidycircuits_harness.engine.batch import chunks
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.jobs.circuits.rows import table_of, targets
from tidycircuits_harness.jobs.session import Session
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.tables import Table
from tidycircuits_schemas.tables.representation import WEIGHTS


class Correctness(NamedTuple):
    """Of a prediction for each of B prompts."""

    correct: Tensor
    log_right: Tensor  # the log of the right tokens' total probability
    log_rival: Tensor


class Choice(NamedTuple):
    """Each prompt's right and rival tokens, and whether the right need only beat the rival."""

    right: list[list[int]]
    rival: list[list[int]]
    two_way: list[bool]

    @classmethod
    def of(cls, prompts: pa.Table) -> "Choice":
        right, rival = targets(prompts)
        return cls(right, rival, [bool(flag) for flag in prompts["two_way"].to_pylist()])

    def judge(self, model: Model, log_probs: Tensor) -> Correctness:
        """Apply the engine's rule to log-probabilities [B, V]."""
        wanted = Targets.of(self.right, self.rival, self.two_way, model.embed)
        prediction = Prediction(log_probs, wanted)
        return Correctness(
            prediction.correct, prediction.log_right.clamp(max=0), prediction.log_wrong.clamp(max=0)
        )


def rows_of(
    table: Table, constants: Mapping[str, object], **columns: Tensor | pa.Array
) -> pa.Table:
    """Rows of a table from tensors, of which a matrix gives a vector a row. NaN is refused."""
    arrays = {}
    for name, values in columns.items():
        if isinstance(values, Tensor) and not values.isfinite().all():
            raise InputError(f"{constants['model']} computes NaN or infinity for {table.name}")
        arrays[name] = _array(values) if isinstance(values, Tensor) else values
    nulls = dict.fromkeys(table.names)
    return table_of(table, nulls | dict(constants), **arrays)


def _array(values: Tensor) -> pa.Array:
    flat = pa.array(values.detach().cpu().flatten().numpy())
    if values.ndim == 1:
        return flat
    offsets = np.arange(len(values) + 1) * values.shape[1]
    return pa.ListArray.from_arrays(offsets, flat)


def vectors_of(column: pa.ChunkedArray) -> Tensor:
    return torch.tensor(np.stack(column.to_numpy(zero_copy_only=False)))


def in_chunks(session: Session, model: Model, rows: pa.Table) -> Iterator[pa.Table]:
    """As many prompts at a time as fit, with the progress shown."""
    prompts = rows["clean"].to_pylist()
    for part in chunks(model, prompts, n_patched=1, chunk=session.chunk):
        yield rows[part]
        session.progress(part.stop / len(rows))


def weights_entry(model: str, part: str) -> str:
    return entry_name(WEIGHTS.name, model, part)


def weight_rows(model: str, part: str, tensors: Mapping[str, Tensor]) -> pa.Table:
    return pa.concat_tables(
        rows_of(
            WEIGHTS,
            {"model": model, "part": part, "name": name},
            shape=pa.array([list(tensor.shape)]),
            values=tensor.reshape(1, -1),
        )
        for name, tensor in tensors.items()
    )


def read_weights(store: DiskStore, model: str, part: str) -> dict[str, Tensor]:
    rows = store.read_entry(weights_entry(model, part))
    weights = {}
    for i, name in enumerate(rows["name"].to_pylist()):
        flat = vectors_of(rows["values"].slice(i, 1))
        weights[name] = flat.view(rows["shape"][i].as_py())
    return weights
