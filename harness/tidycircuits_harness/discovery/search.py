"""What the searches share: their seeded order, their resumable state and their reporting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tidycircuits_harness.engine.ablation import final_stream
from tidycircuits_harness.engine.batch import Batch
from tidycircuits_harness.engine.divergence import Divergence, divergence_from
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.objectives import Difference, SquaredGap
from tidycircuits_harness.engine.patching import Indices
from tidycircuits_schemas.graph import Graph, Mask


@dataclass(frozen=True)
class Checkpoint:
    """A search resumed from here makes the decisions that it would have made without a stop."""

    state: NDArray[Any]  # the edges still kept, or the numbers that are being learned
    step: int


@dataclass(frozen=True)
class Watcher:
    """Whom a search tells of its progress, from 0 to 1, and of each checkpoint."""

    on_progress: Callable[[float], None] = lambda fraction: None
    on_checkpoint: Callable[[Checkpoint], None] = lambda checkpoint: None


UNWATCHED = Watcher()


class Problem:
    """A model with its discovery prompts, prepared once for any number of searches.

    The objective is KL or, given a `difference`, its squared gap from the model's.
    """

    def __init__(
        self, model: Model, batches: Sequence[Batch], difference: Difference | None = None
    ) -> None:
        self.model = model
        self.batches = batches
        final = torch.cat([batch.model_final for batch in batches])
        self.divergence = divergence_from(model, final)
        self.objective: Divergence | SquaredGap = self.divergence
        if difference is not None:
            self.objective = SquaredGap(model, final, difference)
        self.sizes = [batch.n_prompts for batch in batches]

    def kl(self, keep: Mask) -> float:
        """The exact mean KL(model || circuit)."""
        return float(self.divergence.loss(self._final(keep)))

    def loss(self, keep: Mask) -> float:
        """The exact value of the objective."""
        return float(self.objective.loss(self._final(keep)))

    def losses(self, keep: Mask) -> NDArray[np.float64]:
        """The same for each prompt."""
        return self.objective.losses(self._final(keep)).cpu().numpy()

    def _final(self, keep: Mask) -> torch.Tensor:
        return torch.cat([final_stream(self.model, batch, keep) for batch in self.batches])


def edge_order(graph: Graph, seed: int) -> Indices:
    """Places (row, src) in a mask: last destinations first, shuffled within each depth."""
    # NumPy guarantees the stream of RandomState, and not that of default_rng, across versions.
    edges = np.random.RandomState(seed).permutation(np.argwhere(graph.full()))
    return edges[np.argsort(-graph.fan_in[edges[:, 0] // graph.ports], kind="stable")]
