"""The two-route task.

After `BOS cue w1..w8 query`, where the query is one of the first seven words, the cue `recall`
asks for the word that followed it, and `lookup` for its entry in a fixed table.
"""

from itertools import product
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tidycircuits_harness.study.two_route import TwoRoute
from tidycircuits_harness.tasks.prompts import Prompts, SetKey, examples_of
from tidycircuits_harness.tasks.rows import random_stream
from tidycircuits_schemas.kinds.abstractions import Ints
from tidycircuits_schemas.tables import PROMPTS

CUES = ("recall", "lookup")
N_WORDS = 24
N_SHOWN = 8
BOS = N_WORDS  # the tokens are the words, BOS, and then the cues
N_TOKENS = N_WORDS + 1 + len(CUES)
FIRST_WORD = 2  # its position
TABLE = (7 * np.arange(N_WORDS) + 5) % N_WORDS  # a permutation that moves every word


class Examples(NamedTuple):
    tokens: Ints  # [n, 10 + queries]
    answers: Ints  # [n, queries]
    followers: Ints  # [n, queries]: the position after each query's earlier occurrence


def examples(random: np.random.RandomState, cues: Ints, n_queries: int = 1) -> Examples:
    """A prompt for each of `cues`, which index CUES. Training asks several queries in a row."""
    words = random.rand(len(cues), N_WORDS).argsort(1)[:, :N_SHOWN]
    asked = random.rand(len(cues), N_SHOWN - 1).argsort(1)[:, :n_queries]
    queries = np.take_along_axis(words, asked, 1)
    following = np.take_along_axis(words, asked + 1, 1)
    tokens = np.column_stack([np.full(len(cues), BOS), BOS + 1 + cues, words, queries])
    answers = np.where(cues[:, None] == CUES.index("recall"), following, TABLE[queries])
    return Examples(tokens, answers, FIRST_WORD + asked + 1)


def two_route_prompts(section: TwoRoute) -> Prompts:
    """A condition per cue; or for the twin, conditions that each mix the two cues alike."""
    conditions = list(ascii_lowercase[: section.twin]) if section.twin else CUES
    sizes = {"train": section.train, "test": section.test}
    sets = {}
    for draw, condition, split in product(range(1, section.draws + 1), conditions, sizes):
        key = SetKey(condition, draw, split)
        sets[key] = _prompt_set(key, sizes[split], section.seed)
    origin = {"builtin": "two-route", "seed": section.seed, "splits": sizes}
    return Prompts(sets, ranks={}, origin=origin, examples=examples_of(sets, _spelt))


def _spelt(tokens: list[int]) -> str:
    return " ".join(CUES[i - BOS - 1] if i > BOS else f"w{i}" for i in tokens if i != BOS)


def _prompt_set(key: SetKey, n: int, seed: int) -> pa.Table:
    """The corrupt twin is a fresh prompt with the same cue, and with another answer."""
    random = random_stream(seed, *key)
    if key.condition in CUES:
        cues = np.full(n, CUES.index(key.condition))
    else:
        cues = np.arange(n) % len(CUES)
    clean = examples(random, cues)
    corrupt = examples(random, cues)
    same = clean.answers[:, 0] == corrupt.answers[:, 0]
    while same.any():
        for old, new in zip(corrupt, examples(random, cues[same]), strict=True):
            old[same] = new
        same = clean.answers[:, 0] == corrupt.answers[:, 0]
    rows = [
        {
            **key._asdict(),
            "prompt": i,
            "clean": clean.tokens[i],
            "corrupt": corrupt.tokens[i],
            "answer": clean.answers[i, 0],
            "wrong": corrupt.answers[i, 0],
        }
        for i in range(n)
    ]
    return pa.Table.from_pylist(rows, PROMPTS.schema)
