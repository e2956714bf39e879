"""ACDC (Conmy et al., 2023): drop each edge for good if the loss rises by under a threshold."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.discovery.search import UNWATCHED, Checkpoint, Problem, Watcher
from tidycircuits_harness.engine.divergence import Anchor, Divergence
from tidycircuits_harness.engine.objectives import SquaredGap
from tidycircuits_harness.engine.patching import CircuitPass, Indices
from tidycircuits_schemas.graph import Graph, Mask, reaches_logits

# An estimate decides an edge only when it is this many standard errors from the threshold.
_CERTAINTY = 6.0
_EDGES_PER_CHECKPOINT = 512


class _Exact:
    """Judges every edge on the whole vocabulary, and leaves the answer on the device."""

    def __init__(self, objective: Divergence | SquaredGap, final: Tensor, threshold: float) -> None:
        self._objective = objective
        self._threshold = threshold
        self._loss = objective.loss(final)

    def can_go(self, final: Tensor) -> Tensor:
        loss = self._objective.loss(final)
        drop = loss - self._loss < self._threshold
        self._loss = loss.where(drop, self._loss)
        return drop


class _Screened:
    """Judges clear cases by an estimate, and close ones on the whole vocabulary."""

    def __init__(self, divergence: Divergence, final: Tensor, threshold: float) -> None:
        self._divergence = divergence
        self._threshold = threshold
        self._generator = torch.Generator().manual_seed(0)
        self._final = final
        self._drifted = False  # whether an edge has gone since the anchor was set
        self._anchor_here()

    def can_go(self, final: Tensor) -> bool:
        rise, error = self._anchor.rise(self._final, final).tolist()
        if not abs(rise - self._threshold) > _CERTAINTY * error:  # also when either overflowed
            if self._drifted:
                self._anchor_here()
                return self.can_go(final)
            rise = float(self._divergence.measure(final)[0] - self._anchor.kl)
        if rise < self._threshold:
            self._final = final
            self._drifted = True
        return bool(rise < self._threshold)

    def _anchor_here(self) -> None:
        self._anchor = Anchor(self._divergence, self._final, self._generator)
        self._drifted = False


@torch.no_grad()
def acdc(
    problem: Problem,
    *,
    threshold: float,
    order: Indices,
    screen: bool | None = None,
    start: Checkpoint | None = None,
    watcher: Watcher = UNWATCHED,
) -> Mask:
    """The circuit left after visiting the (row, src) places of `order`, last destinations first.

    `screen` spares most trials the unembedding, which is most of their cost on a CPU. A GPU does
    better without it, because it then never waits for the host between edges.
    """
    graph = problem.model.graph
    start = start or Checkpoint(graph.full(), 0)
    keep = start.state.copy()
    if screen is None:
        screen = not problem.model.embed.is_cuda
    segments = _segments(graph, order)
    work = _work_before(graph, segments)

    for step in range(start.step, len(segments)):
        edges = segments[step]
        alive = reaches_logits(keep)[edges[:, 0] // graph.ports]
        keep[tuple(edges[~alive].T)] = False  # a dead destination cannot change KL
        edges = edges[alive]
        if len(edges):
            drops = []
            for drop in _decisions(problem, keep, edges, threshold, screen):
                drops.append(drop)
                done = work[step] + (work[step + 1] - work[step]) * len(drops) / len(edges)
                watcher.on_progress(done / work[-1])
            keep[tuple(edges.T)] = ~torch.stack(drops).cpu().numpy()
        watcher.on_checkpoint(Checkpoint(keep.copy(), step + 1))
    return keep


def _decisions(
    problem: Problem, keep: Mask, edges: Indices, threshold: float, screen: bool
) -> Iterator[Tensor]:
    """Whether each edge of a segment goes, given the decisions before it."""
    passes = [CircuitPass(problem.model, batch, keep) for batch in problem.batches]
    for circuit in passes:
        circuit.accept(circuit.with_clean_input())
    final = torch.cat([circuit.final for circuit in passes])
    judge: _Exact | _Screened
    if screen and isinstance(problem.objective, Divergence):
        judge = _Screened(problem.objective, final, threshold)
    else:
        judge = _Exact(problem.objective, final, threshold)
    for row, src in edges.tolist():
        yield _try_without(passes, judge, src, row)


def _try_without(
    passes: list[CircuitPass], judge: _Exact | _Screened, src: int, row: int
) -> Tensor:
    trials = [circuit.without(src, row) for circuit in passes]
    drop = judge.can_go(torch.cat([trial.final for trial in trials]))
    for circuit, trial in zip(passes, trials, strict=True):
        if isinstance(drop, Tensor):  # the host does not wait to learn it
            circuit.accept(trial, gate=drop)
        elif drop:
            circuit.accept(trial)
    return torch.as_tensor(drop)


def _work_before(graph: Graph, segments: list[Indices]) -> Indices:
    """The work before each segment, and then all of it, in arbitrary units."""
    fan_in = graph.fan_in.repeat(graph.ports)
    work = [0]
    for edges in segments:
        # A trial costs about as much as the nodes from its destination's layer on.
        nodes_after = fan_in[-1] + graph.n_heads - fan_in[edges[0, 0]]
        work.append(nodes_after * len(edges))
    return np.cumsum(work)


def _segments(graph: Graph, order: Indices) -> list[Indices]:
    """Stretches of edges of one depth. Within one, no decision changes the route of a trial."""
    depths = graph.fan_in[order[:, 0] // graph.ports]
    if (np.diff(depths) > 0).any():
        raise ValueError("ACDC must visit later destinations before earlier ones")
    return [
        stage[i : i + _EDGES_PER_CHECKPOINT]
        for stage in np.split(order, np.flatnonzero(np.diff(depths)) + 1)
        for i in range(0, len(stage), _EDGES_PER_CHECKPOINT)
    ]
