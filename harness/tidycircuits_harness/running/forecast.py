"""The dry run: a rough forecast of time, memory and disk, from the device's speed."""

import time
from collections import defaultdict
from typing import Any

import torch

from tidycircuits_harness.jobs.work import Cost, Work
from tidycircuits_harness.running.memory import loading_bytes
from tidycircuits_harness.running.plan import Plan

_BASE_BYTES = 0.7e9  # Python with torch and transformers


def forecast(plan: Plan, missing: list[Work], device: torch.device) -> list[dict[str, Any]]:
    speed, models = _flops_per_second(device), plan.setting.models
    costs: dict[tuple[str, str], list[Cost]] = defaultdict(list)
    for work in missing:
        cost = work.cost()
        if cost.memory and work.model in models and device.type == "cpu":
            cost = cost._replace(memory=max(cost.memory, loading_bytes(models[work.model], device)))
        costs[work.model, work.kind].append(cost)
    return [
        {
            "model": model,
            "job": kind,
            "jobs": len(jobs),
            "edges": models[model].graph.n_edges() if model in models else None,
            "memory_gb": round((_BASE_BYTES + max(job.memory for job in jobs)) / 1e9, 1),
            "minutes": round(sum(job.flops for job in jobs) / speed / 60, 1),
            "disk_mb": round(sum(job.written for job in jobs) / 1e6, 1),
        }
        for (model, kind), jobs in costs.items()
    ]


def _flops_per_second(device: torch.device) -> float:
    """Two thirds of the rate of a plain matrix product, which is about what the engine sustains."""
    n = 4096 if device.type == "cuda" else 1024
    matrix, seconds = torch.ones(n, n, device=device), []
    for _ in range(4):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    return 2 / 3 * 2 * n**3 / min(seconds)
