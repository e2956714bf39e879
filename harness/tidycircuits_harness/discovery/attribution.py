"""Edge attribution patching, with and without integrated gradients, and selection by size."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tidycircuits_harness.discovery.search import UNWATCHED, Watcher
from tidycircuits_harness.engine.answers import Answers
from tidycircuits_harness.engine.batch import Batch
from tidycircuits_harness.engine.divergence import Divergence
from tidycircuits_harness.engine.forward import normalise
from tidycircuits_harness.engine.gradients import Linearised
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.objectives import OBJECTIVES, ObjectiveName
from tidycircuits_harness.engine.patching import blocks_of
from tidycircuits_schemas.graph import Graph, Mask, prune_dead_ends

Scores = NDArray[np.float64]
Integration = Literal["masks", "inputs"]
Selection = Literal["magnitude", "signed"]


@torch.no_grad()
def attribute(
    model: Model,
    batches: Iterable[Batch],
    answers: Answers,
    wrong: Answers,
    *,
    objective: ObjectiveName = "logit_diff",
    integrate: Integration | None = None,
    steps: int = 10,
    watcher: Watcher = UNWATCHED,
) -> Scores:
    """How much keeping each edge raises the mean difference, or lowers KL, to first order.

    Without `integrate` this is EAP: the gradient at the model. `masks` averages the gradient in
    each edge's weight while all weights go from 0 to 1 (steps + 1 points, as in auto-circuit).
    `inputs` multiplies each source's clean minus corrupt output by the gradient, averaged while
    the embedding goes from 1 / steps of the way to clean to all of it (EAP-IG-inputs, as in MIB).
    """
    graph = model.graph
    full = torch.tensor(graph.full()).to(model.embed)
    levels = [k / steps for k in range(steps, -(integrate == "masks"), -1)] if integrate else [1.0]
    total, done = torch.zeros_like(full, dtype=torch.float64), 0
    for batch in batches:
        size = len(batch.model_final)
        run = Linearised(model, batch, full, 1)
        spans = [run.span(block, np.ones(full.shape[1], bool)) for block in blocks_of(graph)]
        changes = run.changes
        part = slice(done, done + size)
        uphill = _uphill(objective, model, batch, answers[part], wrong[part])
        for i, level in enumerate(levels):
            if integrate == "masks":
                run.weights = full * level
            elif i:  # the first level is the model itself, whose changes serve all levels
                changes = changes.clone() if i == 1 else changes
                run.changes[0] = changes[0] * level
            tapes = [run.advance(span, record=True) for span in spans]
            run.seed(uphill(run.final())[None])
            while tapes:
                run.pull_back(tapes.pop(), range(1))
            total[:, :-1] += run.grads[0].flatten(1) @ changes.flatten(1).T
            watcher.on_progress((done + size * (i + 1) / len(levels)) / len(answers))
        done += size
    return (total * full / (done * len(levels))).cpu().numpy()


def _uphill(
    objective: ObjectiveName, model: Model, batch: Batch, answers: Answers, wrong: Answers
) -> Callable[[Tensor], Tensor]:
    """From a batch's final stream to the gradient of what a good edge raises."""
    if (make := OBJECTIVES[objective].difference) is None:
        divergence = Divergence(model, batch.model_final)
        return lambda final: -divergence.slope(final)
    difference = make(model, answers, wrong)
    return lambda final: difference.slope(normalise(model, final))


def select(graph: Graph, scores: Scores, size: int, selection: Selection) -> Mask:
    """The `size` best edges, less their dead ends. Of tied edges, the earlier destination wins."""
    full = graph.full()
    values = np.abs(scores[full]) if selection == "magnitude" else scores[full]
    keep = np.zeros_like(full)
    keep[tuple(np.argwhere(full)[np.argsort(-values, kind="stable")[:size]].T)] = True
    return prune_dead_ends(keep)
