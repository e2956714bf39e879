"""What finding and evaluating a circuit costs, from the model's shape."""

from typing import Any

from tidycircuits_harness.discovery.fast import sketches_for
from tidycircuits_harness.engine.batch import patched_length
from tidycircuits_harness.jobs.work import Cost
from tidycircuits_harness.models.loading import ModelSource


class Sizes:
    """Operations and bytes. The factors are fitted to runs of Pythia-70m and 160m on a CPU."""

    def __init__(self, source: ModelSource, prompts: Any, chunk: int | None) -> None:
        clean, corrupt = prompts["clean"].to_pylist(), prompts["corrupt"].to_pylist()
        self._graph, d = source.graph, source.config.hidden_size
        patched, longest = patched_length(clean, corrupt), max(map(len, clean))
        per_position = 2 * len(clean) * self._graph.n_layers * d * (4 * d + 2 * source.d_mlp)
        self._pass = per_position * patched
        self._whole_pass = per_position * longest
        self._prepare = per_position * (longest + patched)
        self._unembed = 2 * len(clean) * d * source.config.vocab_size
        self._flip = 2 * len(clean) * patched * d * d / self._graph.n_heads
        vector = 4 * len(clean) * d
        self._weights, self._n_prompts = source.weight_bytes, len(clean)
        self._batches = vector * self._graph.n_layers * (2 * longest + 6 * patched)
        self._logits = 12 * len(clean) * source.config.vocab_size
        self.prepared_bytes = self._batches + self._logits / 3
        self._state = vector * patched * len(self._graph.nodes) * (1 + self._graph.ports) / 2
        self._working = min(4 * self._state * min(1, (chunk or len(clean)) / len(clean)), 2 << 30)

    def search(self, method: str, settings: dict[str, Any]) -> Cost:
        n_edges = self._graph.n_edges()
        if method == "select":  # it follows the scoring, and shares its preparation
            return Cost(self._pass + self._unembed, self._peak(self._batches + self._logits))
        if method == "acdc":
            flops, states = n_edges * 0.2 * self._pass, 3
            if settings.get("objective") == "prob_diff":  # no estimate spares it the vocabulary
                flops += n_edges * self._unembed
        elif method == "acdc-fast":
            flops, states = (
                8 * self._graph.n_layers * self._pass + 12 * n_edges * self._flip,
                3 + sketches_for(settings["prompts"]),
            )
        elif method == "auto-circuit":
            flops, states = n_edges * (3 * self._pass + 10 * self._unembed), 8
        else:
            flops, states = 3 * settings.get("steps", 1) * self._pass, 0
        held = self._batches + self._logits + states * self._state
        return Cost(
            self._prepare + flops, self._peak(held), prompts=self._n_prompts, chunked=not states
        )

    def evaluation(self, n_circuits: int, ablation: str) -> Cost:
        """About five evaluations share a preparation."""
        run = self._pass if ablation == "resample" else 1.5 * self._whole_pass
        return Cost(self._prepare / 5 + n_circuits * (run + 2 * self._unembed), self._peak(0))

    def _peak(self, held: float) -> float:
        return self._weights + held + self._working / 2
