"""Prompt sets sampled from a task's templates, with no sentence in two splits."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tidycircuits_harness.tasks.encoding import Encoder
from tidycircuits_harness.tasks.rows import set_random
from tidycircuits_schemas.errors import InputError

# A sentence belongs to one split, in every condition and draw, by its hash modulo 20.
_BUCKETS = {"train": range(14), "validation": range(14, 17), "test": range(17, 20)}
_MAX_MISSES = 2000


class Pair(NamedTuple):
    clean: str
    corrupt: str
    right: Sequence[int]
    wrong: Sequence[int]


class Picker:
    def __init__(self, random: np.random.RandomState) -> None:
        self._random = random

    def one(self, options: Sequence[Any]) -> Any:
        return options[int(self._random.random_sample() * len(options))]

    def two(self, options: Sequence[Any]) -> tuple[Any, Any]:
        first = second = self.one(options)
        while second == first:
            second = self.one(options)
        return first, second


Writer = Callable[[str, Picker], Pair]  # makes a pair of the named condition


@dataclass(frozen=True)
class Templated:
    conditions: dict[str, dict[str, str]]  # each with its factors
    writer: Callable[[Encoder], Writer]  # fits the word lists to a tokenizer


def sample_pairs(
    write: Writer, n: int, *, condition: str, draw: int, split: str, seed: int
) -> list[Pair]:
    """Distinct pairs from the set's own random stream, so that no other set can change them.

    A pair and its mirror image, whose clean prompt is its corrupt one, share a split.
    """
    pick = Picker(set_random(seed, condition, draw, split))
    pairs: dict[str, Pair] = {}
    misses = 0
    while len(pairs) < n:
        pair = write(condition, pick)
        bucket = zlib.crc32(min(pair.clean, pair.corrupt).encode()) % 20
        if bucket in _BUCKETS[split] and pair.clean not in pairs:
            pairs[pair.clean], misses = pair, 0
        elif (misses := misses + 1) > _MAX_MISSES:
            raise InputError(
                f"splits.{split} is {n}, but the templates of {condition} give only about "
                f"{len(pairs)} different prompts for that split"
            )
    return list(pairs.values())


def require_words(words: Sequence[Any], what: str) -> None:
    if len(words) < 10:
        raise InputError(
            f"the model's tokenizer has only {len(words)} of the task's {what} as single tokens; "
            "10 are needed"
        )
