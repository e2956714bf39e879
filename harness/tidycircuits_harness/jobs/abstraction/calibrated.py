"""The calibrated criterion's site search, its choice of one claim, and its permutations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidycircuits_harness.jobs.abstraction.network import Group, Groups, with_site
from tidycircuits_harness.jobs.abstraction.records import ProbedNetwork, Record
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_harness.jobs.abstraction.tuples import Tuples
from tidycircuits_schemas.kinds.abstractions import (
    FIDELITY,
    Ints,
    n_derangements,
    n_parameters,
    structural_bits,
    swapped,
)

_BEAM = 4


def search_sites(
    probed: ProbedNetwork, hypothesis: str, budget: int, permutation: Ints | None = None
) -> Groups:
    """For each variable in turn, the free sites whose patch best gives the hypothesis's answer."""
    chosen: list[Group] = []
    for v in probed.variables:
        target, effective = _targets(probed.task, probed.tuples, hypothesis, "val", v)
        wanted = target if permutation is None else permutation[target]
        strata = [stratum for stratum in (effective, ~effective) if stratum.any()]
        free = [site for site in probed.sites if not any(site in group for group in chosen)]
        beam: list[Group] = [()]
        for _ in range(budget):
            groups = sorted({with_site(g, site) for g in beam for site in free if site not in g})
            right = probed.patches.answers("val", v, groups) == wanted
            score = np.sum([right[:, stratum].mean(1) for stratum in strata], 0).round(9)
            beam = [groups[i] for i in np.argsort(-score, kind="stable")[:_BEAM]]
        chosen.append(beam[0])
    return tuple(chosen)


@dataclass(frozen=True)
class ClaimJudge:
    """Judges measured records. It needs no network, so stored records will do."""

    task: Task
    tuples: Tuples
    clean: Ints  # [prompts]: the network's answers without a patch

    def choose(self, records: Sequence[Record], *, n_sites: int, n_train: int) -> Record | None:
        """The shortest record that is faithful on validation; of equals, the one missing least."""
        task = self.task

        def rank(record: Record) -> tuple[float, int, str]:
            _, hyper, budget = record.cell
            readouts = zip(record.readouts, task.sizes, strict=True)
            bits = structural_bits(
                hyper,
                budget,
                sum(n_parameters(hyper, fit.in_dim, size, fit.nnz) for fit, size in readouts),
                n_hypotheses=len(task.hypotheses),
                n_variables=len(task.sizes),
                n_sites=n_sites,
                n_train=n_train,
            )
            _, *patched = self._strata(record, "val")
            return bits, sum(int((~hits).sum()) for hits in patched), record.id

        faithful = [record for record in records if self.reaches_fidelity(record, "val")]
        return min(faithful, key=rank, default=None)

    def reaches_fidelity(self, record: Record, split: str) -> bool:
        """Whether every stratum's hit rate is high enough. No bound passes where the rate fails."""
        return all(hits.mean() >= FIDELITY for hits in self._strata(record, split) if len(hits))

    def _strata(self, record: Record, split: str) -> list[np.ndarray]:
        """The hits of the clean stratum, and then of each variable's effective and inert tuples."""
        assert record.answers is not None
        task = self.task
        tuples = self.tuples
        table = task.hypotheses[record.cell.hypothesis]
        solved = self.clean == table[task.strides @ task.values]
        strata = [solved[tuples.base[tuples.split == split]]]
        for v in range(len(task.sizes)):
            target, effective = _targets(task, tuples, record.cell.hypothesis, split, v)
            predicted = table[swapped(record.states, task.strides, v, *tuples.pairs(split, v))]
            hits = (record.answers[tuples.where(split, v)] == target) & (predicted == target)
            strata += [hits[effective], hits[~effective]]
        return strata


def derangements(n: int, seed: int) -> list[Ints]:
    """The permutations of `permuted_answer`: all different, and each moving all `n` answers."""
    random = np.random.default_rng([seed, 2])
    chosen: dict[bytes, Ints] = {}
    while len(chosen) < n_derangements(n):
        drawn = random.permutation(n)
        if (drawn != np.arange(n)).all():
            chosen[drawn.tobytes()] = drawn
    return list(chosen.values())


def _targets(
    task: Task, tuples: Tuples, hypothesis: str, split: str, v: int
) -> tuple[Ints, np.ndarray]:
    """The answers that the true values call for, and whether the swap changes them."""
    base, source = tuples.pairs(split, v)
    table = task.hypotheses[hypothesis]
    target = table[swapped(task.values, task.strides, v, base, source)]
    return target, target != table[task.strides @ task.values[:, base]]
