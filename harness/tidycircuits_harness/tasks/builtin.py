"""The prompts of the built-in tasks."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa

from tidycircuits_harness.study.task import Task
from tidycircuits_harness.tasks.bands import BANDS, CONTROL, study_bands
from tidycircuits_harness.tasks.encoding import Encoder
from tidycircuits_harness.tasks.greater_than import GREATER_THAN
from tidycircuits_harness.tasks.ioi import IOI
from tidycircuits_harness.tasks.lsc import CONDITIONS, lsc_prompts
from tidycircuits_harness.tasks.rows import TaskRows, answer_columns, chosen
from tidycircuits_harness.tasks.sva import SVA
from tidycircuits_harness.tasks.templated import Templated, sample_pairs
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.jobs import digest
from tidycircuits_schemas.tables import PROMPTS

_TEMPLATED = {"ioi": IOI, "sva": SVA, "greater-than": GREATER_THAN}


def builtin_rows(task: Task, folder: Path, encoder: Encoder) -> TaskRows:
    origin = {
        "builtin": task.builtin,
        "seed": task.seed,
        "splits": task.splits.model_dump(),
        "tokenizer": digest(encoder.tokenizer.get_vocab()),
    }
    if task.builtin == "lsc":
        return _lsc(task, folder, encoder, origin)
    return _templated(task, _TEMPLATED[str(task.builtin)], encoder, origin)


def _sets(task: Task, conditions: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """The size and the key of each set to make."""
    sizes = task.splits.model_dump()
    for condition, draw, split in product(conditions, task.draws or [1, 2, 3], sizes):
        yield sizes[split], {"condition": condition, "draw": draw, "split": split}


def _lsc(task: Task, folder: Path, encoder: Encoder, origin: dict[str, Any]) -> TaskRows:
    if encoder.bos is None:
        raise InputError("the task lsc needs a model whose tokenizer has a BOS token")
    conditions = chosen("condition", task.conditions or [*BANDS, CONTROL], list(CONDITIONS))
    bands = study_bands(task, folder, encoder)
    rows = []
    for n, key in _sets(task, conditions):
        band, layout = CONDITIONS[key["condition"]]
        rows += lsc_prompts(bands.pools[band], encoder.bos, n, **key, seed=task.seed, layout=layout)
    return TaskRows(
        pa.Table.from_pylist(rows, PROMPTS.schema),
        origin | bands.origin,
        ranks={band: rank for rank, band in enumerate(BANDS, start=1)},
        tokens=bands.tokens,
        notes=bands.notes,
    )


def _templated(task: Task, design: Templated, encoder: Encoder, origin: dict[str, Any]) -> TaskRows:
    conditions = chosen("condition", task.conditions, list(design.conditions))
    write, rows = design.writer(encoder), []
    for n, key in _sets(task, conditions):
        pairs = sample_pairs(write, n, **key, seed=task.seed)
        cleans = encoder.prompts([pair.clean for pair in pairs])
        corrupts = encoder.prompts([pair.corrupt for pair in pairs])
        for i, (pair, clean, corrupt) in enumerate(zip(pairs, cleans, corrupts, strict=True)):
            if len(clean) != len(corrupt):
                raise InputError(
                    f"the task {task.builtin} does not suit this tokenizer, which gives twins "
                    f"of unequal length: {encoder.show(clean)} and {encoder.show(corrupt)}"
                )
            row = {"prompt": i, "clean": clean, "corrupt": corrupt, "two_way": True}
            rows.append(key | row | answer_columns(pair.right, pair.wrong))
    table = pa.Table.from_pylist(rows, PROMPTS.schema)
    return TaskRows(table, origin | {"bos": task.bos}, factors=design.conditions)
