"""Vectors at chosen places, of the model or inside circuits. Each place is a job of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from tidycircuits_harness.jobs.circuits.rows import batches, edges_entry, label, read_mask
from tidycircuits_harness.jobs.representation.columns import in_chunks, rows_of
from tidycircuits_harness.jobs.representation.passes import Place, Watched, values_inside, watch
from tidycircuits_harness.jobs.representation.scope import VERSION, ModelScope, pass_key
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Output, Tables, Work
from tidycircuits_harness.study.representation import Representation
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.store.circuits import Row, circuits_table
from tidycircuits_schemas.tables.representation import ACTIVATIONS

_BYTES_PER_PASS = 256e6  # more places than that take several passes


@dataclass(frozen=True)
class PromptPass:
    """The model's pass, or a circuit's, on one prompt set."""

    scope: ModelScope
    circuit: Row
    key: SetKey
    rows: pa.Table

    @property
    def inputs(self) -> tuple[str, ...]:
        return () if self.circuit["kind"] == "full" else (edges_entry(self.circuit),)

    @property
    def words(self) -> str:
        inside = f" inside {label(self.circuit)}," if self.inputs else ""
        return f"{inside} on {self.key.condition}, draw {self.key.draw}"

    def plain(self, session: Session) -> Iterator[tuple[pa.Table, Watched]]:
        """The model's pass, some prompts at a time. If all fit, neighbouring work shares it."""
        model = session.model(self.scope.source)
        for rows in in_chunks(session, model, self.rows):
            watched = partial(watch, model, rows["clean"].to_pylist())
            is_whole = len(rows) == len(self.rows)
            yield rows, session.kept((Watched, self.key), watched) if is_whole else watched()

    def chunks(
        self, session: Session, places: Sequence[Place]
    ) -> Iterator[tuple[pa.Table, list[Tensor]]]:
        """Some prompts at a time, with their vectors at each place."""
        if not self.inputs:
            for rows, watched in self.plain(session):
                yield rows, [watched.value(place) for place in places]
            return
        model = session.model(self.scope.source)
        keep = read_mask(session.store, model.graph, self.circuit)
        prepared = session.kept(
            (PromptPass, self.key), lambda: list(batches(model, self.rows, session.chunk))
        )
        done = 0
        for batch in prepared:
            rows = self.rows.slice(done, len(batch.model_final))
            done += len(rows)
            yield rows, list(values_inside(model, batch, keep, rows["clean"].to_pylist(), places))


def activation_work(
    scope: ModelScope, section: Representation, key: SetKey, rows: pa.Table
) -> Iterator[Work]:
    blocks = [
        (block.inside, scope.places(block.sites, block.layers, block.positions, {key: rows}))
        for block in section.activations
    ]
    for circuit in scope.inside([kind for inside, _ in blocks for kind in inside], key.draw):
        prompt_pass = PromptPass(scope, circuit, key, rows)
        wanted = [p for inside, places in blocks if circuit["kind"] in inside for p in places]
        passes: list[list[Place]] = [[]]
        for place in dict.fromkeys(wanted):
            if passes[-1] and _size(prompt_pass, [*passes[-1], place]) > _BYTES_PER_PASS:
                passes.append([])
            passes[-1].append(place)
        yield from (_work(prompt_pass, places) for places in passes)


def _size(prompt_pass: PromptPass, places: Sequence[Place]) -> float:
    """In bytes."""
    scope = prompt_pass.scope
    pre = scope.source.d_mlp * (2 if scope.source.architecture.gated else 1)
    per_prompt = sum(pre if place.site == "mlp_pre" else scope.width for place in places)
    return 4 * len(prompt_pass.rows) * per_prompt


def _work(prompt_pass: PromptPass, places: list[Place]) -> Work:
    scope = prompt_pass.scope
    rows = prompt_pass.rows
    of_pass = pass_key(prompt_pass.circuit, prompt_pass.key)
    keys = {place: of_pass | place._asdict() for place in places}
    goals = {
        place: scope.goal(ACTIVATIONS, key, sets=[prompt_pass.key], inputs=prompt_pass.inputs)
        for place, key in keys.items()
    }

    def lacking() -> list[Place]:
        return [place for place in places if not scope.resolved.store.owner(goals[place].entry)]

    def tables_of(place: Place, parts: Sequence[Tensor]) -> Tables:
        activations = rows_of(
            ACTIVATIONS,
            keys[place],
            prompt=rows["prompt"],
            token=pa.array([prompt[place.position] for prompt in rows["clean"].to_pylist()]),
            answer=rows["answer"],
            vector=torch.cat(list(parts)),
        )
        return {"circuits": circuits_table([prompt_pass.circuit]), ACTIVATIONS.name: activations}

    def compute(session: Session) -> Output:
        wanted = lacking()
        by_chunk = [
            [vectors.cpu() for vectors in values]
            for _, values in prompt_pass.chunks(session, wanted)
        ]
        by_place = zip(*by_chunk, strict=True)
        return Output(map(tables_of, wanted, by_place), f"{len(wanted) * len(rows):,} vectors")

    return Work(
        kind=ACTIVATIONS.name,
        version=VERSION,
        goals=list(goals.values()),
        compute=compute,
        cost=lambda: scope.cost(rows, written=_size(prompt_pass, lacking())),
        model=scope.label,
        label=f"{scope.label}, activations{prompt_pass.words}",
        job_per_goal=True,
        compared=(),  # its settings are its key
    )
