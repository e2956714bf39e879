"""The activations of a store on disk, which are read lazily and may be left behind."""

from collections import defaultdict

import polars as pl

from tidycircuits_schemas.jobs import Job, unit_key
from tidycircuits_schemas.store import DiskStore
from tidycircuits_schemas.tables import IDENTITY
from tidycircuits_schemas.tables.representation import ACTIVATIONS

FILE = f"{ACTIVATIONS.name}.parquet"


def activation_jobs(disk: DiskStore) -> list[Job]:
    """The jobs that hold activations; none if the store was copied without any of their files."""
    jobs = [job for job in disk.jobs.values() if ACTIVATIONS.name in job.n_rows]
    return jobs if any((job.folder / FILE).exists() for job in jobs) else []


def scan_activations(disk: DiskStore) -> pl.LazyFrame:
    """The flat table. A filter on a circuit or a place reads only the files that it needs."""
    flat, stored = pl.Schema(ACTIVATIONS.flat.schema), pl.Schema(ACTIVATIONS.schema)
    files, parts = defaultdict(list), [flat.to_frame(eager=False)]
    for job in activation_jobs(disk):
        units = [unit for unit in job.claims if unit_key(unit)[0] == ACTIVATIONS.name]
        repeats = [unit for unit in units if disk.owner(unit) is not job]
        for circuit in dict.fromkeys(unit_key(unit)[1]["circuit_id"] for unit in units):
            files[circuit, tuple(repeats)].append(job.folder / FILE)
    circuits = (
        {row["circuit_id"]: row for row in disk.read("circuits").to_pylist()} if files else {}
    )
    for (circuit, repeated), paths in files.items():
        rows = pl.scan_parquet(paths, glob=False, schema=stored, missing_columns="insert")
        for unit in repeated:  # another job holds the same rows
            rows = rows.remove(**unit_key(unit)[1])
        identity = {name: pl.lit(circuits[circuit][name], flat[name]) for name in IDENTITY}
        parts.append(rows.filter(circuit_id=circuit).with_columns(**identity).select(flat.names()))
    return pl.concat(parts, parallel=False)
