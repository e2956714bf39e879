"""One model with the prompt sets that a section measures, and the checks of what it asks for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.jobs.circuits.cost import Sizes
from tidycircuits_harness.jobs.circuits.rows import edges_unit, whole_model
from tidycircuits_harness.jobs.representation.passes import Place
from tidycircuits_harness.jobs.resolved import Setting
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Cost, Work
from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_harness.study.section import OnCircuits
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.jobs import Recipe, unit_name
from tidycircuits_schemas.tables import Table

_VERSION = 1  # part of every job's identity; raise it when a change gives other results


@dataclass(frozen=True)
class Subject:
    setting: Setting
    source: ModelSource
    circuits: Sequence[Row]  # those that the study finds
    scope: OnCircuits

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def width(self) -> int:
        return int(self.source.config.hidden_size)

    def sets(self, split: str) -> dict[SetKey, pa.Table]:
        chosen = {
            key: rows
            for key, rows in self.setting.prompts.sets.items()
            if key.split == split and self.scope.has_draw(key.draw)
        }
        if not chosen:
            raise InputError(f"the task has no prompts in the {split} split")
        return chosen

    def layers(self, chosen: Sequence[int] | None) -> list[int]:
        n = self.source.graph.n_layers
        if chosen and max(chosen) >= n:
            raise InputError(
                f"there is no layer {max(chosen)}: {self.label} has {n}, counted from 0"
            )
        return sorted(chosen or range(n))

    def places(
        self,
        sites: Sequence[str],
        layers: Sequence[int] | None,
        positions: Sequence[int],
        sets: Mapping[SetKey, pa.Table],
    ) -> list[Place]:
        for (key, rows), position in product(sets.items(), positions):
            shortest = pc.min(pc.list_value_length(rows["clean"])).as_py()
            if not -shortest <= position < shortest:
                raise InputError(
                    f"there is no position {position}: condition {key.condition}, draw "
                    f"{key.draw} has a {key.split} prompt of {shortest} tokens"
                )
        return [
            Place(site, layer, position, head)
            for site, position in product(sites, positions)
            for layer in ([-1] if site == "embedding" else self.layers(layers))
            for head in (range(self.source.graph.n_heads) if site == "head" else [None])
        ]

    def inside(self, kinds: Sequence[str], draw: int) -> list[Row]:
        """The model (`full`) and the circuits of these kinds that belong to a draw."""
        found = self._planned if set(kinds) <= {"full", "discovered"} else self._known
        return [row for row in found if row["kind"] in kinds and row["draw"] in (None, draw)]

    def check_kinds(self, kinds: Sequence[str]) -> None:
        """Circuits that [controls] will derive are measured once they are in the store."""
        study = self.setting.study
        known = [row["kind"] for row in self._planned] + ["discovered"] * bool(study.discovery)
        derived = [kind for block in study.controls for kind in block.derive]
        known += [kind.replace("k_sweep", "core") for kind in derived]
        if set(kinds) - set(known):
            known += [row["kind"] for row in self._known]
        if unknown := set(kinds) - set(known):
            hint = suggest(min(unknown), dict.fromkeys(known))
            raise InputError(f"{self.label} has no circuit of the kind {min(unknown)!r}; {hint}")

    @cached_property
    def _planned(self) -> list[Row]:
        return [whole_model(self.source), *self._covered(self.circuits)]

    def _covered(self, circuits: Iterable[Row]) -> list[Row]:
        return [row for row in circuits if row["model"] == self.label and self.scope.covers(row)]

    @cached_property
    def _known(self) -> list[Row]:
        store = self.setting.store
        stored = self._covered(store.read("circuits").to_pylist())
        derived = [r for r in stored if r["kind"] != "discovered" and store.owner(edges_unit(r))]
        return list({row["circuit_id"]: row for row in (*self._planned, *derived)}.values())

    def cost(
        self, rows: pa.Table, *, passes: float = 1, decodings: float = 0, written: float = 0
    ) -> Cost:
        """Of `passes` over all these prompts, and `decodings` of a vector for each."""
        d, tokens = self.width, pc.sum(pc.list_value_length(rows["clean"])).as_py()
        per_token = 2 * self.source.graph.n_layers * d * (4 * d + 2 * self.source.d_mlp)
        flops = (
            passes * tokens * per_token
            + decodings * len(rows) * 2 * d * self.source.config.vocab_size
        )
        memory = Sizes(self.source, rows, self.setting.chunk).evaluation(1, "resample").memory
        return Cost(flops, memory + 3 * written, written)

    def work(
        self,
        table: Table,
        key: Row,
        what: str,
        measure: Callable[[Bench], pa.Table],
        cost: Callable[[], Cost],
        *,
        sets: Iterable[SetKey],
        settings: dict[str, Any] | None = None,
        needs: Sequence[str] = (),
        also: dict[str, pa.Table] | None = None,
    ) -> Work:
        """The work of one job that makes the unit `key` of a table, and perhaps `also` others."""
        unit = [key[name] for name in table.unit]
        recipe = self.recipe(table, key, settings)
        read = [unit_name("models", self.label), *(key.unit for key in sets), *needs]

        def run(bench: Bench) -> str:
            rows = measure(bench)
            made = Recipe(recipe.kind, recipe.settings, bench.inputs(*self.source.needs, *read))
            bench.commit(made, {table.name: rows} | (also or {}))
            return f"{len(rows):,} rows"

        makes = (unit_name(table.name, *unit),)
        return Work(
            table.name, self.label, f"{self.label}, {what}", makes, run, cost, tuple(needs), recipe
        )

    def recipe(self, table: Table, key: Row, settings: dict[str, Any] | None = None) -> Recipe:
        named = {"model": self.label} | {name: key[name] for name in table.unit}
        return Recipe(table.name, named | (settings or {}) | {"version": _VERSION})


def run_key(circuit: Row, key: SetKey) -> Row:
    """The columns that name a circuit's run on a prompt set."""
    named = {f"test_{name}": value for name, value in key._asdict().items()}
    return {"model": circuit["model"], "circuit_id": circuit["circuit_id"]} | named
