"""What a built-in task and a task file both come to, and what making it takes."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.tables.checks import Locate

T = TypeVar("T", str, int)

_DEFAULT_DRAWS = [1, 2, 3]


@dataclass(frozen=True)
class TaskRows:
    rows: pa.Table  # of `prompts`
    origin: dict[str, Any]  # the settings that made them
    place: Locate = "generated prompt {}".format
    ranks: dict[str, int] = field(default_factory=dict)
    factors: dict[str, dict[str, str]] = field(default_factory=dict)  # by condition
    tokens: dict[str, pa.Table] = field(default_factory=dict)  # rows of `tokens`, by band
    notes: list[str] = field(default_factory=list)  # what the user should know of the reading
    files_at: str | None = None  # a hash of their paths


def answer_columns(right: Sequence[int], wrong: Sequence[int]) -> dict[str, Any]:
    """The first of each, and all of them only where there are alternatives."""
    return {
        "answer": right[0],
        "wrong": wrong[0] if wrong else None,
        "answers": list(right) if len(right) > 1 else None,
        "wrongs": list(wrong) if len(wrong) > 1 else None,
    }


def chosen(what: str, wanted: list[T] | None, present: Sequence[T]) -> list[T]:
    """What the study asks for, by default all that is present."""
    for value in wanted or []:
        if value not in present:
            hint = suggest(str(value), map(str, present))
            raise InputError(f"the task has no {what} {value!r}; {hint}")
    return wanted or list(present)


def sets_to_generate(
    task: TaskSection, conditions: list[str]
) -> Iterator[tuple[dict[str, Any], int]]:
    """The key and the size of each prompt set of a built-in task."""
    sizes = task.splits.model_dump()
    for condition, draw, split in product(conditions, task.draws or _DEFAULT_DRAWS, sizes):
        yield {"condition": condition, "draw": draw, "split": split}, sizes[split]


def random_stream(seed: int, condition: str, draw: int, split: str) -> np.random.RandomState:
    """A prompt set's own stream, from NumPy's frozen generator, so that it never changes."""
    return np.random.RandomState([seed, draw, zlib.crc32(f"{condition}/{split}".encode())])
