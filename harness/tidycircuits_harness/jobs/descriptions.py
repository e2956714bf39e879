"""The jobs that need no weights: what a study says of its models and its task.

They are identified by their rows, so a change of the code that makes them needs no version.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.tasks.prompts import Prompts
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import claims_of
from tidycircuits_schemas.store.jobs import Recipe
from tidycircuits_schemas.tables import CONDITIONS, MODELS, TEXT

FILES_AT = "files_at"  # in the provenance of prompts: a hash of where their files lay


@dataclass(frozen=True)
class Description:
    """The rows of one entry, which are known before any model runs."""

    recipe: Recipe
    tables: dict[str, pa.Table]
    entry: str
    digest: str
    provenance: dict[str, Any] = field(default_factory=dict)


def describe_model(source: ModelSource) -> Description:
    graph = source.graph
    row = {
        "model": source.label,
        "revision": source.revision or None,
        "n_layers": graph.n_layers,
        "n_heads": graph.n_heads,
        "blocks": graph.blocks,
        "ports": "split" if graph.split else "joint",
        "n_edges": graph.n_edges(),
        "n_parameters": source.n_parameters,
    }
    return _description("models", row, pa.Table.from_pylist([row], MODELS.schema))


def describe_task(prompts: Prompts, store: DiskStore) -> Iterator[Description]:
    stored = {row["condition"]: row for row in store.read("conditions").to_pylist()}
    for condition in dict.fromkeys([*prompts.ranks, *prompts.factors]):
        given = {"rank": prompts.ranks.get(condition)} | prompts.factors.get(condition, {})
        if row := _new_row(condition, _filled(given), _filled(stored.get(condition, {}))):
            factors = [(name, TEXT) for name in row if name not in CONDITIONS.names]
            schema = pa.schema([*CONDITIONS.schema, *factors])
            yield _description("conditions", row, pa.Table.from_pylist([row], schema))
    place = {FILES_AT: prompts.files_at} if prompts.files_at else {}
    for key, rows in prompts.sets.items():
        description = _description("prompts", key._asdict() | prompts.origin, rows)
        yield replace(description, provenance=place)
    for band, rows in prompts.tokens.items():
        yield _description("tokens", {"band": band} | prompts.origin, rows)


def _new_row(
    condition: str, given: dict[str, Any], stored: dict[str, Any]
) -> dict[str, Any] | None:
    """A stored condition may hold the user's own factors, which stay unless it is contradicted."""
    if given.items() <= stored.items():
        return None
    if all(stored.get(name, value) == value for name, value in given.items()):
        given = stored | given
    return {"condition": condition, "rank": None} | dict(sorted(given.items()))


def _filled(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if value is not None}


def _description(table: str, settings: dict[str, Any], rows: pa.Table) -> Description:
    ((entry, content),) = claims_of({table: rows}).items()
    recipe = Recipe(table, settings | {"content": content})
    return Description(recipe, {table: rows}, entry, content)
