"""Prompts a few at a time, for a method that learns from them in many small steps."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.engine.batch import Batch, Tokens, prepare_chunks, working_bytes
from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.engine.model import Model

PROMPTS_PER_STEP = 8
PROMPTS_HELD = 256
_WINDOW = PROMPTS_HELD // PROMPTS_PER_STEP  # groups


class Pairs(NamedTuple):
    """Prompts, their corrupt twins, and the right and the wrong tokens of each."""

    clean: Tokens
    corrupt: Tokens
    answers: Tokens
    wrong: Tokens

    def take(self, places: list[int]) -> "Pairs":
        return Pairs._make([column[i] for i in places] for column in self)


class Group(NamedTuple):
    """The prompts of one step."""

    pairs: Pairs
    batches: list[Batch]
    token_shares: Tensor  # [V]; the mean prediction over the prompts and their twins


class PromptStream:
    """Deals the prompts into groups, and gives each step one of them.

    Preparing a group costs more than a step does. So a window of groups is kept prepared, and
    moves on through the rest as the steps go by. Memory decides only what is prepared again, and
    never which group a step gets.
    """

    def __init__(
        self, model: Model, pairs: Pairs, n_steps: int, seed: int, chunk: int | None
    ) -> None:
        self._model = model
        self._pairs = pairs
        self._chunk = chunk
        random = np.random.RandomState(seed)
        n_used = min(len(pairs.clean), n_steps * PROMPTS_PER_STEP)
        n_groups = math.ceil(n_used / PROMPTS_PER_STEP)
        self._shuffled = random.permutation(n_used)
        self._members = np.array_split(self._shuffled, n_groups)
        self._order = order_of_groups(n_groups, n_steps, random)
        self._last_step = {group: step for step, group in enumerate(self._order)}
        self._held: dict[int, Group] = {}
        self._room = working_bytes(model)

    def sample(self, n_prompts: int) -> Pairs:
        return self._pairs.take(self._shuffled[:n_prompts].tolist())

    def at(self, step: int) -> Group:
        number = self._order[step]
        group = self._held.pop(number, None) or self._prepared(number)
        held_bytes = sum(map(_bytes_of, [group, *self._held.values()]))
        if step < self._last_step[number] and held_bytes <= self._room:
            self._held[number] = group
        return group

    def _prepared(self, number: int) -> Group:
        model = self._model
        pairs = self._pairs.take(self._members[number].tolist())
        batches = list(prepare_chunks(model, pairs.clean, pairs.corrupt, self._chunk))
        finals = [final for batch in batches for final in (batch.model_final, batch.empty_final)]
        return Group(pairs, batches, unembed(model, torch.cat(finals)).softmax(-1).mean(0))


def order_of_groups(n_groups: int, n_steps: int, random: np.random.RandomState) -> list[int]:
    """A group for each step. Each round takes those of the window once, in a random order."""
    width = min(n_groups, _WINDOW)
    starts = np.linspace(0, n_groups - width, math.ceil(n_steps / width)).round().astype(int)
    order = np.concatenate([start + random.permutation(width) for start in starts])
    # The last round may be too long. Its spare steps are taken from groups that have had a turn.
    repeats = np.setdiff1d(np.arange(len(order)), np.unique(order, return_index=True)[1])
    spare = repeats[::-1][: len(order) - n_steps]
    steps: list[int] = np.delete(order, spare).tolist()
    return steps


def _bytes_of(group: Group) -> int:
    return group.token_shares.nbytes + sum(batch.n_bytes for batch in group.batches)
