"""The jobs that need no weights: what a study says of its models and its task."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_schemas.store.jobs import Recipe, claims_of
from tidycircuits_schemas.tables import MODELS


@dataclass(frozen=True)
class Fact:
    """The rows of one unit, which are known before any model runs."""

    recipe: Recipe
    tables: dict[str, pa.Table]
    unit: str
    digest: str


def fact(name: str, settings: dict[str, Any], rows: pa.Table) -> Fact:
    ((unit, content),) = claims_of({name: rows}).items()
    return Fact(Recipe(name, settings | {"content": content}), {name: rows}, unit, content)


def model_facts(sources: list[ModelSource]) -> Iterator[Fact]:
    for source in sources:
        graph = source.graph
        row = {
            "model": source.label,
            "revision": source.revision,
            "n_layers": graph.n_layers,
            "n_heads": graph.n_heads,
            "blocks": graph.blocks,
            "ports": "split" if graph.split else "joint",
            "n_edges": graph.n_edges(),
            "n_parameters": source.n_parameters,
        }
        yield fact("models", row, pa.Table.from_pylist([row], MODELS.schema))
