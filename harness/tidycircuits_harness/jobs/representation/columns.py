"""Between tensors and the columns of a table."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tidycircuits_harness.engine.batch import chunks
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.jobs.circuits.rows import table_of
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import unit_name
from tidycircuits_schemas.tables import Table
from tidycircuits_schemas.tables.representation import WEIGHTS


def rows_of(
    table: Table, constants: Mapping[str, object], **columns: Tensor | pa.Array
) -> pa.Table:
    """Rows of a table from tensors, of which a matrix gives a vector a row. NaN is refused."""
    arrays = {}
    for name, values in columns.items():
        if isinstance(values, Tensor) and not values.isfinite().all():
            raise InputError(f"{constants['model']} computes NaN or infinity for {table.name}")
        arrays[name] = _array(values) if isinstance(values, Tensor) else values
    return table_of(table, dict.fromkeys(table.names) | dict(constants), **arrays)


def _array(values: Tensor) -> pa.Array:
    flat = pa.array(values.detach().cpu().flatten().numpy())
    if values.ndim == 1:
        return flat
    return pa.ListArray.from_arrays(np.arange(len(values) + 1) * values.shape[1], flat)


def vectors_of(column: pa.ChunkedArray) -> Tensor:
    return torch.tensor(np.stack(column.to_numpy(zero_copy_only=False)))


def in_chunks(bench: Bench, model: Model, rows: pa.Table) -> Iterator[pa.Table]:
    """As many prompts at a time as fit, with the progress shown."""
    prompts = rows["clean"].to_pylist()
    for part in chunks(model, prompts, 1, bench.chunk):
        yield rows[part]
        bench.progress(part.stop / len(rows))


def weights_unit(model: str, part: str) -> str:
    return unit_name(WEIGHTS.name, model, part)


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
    rows = store.read_unit(weights_unit(model, part))
    return {
        rows["name"][i].as_py(): vectors_of(rows["values"][i : i + 1]).view(
            rows["shape"][i].as_py()
        )
        for i in range(len(rows))
    }
