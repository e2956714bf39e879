"""A rough forecast of a plan's time and memory, from the model's shape and the device's speed."""

import time
from collections import defaultdict
from typing import Any

import torch

from tidycircuits_harness.discovery.fast import sketches_for
from tidycircuits_harness.engine.batch import patched_length
from tidycircuits_harness.models import ModelSource
from tidycircuits_harness.plan import Plan, Search

_BASE_BYTES = 0.7e9  # Python with torch and transformers


def forecast(plan: Plan, device: torch.device, chunk: int | None) -> list[dict[str, Any]]:
    speed, rows = _flops_per_second(device), []
    for model, source in plan.models.items():
        costs: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for search in plan.missing_searches(model):
            prompts = plan.prompts.sets[search.train][: search.recipe.settings["prompts"]]
            name = "select" if search.scored else search.circuit["method"]
            costs[name].append(_Sizes(source, prompts, chunk).search(search))
        for test, circuits in plan.missing_evaluations(model).items():
            sizes = _Sizes(source, plan.prompts.sets[test], chunk)
            costs["evaluate"] += [sizes.evaluation(len(circuits))] * len(circuits)
        rows += [
            {
                "model": model,
                "job": name,
                "jobs": len(jobs),
                "edges": source.graph.n_edges(),
                "memory_gb": round((_BASE_BYTES + max(size for _, size in jobs)) / 1e9, 1),
                "minutes": round(sum(flops for flops, _ in jobs) / speed / 60, 1),
            }
            for name, jobs in costs.items()
        ]
    return rows


class _Sizes:
    """Operations and bytes. The factors are fitted to runs of Pythia-70m and 160m on a CPU."""

    def __init__(self, source: ModelSource, prompts: Any, chunk: int | None) -> None:
        clean, corrupt = prompts["clean"].to_pylist(), prompts["corrupt"].to_pylist()
        self._graph, d = source.graph, source.config.hidden_size
        patched, longest = patched_length(clean, corrupt), max(map(len, clean))
        per_position = 2 * len(clean) * self._graph.n_layers * d * (4 * d + 2 * source.d_mlp)
        self._pass = per_position * patched
        self._prepare = per_position * (longest + patched)
        self._unembed = 2 * len(clean) * d * source.config.vocab_size
        self._flip = 2 * len(clean) * patched * d * d / self._graph.n_heads
        vector = 4 * len(clean) * d
        self._weights = 4 * source.n_parameters
        self._batches = vector * self._graph.n_layers * (2 * longest + 6 * patched)
        self._logits = 12 * len(clean) * source.config.vocab_size
        self._state = vector * patched * len(self._graph.nodes)
        self._working = min(4 * self._state * min(1, (chunk or len(clean)) / len(clean)), 2 << 30)

    def search(self, search: Search) -> tuple[float, float]:
        method, n_edges = search.circuit["method"], self._graph.n_edges()
        if search.scored:
            flops, states = self._pass + self._unembed, 0
        elif method == "acdc":
            flops, states = n_edges * 0.2 * self._pass, 3
        elif method == "acdc-fast":
            flops, states = (
                8 * self._graph.n_layers * self._pass + 12 * n_edges * self._flip,
                3 + sketches_for(search.recipe.settings["prompts"]),
            )
        elif method == "auto-circuit":
            flops, states = n_edges * (3 * self._pass + 10 * self._unembed), 8
        else:
            flops, states = 3 * search.recipe.settings.get("steps", 1) * self._pass, 0
        held = self._batches + self._logits + states * self._state
        return self._prepare + flops, self._peak(held)

    def evaluation(self, sharing: int) -> tuple[float, float]:
        return self._prepare / sharing + self._pass + 2 * self._unembed, self._peak(0)

    def _peak(self, held: float) -> float:
        """While a model loads, its plain and its processed weights are both in memory."""
        return self._weights + max(1.5 * self._weights, held + self._working / 2)


def _flops_per_second(device: torch.device) -> float:
    """Two thirds of the rate of a plain matrix product, which is about what the engine sustains."""
    n = 4096 if device.type == "cuda" else 1024
    matrix, seconds = torch.ones(n, n, device=device), []
    for _ in range(4):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    return 2 / 3 * 2 * n**3 / min(seconds)
