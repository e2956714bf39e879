"""A study's prompt sets, read from its file or generated, and checked against its models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.models.loading import load_tokenizer
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.advice import advice
from tidycircuits_harness.tasks.builtin import builtin_rows
from tidycircuits_harness.tasks.encoder import model_encoder
from tidycircuits_harness.tasks.rows import chosen
from tidycircuits_harness.tasks.task_file import file_rows
from tidycircuits_schemas.errors import InputError, first_few
from tidycircuits_schemas.store.about import Example
from tidycircuits_schemas.store.entries import digest, entry_key, entry_name, rows_by_entry
from tidycircuits_schemas.tables import FLAG, PROMPTS
from tidycircuits_schemas.tables.checks import Locate


class SetKey(NamedTuple):
    condition: str
    draw: int
    split: str

    @property
    def entry(self) -> str:
        return entry_name("prompts", *self)


@dataclass(frozen=True)
class Prompts:
    sets: dict[SetKey, pa.Table]  # each in the order of its prompt numbers
    ranks: dict[str, int]
    origin: dict[str, Any]  # the settings that made them
    factors: dict[str, dict[str, str]] = field(default_factory=dict)  # by condition
    tokens: dict[str, pa.Table] = field(default_factory=dict)  # rows of `tokens`, by band
    notes: list[str] = field(default_factory=list)  # what the user should know beforehand
    unchosen: dict[SetKey, pa.Table] = field(default_factory=dict)  # the file's other sets
    lists_every_set: bool = False  # whether its file could give no sets but these two kinds
    files_at: str | None = None  # a hash of their paths
    examples: dict[str, Example] = field(default_factory=dict)  # by condition, if there are words

    @property
    def warnings(self) -> list[str]:
        """The notes that a reader of the results needs too, without their cures."""
        marked = [note for note in self.notes if note.startswith("Warning: ")]
        return [f"{note.partition('; ')[0]}." for note in marked]

    @property
    def cells(self) -> list[tuple[str, int]]:
        """Each (condition, draw), a whole draw at a time."""
        by_draw = sorted(self.sets, key=lambda key: key.draw)
        return list(dict.fromkeys((key.condition, key.draw) for key in by_draw))


def study_prompts(task: TaskSection, folder: Path, models: Sequence[ModelSource]) -> Prompts:
    if checkpoints := models[0].checkpoints:
        prompts = _task_prompts(task, folder, models[0].members, wants_conditions=False)
        return _for_each_checkpoint(prompts, list(checkpoints))
    return _task_prompts(task, folder, models, wants_conditions=not task.split)


def _for_each_checkpoint(prompts: Prompts, labels: list[str]) -> Prompts:
    """All get the same prompts. A prompt's copies are one unit, so that tests keep them paired."""
    conditions = list(dict.fromkeys(key.condition for key in prompts.sets))
    if len(conditions) > 1:
        cure = advice(
            in_study=f'choose one with conditions = ["{conditions[0]}"] in [task]',
            in_compare="give the rows of one, or drop that column to pool them",
        )
        raise InputError(
            f"the models are the conditions, and the task has {len(conditions)} of its own "
            f"({', '.join(first_few(conditions, 3))}); {cure}"
        )
    unchosen = {key: rows for key, rows in prompts.unchosen.items() if key.condition in conditions}
    return replace(
        prompts,
        sets=_copies(prompts.sets, labels),
        unchosen=_copies(unchosen, labels),
        lists_every_set=False,
        ranks={label: rank for rank, label in enumerate(labels, start=1)},
        factors={},
        examples=dict(product(labels, prompts.examples.values())),
    )


def _copies(sets: dict[SetKey, pa.Table], labels: list[str]) -> dict[SetKey, pa.Table]:
    copies = {}
    for label, (key, rows) in product(labels, sets.items()):
        rows = _with_column(rows, "condition", pa.repeat(label, len(rows)))
        copies[key._replace(condition=label)] = _with_column(rows, "unit", pa.array(units_of(rows)))
    return copies


def units_of(prompts: pa.Table) -> list[str]:
    """A prompt that names no unit shares one only with its copies."""
    columns = (prompts[name].to_pylist() for name in ("unit", "clean", "corrupt"))
    return [unit or digest(pair) for unit, *pair in zip(*columns, strict=True)]


def _with_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), rows.field(name), values)


def _task_prompts(
    task: TaskSection, folder: Path, models: Sequence[ModelSource], *, wants_conditions: bool
) -> Prompts:
    _check_shared_tokenizer(models)
    # Ids alone need none.
    encoder = cache(lambda: model_encoder(models[0], bos=task.bos, chat=task.chat))
    if task.prompts:
        made = file_rows(task, folder, encoder, wants_conditions=wants_conditions)
    else:
        made = builtin_rows(task, folder, encoder())
    rows = _scored(made.rows, task.scoring, made.place)
    for model in models:
        _check_fit(rows, made.place, model)

    present = rows["condition"].unique().to_pylist()
    conditions = chosen("condition", task.conditions, present)
    draws = chosen("draw", task.draws, rows["draw"].unique().to_pylist())
    chosen("condition", list(task.ranks), present)
    sets: dict[SetKey, pa.Table] = {}
    unchosen: dict[SetKey, pa.Table] = {}
    for entry, members in rows_by_entry(PROMPTS, rows).items():
        key = SetKey(**entry_key(entry)[1])
        is_chosen = key.condition in conditions and key.draw in draws
        (sets if is_chosen else unchosen)[key] = rows.take(members).sort_by("prompt")
    if not sets:
        raise InputError("the task has no prompts for the chosen conditions and draws")

    ranks = made.ranks | task.ranks
    origin = dict(made.origin)
    if task.scoring:
        origin["scoring"] = task.scoring
    return Prompts(
        sets=sets,
        ranks={name: rank for name, rank in ranks.items() if name in conditions},
        origin=origin,
        factors={
            name: factors
            for name, factors in made.factors.items()
            if factors and name in conditions
        },
        tokens=made.tokens,
        notes=made.notes,
        unchosen=unchosen,
        lists_every_set=bool(task.prompts and not task.twins),
        files_at=made.files_at,
        examples=examples_of(sets, encoder().spelt) if encoder.cache_info().currsize else {},
    )


def examples_of(
    sets: dict[SetKey, pa.Table], spelt: Callable[[list[int]], str]
) -> dict[str, Example]:
    """The first prompt of each condition."""
    examples: dict[str, Example] = {}
    for key, rows in sorted(sets.items()):
        if key.condition not in examples:
            (row,) = rows[:1].to_pylist()
            answers = [spelt([token]) for token in row["answers"] or [row["answer"]]]
            twins = spelt(row["clean"]), spelt(row["corrupt"])
            examples[key.condition] = Example(row["clean"], *twins, answers)
    return examples


def _check_shared_tokenizer(models: Sequence[ModelSource]) -> None:
    if len(models) < 2:
        return
    tokenizers = map(load_tokenizer, models)
    vocabularies = [tokenizer.get_vocab() for tokenizer in tokenizers if tokenizer]
    if any(vocabulary != vocabularies[0] for vocabulary in vocabularies):
        raise InputError(
            "the models have different tokenizers, and a store holds prompts as token ids; "
            "give each tokenizer a study and a store of its own"
        )


def _scored(rows: pa.Table, scoring: str | None, place: Locate) -> pa.Table:
    """The rows under the study's scoring, if it names one."""
    if scoring:
        is_two_way = pa.repeat(scoring == "two-way", len(rows))
        if scoring == "auto":
            is_two_way = rows["wrong"].is_valid()
        flags = pc.if_else(is_two_way, True, pa.scalar(None, FLAG))  # a store has null for top-1
        rows = _with_column(rows, "two_way", flags)
    row = _first_true(pc.and_(rows["two_way"], rows["wrong"].is_null()))
    if row is not None:
        raise InputError(f"{place(row)}: two-way scoring needs a wrong answer")
    return rows


def _check_fit(rows: pa.Table, place: Locate, model: ModelSource) -> None:
    n_tokens = model.config.vocab_size
    for name in ("clean", "corrupt", "answer", "wrong", "answers", "wrongs"):
        column = rows[name].combine_chunks()
        is_list = pa.types.is_list(column.type)
        ids = column.flatten() if is_list else column
        i = _first_true(pc.or_(pc.less(ids, 0), pc.greater_equal(ids, n_tokens)))
        if i is not None:
            row = column.value_parent_indices()[i].as_py() if is_list else i
            raise InputError(
                f"{place(row)}: {name} has the token id {ids[i]}, but {model.label} has only "
                f"{n_tokens} tokens; was it made with another tokenizer?"
            )
    longest = model.config.max_position_embeddings
    row = _first_true(pc.greater(pc.list_value_length(rows["clean"]), longest))
    if row is not None:
        raise InputError(f"{place(row)}: {model.label} reads at most {longest} tokens")


def _first_true(flags: pa.Array | pa.ChunkedArray) -> int | None:
    index: int = pc.index(flags, True).as_py()
    return index if index >= 0 else None
