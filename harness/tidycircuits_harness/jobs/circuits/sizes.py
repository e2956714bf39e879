"""Choosing the smallest size at which circuits are faithful on validation prompts.

The first round tries the powers of two. Each later one tries sizes between the smallest that has
reached the faithfulness and the one before, so a size that reaches it only between two others that
do not is missed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tidycircuits_harness.jobs.circuits.derived import CircuitFamily, cuts
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import empty_circuit
from tidycircuits_harness.jobs.circuits.sweep import Choice, are_stored
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.disk import DiskStore

_PARTS = 8  # into which a round cuts the gap that is left
PRECISION = 0.02  # the sweep ends when that gap is at most this share of the size
PRECISION_OF_FOLDS = 1 / _PARTS  # their few validation prompts cannot tell closer sizes apart
_ROUNDING = 1e-5  # what float32 leaves of a difference that should be 0


@dataclass(frozen=True)
class Ranking:
    """One cell's scores, and its validation prompts."""

    scored: Row  # with the `selection` that cuts circuits from it
    whole: Evaluation  # of the model

    @property
    def empty(self) -> Evaluation:
        return replace(self.whole, circuits=(empty_circuit(self.whole.source),))

    def cuts(self, sizes: Sequence[int]) -> CircuitFamily:
        return cuts("sweep", self.whole.source.graph, self.scored, sizes)

    def trial(self, sizes: Sequence[int]) -> Evaluation:
        return replace(self.whole, circuits=self.cuts(sizes).circuits, means_only=True)


class SizeSweep:
    """Each of the `pools` must reach the faithfulness, in the mean over its rankings."""

    def __init__(
        self,
        at_least: float,
        metric: str,
        pools: Sequence[Sequence[Ranking]],
        store: DiskStore,
        precision: float,
    ) -> None:
        self._at_least = at_least
        self._metric = metric
        self._pools = pools
        self._precision = precision
        self._store = store
        self._rankings = [ranking for pool in pools for ranking in pool]
        self._source = self._rankings[0].whole.source
        self._rounds: list[list[int]] = []  # the sizes to try so far
        rule = (
            f"the smallest size with a faithfulness of at least {at_least} in {metric} on the "
            "validation prompts of every condition"
        )
        self.choice = Choice("size", self._search(), rule)

    def families(self) -> list[CircuitFamily]:
        return [ranking.cuts(sizes) for ranking in self._rankings for sizes in self._rounds]

    def evaluations(self) -> list[Evaluation]:
        """Those on one set of prompts are neighbours, and share its preparation."""
        evaluations = []
        for ranking in self._rankings:
            evaluations += [ranking.whole, ranking.empty, *map(ranking.trial, self._rounds)]
        return evaluations

    def _search(self) -> int | None:
        """The size, or None while a round is not done."""
        n_edges = self._source.graph.n_edges()
        too_small, enough = 0, n_edges  # no edges score 0, and all score 1
        sizes = [2**power for power in range((n_edges - 1).bit_length())]
        while sizes:
            self._rounds.append(sizes)
            if not are_stored(self.evaluations(), self._store):
                return None
            reached = np.array([self._faithfulness(pool, sizes) for pool in self._judged()])
            for size, least in zip(sizes, reached.min(0), strict=True):
                if least >= self._at_least:
                    enough = size
                    break
                too_small = size
            sizes = _sizes_between(too_small, enough, self._precision)
        if enough == n_edges:
            raise self._out_of_reach(too_small)
        return enough

    def _judged(self) -> Sequence[Sequence[Ranking]]:
        """A checkpoint that cannot do the task has no say in the size, unless none can."""
        if not self._source.checkpoints:
            return self._pools

        def is_able(pool: Sequence[Ranking]) -> bool:
            accuracies = [ranking.whole.result(self._store, "accuracy") for ranking in pool]
            return bool(np.mean(accuracies) >= pool[0].whole.needed_accuracy)

        return list(filter(is_able, self._pools)) or self._pools

    def _faithfulness(self, pool: Sequence[Ranking], sizes: list[int]) -> NDArray[np.float64]:
        metric = self._metric
        (whole,) = self._means([ranking.whole for ranking in pool])
        (empty,) = self._means([ranking.empty for ranking in pool])
        if METRIC_NAMED[metric].sign * (whole - empty) <= _ROUNDING:
            test = pool[0].whole.test
            draw = f", draw {test.draw}" if len(pool) == 1 else ""
            raise InputError(
                f"faithfulness is undefined on the validation prompts of condition "
                f"{test.condition}{draw}: the {metric} of {self._source.label} is {whole:.3g}, "
                f"which is no better than the empty circuit's {empty:.3g}. Give a size, or another "
                "metric"
            )
        of_sizes = self._means([ranking.trial(sizes) for ranking in pool])
        return np.asarray((of_sizes - empty) / (whole - empty))

    def _means(self, evaluations: Sequence[Evaluation]) -> NDArray[np.float64]:
        """For each place in their families, the mean over the evaluations."""
        results = [evaluation.results(self._store, self._metric) for evaluation in evaluations]
        return np.asarray(np.mean(results, axis=0))

    def _out_of_reach(self, size: int) -> InputError:
        worst = min(self._judged(), key=lambda pool: self._faithfulness(pool, [size])[0])
        return InputError(
            f"for {self._source.label}, no size short of all {self._source.graph.n_edges()} edges "
            f"gives a faithfulness of {self._at_least} in {self._metric}: with {size} edges, "
            f"condition {worst[0].whole.test.condition} has "
            f"{self._faithfulness(worst, [size])[0]:.6g}. Ask for less, or give a size; the "
            "scores are stored"
        )


def _sizes_between(low: int, high: int, precision: float) -> list[int]:
    """Evenly spaced, or none if the two are close enough."""
    if high - low <= precision * high:
        return []
    return sorted({low + (high - low) * part // _PARTS for part in range(1, _PARTS)} - {low})
