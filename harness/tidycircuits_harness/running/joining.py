"""Committing many quick evaluations as one job, since a study has conditions² × draws of them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from tidycircuits_harness.jobs.work import Tables
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.circuits import circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import JOINED, Recipe

FEWEST = 100  # neighbours that are worth joining
_MOST = 250
_LONGEST_SECONDS = 30  # so a kill loses no more than this


class _Result(NamedTuple):
    makes: Sequence[str]
    recipe: Recipe
    tables: Tables
    provenance: Mapping[str, Any]


class HeldResults:
    """Results that wait for their commit."""

    def __init__(self, store: DiskStore) -> None:
        self._store = store
        self._held: list[_Result] = []
        self._since = time.monotonic()

    def add(
        self, makes: Sequence[str], recipe: Recipe, tables: Tables, provenance: Mapping[str, Any]
    ) -> None:
        self._held.append(_Result(makes, recipe, tables, provenance))
        if len(self._held) >= _MOST or time.monotonic() - self._since > _LONGEST_SECONDS:
            self.commit()

    def commit(self) -> None:
        """Another process may have done some of them meanwhile, and rounded otherwise."""
        held, self._held = self._held, []
        while results := self._still_lacking(held):
            try:
                self._store.commit(*_joined(results))
                break
            except InputError:
                if len(self._still_lacking(results)) == len(results):
                    raise
        self._since = time.monotonic()

    def _still_lacking(self, results: list[_Result]) -> list[_Result]:
        self._store.refresh()
        return [result for result in results if not any(map(self._store.owner, result.makes))]


@contextmanager
def holding_results(store: DiskStore) -> Iterator[HeldResults]:
    """What is finished is committed even if later work fails or is interrupted."""
    held = HeldResults(store)
    try:
        yield held
    finally:
        held.commit()


def _joined(results: list[_Result]) -> tuple[Recipe, Tables, dict[str, Any]]:
    first = results[0]
    inputs = {entry: digest for one in results for entry, digest in one.recipe.inputs.items()}
    recipe = Recipe(first.recipe.kind, first.recipe.settings | {JOINED: len(results)}, inputs)
    tables = {
        name: pa.concat_tables(one.tables[name] for one in results if name in one.tables)
        for name in dict.fromkeys(name for one in results for name in one.tables)
    }
    circuits = {row["circuit_id"]: row for row in tables["circuits"].to_pylist()}
    tables["circuits"] = circuits_table(list(circuits.values()))
    seconds = round(sum(one.provenance["seconds"] for one in results), 2)
    return recipe, tables, {**first.provenance, "seconds": seconds}
