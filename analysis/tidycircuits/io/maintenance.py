"""Looking after a store: checking it, copying it, and taking an import back."""

import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa

from tidycircuits.core.design import average_outcomes
from tidycircuits.core.shapes import graph_of
from tidycircuits.store import StoreTables, locate
from tidycircuits_data import examples
from tidycircuits_schemas.errors import InputError, argument_or_flag, option, suggest
from tidycircuits_schemas.graph import edge_fault
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import claims_of
from tidycircuits_schemas.store.folder import MARKER, StoreLike, store_folder
from tidycircuits_schemas.store.jobs import Job
from tidycircuits_schemas.tables import METRICS, TABLES
from tidycircuits_schemas.tables.checks import check_rows, describe

_METRIC_TOLERANCE = 1e-4  # between a stored metric and the mean of its outcomes


def validate(path: StoreLike) -> list[str]:
    """Every fault found by reading a whole store, open or at this path; none if it is sound."""
    disk = DiskStore(locate(path), strict=False)
    faults = [fault for job in disk.jobs.values() for fault in _job_faults(disk, job)]
    faults += disk.unreadable.values()
    if faults:
        return faults
    store = StoreTables(disk.path)
    return [*_edge_faults(store), *_metric_faults(store)]


def copy_store(
    store: StoreLike, folder: str | os.PathLike[str], *, with_activations: bool = False
) -> None:
    """Copy a store's finished jobs to a new folder, by default without those of activations.

    The copy is a whole store, which `extract` can complete. Activations that were imported
    together with other tables are one job with them, and stay.
    """
    disk = DiskStore(locate(store))
    folder = store_folder(folder)
    is_empty_folder = folder.is_dir() and not any(folder.iterdir())
    if folder.exists() and not is_empty_folder:
        raise InputError(f"{folder} exists already; name a new or empty folder")
    partial = folder.resolve().with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.mkdir(parents=True)
        shutil.copyfile(disk.path / MARKER, partial / MARKER)
        for name, job in disk.jobs.items():
            if with_activations or job.n_rows.keys() - {"circuits"} != {"activations"}:
                shutil.copytree(job.folder, partial / "jobs" / name)
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_import(store: StoreLike, name: str, *, with_derived: bool = False) -> None:
    """Remove an import from a store, by the name that `status` lists.

    If anything was measured or derived from it, that is refused unless `with_derived`.
    """
    folder = locate(store)
    refuse_example(folder)
    disk = DiskStore(folder)
    imports = [job_id for job_id, job in disk.jobs.items() if job.recipe.kind == "import"]
    if name not in imports:
        hint = suggest(name, imports) if imports else "it has none"
        raise InputError(f"{folder} has no import {name!r}; {hint}")
    derived = disk.dependants(name)
    if derived and not with_derived:
        raise InputError(
            f"{folder}: {len(derived)} jobs were computed from {name}; pass "
            f"{option('with_derived', True)} to remove them too"
        )
    disk.remove_job(name)


def refuse_example(folder: Path) -> None:
    """The example stores are part of the installed package, and are never changed."""
    for name, example in examples().items():
        if folder.resolve().is_relative_to(example.resolve()):
            copy = argument_or_flag(
                f"`tc.copy_store({name!r}, folder)`",
                f"`tidycircuits copy {name} FOLDER`",
            )
            raise InputError(
                f"{name} is an example that comes with the package, and cannot be changed; make "
                f"your own copy with {copy}, and change that"
            )


def _job_faults(disk: DiskStore, job: Job) -> Iterator[str]:
    try:
        tables = {name: _checked_table(job, name) for name in job.n_rows}
    except InputError as error:
        yield str(error)
        return
    if claims_of(tables) != job.claims:
        yield f"{job.folder}: its tables were changed after they were written"
    for entry, digest in job.recipe.inputs.items():
        if disk.digest_of(entry) not in (None, digest):
            yield f"{job.folder} was computed from other {disk.name(entry)} than the store holds"


def _checked_table(job: Job, name: str) -> pa.Table:
    rows = job.read(name)
    path = job.folder / f"{name}.parquet"
    check_rows(TABLES[name], rows, lambda i: f"{path}, row {i + 1}")
    return rows


def _edge_faults(store: StoreTables) -> Iterator[str]:
    for model in store.models.to_dicts():
        graph = graph_of(model)
        edges = store.edges.filter(model=model["model"]).select("src", "dst").unique()
        for src, dst in edges.rows():
            if fault := edge_fault(src, dst, graph):
                yield f"edges of {model['model']}: {fault}"


def _metric_faults(store: StoreTables) -> Iterator[str]:
    key = list(METRICS.flat.key)
    averages = average_outcomes(store.outcomes).rename({"value": "average"})
    both = store.table("metrics").join(averages, key, nulls_equal=True)
    differing = both.filter((pl.col("value") - pl.col("average")).abs() > _METRIC_TOLERANCE)
    for row in differing.sort(key).to_dicts():
        yield (
            f"metrics has {row['value']:.4f}, but outcomes average {row['average']:.4f}, for "
            f"({describe({name: row[name] for name in key})})"
        )
