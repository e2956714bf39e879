"""Edge attribution patching, with and without integrated gradients, and selection by size."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from tidycircuits_harness.discovery.search import UNWATCHED, Watcher
from tidycircuits_harness.engine.answers import Answers
from tidycircuits_harness.engine.batch import Batch, with_parts
from tidycircuits_harness.engine.gradients import Linearised
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.objectives import OBJECTIVES, ObjectiveName
from tidycircuits_schemas.graph import Graph, Mask, prune_dead_ends
from tidycircuits_schemas.greedy import greedy_edges

Scores = NDArray[np.float64]
Integration = Literal["masks", "inputs", "inputs-mib"]
Selection = Literal["magnitude", "signed", "greedy"]
PromptWatcher = Callable[[NDArray[np.float32]], None]  # takes scores [prompts, edges]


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
    on_prompts: PromptWatcher | None = None,
) -> Scores:
    """How much keeping each edge raises the mean difference, or lowers KL, to first order.

    Without `integrate` this is EAP: the gradient at the model. `masks` averages the gradient in
    each edge's weight while all weights go from 0 to 1 (steps + 1 points, as in auto-circuit).
    `inputs` multiplies each source's clean minus corrupt output by the gradient, averaged while
    the embedding goes from 1 / steps of the way to clean to all of it, as in Hanna et al. (2024).
    `inputs-mib` is MIB's EAP-IG-inputs, whose points lie one step nearer the corrupt embedding.

    `on_prompts` is given each batch's scores prompt by prompt, of which the result is the mean.
    """
    graph = model.graph
    full = torch.tensor(graph.full()).to(model.embed)
    levels = _levels(integrate, steps)
    total = torch.zeros_like(full, dtype=torch.float64)
    n_prompts = 0
    for batch, part in with_parts(batches):
        circuit = Linearised(model, batch, full, n_directions=1)
        uphill = OBJECTIVES[objective].uphill(model, batch.model_final, answers[part], wrong[part])
        changes = circuit.changes
        by_prompt = full.new_zeros(batch.n_prompts if on_prompts else 0, *full.shape)
        if integrate == "inputs-mib":  # no level is the model itself
            for span in circuit.whole_spans():
                circuit.advance(span, record=False)
        for i, level in enumerate(levels):
            if integrate == "masks":
                circuit.weights = full * level
            elif level < 1:
                if changes is circuit.changes:  # those of the model itself serve all levels
                    changes = changes.clone()
                circuit.changes[0] = changes[0] * level
            circuit.forward_and_back(uphill)
            if on_prompts:
                by_prompt[..., :-1] += circuit.edge_gradients_by_prompt(changes)
            else:
                total[:, :-1] += circuit.edge_gradients(changes)
            done = n_prompts + batch.n_prompts * (i + 1) / len(levels)
            watcher.on_progress(done / len(answers))
        if on_prompts:
            total += by_prompt.sum(0)
            on_prompts((by_prompt / len(levels)).float().cpu().numpy()[:, graph.full()])
        n_prompts += batch.n_prompts
    return (total * full / (n_prompts * len(levels))).cpu().numpy()


def _levels(integrate: Integration | None, steps: int) -> list[float]:
    """Where gradients are taken, from the model at 1 down towards the corrupt pass at 0."""
    if integrate is None:
        return [1.0]
    points = {"masks": range(steps + 1), "inputs": range(1, steps + 1), "inputs-mib": range(steps)}
    return [step / steps for step in reversed(points[integrate])]


def select(graph: Graph, scores: Scores, size: int, selection: Selection) -> Mask:
    """The `size` best edges, less their dead ends. Of tied edges, the earlier destination wins."""
    full = graph.full()
    values = scores[full]
    rows, sources = np.nonzero(full)
    if selection == "greedy":
        best = greedy_edges(sources, rows // graph.ports, values, graph.index["logits"], size)
    else:
        merits = np.abs(values) if selection == "magnitude" else values
        best = np.argsort(-merits, kind="stable")[:size]
    keep = np.zeros_like(full)
    keep[rows[best], sources[best]] = True
    return prune_dead_ends(keep)
