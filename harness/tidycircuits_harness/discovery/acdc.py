"""ACDC (Conmy et al., 2023): drop each edge for good if the loss rises by under a threshold."""

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.discovery.search import UNWATCHED, Checkpoint, Problem, Watcher
from tidycircuits_harness.engine.divergence import Anchor, Divergence
from tidycircuits_harness.engine.objectives import SquaredGap
from tidycircuits_harness.engine.patching import Indices, Run
from tidycircuits_schemas.graph import Graph, Mask, reaches_logits

# An estimate decides an edge only when it is this many standard errors from the threshold.
_CERTAINTY = 6.0
_EDGES_PER_CHECKPOINT = 512


class _Exact:
    """Judges every edge on the whole vocabulary, and leaves the answer on the device."""

    def __init__(self, objective: Divergence | SquaredGap, final: Tensor, threshold: float) -> None:
        self._objective, self._threshold = objective, threshold
        self._loss = objective.loss(final)

    def can_go(self, final: Tensor) -> Tensor:
        loss = self._objective.loss(final)
        drop = loss - self._loss < self._threshold
        self._loss = loss.where(drop, self._loss)
        return drop


class _Screened:
    """Judges clear cases by an estimate, and close ones on the whole vocabulary."""

    def __init__(self, divergence: Divergence, final: Tensor, threshold: float) -> None:
        self._divergence, self._threshold = divergence, threshold
        self._generator = torch.Generator().manual_seed(0)
        self._final, self._drifted = final, False
        self._drop_anchor()

    def can_go(self, final: Tensor) -> bool:
        rise, error = self._anchor.rise(self._final, final).tolist()
        if not abs(rise - self._threshold) > _CERTAINTY * error:  # also when either overflowed
            if self._drifted:
                self._drop_anchor()
                return self.can_go(final)
            rise = float(self._divergence.measure(final)[0] - self._anchor.kl)
        if rise < self._threshold:
            self._final, self._drifted = final, True
        return bool(rise < self._threshold)

    def _drop_anchor(self) -> None:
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
    model, graph = problem.model, problem.model.graph
    start = start or Checkpoint(graph.full(), 0)
    keep = start.keep.copy()
    screen = not model.embed.is_cuda if screen is None else screen
    segments = _segments(graph, order)
    # A trial costs about as much as the layers after its destination.
    fan_in = graph.fan_in.repeat(graph.ports)
    costs = [fan_in[-1] + graph.n_heads - fan_in[edges[0, 0]] for edges in segments]
    work = np.cumsum([0, *(c * len(edges) for c, edges in zip(costs, segments, strict=True))])

    for step, edges in list(enumerate(segments))[start.step :]:
        alive = reaches_logits(keep)[edges[:, 0] // graph.ports]
        keep[tuple(edges[~alive].T)] = False  # a dead destination cannot change KL
        if len(edges := edges[alive]):
            runs = [Run(model, batch, keep) for batch in problem.batches]
            for run in runs:
                run.accept(run.with_clean_input())
            final, objective = torch.cat([run.final for run in runs]), problem.objective
            judge = (
                _Screened(objective, final, threshold)
                if screen and isinstance(objective, Divergence)
                else _Exact(objective, final, threshold)
            )
            drops = []
            for i, (row, src) in enumerate(edges.tolist(), start=1):
                drops.append(_try_without(runs, judge, src, row))
                done = work[step] + (work[step + 1] - work[step]) * i / len(edges)
                watcher.on_progress(done / work[-1])
            keep[tuple(edges.T)] = ~torch.stack(drops).cpu().numpy()
            del runs, run
        watcher.on_checkpoint(Checkpoint(keep.copy(), step + 1))
    return keep


def _try_without(runs: list[Run], judge: _Exact | _Screened, src: int, row: int) -> Tensor:
    trials = [run.without(src, row) for run in runs]
    drop = judge.can_go(torch.cat([trial.final for trial in trials]))
    if drop is not False:
        for run, trial in zip(runs, trials, strict=True):
            run.accept(trial, None if drop is True else drop)
    return torch.as_tensor(drop)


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
