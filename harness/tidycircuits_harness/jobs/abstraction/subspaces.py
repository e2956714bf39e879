"""Sites that are subspaces, learnt on pairs of training prompts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.engine.subspaces import BATCH, FRAME_RATE, frame_of
from tidycircuits_harness.jobs.abstraction.network import Group, Site
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_harness.jobs.abstraction.transformer import Transformer
from tidycircuits_harness.jobs.abstraction.tuples import possible_pairs
from tidycircuits_schemas.kinds.abstractions import Ints, swapped

STEPS = 100
Taken = Mapping[Site, Tensor]  # the frames [d, n] that other variables have there


class Coordinates(NamedTuple):
    """What a readout sees of a variable's subspaces, as the tokens of one layer."""

    clean: Tensor  # [prompts, 1, sites, rank]
    width: int


class Subspaces:
    """Every frame has the same start and the same batches, in a candidate and in its nulls."""

    def __init__(self, network: Transformer, task: Task, train: Ints, rank: int, seed: int) -> None:
        self.network = network
        self.rank = rank
        self._task = task
        self._train = train
        self._seed = seed

    def learn(self, v: int, groups: Sequence[Group], answers: Ints, taken: Taken) -> Tensor:
        """Frames [groups, sites, d, rank] whose patch gives `answers`, by combination of values.

        Each is at right angles to those that are `taken` at its site.
        """
        task = self._task
        random = np.random.default_rng([self._seed, 3, v])
        pairs = random.choice(possible_pairs(task, v, self._train, self._train), (STEPS, BATCH))
        wanted = answers[swapped(task.values, task.strides, v, pairs[..., 0], pairs[..., 1])]
        shape = (len(groups[0]), self.network.width, self.rank)
        start = torch.tensor(random.standard_normal(shape)).to(self.network.clean)
        size = max(1, self.network.chunk // BATCH)
        parts = (groups[first : first + size] for first in range(0, len(groups), size))
        return torch.cat([self._descend(part, start, pairs, wanted, taken) for part in parts])

    def coordinates(self, group: Group, frames: Tensor) -> Coordinates:
        vectors = torch.stack([self.network.clean[:, layer, token] for layer, token in group])
        return Coordinates((vectors @ frames).transpose(0, 1)[:, None], self.rank)

    @torch.enable_grad()
    def _descend(
        self, groups: Sequence[Group], start: Tensor, pairs: Ints, wanted: Ints, taken: Taken
    ) -> Tensor:
        free = start.repeat(len(groups), 1, 1, 1).requires_grad_()
        others = _padded(groups, taken, start)

        def frames() -> Tensor:
            return frame_of(free - others @ (others.mT @ free))

        optimiser = torch.optim.Adam([free], FRAME_RATE)
        for batch, answers in zip(pairs, wanted, strict=True):
            base, source = batch.T
            surprise = self.network.surprise_within(groups, frames(), base, source, answers)
            optimiser.zero_grad()
            surprise.mean(1).sum().backward()
            optimiser.step()
        return frames().detach()


def _padded(groups: Sequence[Group], taken: Taken, like: Tensor) -> Tensor:
    """[groups, sites, d, n]: the taken frames, filled up with zeros."""
    most = max((frame.shape[1] for frame in taken.values()), default=0)
    padded = like.new_zeros(len(groups), *like.shape[:2], most)
    for i, group in enumerate(groups):
        for j, site in enumerate(group):
            if site in taken:
                padded[i, j, :, : taken[site].shape[1]] = taken[site]
    return padded
