"""The calibrated criterion's search for each variable's sites, whole or as subspaces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.jobs.abstraction.calibrated import answers_if_read, targets
from tidycircuits_harness.jobs.abstraction.network import (
    Group,
    Groups,
    Site,
    embeddings_of,
    with_site,
)
from tidycircuits_harness.jobs.abstraction.records import ProbedNetwork
from tidycircuits_schemas.kinds.abstractions import Ints, is_input_copy

_BEAM = 4


class Placement(NamedTuple):
    groups: Groups
    frames: tuple[Tensor, ...]


class SiteSearch:
    """For each variable in turn, the sites whose patch best gives the hypothesis's answers.

    A null may use any site. A candidate `avoids_copies`, since a claim must not rest on them.
    """

    def __init__(
        self,
        probed: ProbedNetwork,
        hypothesis: str,
        permutation: Ints | None = None,
        *,
        avoids_copies: bool = False,
    ) -> None:
        self._probed = probed
        self._hypothesis = hypothesis
        self._moved = np.arange(len(probed.task.answers)) if permutation is None else permutation
        self._avoids_copies = avoids_copies

    def best(self, budget: int) -> Placement:
        found = Placement((), ())
        for v in self._probed.variables:
            used = set() if self._probed.subspaces else set(sum(found.groups, ()))
            free = [site for site in self._probed.sites if site not in used]
            beam: list[Group] = [()]
            for _ in range(budget):
                groups = sorted(
                    {with_site(g, site) for g in beam for site in free if site not in g}
                )
                frames = self._frames(v, groups, found)
                order = self._best_first(v, groups, frames)
                beam = [groups[i] for i in order[:_BEAM]]
            found = _with(found, beam[0], None if frames is None else frames[order[0]])
        return found

    def at(self, groups: Groups) -> Placement:
        """Declared sites, with their subspaces if they have any."""
        found = Placement((), ())
        for v, group in enumerate(groups):
            frames = self._frames(v, [group], found)
            found = _with(found, group, None if frames is None else frames[0])
        return found

    def _frames(self, v: int, groups: Sequence[Group], found: Placement) -> Tensor | None:
        subspaces = self._probed.subspaces
        if subspaces is None:
            return None
        taken: dict[Site, Tensor] = {}
        for group, frames in zip(found.groups, found.frames, strict=True):
            for site, frame in zip(group, frames, strict=True):
                taken[site] = torch.cat([taken.get(site, frame[:, :0]), frame], 1)
        answers = self._moved[self._probed.task.hypotheses[self._hypothesis]]
        return subspaces.learn(v, groups, answers, taken)

    def _best_first(self, v: int, groups: Sequence[Group], frames: Tensor | None) -> Ints:
        """By the hit rates on validation of the effective and the inert tuples, added up."""
        probed = self._probed
        if probed.subspaces and frames is not None:
            patch, pairs = probed.subspaces.network.patched_within, probed.tuples.pairs("val", v)
            answers = np.array([patch(*one, *pairs) for one in zip(groups, frames, strict=True)])
        else:
            answers = probed.patches.answers("val", v, groups)
        target, effective = targets(probed.task, probed.tuples, self._hypothesis, "val", v)
        right = answers == self._moved[target]
        strata = [stratum for stratum in (effective, ~effective) if stratum.any()]
        score = np.sum([right[:, stratum].mean(1) for stratum in strata], 0).round(9)
        if self._avoids_copies and effective.any():
            are_copies = np.array([probed.sites[-1] in group for group in groups])  # the output
            are_copies |= self._are_input_copies(v, groups, target, effective)
            return np.lexsort([-score, are_copies])
        return np.argsort(-score, kind="stable")

    def _are_input_copies(
        self, v: int, groups: Sequence[Group], target: Ints, effective: np.ndarray
    ) -> list[bool]:
        probed = self._probed
        embeddings = [embeddings_of(group) for group in groups]
        swapping = probed.patches.answers("val", v, embeddings)
        readouts = probed.readouts.fit("default_dense", [(v, group) for group in embeddings])
        pairs = probed.tuples.pairs("val", v)
        reading = [
            answers_if_read(probed.task, self._hypothesis, v, readout.states, *pairs)
            for readout in readouts
        ]
        return [
            is_input_copy(target[effective], swap[effective], read[effective])
            for swap, read in zip(swapping, reading, strict=True)
        ]


def _with(found: Placement, group: Group, frames: Tensor | None) -> Placement:
    return Placement((*found.groups, group), found.frames + (() if frames is None else (frames,)))
