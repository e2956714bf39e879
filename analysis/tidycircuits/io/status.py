"""What a store holds, and what it lacks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import polars as pl

from tidycircuits.core.groups import groups
from tidycircuits.store import StoreTables, as_store, disk_of
from tidycircuits_schemas.errors import first_few
from tidycircuits_schemas.store.circuits import OF_NODES
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_key
from tidycircuits_schemas.store.folder import StoreLike
from tidycircuits_schemas.store.ledger import Ledger
from tidycircuits_schemas.tables import IDENTITY, OUTCOMES, TABLES
from tidycircuits_schemas.tables.checks import describe

# All that names a discovered circuit, apart from its cell.
_DISCOVERY = ["model", "method", "variant", "threshold", "size", "selection", "seed"]
_FILES_SHOWN = 3
_CELLS_SHOWN = 8
_JOBS_SHOWN = 10


def status(store: StoreLike) -> str:
    """The store's tables, and per model and method the circuits and evaluations still missing.

    The design is taken to be every condition in every draw that the store mentions. After a
    finished study, a method need have only the draws that it was run in.

    >>> "12 of 12 circuits (2 conditions × 6 draws)" in tc.status("two-route")
    True
    """
    tables = as_store(store)
    disk = disk_of(tables)
    ledger = Ledger(disk)
    imports = [job for job in tables.jobs if job["kind"] == "import"]
    is_finished_study = not imports and not ledger.undone()
    return "\n".join(
        [
            f"{tables.path}: format {disk.format}, {disk.n_jobs} jobs",
            "",
            *_table_lines(tables),
            *_design_lines(tables, is_finished_study),
            *_import_lines(imports),
            *_job_lines(disk, ledger),
        ]
    )


def _table_lines(store: StoreTables) -> Iterator[str]:
    for name in TABLES:
        if n_rows := store.n_rows(name):
            yield f"  {name:<18}{n_rows:>10,} rows"


def _design_lines(store: StoreTables, is_finished_study: bool) -> Iterator[str]:
    discovered = store.circuits.filter(kind="discovered")
    cells = pl.concat([rows.select("condition", "draw") for rows in (discovered, store.prompts)])
    conditions = store.conditions.select("condition").join(cells, "condition", "semi")
    all_draws = cells.select("draw").unique().sort("draw")
    results = _evaluated(store)
    for key, circuits in groups(discovered, _DISCOVERY):
        draws = all_draws.join(circuits, "draw", "semi") if is_finished_study else all_draws
        yield ""
        yield describe(key)
        yield from _coverage(circuits, conditions, draws, results.filter(model=key["model"]))
    in_use = {*discovered["model"], *conditions["condition"]}  # a checkpoint is a condition
    for model in sorted(set(store.models["model"]) - in_use):
        yield f"\nmodel {model}\n  missing: no discovered circuits yet"


def _evaluated(store: StoreTables) -> pl.DataFrame:
    """The circuits and test sets that have an accuracy, which the names of entries tell."""
    disk = disk_of(store)
    entries = [entry for entry in disk.entries("metrics") if entry.endswith('"accuracy"]')]
    keys = [entry_key(entry)[1] for entry in (*entries, *disk.entries("outcomes"))]
    schema = pl.Schema(OUTCOMES.schema)
    rows = pl.DataFrame(keys, {name: schema[name] for name in OUTCOMES.entry})
    rows = rows.filter(ablation="resample", granularity="edge", test_split="test")
    return rows.join(pl.DataFrame(disk.read("circuits")), "circuit_id")


def _coverage(
    circuits: pl.DataFrame, conditions: pl.DataFrame, draws: pl.DataFrame, results: pl.DataFrame
) -> Iterator[str]:
    """How much of the design one method's circuits, and their model's results, cover."""
    design = conditions.join(draws, how="cross")
    tests = conditions.select(test_condition="condition")
    wanted = circuits.join(tests, how="cross").with_columns(test_draw="draw")
    evaluation = [*IDENTITY, "test_condition", "test_draw"]
    unevaluated = wanted.join(results, evaluation, "anti", nulls_equal=True)
    of_the_model = results.filter(kind="full").select(condition="test_condition", draw="test_draw")
    of_nodes = pl.col("selection").str.starts_with(OF_NODES).fill_null(False)
    missing = {
        "no circuit": design.join(circuits, design.columns, "anti"),
        "no edges": circuits.filter(pl.col("n_edges").is_null(), ~of_nodes).select(design.columns),
        "not evaluated": unevaluated.select("condition", "draw", "test_condition"),
        "full model not evaluated": design.join(of_the_model, design.columns, "anti"),
    }
    yield (
        f"  {len(circuits)} of {len(design)} circuits "
        f"({len(conditions)} conditions × {len(draws)} draws)"
    )
    yield f"  {len(wanted) - len(unevaluated)} of {len(wanted)} evaluations"
    for what, rows in missing.items():
        if len(rows):
            cells = [describe(row) for row in rows.sort(rows.columns).to_dicts()]
            yield f"  missing, {what}: {'; '.join(first_few(cells, _CELLS_SHOWN))}"


def _import_lines(imports: list[dict[str, Any]]) -> Iterator[str]:
    """Each by the name that `remove` takes, the latest last."""
    if imports:
        yield "\nimports:"
    for job in sorted(imports, key=lambda job: job.get("finished", "")):
        files = ", ".join(first_few(job["settings"]["files"], _FILES_SHOWN))
        yield f"  {job['id']}  {job.get('finished', '')}  {files}"


def _job_lines(disk: DiskStore, ledger: Ledger) -> Iterator[str]:
    """The jobs that are done, and those that the studies last run still lack."""
    counts = Counter[str]()
    for job in disk.jobs.values():
        counts[job.recipe.kind] += job.recipe.n_jobs
    kinds = ", ".join(f"{n} {kind}" for kind, n in counts.items())
    yield f"\ndone: {disk.n_jobs} jobs ({kinds})"

    undone = ledger.undone()
    if undone and (sent := ledger.announced()):
        yield f"sent out: {sent} for as long as it runs"
    labels_in_state = {
        "failed": [f"{entry.label}: {entry.cause}" for entry in undone if entry.cause],
        "missing": [entry.label for entry in undone if not entry.cause],
    }
    for state, labels in labels_in_state.items():
        if labels:
            yield f"{state}: {len(labels)} jobs"
            for label in first_few(labels, _JOBS_SHOWN):
                yield f"  {label}"
