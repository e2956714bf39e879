"""Noticing that two of a study's models are one, as when a training run saved a step twice."""

import hashlib
from collections.abc import Iterable, Iterator

import torch

from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.models.sources import ModelSource

_WARNING = (
    "Warning: {} and {} have identical weights, so any difference between their circuits is noise, "
    "and their agreement shows nothing; check their folders or revisions"
)


def same_revisions(sources: Iterable[ModelSource]) -> Iterator[str]:
    """Warnings that need no weights to be loaded."""
    first: dict[str, str] = {}
    for source in sources:
        if first.setdefault(source.revision, source.label) != source.label:
            yield _WARNING.format(first[source.revision], source.label)


class SeenWeights:
    """For the rest: other commits, files or configurations may hold the same numbers."""

    def __init__(self) -> None:
        self._first: dict[str, ModelSource] = {}
        self._labels: set[str] = set()

    def warning(self, source: ModelSource, model: Model) -> str | None:
        if source.label in self._labels:
            return None
        self._labels.add(source.label)
        first = self._first.setdefault(_fingerprint(model), source)
        if first.revision == source.revision:
            return None
        return _WARNING.format(first.label, source.label)


def _fingerprint(model: Model) -> str:
    """Of a weighted sum of each row, so that little has to leave the device."""
    total = hashlib.sha256()
    for part in (model, *model.layers):
        for tensor in filter(torch.is_tensor, vars(part).values()):
            ramp = torch.linspace(1, 2, tensor.shape[-1]).to(tensor)
            total.update((tensor @ ramp).cpu().numpy().tobytes())
    return total.hexdigest()
