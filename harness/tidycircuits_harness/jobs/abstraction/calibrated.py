"""The calibrated criterion's site search, its choice of one claim, and its permutations."""

from collections.abc import Sequence

import numpy as np

from tidycircuits_harness.jobs.abstraction.network import Group, Groups, with_site
from tidycircuits_harness.jobs.abstraction.records import Record, Subject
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
    subject: Subject, hypothesis: str, budget: int, permutation: Ints | None = None
) -> Groups:
    """For each variable in turn, the free sites whose patch best gives the hypothesis's answer."""
    found: list[Group] = []
    for v in subject.variables:
        target, effective = _targets(subject, hypothesis, "val", v)
        wanted = target if permutation is None else permutation[target]
        strata = [stratum for stratum in (effective, ~effective) if stratum.any()]
        free = [site for site in subject.sites if not any(site in group for group in found)]
        beam: list[Group] = [()]
        for _ in range(budget):
            groups = sorted({with_site(g, site) for g in beam for site in free if site not in g})
            right = subject.patches.answers("val", v, groups) == wanted
            score = np.sum([right[:, stratum].mean(1) for stratum in strata], 0).round(9)
            beam = [groups[i] for i in np.argsort(-score, kind="stable")[:_BEAM]]
        found.append(beam[0])
    return tuple(found)


def choose_claim(subject: Subject, records: Sequence[Record], n_train: int) -> Record | None:
    """The shortest record that is faithful on validation; of equals, that with fewest misses."""

    def rank(record: Record) -> tuple[float, int, str]:
        task, (_, hyper, budget) = subject.task, record.cell
        readouts = zip(record.readouts, task.sizes, strict=True)
        bits = structural_bits(
            hyper,
            budget,
            sum(n_parameters(hyper, fit.in_dim, size, fit.nnz) for fit, size in readouts),
            n_hypotheses=len(task.hypotheses),
            n_variables=len(task.sizes),
            n_sites=len(subject.sites),
            n_train=n_train,
        )
        _, *patched = _strata(subject, record, "val")
        return bits, sum(int((~hits).sum()) for hits in patched), record.id

    return min((r for r in records if reaches_fidelity(subject, r, "val")), key=rank, default=None)


def reaches_fidelity(subject: Subject, record: Record, split: str) -> bool:
    """Whether every stratum's hit rate is high enough. No bound passes where the rate fails."""
    return all(hits.mean() >= FIDELITY for hits in _strata(subject, record, split) if len(hits))


def derangements(n: int, seed: int) -> list[Ints]:
    """The permutations of `permuted_answer`: all different, and each moving all `n` answers."""
    random = np.random.default_rng([seed, 2])
    found: dict[bytes, Ints] = {}
    while len(found) < n_derangements(n):
        if ((drawn := random.permutation(n)) != np.arange(n)).all():
            found[drawn.tobytes()] = drawn
    return list(found.values())


def _targets(subject: Subject, hypothesis: str, split: str, v: int) -> tuple[Ints, np.ndarray]:
    """The answers that the true values call for, and whether the swap changes them."""
    task, (base, source) = subject.task, subject.tuples.pairs(split, v)
    table = task.hypotheses[hypothesis]
    target = table[swapped(task.values, task.strides, v, base, source)]
    return target, target != table[task.strides @ task.values[:, base]]


def _strata(subject: Subject, record: Record, split: str) -> list[np.ndarray]:
    """The hits of the clean stratum, and then of each variable's effective and inert tuples."""
    assert record.answers is not None
    task, tuples, table = subject.task, subject.tuples, subject.task.hypotheses[record.cell[0]]
    solved = subject.network.answers == table[task.strides @ task.values]
    strata = [solved[tuples.base[tuples.split == split]]]
    for v in subject.variables:
        target, effective = _targets(subject, record.cell.hypothesis, split, v)
        predicted = table[swapped(record.states, task.strides, v, *tuples.pairs(split, v))]
        hits = (record.answers[tuples.where(split, v)] == target) & (predicted == target)
        strata += [hits[effective], hits[~effective]]
    return strata
