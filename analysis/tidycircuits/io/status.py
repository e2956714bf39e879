"""What a store holds, and what it lacks."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from tidycircuits.core.groups import groups
from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import first_few
from tidycircuits_schemas.store.disk import FORMAT, DiskStore
from tidycircuits_schemas.store.ledger import Ledger
from tidycircuits_schemas.tables import IDENTITY, TABLES
from tidycircuits_schemas.tables.checks import describe

_SETTINGS = ["model", "method", "variant", "threshold", "size", "selection", "seed"]
_SHOWN = 8
_JOBS_SHOWN = 10


def status(store: StoreTables) -> str:
    """The store's tables, and per model and method the circuits and evaluations still missing.

    The design is taken to be every condition in every draw that the store mentions. After a
    finished study, a method need have only the draws that it was run in.
    """
    lines = [f"{store.path}: format {FORMAT}, {len(store.jobs)} jobs", ""]
    lines += [f"  {name:<18}{n:>10,} rows" for name in TABLES if (n := store.n_rows(name))]
    found = store.circuits.filter(kind="discovered")
    cells = pl.concat([rows.select("condition", "draw") for rows in (found, store.prompts)])
    conditions = store.conditions.select("condition").join(cells, "condition", "semi")
    draws = cells.select("draw").unique().sort("draw")
    ledger = Ledger(DiskStore(store.path))
    finished = not ledger.undone() and all(job["kind"] != "import" for job in store.jobs)
    tests = conditions.select(test_condition="condition")
    results = store.metrics.filter(metric="accuracy", ablation="resample", granularity="edge")
    results = results.filter(test_split="test")

    for key, circuits in groups(found, _SETTINGS):
        own_draws = draws.join(circuits, "draw", "semi") if finished else draws
        design = conditions.join(own_draws, how="cross")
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
            f"({len(conditions)} conditions × {len(own_draws)} draws)"
        ]
        lines += [f"  {len(wanted) - len(unevaluated)} of {len(wanted)} evaluations"]
        lines += [f"  missing, {what}: {_listed(rows)}" for what, rows in gaps.items() if len(rows)]
    bare = set(store.models["model"]) - set(found["model"])
    lines += [f"\nmodel {model}\n  missing: no discovered circuits yet" for model in sorted(bare)]
    return "\n".join([*lines, *_imports(store), *_jobs(store, ledger)])


def _imports(store: StoreTables) -> Iterator[str]:
    """Each by the name that `remove` takes, the latest last."""
    imports = [job for job in store.jobs if job["kind"] == "import"]
    yield from ["\nimports:"] * bool(imports)
    for job in sorted(imports, key=lambda job: job.get("finished", "")):
        files = ", ".join(first_few(job["settings"]["files"], 3))
        yield f"  {job['id']}  {job.get('finished', '')}  {files}"


def _jobs(store: StoreTables, ledger: Ledger) -> Iterator[str]:
    """The jobs that are done, and those that the studies last run still lack."""
    undone = ledger.undone()
    kinds = Counter(job["kind"] for job in store.jobs)
    yield f"\ndone: {len(store.jobs)} jobs ({', '.join(f'{n} {k}' for k, n in kinds.items())})"
    if undone and (sent := ledger.announced()):
        yield f"sent out: {sent} for as long as it runs"
    for state, lines in (
        ("failed", [f"{entry.label}: {entry.cause}" for entry in undone if entry.cause]),
        ("missing", [entry.label for entry in undone if not entry.cause]),
    ):
        if lines:
            yield f"{state}: {len(lines)} jobs"
            yield from (f"  {line}" for line in first_few(lines, _JOBS_SHOWN))


def _listed(rows: pl.DataFrame) -> str:
    return "; ".join(first_few(list(map(describe, rows.sort(rows.columns).to_dicts())), _SHOWN))
