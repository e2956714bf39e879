"""Whether a store is sound."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from tidycircuits.core.design import average_outcomes
from tidycircuits.core.shapes import graph_of
from tidycircuits.store import StoreTables, locate
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import edge_fault
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import Job, claims_of
from tidycircuits_schemas.tables import METRICS, TABLES
from tidycircuits_schemas.tables.checks import check_rows, describe


def validate(path: str | Path) -> list[str]:
    """Every fault found by reading the whole store; none if it is sound."""
    disk = DiskStore(locate(path), strict=False)
    faults = [fault for job in disk.jobs.values() for fault in _job_faults(disk, job)]
    faults += disk.unreadable.values()
    return faults or list(_table_faults(StoreTables(path)))


def _job_faults(disk: DiskStore, job: Job) -> Iterator[str]:
    tables = {}
    for name in job.n_rows:
        path = job.folder / f"{name}.parquet"
        try:
            tables[name] = job.read(name)
            check_rows(TABLES[name], tables[name], lambda i: f"{path}, row {i + 1}")  # noqa: B023
        except InputError as error:
            yield str(error)
            return
    if claims_of(tables) != job.claims:
        yield f"{job.folder}: its tables were changed after they were written"
    for unit, content in job.recipe.inputs.items():
        if disk.digest_of(unit) not in (None, content):
            yield f"{job.folder} was computed from other {disk.name(unit)} than the store holds"


def _table_faults(store: StoreTables) -> Iterator[str]:
    for model in store.models.to_dicts():
        graph = graph_of(model)
        for src, dst in (
            store.edges.filter(model=model["model"]).select("src", "dst").unique().rows()
        ):
            if fault := edge_fault(src, dst, graph):
                yield f"edges of {model['model']}: {fault}"

    key = list(METRICS.flat.key)
    both = store.table("metrics").join(average_outcomes(store.outcomes), key, nulls_equal=True)
    differing = both.filter((pl.col("value") - pl.col("value_right")).abs() > 1e-4)
    for row in differing.sort(key).to_dicts():
        yield (
            f"metrics has {row['value']:.4f}, but outcomes average {row['value_right']:.4f}, for "
            f"({describe({name: row[name] for name in key})})"
        )
