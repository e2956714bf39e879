"""What a job loses when entries go, and what is left of it.

Most jobs stand or fall whole. An import keeps its other entries, and a job of evaluations those
whose circuits and prompts are still there.
"""

from collections.abc import Collection, Mapping, Set
from typing import NamedTuple

import pyarrow as pa

from tidycircuits_schemas.store.entries import (
    Claims,
    claims_of,
    digest,
    entry_key,
    entry_name,
    without_entries,
)
from tidycircuits_schemas.store.jobs import EVALUATE, JOINED, Job, Recipe
from tidycircuits_schemas.tables import EVALUATION, TABLES

_SET = ("condition", "draw", "split")


class Remainder(NamedTuple):
    recipe: Recipe
    tables: dict[str, pa.Table]
    claims: Claims | None  # unless they must be computed again


def lost_by(job: Job, gone: Set[str]) -> set[str] | None:
    """The entries that it loses with those that are `gone`, or None if it is not affected."""
    own = job.claims.keys() & gone
    inputs = job.recipe.inputs.keys() & gone
    if not own and not inputs:
        return None
    if job.recipe.is_import:
        return own
    if job.recipe.kind != EVALUATE or any(entry_key(entry)[0] == "models" for entry in inputs):
        return set(job.claims)
    causes = {_subject(entry) for entry in own | inputs}
    return own | {
        entry
        for entry, evaluation in _evaluations(job.claims).items()
        if not causes.isdisjoint([evaluation, *_read_by(evaluation)])
    }


def remainder(job: Job, lost: Set[str]) -> Remainder | None:
    """A job of its own with what `job` has left, if that is anything."""
    claims = {entry: job.claims[entry] for entry in job.claims.keys() - lost}
    evaluations = set(_evaluations(claims).values())
    if not (claims if job.recipe.is_import else job.recipe.kind == EVALUATE and evaluations):
        return None
    tables = trimmed({name: job.read(name) for name in job.n_rows}, lost)
    tables = _without_circuits(tables, _circuits_in(lost) - _circuits_in(claims))
    if job.recipe.is_import:
        return Remainder(
            import_recipe(job.recipe.settings["files"], tables, claims), tables, claims
        )

    read = {subject for evaluation in evaluations for subject in _read_by(evaluation)}
    inputs = {
        entry: content
        for entry, content in job.recipe.inputs.items()
        if entry_key(entry)[0] == "models" or _subject(entry) in read
    }
    settings = job.recipe.settings | {"content": digest(claims), JOINED: len(evaluations)}
    return Remainder(Recipe(EVALUATE, settings, inputs), tables, None)


def import_recipe(
    files: list[str], tables: Mapping[str, pa.Table], claims: Claims | None = None
) -> Recipe:
    """An import is identified by what it holds. Pass its `claims` if they are known."""
    circuits = tables["circuits"]["circuit_id"].to_pylist() if "circuits" in tables else []
    content = digest([claims or claims_of(tables), sorted(circuits)])
    return Recipe("import", {"files": files, "content": content})


def trimmed(tables: Mapping[str, pa.Table], entries: Collection[str]) -> dict[str, pa.Table]:
    """A job's tables without these entries. A circuit whose edges go no longer has a size."""
    import pyarrow.compute as pc

    kept = {}
    for name, rows in tables.items():
        if name == "circuits":
            gone = [entry_name("edges", id_) in entries for id_ in rows["circuit_id"].to_pylist()]
            sizes = pc.if_else(pa.array(gone, pa.bool_()), None, rows["n_edges"])
            kept[name] = rows.drop_columns("n_edges").append_column("n_edges", sizes)
        else:
            kept[name] = without_entries(TABLES[name], rows, entries)
    return {name: rows for name, rows in kept.items() if len(rows)}


def _without_circuits(tables: dict[str, pa.Table], gone: Set[str]) -> dict[str, pa.Table]:
    if "circuits" not in tables:
        return tables
    rows = tables["circuits"]
    rows = rows.filter([id_ not in gone for id_ in rows["circuit_id"].to_pylist()])
    return {name: part for name, part in (tables | {"circuits": rows}).items() if len(part)}


def _circuits_in(entries: Collection[str]) -> set[str]:
    keys = (entry_key(entry)[1] for entry in entries)
    return {key["circuit_id"] for key in keys if "circuit_id" in key}


def _subject(entry: str) -> tuple[object, ...]:
    """The evaluation that an entry is a result of, or else its own key: a circuit or a set."""
    table, key = entry_key(entry)
    if table in ("outcomes", "metrics"):
        return tuple(key[name] for name in ("circuit_id", *EVALUATION))
    return tuple(key.values())


def _evaluations(entries: Collection[str]) -> dict[str, tuple[object, ...]]:
    subjects = {entry: _subject(entry) for entry in entries}
    return {entry: one for entry, one in subjects.items() if len(one) == 1 + len(EVALUATION)}


def _read_by(evaluation: tuple[object, ...]) -> list[tuple[object, ...]]:
    """Its circuit and its set of prompts."""
    return [evaluation[:1], evaluation[1 : 1 + len(_SET)]]
