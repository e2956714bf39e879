"""The activations of a store on disk, which are read lazily and may be left behind."""

from collections.abc import Iterator

import polars as pl
from polars.io.plugins import register_io_source

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_key
from tidycircuits_schemas.store.jobs import Job
from tidycircuits_schemas.tables import IDENTITY
from tidycircuits_schemas.tables.representation import ACTIVATIONS

FILE = f"{ACTIVATIONS.name}.parquet"


def activation_jobs(disk: DiskStore) -> list[Job]:
    """The jobs that hold activations; none if the store was copied without any of their files."""
    jobs = [job for job in disk.jobs.values() if ACTIVATIONS.name in job.n_rows]
    return jobs if any((job.folder / FILE).exists() for job in jobs) else []


def scan_activations(disk: DiskStore) -> pl.LazyFrame:
    """The flat table. A filter on circuits, sets and places reads only the files that it needs."""
    flat = pl.Schema(ACTIVATIONS.flat.schema)
    entries = _entries(disk)
    if entries.is_empty():
        return flat.to_frame(eager=False)

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, size: int | None
    ) -> Iterator[pl.DataFrame]:
        """Polars means the `limit` to apply before the `predicate`."""
        wanted = entries
        if predicate is not None and limit is None and _reads_only(predicate, entries.columns):
            wanted = entries.filter(predicate)
            predicate = None
        n_left = limit
        for (path,), of_file in wanted.group_by("_path", maintain_order=True):
            rows = pl.scan_parquet(str(path), glob=False)
            rows = rows.join(of_file.lazy(), ACTIVATIONS.entry, maintain_order="left")
            if n_left is not None:
                first_rows = rows.head(n_left).collect()
                n_left -= len(first_rows)
                rows = first_rows.lazy()
            if predicate is not None:
                rows = rows.filter(predicate)
            yield rows.select(columns or flat.names()).collect()
            if n_left == 0:
                return

    return register_io_source(read, schema=flat)


def _reads_only(predicate: pl.Expr, columns: list[str]) -> bool:
    return set(predicate.meta.root_names()) <= set(columns)


def _entries(disk: DiskStore) -> pl.DataFrame:
    """A row per entry, with its circuit's columns and the file of the job that owns it."""
    rows = []
    for job in activation_jobs(disk):
        for entry in job.claims:
            table, key = entry_key(entry)
            if table == ACTIVATIONS.name and disk.owner(entry) is job:
                rows.append(key | {"_path": str(job.folder / FILE)})
    if not rows:
        return pl.DataFrame()
    circuits = pl.DataFrame(disk.read("circuits")).select("circuit_id", *IDENTITY)
    return pl.DataFrame(rows).join(circuits, "circuit_id", maintain_order="left")


def collected(rows: pl.LazyFrame) -> pl.DataFrame:
    """The rows, read without holding more than they take."""
    try:
        return rows.collect(engine="streaming")
    except (OSError, pl.exceptions.ComputeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"the table cannot be read ({cause}); try `tidycircuits validate`"
        ) from None
