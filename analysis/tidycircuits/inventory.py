"""What a store holds, what it lacks, and whether it is sound."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from tidycircuits.design import average_outcomes
from tidycircuits.frames import groups
from tidycircuits.shapes import graph_of
from tidycircuits.store import Store
from tidycircuits_schemas.checks import check_rows, describe
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import edge_fault
from tidycircuits_schemas.jobs import Job, claims_of
from tidycircuits_schemas.store import FORMAT, DiskStore
from tidycircuits_schemas.tables import IDENTITY, METRICS, TABLES

_SETTINGS = ["model", "method", "variant", "threshold", "size", "selection", "seed"]
_SHOWN = 8


def status(store: Store) -> str:
    """The store's tables, and per model and method the circuits and evaluations still missing.

    The design is taken to be every condition in every draw that the store mentions.
    """
    lines = [f"{store.path}: format {FORMAT}, {len(store.jobs)} jobs", ""]
    lines += [f"  {name:<11}{len(store.table(name)):>10,} rows" for name in TABLES]
    found = store.circuits.filter(kind="discovered")
    cells = pl.concat([rows.select("condition", "draw") for rows in (found, store.prompts)])
    conditions = store.conditions.select("condition").join(cells, "condition", "semi")
    draws = cells.select("draw").unique().sort("draw")
    design = conditions.join(draws, how="cross")
    tests = conditions.select(test_condition="condition")
    results = store.metrics.filter(metric="accuracy", ablation="resample", granularity="edge")
    results = results.filter(test_split="test")

    for key, circuits in groups(found, _SETTINGS):
        wanted = circuits.join(tests, how="cross").with_columns(test_draw="draw")
        on = [*IDENTITY, "test_condition", "test_draw"]
        unevaluated = wanted.join(results, on, "anti", nulls_equal=True)
        baseline = results.filter(kind="full", model=key["model"])
        baseline = baseline.select(condition="test_condition", draw="test_draw")
        gaps = {
            "no circuit": design.join(circuits, design.columns, "anti"),
            "no edges": circuits.filter(pl.col("n_edges").is_null()).select(design.columns),
            "not evaluated": unevaluated.select("condition", "draw", "test_condition"),
            "full model not evaluated": design.join(baseline, design.columns, "anti"),
        }
        lines += ["", describe(key)]
        lines += [
            f"  {len(circuits)} of {len(design)} circuits "
            f"({len(conditions)} conditions × {len(draws)} draws)"
        ]
        lines += [f"  {len(wanted) - len(unevaluated)} of {len(wanted)} evaluations"]
        lines += [f"  missing, {what}: {_listed(rows)}" for what, rows in gaps.items() if len(rows)]
    bare = set(store.models["model"]) - set(found["model"])
    lines += [f"\nmodel {model}\n  missing: no circuits yet" for model in sorted(bare)]
    return "\n".join(lines)


def _listed(rows: pl.DataFrame) -> str:
    shown = "; ".join(describe(row) for row in rows.sort(rows.columns).head(_SHOWN).to_dicts())
    return shown + (f"; and {len(rows) - _SHOWN} more" if len(rows) > _SHOWN else "")


def validate(path: str | Path) -> list[str]:
    """Every fault found by reading the whole store; none if it is sound."""
    disk = DiskStore(Path(path))
    faults = [fault for job in disk.jobs.values() for fault in _job_faults(disk, job)]
    return faults or list(_table_faults(Store(path)))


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


def _table_faults(store: Store) -> Iterator[str]:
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
