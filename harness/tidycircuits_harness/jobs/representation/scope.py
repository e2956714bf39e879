"""One model with the prompt sets that a section measures, and the checks of what it asks for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.jobs.circuits.cost import CostModel, flops_per_token
from tidycircuits_harness.jobs.circuits.rows import edges_entry, model_entry, whole_model
from tidycircuits_harness.jobs.representation.passes import Place
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import (
    HASHED_FIRST_VERSION,
    Cost,
    Goal,
    Output,
    ResolvedStudy,
    Work,
)
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.section import OnCircuits
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.tables import Table

VERSION = 1  # of all representation jobs; raise it when a change gives other results


@dataclass(frozen=True)
class ModelScope:
    """One model as one section sees it: with the prompt sets and circuits that it covers."""

    resolved: ResolvedStudy
    source: ModelSource
    circuits: Sequence[Row]  # those that the study finds
    section: OnCircuits

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def width(self) -> int:
        return int(self.source.config.hidden_size)

    def sets(self, split: str) -> dict[SetKey, pa.Table]:
        chosen = {
            key: rows
            for key, rows in self.resolved.prompts.sets.items()
            if key.split == split and self.section.has_draw(key.draw)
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
        circuits = self._planned if set(kinds) <= {"full", "discovered"} else self._known
        return [row for row in circuits if row["kind"] in kinds and row["draw"] in (None, draw)]

    def check_kinds(self, kinds: Sequence[str]) -> None:
        """Circuits that [controls] will derive are measured once they are in the store."""
        study = self.resolved.study
        known = [row["kind"] for row in self._planned]
        if study.discovery:
            known.append("discovered")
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
        return [row for row in circuits if row["model"] == self.label and self.section.covers(row)]

    @cached_property
    def _known(self) -> list[Row]:
        store = self.resolved.store
        stored = self._covered(store.read("circuits").to_pylist())
        derived = [r for r in stored if r["kind"] != "discovered" and store.owner(edges_entry(r))]
        return list({row["circuit_id"]: row for row in (*self._planned, *derived)}.values())

    def cost(
        self, rows: pa.Table, *, passes: float = 1, decodings: float = 0, written: float = 0
    ) -> Cost:
        """Of `passes` over all these prompts, and `decodings` of a vector for each."""
        n_tokens = pc.sum(pc.list_value_length(rows["clean"])).as_py()
        per_decoding = 2 * self.width * self.source.config.vocab_size
        flops = passes * n_tokens * flops_per_token(self.source)
        flops += decodings * len(rows) * per_decoding
        memory = CostModel(self.source, rows, self.resolved.chunk).evaluation(1, "resample").memory
        return Cost(flops, memory + 3 * written, written)

    def work(
        self,
        table: Table,
        key: Row,
        what: str,
        measure: Callable[[Session], pa.Table],
        cost: Callable[[], Cost],
        *,
        sets: Iterable[SetKey],
        settings: dict[str, Any] | None = None,
        inputs: Sequence[str] = (),
        also: dict[str, pa.Table] | None = None,
    ) -> Work:
        """The work of one job that makes the entry `key` of a table, and perhaps `also` others."""

        def compute(session: Session) -> Output:
            rows = measure(session)
            return Output({table.name: rows} | (also or {}), f"{len(rows):,} rows")

        return Work(
            kind=table.name,
            version=VERSION,
            goals=[self.goal(table, key, sets=sets, settings=settings, inputs=inputs)],
            compute=compute,
            cost=cost,
            model=self.label,
            label=f"{self.label}, {what}",
        )

    def goal(
        self,
        table: Table,
        key: Row,
        *,
        sets: Iterable[SetKey],
        settings: dict[str, Any] | None = None,
        inputs: Sequence[str] = (),
    ) -> Goal:
        """The entry `key` of a table, computed from the model, some prompt sets and `inputs`."""
        named = {name: key[name] for name in table.entry}
        return Goal(
            entry_name(table.name, *named.values()),
            {"model": self.label, **named, **(settings or {}), **HASHED_FIRST_VERSION},
            [*self.source.needs, model_entry(self.source), *(one.entry for one in sets), *inputs],
        )


def pass_key(circuit: Row, key: SetKey) -> Row:
    """The columns that name a circuit's pass on a prompt set."""
    named = {f"test_{name}": value for name, value in key._asdict().items()}
    return {"model": circuit["model"], "circuit_id": circuit["circuit_id"]} | named
