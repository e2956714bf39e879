"""Vectors at chosen places, of the model or inside circuits. Each place is a job of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from tidycircuits_harness.jobs.circuits.rows import batches, edges_unit, label, read_mask
from tidycircuits_harness.jobs.representation.columns import in_chunks, rows_of
from tidycircuits_harness.jobs.representation.passes import Place, Watched, values_inside, watch
from tidycircuits_harness.jobs.representation.subject import Subject, run_key
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.study.representation import Representation
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.store.circuits import Row, circuits_table
from tidycircuits_schemas.store.jobs import unit_name
from tidycircuits_schemas.tables.representation import ACTIVATIONS

_BYTES_PER_PASS = 256e6  # more places than that take several passes


@dataclass(frozen=True)
class Reading:
    """The model's run, or a circuit's, on one prompt set."""

    subject: Subject
    circuit: Row
    key: SetKey
    rows: pa.Table

    @property
    def needs(self) -> tuple[str, ...]:
        return () if self.circuit["kind"] == "full" else (edges_unit(self.circuit),)

    @property
    def words(self) -> str:
        inside = f" inside {label(self.circuit)}," if self.needs else ""
        return f"{inside} on {self.key.condition}, draw {self.key.draw}"

    def plain(self, bench: Bench) -> Iterator[tuple[pa.Table, Watched]]:
        """The model's run, some prompts at a time. If all fit, neighbouring work shares it."""
        model = bench.model(self.subject.source)
        for rows in in_chunks(bench, model, self.rows):
            run = partial(watch, model, rows["clean"].to_pylist())
            yield (
                rows,
                bench.kept((Watched, self.key), run) if len(rows) == len(self.rows) else run(),
            )

    def chunks(
        self, bench: Bench, places: Sequence[Place]
    ) -> Iterator[tuple[pa.Table, list[Tensor]]]:
        """Some prompts at a time, with their vectors at each place."""
        if not self.needs:
            yield from ((rows, list(map(run.value, places))) for rows, run in self.plain(bench))
            return
        model = bench.model(self.subject.source)
        keep, done = read_mask(bench.store, model.graph, self.circuit), 0
        kept = (Reading, self.key)
        for batch in bench.kept(kept, lambda: list(batches(model, self.rows, bench.chunk))):
            rows = self.rows[done : (done := done + len(batch.model_final))]
            yield rows, list(values_inside(model, batch, keep, rows["clean"].to_pylist(), places))


def activation_work(
    subject: Subject, section: Representation, key: SetKey, rows: pa.Table
) -> Iterator[Work]:
    blocks = [
        (block.inside, subject.places(block.sites, block.layers, block.positions, {key: rows}))
        for block in section.activations
    ]
    for circuit in subject.inside([kind for inside, _ in blocks for kind in inside], key.draw):
        reading = Reading(subject, circuit, key, rows)
        wanted = [p for inside, places in blocks if circuit["kind"] in inside for p in places]
        passes: list[list[Place]] = [[]]
        for place in dict.fromkeys(wanted):
            if passes[-1] and _size(reading, [*passes[-1], place]) > _BYTES_PER_PASS:
                passes.append([])
            passes[-1].append(place)
        yield from (_work(reading, places) for places in passes)


def _size(reading: Reading, places: Sequence[Place]) -> float:
    source = reading.subject.source
    pre = source.d_mlp * (2 if source.activation == "swiglu" else 1)
    return (
        4
        * len(reading.rows)
        * sum(pre if p.site == "mlp_pre" else reading.subject.width for p in places)
    )


def _work(reading: Reading, places: list[Place]) -> Work:
    subject, rows = reading.subject, reading.rows
    keys = {place: run_key(reading.circuit, reading.key) | place._asdict() for place in places}
    units = {
        p: unit_name(ACTIVATIONS.name, *(keys[p][name] for name in ACTIVATIONS.unit))
        for p in places
    }

    def lacking() -> list[Place]:
        return [place for place in places if not subject.setting.store.owner(units[place])]

    def run(bench: Bench) -> str:
        wanted, prompts = lacking(), rows["clean"].to_pylist()
        parts = [[vectors.cpu() for vectors in found] for _, found in reading.chunks(bench, wanted)]
        read = [unit_name("models", subject.label), reading.key.unit, *reading.needs]
        inputs = bench.inputs(*subject.source.needs, *read)
        for place, vectors in zip(wanted, zip(*parts, strict=True), strict=True):
            table = rows_of(
                ACTIVATIONS,
                keys[place],
                prompt=rows["prompt"],
                token=pa.array([prompt[place.position] for prompt in prompts]),
                answer=rows["answer"],
                vector=torch.cat(vectors),
            )
            recipe = replace(subject.recipe(ACTIVATIONS, keys[place]), inputs=inputs)
            bench.commit(
                recipe, {"circuits": circuits_table([reading.circuit]), ACTIVATIONS.name: table}
            )
        return f"{len(wanted) * len(rows):,} vectors"

    return Work(
        ACTIVATIONS.name,
        subject.label,
        f"{subject.label}, activations{reading.words}",
        tuple(units.values()),
        run,
        lambda: subject.cost(rows, written=_size(reading, lacking())),
        reading.needs,
    )
