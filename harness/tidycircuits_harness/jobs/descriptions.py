"""The jobs that need no weights: what a study says of its models and its task.

They are identified by their rows, so a change of the code that makes them needs no version.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.tasks.prompts import Prompts
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import claims_of
from tidycircuits_schemas.store.jobs import Recipe
from tidycircuits_schemas.tables import CONDITIONS, MODELS, TEXT


@dataclass(frozen=True)
class Description:
    """The rows of one entry, which are known before any model runs."""

    recipe: Recipe
    tables: dict[str, pa.Table]
    entry: str
    digest: str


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
        rank = prompts.ranks.get(condition)
        factors = prompts.factors.get(condition, {})
        if condition in stored and _stands(stored[condition], rank, factors):
            continue
        row = {"condition": condition, "rank": rank, **dict(sorted(factors.items()))}
        schema = pa.schema([*CONDITIONS.schema, *((name, TEXT) for name in sorted(factors))])
        yield _description("conditions", row, pa.Table.from_pylist([row], schema))
    for key, rows in prompts.sets.items():
        yield _description("prompts", key._asdict() | prompts.origin, rows)
    for band, rows in prompts.tokens.items():
        yield _description("tokens", {"band": band} | prompts.origin, rows)


def _stands(stored: dict[str, Any], rank: int | None, factors: dict[str, str]) -> bool:
    """A stored condition stands unless it is contradicted: it may hold the user's own factors."""
    same_rank = rank in (None, stored["rank"])
    return same_rank and all(stored.get(name) in (None, value) for name, value in factors.items())


def _description(table: str, settings: dict[str, Any], rows: pa.Table) -> Description:
    ((entry, content),) = claims_of({table: rows}).items()
    recipe = Recipe(table, settings | {"content": content})
    return Description(recipe, {table: rows}, entry, content)
