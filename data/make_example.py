"""Ship a store as an example: python data/make_example.py STORE NAME

Jobs of one kind, model and method become one job, so that the example has few files. Their tables
and seconds are kept, and of their settings those that they share.
"""

import shutil
import sys
from collections import defaultdict
from pathlib import Path

import pyarrow as pa

from tidycircuits_schemas.jobs import Job, Recipe
from tidycircuits_schemas.store import DiskStore

_APART = ("model", "method", "family")


def merge(jobs: list[Job], into: DiskStore) -> None:
    first = jobs[0]
    settings = {
        name: value
        for name, value in first.recipe.settings.items()
        if all(job.recipe.settings.get(name) == value for job in jobs)
    }
    inputs = {unit: content for job in jobs for unit, content in job.recipe.inputs.items()}
    tables = {}
    for name in dict.fromkeys(name for job in jobs for name in job.n_rows):
        parts = [job.read(name) for job in jobs if name in job.n_rows]
        tables[name] = pa.concat_tables(parts, promote_options="default")
    if "circuits" in tables:
        rows = tables["circuits"].sort_by([("n_edges", "descending")]).to_pylist()
        once = {row["circuit_id"]: row for row in reversed(rows)}
        tables["circuits"] = pa.Table.from_pylist(list(once.values()), tables["circuits"].schema)
    provenance = {
        name: value
        for name, value in first.provenance.items()
        if all(job.provenance.get(name) == value for job in jobs)
    }
    seconds = round(sum(job.provenance.get("seconds", 0) for job in jobs), 2)
    provenance |= {"seconds": seconds, "merged_jobs": len(jobs)}
    into.commit(Recipe(first.recipe.kind, settings, inputs), tables, provenance)


def make_example(store: Path, target: Path) -> None:
    groups = defaultdict(list)
    for job in DiskStore(store).jobs.values():
        groups[job.recipe.kind, *(job.recipe.settings.get(name) for name in _APART)].append(job)
    shutil.rmtree(target, ignore_errors=True)
    example = DiskStore(target, create=True)
    for jobs in groups.values():
        merge(jobs, example)
    shutil.rmtree(target / ".work")
    (target / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    store, name = sys.argv[1:]
    make_example(Path(store), Path(__file__).parent / "tidycircuits_data" / "stores" / name)
