"""Looking after a store: checking it and copying it."""

import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa

from tidycircuits.core.design import average_outcomes
from tidycircuits.core.shapes import graph_of
from tidycircuits.store import StoreTables, disk_of, locate
from tidycircuits_data import examples
from tidycircuits_schemas.errors import InputError, argument_or_flag, counted
from tidycircuits_schemas.graph import edge_fault
from tidycircuits_schemas.reading.sheets import numbered_from
from tidycircuits_schemas.store.about import ABOUT
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import Claims, claims_of, digest, entry_key
from tidycircuits_schemas.store.folder import MARKER, StoreLike, store_folder
from tidycircuits_schemas.store.jobs import Job
from tidycircuits_schemas.tables import METRICS, PROMPTS, SCORES, TABLES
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
    return [*_draw_faults(store), *_edge_faults(store), *_metric_faults(store)]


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
        for file in (MARKER, ABOUT):
            if (disk.path / file).exists():
                shutil.copyfile(disk.path / file, partial / file)
        for name, job in disk.jobs.items():
            if with_activations or job.n_rows.keys() - {"circuits"} != {"activations"}:
                shutil.copytree(job.folder, partial / "jobs" / name)
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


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
    claims: Claims = {}
    n_rows = dict.fromkeys(job.n_rows, 0)
    try:
        for name in job.n_rows:
            for rows in _checked_parts(job, name):
                claims |= claims_of({name: rows})
                n_rows[name] += len(rows)
    except InputError as error:
        yield str(error)
        return
    if claims != job.claims or n_rows != job.n_rows:
        yield f"{job.folder}: its tables were changed after they were written"
    for entry, read in job.recipe.inputs.items():
        if disk.digest_of(entry) not in (None, read):
            yield f"{job.folder} was computed from other {disk.name(entry)} than the store holds"


def _checked_parts(job: Job, name: str) -> Iterator[pa.Table]:
    """Scores can be too many to hold, so they come a circuit at a time."""
    parts: list[str | None] = [None]
    if name == SCORES.name and job.is_long(name):
        keys = map(entry_key, job.claims)
        parts = [key["circuit_id"] for table, key in keys if table == name]
    for circuit_id in parts:
        rows = job.read(name, circuit_id)
        where = f"{job.folder / name}.parquet{f', circuit {circuit_id}' if circuit_id else ''}"
        check_rows(TABLES[name], rows, numbered_from(1, f"{where}, row"))
        yield rows


def _draw_faults(store: StoreTables) -> Iterator[str]:
    """A draw's circuits must come from prompts that are its own.

    Folds share theirs by design, and the independent samples of a built-in task may by chance.
    """
    disk = disk_of(store)
    samples = []
    for entry in disk.entries(PROMPTS.name):
        job = disk.owner(entry)
        assert job
        settings = job.recipe.settings
        may_share = "folds" in settings or "builtin" in settings
        origin = {name: settings[name] for name in settings.keys() - {*PROMPTS.entry, "content"}}
        key = entry_key(entry)[1]
        samples.append(key | {"sample": digest(origin if may_share else key["draw"])})
    if not samples:
        return
    same = ["condition", "clean", "corrupt"]
    rows = store.prompts.join(pl.DataFrame(samples), PROMPTS.entry)
    others = rows.select(*same, other_draw="draw", other_sample="sample").unique()
    shared = rows.filter(split="train").join(others, same)
    shared = shared.filter(pl.col("draw") != pl.col("other_draw"))
    shared = shared.filter(pl.col("sample") != pl.col("other_sample"))
    draws = pl.col("draw", "other_draw")
    pairs = shared.group_by("condition", a=pl.min_horizontal(draws), b=pl.max_horizontal(draws))
    counts = pairs.agg(n=pl.struct(same).n_unique()).sort("condition", "a", "b")
    for condition, one, other, n in counts.rows():
        yield (
            f"draws {one} and {other} of condition {condition} share {counted(n, 'prompt')} that "
            "circuits are found on, so they are not independent; remove one of the draws"
        )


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
