"""Circuits made from other circuits or from scores: cores, votes, complements, random ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidycircuits_harness.discovery.attribution import Scores, select
from tidycircuits_harness.jobs.circuits.rows import (
    edge_rows,
    edges_entry,
    empty_circuit,
    family_label,
    read_mask,
    read_scores,
    scores_entry,
)
from tidycircuits_harness.jobs.descriptions import Description
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Goal, Output, Work, no_cost, versioned
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.circuits import Controls
from tidycircuits_schemas.graph import Graph, Mask, curve_sizes
from tidycircuits_schemas.kinds.circuits import CIRCUIT_KINDS, CircuitKind
from tidycircuits_schemas.store.circuits import Row, circuit_row, circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import claims_of
from tidycircuits_schemas.store.jobs import Job, Recipe
from tidycircuits_schemas.tables import EDGES, IDENTITY

JOB = "derive"
VERSION = 1  # of all derived circuits; raise it when a change gives any of them other edges


@dataclass(frozen=True)
class ParentCircuits:
    """What a rule makes a circuit from, each part read when it is first asked for."""

    rows: Sequence[Row]
    graph: Graph
    store: DiskStore

    @cached_property
    def masks(self) -> list[Mask]:
        return [read_mask(self.store, self.graph, row) for row in self.rows]

    @cached_property
    def scores(self) -> Scores:
        (scored,) = self.rows
        return read_scores(self.store, self.graph, scored)

    @cached_property
    def full(self) -> Mask:
        return self.graph.full()

    @cached_property
    def count(self) -> NDArray[np.int64]:
        """In how many of them each edge is."""
        count = np.zeros(self.full.shape, dtype=np.int64)
        for mask in self.masks:
            count += mask
        return count

    @cached_property
    def core(self) -> Mask:
        in_all: Mask = self.count == len(self.rows)
        return in_all

    def of_condition(self, circuit: Row) -> Mask:
        """The parent that has this circuit's condition."""
        conditions = [row["condition"] for row in self.rows]
        return self.masks[conditions.index(circuit["condition"])]


def _shared(circuit: Row, parents: ParentCircuits) -> Mask:
    keep: Mask = parents.count >= circuit["sharing"]
    return keep


def _core_plus_specific(circuit: Row, parents: ParentCircuits) -> Mask:
    specific: Mask = parents.of_condition(circuit) & (parents.count == 1)
    return parents.core | specific


def _core_plus_own(circuit: Row, parents: ParentCircuits) -> Mask:
    return parents.of_condition(circuit)


def _outside_core(circuit: Row, parents: ParentCircuits) -> Mask:
    return parents.of_condition(circuit) & ~parents.core


def _core_plus_random(circuit: Row, parents: ParentCircuits) -> Mask:
    mean_beyond_core = round(parents.count[~parents.core].sum() / len(parents.rows))
    return parents.core | _sample(circuit, parents.full & ~parents.core, mean_beyond_core)


def _complement(circuit: Row, parents: ParentCircuits) -> Mask:
    return parents.full & ~parents.of_condition(circuit)


def _random(circuit: Row, parents: ParentCircuits) -> Mask:
    return _sample(circuit, parents.full, int(parents.of_condition(circuit).sum()))


def _best_scored(circuit: Row, parents: ParentCircuits) -> Mask:
    return select(parents.graph, parents.scores, circuit["size"], circuit["selection"])


def _sample(circuit: Row, pool: Mask, n: int) -> Mask:
    """Uniform edges of `pool`. The circuit's id is the seed, so that more samples change none."""
    random = np.random.RandomState(int(circuit["circuit_id"][:8], 16))
    keep = np.zeros_like(pool)
    keep.flat[random.choice(np.flatnonzero(pool), n, replace=False)] = True
    return keep


_RULES: dict[str, Callable[[Row, ParentCircuits], Mask]] = {
    "core": _shared,
    "consensus": _shared,
    "core_plus_specific": _core_plus_specific,
    "core_plus_own": _core_plus_own,
    "outside_core": _outside_core,
    "core_plus_random": _core_plus_random,
    "complement": _complement,
    "random": _random,
    "curve": _best_scored,
    "sweep": _best_scored,
}


@dataclass(frozen=True)
class CircuitFamily:
    """Circuits of one kind from the same parents: a core's levels, a curve, or random samples."""

    circuits: tuple[Row, ...]
    graph: Graph
    parents: tuple[Row, ...]

    @property
    def kind(self) -> CircuitKind:
        return CIRCUIT_KINDS[self.circuits[0]["kind"]]

    @cached_property
    def name(self) -> str:
        """What stays the same when a study gains a parent, such as the circuit of a new draw."""
        varying = ["sharing", "replicate"]
        if self.kind.parents == "scores":
            varying.append("size")
        return str(circuit_row(self.circuits[0] | dict.fromkeys(varying))["circuit_id"])

    def work(self, stored: Sequence[Job]) -> Work:
        """`stored` are this family's jobs in the store. Those from fewer parents are outdated."""
        entry_of = scores_entry if self.kind.parents == "scores" else edges_entry
        inputs = [entry_of(parent) for parent in self.parents]
        outdated = [job for job in stored if set(job.recipe.inputs) < set(inputs)]
        return Work(
            kind=JOB,
            version=VERSION,
            goals=[
                Goal(edges_entry(circuit), _settings(self.name, circuit), inputs)
                for circuit in self.circuits
            ],
            compute=self._derive,
            cost=no_cost,
            model=self.circuits[0]["model"],
            label=family_label(self.circuits),
            compared=(),
            outdated=[entry for job in outdated for entry in job.claims],
        )

    def _derive(self, session: Session) -> Output:
        parents = ParentCircuits(self.parents, self.graph, session.store)
        made, edges = [], []
        for circuit in self.circuits:
            if session.lacks(edges_entry(circuit)):
                keep = _RULES[self.kind.name](circuit, parents)
                made.append(circuit | {"n_edges": int(keep.sum())})
                edges.append(edge_rows(EDGES, self.graph, circuit, keep))
        tables = {"circuits": circuits_table(made), "edges": pa.concat_tables(edges)}
        sizes = dict.fromkeys(str(circuit["n_edges"]) for circuit in made)
        return Output(tables, f"{', '.join(sizes)} edges")


def _settings(family: str, first: Row) -> dict[str, str]:
    return {"family": family, "kind": first["kind"], "first": first["circuit_id"]}


def families(
    controls: Controls, graph: Graph, covered: list[Row], stored: list[Row]
) -> Iterator[CircuitFamily]:
    """The controls of one model's `covered` circuits. Cores and votes count the `stored` too."""
    words = set(controls.derive)
    asked = [kind for _, kind in sorted(CIRCUIT_KINDS.items()) if words.intersection(kind.derive)]
    of_one = [kind for kind in asked if kind.parents == "circuit"]
    of_conditions = [kind for kind in asked if kind.parents == "conditions"]

    def single(kind: str, base: Row, parents: Sequence[Row]) -> CircuitFamily:
        return CircuitFamily((circuit_row(base | {"kind": kind}),), graph, tuple(parents))

    def series(
        kind: str, base: Row, parents: Sequence[Row], column: str, values: Sequence[int]
    ) -> CircuitFamily:
        circuits = tuple(circuit_row(base | {"kind": kind, column: value}) for value in values)
        return CircuitFamily(circuits, graph, tuple(parents))

    for circuit in covered:
        for kind in of_one:
            yield single(kind.name, circuit, [circuit])
        if controls.random:
            yield series("random", circuit, [circuit], "replicate", range(1, controls.random + 1))

    for base, parents in _across("condition", covered, stored):
        if of_conditions or controls.core_plus_random:  # each is judged against the core
            lowest = 1 if "k_sweep" in words else len(parents)
            yield series("core", base, parents, "sharing", range(lowest, len(parents) + 1))
        if controls.core_plus_random:
            samples = range(1, controls.core_plus_random + 1)
            yield series("core_plus_random", base, parents, "replicate", samples)
        for kind in of_conditions:
            if kind.has_condition:
                yield from (single(kind.name, parent, parents) for parent in parents)

    for base, parents in _across("draw", covered, stored):
        votes = {"union": 1, "majority": len(parents) // 2 + 1}
        levels = [level for word, level in votes.items() if word in words]
        if levels:
            yield series("consensus", base, parents, "sharing", levels)


def curve_families(graph: Graph, scored: list[Row]) -> Iterator[CircuitFamily]:
    """A curve per row of `scored`, which names its `selection`."""
    sizes = sorted(set(curve_sizes(graph.n_edges()).values()) - {0, graph.n_edges()})
    return (cuts("curve", graph, row, sizes) for row in scored)


def cuts(kind: str, graph: Graph, scored: Row, sizes: Sequence[int]) -> CircuitFamily:
    """The best edges of `scored` at each size, by the `selection` that it names."""
    circuits = tuple(circuit_row(scored | {"kind": kind, "size": size}) for size in sizes)
    return CircuitFamily(circuits, graph, (scored,))


def describe_empty_circuit(source: ModelSource) -> Description:
    """Every shard writes it, so that none has to wait for it."""
    circuit = empty_circuit(source) | {"n_edges": 0}
    tables = {"circuits": circuits_table([circuit])}
    ((entry, content),) = claims_of(tables).items()
    settings = versioned(_settings(str(circuit["circuit_id"]), circuit), VERSION)
    return Description(Recipe(JOB, settings), tables, entry, content)


def _across(column: str, covered: list[Row], stored: list[Row]) -> Iterator[tuple[Row, list[Row]]]:
    """Each set of two or more circuits that differ only in `column`, with what they share."""

    def shared(circuit: Row) -> tuple[object, ...]:
        return tuple(circuit[name] for name in IDENTITY if name != column)

    sets: dict[tuple[object, ...], dict[str, Row]] = defaultdict(dict)
    for circuit in [*stored, *covered]:
        sets[shared(circuit)][circuit["circuit_id"]] = circuit
    for key in dict.fromkeys(map(shared, covered)):
        members = sorted(sets[key].values(), key=lambda circuit: circuit[column])
        if len(members) > 1:
            yield members[0] | {column: None}, members
