"""A study's prompt sets, read from its file or generated, and checked against its models."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.models import ModelSource, load_tokenizer
from tidycircuits_harness.tasks.bands import (
    BANDS,
    CONTROL,
    band_pools,
    merge_order_counts,
    read_counts,
)
from tidycircuits_harness.tasks.lsc import lsc_prompts
from tidycircuits_harness.tasks.section import Task
from tidycircuits_schemas.checks import Place
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.files import read_table
from tidycircuits_schemas.jobs import digest, rows_by_unit, unit_key, unit_name
from tidycircuits_schemas.tables import PROMPTS

T = TypeVar("T", str, int)


class SetKey(NamedTuple):
    condition: str
    draw: int
    split: str

    @property
    def unit(self) -> str:
        return unit_name("prompts", *self)


@dataclass(frozen=True)
class Prompts:
    sets: dict[SetKey, pa.Table]  # each in the order of its prompt numbers
    ranks: dict[str, int]
    origin: dict[str, Any]  # the settings that made them

    @property
    def cells(self) -> list[tuple[str, int]]:
        """Each (condition, draw), a whole draw at a time."""
        return sorted(dict.fromkeys(key[:2] for key in self.sets), key=lambda cell: cell[1])


def study_prompts(task: Task, folder: Path, models: Sequence[ModelSource]) -> Prompts:
    tokenizers = [load_tokenizer(model) for model in models] if task.builtin or models[1:] else []
    vocabularies = [tokenizer.get_vocab() for tokenizer in tokenizers if tokenizer]
    if any(vocabulary != vocabularies[0] for vocabulary in vocabularies):
        raise InputError(
            "the models have different tokenizers, and a store holds prompts as token ids; "
            "give each tokenizer a study and a store of its own"
        )
    if task.prompts:
        file = read_table(folder / task.prompts, [PROMPTS])
        rows, place, ranks = file.rows, file.place, task.ranks
        origin: dict[str, Any] = {"file": Path(task.prompts).name}
    else:
        rows, origin = _lsc(task, folder, tokenizers[0])
        place, ranks = "generated prompt {}".format, {b: i for i, b in enumerate(BANDS, 1)}
    for model in models:
        _check_fit(rows, place, model)

    present = rows["condition"].unique().to_pylist()
    conditions = _chosen("condition", task.conditions, present)
    draws = _chosen("draw", task.draws, rows["draw"].unique().to_pylist())
    _chosen("condition", list(task.ranks), present)
    sets = {}
    for unit, members in rows_by_unit(PROMPTS, rows).items():
        key = SetKey(**unit_key(unit)[1])
        if key.condition in conditions and key.draw in draws:
            sets[key] = rows.take(members).sort_by("prompt")
    if not sets:
        raise InputError("the task has no prompts for the chosen conditions and draws")
    return Prompts(sets, {c: r for c, r in (ranks | task.ranks).items() if c in conditions}, origin)


def _chosen(what: str, wanted: list[T] | None, present: list[T]) -> list[T]:
    for value in wanted or []:
        if value not in present:
            hint = suggest(str(value), map(str, present))
            raise InputError(f"the task has no {what} {value!r}; {hint}")
    return wanted or present


def _lsc(task: Task, folder: Path, tokenizer: Any) -> tuple[pa.Table, dict[str, Any]]:
    if tokenizer is None or tokenizer.bos_token_id is None:
        raise InputError("the task lsc needs a model with a tokenizer and a BOS token")
    proxy, vocabulary = task.token_counts is None, tokenizer.get_vocab()
    counts = (
        merge_order_counts(tokenizer) if proxy else read_counts(folder / str(task.token_counts))
    )
    pools = band_pools(vocabulary, counts, proxy=proxy, seed=task.seed)
    conditions = _chosen("condition", task.conditions, [*BANDS, CONTROL])
    sizes = task.splits.model_dump()
    rows = [
        row
        for condition, draw, split in product(conditions, task.draws or [1, 2, 3], sizes)
        for row in lsc_prompts(
            pools[condition],
            tokenizer.bos_token_id,
            sizes[split],
            condition=condition,
            draw=draw,
            split=split,
            seed=task.seed,
        )
    ]
    origin = {
        "builtin": "lsc",
        "seed": task.seed,
        "splits": sizes,
        "tokenizer": digest(vocabulary),
        "frequencies": "merge order" if proxy else "token counts",
        "token_counts": None if proxy else digest(counts),
    }
    return pa.Table.from_pylist(rows, PROMPTS.schema), origin


def _check_fit(rows: pa.Table, place: Place, model: ModelSource) -> None:
    n_tokens, longest = model.config.vocab_size, model.config.max_position_embeddings
    for name in ("clean", "corrupt", "answer", "wrong"):
        column = rows[name].combine_chunks()
        is_list = pa.types.is_list(column.type)
        ids = column.flatten() if is_list else column
        if (i := pc.index(pc.greater_equal(ids, n_tokens), True).as_py()) >= 0:
            row = column.value_parent_indices()[i].as_py() if is_list else i
            raise InputError(
                f"{place(row)}: {name} has the token id {ids[i]}, but {model.label} has only "
                f"{n_tokens} tokens; was it made with another tokenizer?"
            )
    if (i := pc.index(pc.greater(pc.list_value_length(rows["clean"]), longest), True).as_py()) >= 0:
        raise InputError(f"{place(i)}: {model.label} reads at most {longest} tokens")
