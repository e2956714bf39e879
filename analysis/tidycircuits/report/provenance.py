"""The jobs of a store, for the end of its report."""

from collections import defaultdict
from typing import Any

import polars as pl

from tidycircuits.store import StoreTables
from tidycircuits_schemas.store.jobs import JOINED
from tidycircuits_schemas.tables.checks import describe

# What the table shows of a job.
_JOB_SETTINGS = (
    "model",
    "method",
    "variant",
    "threshold",
    "size",
    "prompts",
    "seed",
    "builtin",
    "frequencies",
    "file",
    "files",
    "dropped",
)
_SOFTWARE = ("tidycircuits", "torch", "transformer-lens")


def provenance(store: StoreTables) -> pl.DataFrame:
    """Jobs of one kind and the same settings, a row each."""
    alike = defaultdict(list)
    for job in store.jobs:
        settings = {name: _on_one_line(job["settings"].get(name)) for name in _JOB_SETTINGS}
        software = {name: job.get(name) for name in _SOFTWARE}
        alike[job["kind"], describe(settings), job.get("device"), describe(software)].append(job)
    rows = []
    for key, jobs in alike.items():
        n_jobs = sum(job.get("merged_jobs") or job["settings"].get(JOINED, 1) for job in jobs)
        seconds = round(sum(job.get("seconds", 0) for job in jobs))
        rows.append((*key, n_jobs, seconds or None))
    columns = ["kind", "settings", "device", "software", "jobs", "seconds"]
    return pl.DataFrame(rows, columns, orient="row", infer_schema_length=None)


def _on_one_line(setting: Any) -> Any:
    return " ".join(setting) if isinstance(setting, list) else setting
