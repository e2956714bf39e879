"""Rough forecasts of time, memory and disk: the dry run, and refusing work that cannot fit."""

import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from tidycircuits_harness.jobs.work import Cost, Work
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.running.plan import Plan
from tidycircuits_schemas.errors import InputError, option

_BASE_BYTES = 0.7e9  # Python with torch and transformers
_SECONDS_PER_JOB = 0.01  # to plan, check and write even the smallest
_DOUBT = 1.5  # a forecast may be too high by this factor
_FEWER = "set `prompts` in [[discovery]]"


def forecast(plan: Plan, missing: list[Work], device: torch.device) -> list[dict[str, Any]]:
    """One row per model and group of work."""
    speed = _flops_per_second(device)
    models = plan.models
    costs: dict[tuple[str, str], list[Cost]] = defaultdict(list)
    for work in missing:
        cost = work.cost()
        if cost.memory and work.model in models and device.type == "cpu":
            cost = cost._replace(memory=max(cost.memory, loading_bytes(models[work.model], device)))
        costs[work.model, work.group].append(cost)
    return [
        {
            "model": model,
            "job": group,
            "jobs": len(jobs),
            "edges": models[model].graph.n_edges() if model in models else None,
            "memory_gb": round((_BASE_BYTES + max(job.memory for job in jobs)) / 1e9, 1),
            "minutes": round(sum(job.flops / speed + _SECONDS_PER_JOB for job in jobs) / 60, 1),
            "disk_mb": round(sum(job.written for job in jobs) / 1e6, 1),
        }
        for (model, group), jobs in costs.items()
    ]


def _flops_per_second(device: torch.device) -> float:
    """Two thirds of the rate of a plain matrix product, which is about what the engine sustains."""
    n = 4096 if device.type == "cuda" else 1024
    matrix = torch.ones(n, n, device=device)
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    flops = 2 * n**3
    return 2 / 3 * flops / min(seconds)


def loading_bytes(source: ModelSource, device: torch.device) -> float:
    """The host's peak: the checkpoint, and on a CPU our copy, or else its embedding in float32."""
    config = source.config
    # A configuration that has been saved holds the name of its type.
    dtype = str(getattr(config, "dtype", None) or "float32").removeprefix("torch.")
    checkpoint = source.n_parameters * getattr(torch, dtype).itemsize
    embedding = torch.float32.itemsize * config.vocab_size * config.hidden_size
    return float(checkpoint + (source.weight_bytes if device.type == "cpu" else embedding))


def require_room(plan: Plan, works: Iterable[Work], device: torch.device) -> None:
    """Compare forecasts with all the memory that there is, since others may free their share."""
    host = host_bytes()
    room = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else host
    for work in works:
        source = plan.models.get(work.model)
        cost = work.cost()
        if source is None or not cost.memory:
            continue
        weights = source.weight_bytes
        loading = loading_bytes(source, device)
        if loading > _DOUBT * host:
            raise InputError(
                f"loading {source.label} takes about {_gb(loading)} of the host's memory, and "
                f"there are {_gb(host)}; about {_billions(source, host / loading)} would fit"
            )
        if weights > room:
            raise InputError(
                f"the float32 weights of {source.label} take {_gb(weights)}, and {device} has "
                f"{_gb(room)}; use a larger device, or a model of under "
                f"{_billions(source, room / weights)}"
            )
        if cost.prompts and cost.memory - weights > _DOUBT * (room - weights):
            fitting = int(cost.prompts * (room - weights) / (cost.memory - weights))
            advice = f"About {fitting} of its {cost.prompts} prompts would fit: {_FEWER}"
            raise InputError(
                f"{work.label} needs about {_gb(cost.memory)}, and {device} has {_gb(room)}. "
                + (advice if fitting else "Not even one prompt would fit: use a larger device")
            )


def is_out_of_memory(error: Exception) -> bool:
    """On a CPU torch raises a plain RuntimeError, which only its words tell from others."""
    of_torch = isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    return of_torch or isinstance(error, (torch.OutOfMemoryError, MemoryError))


def cure(cost: Cost) -> str:
    """What to do about work that ran out of memory."""
    if cost.chunked:
        return f"use a smaller {option('chunk')}, or fewer prompts"
    return f"a search holds all its {cost.prompts} prompts at once, so use fewer: {_FEWER}"


def host_bytes(root: Path = Path("/")) -> float:
    """Memory and swap, within the limit of a container or a Slurm job. Only Linux tells."""
    try:
        lines = (root / "proc/meminfo").read_text().splitlines()
    except OSError:
        return float("inf")
    sizes = {name: 1024 * int(value) for name, value, *_ in map(str.split, lines)}
    return min([sizes["MemTotal:"], *_group_limits(root)]) + sizes.get("SwapTotal:", 0)


def _group_limits(root: Path) -> list[int]:
    """The limits on this process's control group and those above it, under cgroups v2."""
    try:
        group = Path((root / "proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        files = [root / "sys/fs/cgroup" / path / "memory.max" for path in (group, *group.parents)]
        limits = [file.read_text().strip() for file in files if file.exists()]
    except OSError:
        return []
    return [int(limit) for limit in limits if limit != "max"]


def _gb(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB"


def _billions(source: ModelSource, share: float) -> str:
    return f"{share * source.n_parameters / 1e9:.2g} billion parameters"
