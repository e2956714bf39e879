"""A network under study, and the record of one abstraction of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from tidycircuits_harness.jobs.abstraction.network import (
    Groups,
    Network,
    Patches,
    all_sites,
    embeddings_of,
)
from tidycircuits_harness.jobs.abstraction.readouts import Readout, Readouts, Request, Training
from tidycircuits_harness.jobs.abstraction.subspaces import Subspaces
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_harness.jobs.abstraction.tuples import Tuples
from tidycircuits_schemas.kinds.abstractions import MAPS, SCORED_SPLITS, Ints, sha


class GridCell(NamedTuple):
    hypothesis: str
    hyper: str
    budget: int


@dataclass(frozen=True)
class Record:
    """A grid cell's abstraction. It has no `groups` if the search found none, or was not run."""

    cell: GridCell
    groups: Groups = ()
    n_proposals: int | None = None
    n_disjoint: int | None = None
    readouts: Sequence[Readout] = ()
    answers: Ints | None = None  # [tuples]: what the patched network says; -1 on train tuples
    replicate: int = 0
    permutation: Ints | None = None  # of the answers
    frames: tuple[Tensor, ...] = ()  # if sites are subspaces, each variable's [sites, d, rank]
    embeddings: "Record | None" = None  # of a claim: its tokens at layer 0, measured alike

    @property
    def id(self) -> str:
        hypothesis, hyper, budget = self.cell
        return sha("candidate", hypothesis, MAPS[hyper], hyper, budget, self.groups)[:16]

    @property
    def states(self) -> Ints:
        return np.array([readout.states for readout in self.readouts])


class ProbedNetwork:
    """A network on a task, with all that has been patched and fitted on it so far."""

    def __init__(
        self,
        network: Network,
        task: Task,
        tuples: Tuples,
        training: Training,
        first_layer: int,
        subspaces: Subspaces | None = None,
    ) -> None:
        self.network = network
        self.task = task
        self.tuples = tuples
        self.patches = Patches(network, tuples)
        self.readouts = Readouts(network, task, training)
        self.sites = all_sites(network, first_layer)
        self.variables = range(len(task.sizes))
        self.subspaces = subspaces
        self._training = training

    def measure(self, records: Sequence[Record], val: Patches | None = None) -> list[Record]:
        """Add readouts and answers to the records that have sites. `val` pairs validation anew."""
        if any(record.frames for record in records):
            return [self._measured_within(record) for record in records]
        placed = [record for record in records if record.groups]
        if not placed:
            return list(records)
        answers = np.full((len(placed), len(self.tuples.split)), -1, np.int32)
        for split in SCORED_SPLITS:
            patches = val if val and split == "val" else self.patches
            for v in self.variables:
                groups = [record.groups[v] for record in placed]
                answers[:, self.tuples.where(split, v)] = patches.answers(split, v, groups)
        requests: dict[str, list[Request]] = defaultdict(list)
        for record in placed:
            requests[record.cell.hyper].extend(enumerate(record.groups))
        fitted = {hyper: iter(self.readouts.fit(hyper, some)) for hyper, some in requests.items()}
        answer_rows = iter(answers)
        measured = []
        for record in records:
            if record.groups:
                readouts = [next(fitted[record.cell.hyper]) for _ in record.groups]
                record = replace(record, readouts=readouts, answers=next(answer_rows))
            measured.append(record)
        return measured

    def with_embeddings(self, claim: Record) -> Record:
        """With what shows whether its sites only repeat their tokens."""
        (embeddings,) = self.measure([Record(claim.cell, tuple(map(embeddings_of, claim.groups)))])
        return replace(claim, embeddings=embeddings)

    def _measured_within(self, record: Record) -> Record:
        subspaces = self.subspaces
        assert subspaces
        answers = np.full(len(self.tuples.split), -1, np.int32)
        readouts = []
        for v, (group, frames) in enumerate(zip(record.groups, record.frames, strict=True)):
            for split in SCORED_SPLITS:
                patched = subspaces.network.patched_within(
                    group, frames, *self.tuples.pairs(split, v)
                )
                answers[self.tuples.where(split, v)] = patched
            seen = subspaces.coordinates(group, frames)
            request = v, tuple(all_sites(seen, 0))
            readouts += Readouts(seen, self.task, self._training).fit(record.cell.hyper, [request])
        return replace(record, readouts=readouts, answers=answers)
