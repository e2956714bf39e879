"""Circuits made from other circuits or from scores: cores, votes, complements, random ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tidycircuits_harness.discovery.attribution import select
from tidycircuits_harness.jobs.circuits.rows import (
    edge_rows,
    edges_unit,
    empty_circuit,
    family_label,
    read_mask,
    read_scores,
)
from tidycircuits_harness.jobs.descriptions import Fact
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Cost, Work
from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_harness.study.circuits import Controls
from tidycircuits_schemas.graph import Graph, Mask, curve_sizes
from tidycircuits_schemas.store.circuits import Row, circuit_row, circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import Recipe, claims_of, unit_name
from tidycircuits_schemas.tables import EDGES, IDENTITY

JOB = "derive"


@dataclass(frozen=True)
class Family:
    """Circuits of one kind from the same parents: a k-sweep, a curve, or random samples."""

    circuits: tuple[Row, ...]
    graph: Graph
    parents: tuple[Row, ...]

    @property
    def kind(self) -> str:
        return str(self.circuits[0]["kind"])

    @property
    def needs(self) -> tuple[str, ...]:
        table = "scores" if self.kind == "curve" else "edges"
        return tuple(unit_name(table, parent["circuit_id"]) for parent in self.parents)

    @property
    def name(self) -> str:
        """What stays the same when a study gains a parent, such as the circuit of a new draw."""
        varying = ["sharing", "replicate", *["size"] * (self.kind == "curve")]
        return str(circuit_row(self.circuits[0] | dict.fromkeys(varying))["circuit_id"])

    def work(self, stored: Sequence[tuple[Recipe, list[str]]]) -> Work:
        """`stored` are this family's jobs in the store, each with its units."""
        needs = self.needs
        return Work(
            JOB,
            self.circuits[0]["model"],
            family_label(self.circuits),
            tuple(map(edges_unit, self.circuits)),
            self._run,
            lambda: Cost(0, 0),
            needs,
            outdated=tuple(u for old, units in stored if {*old.inputs} < {*needs} for u in units),
        )

    def _run(self, bench: Bench) -> str:
        missing = [c for c in self.circuits if not bench.store.owner(edges_unit(c))]
        masks = list(map(self._rule(bench.store), missing))
        made = [c | {"n_edges": int(keep.sum())} for c, keep in zip(missing, masks, strict=True)]
        edges = map(partial(edge_rows, EDGES, self.graph), made, masks)
        settings = {"family": self.name, "kind": self.kind, "first": made[0]["circuit_id"]}
        bench.commit(
            Recipe(JOB, settings, bench.inputs(*self.needs)),
            {"circuits": circuits_table(made), "edges": pa.concat_tables(edges)},
        )
        return f"{', '.join(dict.fromkeys(str(c['n_edges']) for c in made))} edges"

    def _rule(self, store: DiskStore) -> Callable[[Row], Mask]:
        graph, full = self.graph, self.graph.full()
        if self.kind == "curve":
            scores = read_scores(store, graph, self.needs[0])
            return lambda circuit: select(graph, scores, circuit["size"], circuit["selection"])
        masks = [read_mask(store, graph, parent) for parent in self.parents]
        count = sum(masks, np.zeros(full.shape, dtype=int))
        core, conditions = count == len(masks), [parent["condition"] for parent in self.parents]

        def own(circuit: Row) -> Mask:
            return masks[conditions.index(circuit["condition"])]

        n_added = round(count[~core].sum() / len(masks))  # by the average circuit
        rules: dict[str, Callable[[Row], Mask]] = {
            "core": lambda c: count >= c["sharing"],
            "consensus": lambda c: count >= c["sharing"],
            "core_plus_specific": lambda c: core | (own(c) & (count == 1)),
            "core_plus_own": own,
            "outside_core": lambda c: own(c) & ~core,
            "core_plus_random": lambda c: core | _sample(c, full & ~core, n_added),
            "complement": lambda c: full & ~own(c),
            "random": lambda c: _sample(c, full, int(own(c).sum())),
        }
        return rules[self.kind]


def _sample(circuit: Row, pool: Mask, n: int) -> Mask:
    """Uniform edges of `pool`. The circuit's id is the seed, so that more samples change none."""
    random, keep = np.random.RandomState(int(circuit["circuit_id"][:8], 16)), np.zeros_like(pool)
    keep.flat[random.choice(np.flatnonzero(pool), n, replace=False)] = True
    return keep


def families(
    controls: Controls, graph: Graph, found: list[Row], known: list[Row]
) -> Iterator[Family]:
    """The controls of one model's circuits. Cores and votes count all `known` circuits."""
    wanted = set(controls.derive)

    def family(parents: Sequence[Row], base: Row, kind: str, **each: Sequence[int]) -> list[Family]:
        members = [{name: v} for name, values in each.items() for v in values] if each else [{}]
        circuits = tuple(circuit_row(base | {"kind": kind} | member) for member in members)
        return [Family(circuits, graph, tuple(parents))] if circuits else []

    for circuit in found:
        if "complement" in wanted:
            yield from family([circuit], circuit, "complement")
        yield from family([circuit], circuit, "random", replicate=range(1, controls.random + 1))

    for base, parents in _across("condition", found, known):
        levels = range(1 if "k_sweep" in wanted else len(parents), len(parents) + 1)
        if wanted - {"majority", "union", "complement"} or controls.core_plus_random:
            yield from family(parents, base, "core", sharing=levels)
        samples = range(1, controls.core_plus_random + 1)
        yield from family(parents, base, "core_plus_random", replicate=samples)
        for kind in sorted(wanted & {"core_plus_specific", "core_plus_own", "outside_core"}):
            for parent in parents:
                yield from family(parents, parent, kind)

    for base, parents in _across("draw", found, known):
        votes = {"union": 1, "majority": len(parents) // 2 + 1}
        needed = [level for name, level in votes.items() if name in wanted]
        yield from family(parents, base, "consensus", sharing=needed)


def curve_families(graph: Graph, scored: list[Row]) -> Iterator[Family]:
    """A curve per row of `scored`, which names its `selection`."""
    sizes = sorted(set(curve_sizes(graph.n_edges()).values()) - {0, graph.n_edges()})
    for row in scored:
        points = tuple(circuit_row(row | {"kind": "curve", "size": size}) for size in sizes)
        yield Family(points, graph, (row,))


def empty_fact(source: ModelSource) -> Fact:
    """A model's empty circuit. Every shard writes it, so that none has to wait for it."""
    circuit = empty_circuit(source) | {"n_edges": 0}
    name, tables = circuit["circuit_id"], {"circuits": circuits_table([circuit])}
    ((unit, content),) = claims_of(tables).items()
    recipe = Recipe(JOB, {"family": name, "kind": "empty", "first": name})
    return Fact(recipe, tables, unit, content)


def _across(column: str, found: list[Row], known: list[Row]) -> Iterator[tuple[Row, list[Row]]]:
    """Each set of two or more circuits that differ only in `column`, with what they share."""
    sets: dict[tuple[object, ...], dict[str, Row]] = defaultdict(dict)

    def shared(circuit: Row) -> tuple[object, ...]:
        return tuple(circuit[name] for name in IDENTITY if name != column)

    for circuit in [*known, *found]:
        sets[shared(circuit)][circuit["circuit_id"]] = circuit
    for key in dict.fromkeys(map(shared, found)):
        if len(members := sorted(sets[key].values(), key=lambda circuit: circuit[column])) > 1:
            yield members[0] | {column: None}, members
