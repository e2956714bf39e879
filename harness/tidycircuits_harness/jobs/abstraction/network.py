"""What a search needs of a network: its residual vectors, and its answers under hard patches."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from tidycircuits_harness.jobs.abstraction.tuples import Tuples
from tidycircuits_schemas.kinds.abstractions import Ints

Site = tuple[int, int]  # layer and token; layer 0 is the embedding
Group = tuple[Site, ...]  # sorted
Groups = tuple[Group, ...]  # one per variable


class Vectors(Protocol):
    @property
    def clean(self) -> Tensor:
        """[prompts, layers + 1, tokens, d]; trailing zero coordinates may be left out."""

    @property
    def width(self) -> int:
        """d, with them."""


class Network(Vectors, Protocol):
    answers: Ints  # [prompts], without a patch

    def patched(self, groups: Sequence[Group], base: Ints, source: Ints) -> Ints:
        """[groups, pairs]: the answer to `base` when a group's sites carry `source`'s vectors."""


class Patches:
    """A network's answers on the tuples. They depend on sites alone, so grid cells share them."""

    def __init__(self, network: Network, tuples: Tuples) -> None:
        self.network = network
        self.tuples = tuples
        self._known: dict[tuple[str, int], dict[Group, Ints]] = {}

    def answers(self, split: str, v: int, groups: Sequence[Group]) -> Ints:
        """[groups, tuples], for the tuples of a split that swap variable `v`."""
        known = self._known.setdefault((split, v), {})
        new = sorted(set(groups) - known.keys())
        if new:
            answers = self.network.patched(new, *self.tuples.pairs(split, v))
            known.update(zip(new, answers.astype(np.int32), strict=True))
        return np.array([known[group] for group in groups])


def all_sites(network: Vectors, first_layer: int) -> list[Site]:
    n_layers, n_tokens = network.clean.shape[1:3]
    return [(layer, token) for layer in range(first_layer, n_layers) for token in range(n_tokens)]


def embeddings_of(group: Group) -> Group:
    return tuple(sorted({(0, token) for _, token in group}))


def with_site(group: Group, site: Site) -> Group:
    return tuple(sorted((*group, site)))
