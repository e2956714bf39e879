"""The task. After `BOS cue w1..w8 query`, where the query is one of the first seven words, the
cue `recall` asks for the word that followed it, and `lookup` for its entry in a fixed table.
"""

from itertools import product
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tidycircuits_harness.study.two_route import TwoRoute
from tidycircuits_harness.tasks.prompts import Prompts, SetKey
from tidycircuits_harness.tasks.rows import set_random
from tidycircuits_schemas.kinds.abstractions import Ints
from tidycircuits_schemas.tables import PROMPTS

CUES = ("recall", "lookup")
N_WORDS, N_SHOWN = 24, 8
BOS, N_TOKENS = N_WORDS, N_WORDS + 1 + len(CUES)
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
    queries, following = (np.take_along_axis(words, asked + step, 1) for step in (0, 1))
    tokens = np.column_stack([np.full(len(cues), BOS), BOS + 1 + cues, words, queries])
    answers = np.where(cues[:, None] == 0, following, TABLE[queries])
    return Examples(tokens, answers, FIRST_WORD + asked + 1)


def two_route_prompts(section: TwoRoute) -> Prompts:
    """A condition per cue; or for the twin, conditions that each mix the two cues alike."""
    conditions = list(ascii_lowercase[: section.twin]) if section.twin else CUES
    sizes = {"train": section.train, "test": section.test}
    keys = [SetKey(c, d + 1, s) for d, c, s in product(range(section.draws), conditions, sizes)]
    origin = {"builtin": "two-route", "seed": section.seed, "splits": sizes}
    return Prompts(
        {key: _prompt_set(key, sizes[key.split], section.seed) for key in keys}, {}, origin
    )


def _prompt_set(key: SetKey, n: int, seed: int) -> pa.Table:
    """The corrupt twin is a fresh prompt with the same cue, and with another answer."""
    random = set_random(seed, *key)
    cues = np.full(n, CUES.index(key.condition)) if key.condition in CUES else np.arange(n) % 2
    clean, corrupt = examples(random, cues), examples(random, cues)
    while (same := clean.answers[:, 0] == corrupt.answers[:, 0]).any():
        for old, new in zip(corrupt, examples(random, cues[same]), strict=True):
            old[same] = new
    rows = [
        key._asdict()
        | {"prompt": i, "clean": clean.tokens[i], "corrupt": corrupt.tokens[i]}
        | {"answer": clean.answers[i, 0], "wrong": corrupt.answers[i, 0]}
        for i in range(n)
    ]
    return pa.Table.from_pylist(rows, PROMPTS.schema)
