"""The calibrated criterion's choice of one claim, the checks before its nulls, and permutations."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from tidycircuits_harness.jobs.abstraction.network import Site
from tidycircuits_harness.jobs.abstraction.records import Record
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_harness.jobs.abstraction.tuples import Tuples, Words
from tidycircuits_schemas.kinds.abstractions import (
    FIDELITY,
    Ints,
    is_input_copy,
    is_output_copy,
    n_derangements,
    n_parameters,
    n_subspace_parameters,
    structural_bits,
    swapped,
)


@dataclass(frozen=True)
class ClaimJudge:
    """Judges measured records. It needs no network, so stored records will do."""

    task: Task
    tuples: Tuples
    clean: Ints  # [prompts]: the network's answers without a patch

    def choose(
        self, records: Sequence[Record], *, n_sites: int, n_train: int, rank: int | None, width: int
    ) -> Record | None:
        """The shortest record that is faithful on validation; of equals, the one missing least."""
        task = self.task

        def merit(record: Record) -> tuple[float, int, str]:
            _, hyper, budget = record.cell
            readouts = zip(record.readouts, task.sizes, strict=True)
            bits = structural_bits(
                hyper,
                budget,
                sum(n_parameters(hyper, fit.in_dim, size, fit.nnz) for fit, size in readouts)
                + len(task.sizes) * budget * n_subspace_parameters(rank, width),
                n_hypotheses=len(task.hypotheses),
                n_variables=len(task.sizes),
                n_sites=n_sites,
                n_train=n_train,
                share_sites=rank is not None,
            )
            _, *patched = self._strata(record, "val")
            return bits, sum(int((~hits).sum()) for hits in patched), record.id

        faithful = [record for record in records if self.reaches_fidelity(record, "val")]
        return min(faithful, key=merit, default=None)

    def reaches_fidelity(self, record: Record, split: str) -> bool:
        """Whether every stratum's hit rate is high enough. No bound passes where the rate fails."""
        return all(hits.mean() >= FIDELITY for hits in self._strata(record, split) if len(hits))

    def rests_on_copies(self, claim: Record, output: Site) -> bool:
        task = self.task
        hypothesis = claim.cell.hypothesis
        embeddings = claim.embeddings
        assert claim.answers is not None and embeddings and embeddings.answers is not None
        unpatched = task.hypotheses[hypothesis][task.strides @ task.values]
        for v, states in enumerate(embeddings.states):
            target, effective = targets(task, self.tuples, hypothesis, "test", v)
            rows = self.tuples.where("test", v)
            base, source = self.tuples.pairs("test", v)
            reading = answers_if_read(task, hypothesis, v, states, base, source)
            found = (target, embeddings.answers[rows], reading)
            if effective.any() and (
                output in claim.groups[v]
                or is_input_copy(*(answers[effective] for answers in found))
                or is_output_copy(target, unpatched[base], unpatched[source], claim.answers[rows])
            ):
                return True
        return False

    def _strata(self, record: Record, split: str) -> list[np.ndarray]:
        """The hits of the clean stratum, and then of each variable's effective and inert tuples."""
        assert record.answers is not None
        task = self.task
        tuples = self.tuples
        table = task.hypotheses[record.cell.hypothesis]
        solved = self.clean == table[task.strides @ task.values]
        strata = [solved[tuples.base[tuples.split == split]]]
        for v in range(len(task.sizes)):
            target, effective = targets(task, tuples, record.cell.hypothesis, split, v)
            predicted = table[swapped(record.states, task.strides, v, *tuples.pairs(split, v))]
            hits = (record.answers[tuples.where(split, v)] == target) & (predicted == target)
            strata += [hits[effective], hits[~effective]]
        return strata


def fewest_units(task: Task, tuples: Tuples, splits: Words, hypothesis: str) -> int:
    """The held-out units of the test stratum that has the fewest, as bases or as sources."""
    counts = []
    for v in range(len(task.sizes)):
        _, effective = targets(task, tuples, hypothesis, "test", v)
        for ends, stratum in product(tuples.pairs("test", v), (effective, ~effective)):
            counts.append(len(set(task.units[ends[stratum & (splits[ends] == "test")]])))
    return min(filter(None, counts))


def derangements(n: int, seed: int) -> list[Ints]:
    """The permutations of `permuted_answer`: all different, and each moving all `n` answers."""
    random = np.random.default_rng([seed, 2])
    chosen: dict[bytes, Ints] = {}
    while len(chosen) < n_derangements(n):
        drawn = random.permutation(n)
        if (drawn != np.arange(n)).all():
            chosen[drawn.tobytes()] = drawn
    return list(chosen.values())


def targets(
    task: Task, tuples: Tuples, hypothesis: str, split: str, v: int
) -> tuple[Ints, np.ndarray]:
    """The answers that the true values call for, and whether the swap changes them."""
    base, source = tuples.pairs(split, v)
    table = task.hypotheses[hypothesis]
    target = table[swapped(task.values, task.strides, v, base, source)]
    return target, target != table[task.strides @ task.values[:, base]]


def answers_if_read(
    task: Task, hypothesis: str, v: int, states: Ints, base: Ints, source: Ints
) -> Ints:
    """The hypothesis's answers if `v` has the value that a readout's `states` give the source."""
    values = task.values.copy()
    values[v] = states
    answers: Ints = task.hypotheses[hypothesis][swapped(values, task.strides, v, base, source)]
    return answers
