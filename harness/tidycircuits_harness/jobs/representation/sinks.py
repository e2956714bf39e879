"""Each discovered circuit without its edges into BOS sinks, and without as many random edges."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.jobs.circuits import derived
from tidycircuits_harness.jobs.circuits.cost import CostModel
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import edges_entry, label, table_of
from tidycircuits_harness.jobs.representation.scope import ModelScope
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Goal, Output, Work, no_cost
from tidycircuits_harness.study.representation import Sinks
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.roles import ROLE_SCORES, roles_of
from tidycircuits_schemas.store.circuits import Row, circuit_row, circuits_table
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.tables import EDGES
from tidycircuits_schemas.tables.representation import ATTENTION


def sink_work(scope: ModelScope, section: Sinks, attended: Sequence[SetKey]) -> Iterator[Work]:
    if not attended:
        raise InputError("sinks are told by their attention; add the section [representation]")
    attention = tuple(entry_name(ATTENTION.name, scope.label, *key) for key in attended)
    evaluations = []
    for test, all_rows in scope.sets("test").items():
        rows = all_rows[: scope.source.test_prompts]
        for circuit in scope.inside(["discovered"], test.draw):
            if circuit["condition"] != test.condition:
                continue
            pruned = _pruned_circuits(circuit, section.random)
            settings = {
                "model": scope.label,
                "family": "sinks",
                "circuit_id": circuit["circuit_id"],
            }
            settings |= section.model_dump()
            inputs = [edges_entry(circuit), *attention]
            yield Work(
                kind=derived.JOB,
                version=derived.VERSION,
                goals=[Goal(edges_entry(row), settings, inputs) for row in pruned],
                compute=partial(_derive, circuit, pruned, section.seed, attention),
                cost=no_cost,
                model=scope.label,
                label=f"{label(circuit)}, without sinks",
            )
            costs = CostModel(scope.source, rows, scope.resolved.chunk)
            evaluations.append(Evaluation(pruned, scope.source, test, rows, costs, means_only=True))
    yield from (evaluation.work() for evaluation in evaluations)


def _pruned_circuits(circuit: Row, n_random: int) -> tuple[Row, ...]:
    """The circuit without its sinks, and then the random samples."""
    without_sinks = circuit_row(circuit | {"kind": "without_sinks", "replicate": None})
    samples = (
        circuit_row(circuit | {"kind": "without_random", "replicate": i})
        for i in range(1, n_random + 1)
    )
    return without_sinks, *samples


def _derive(
    circuit: Row, pruned: Sequence[Row], seed: int, attention: tuple[str, ...], session: Session
) -> Output:
    edges = session.store.read_entry(edges_entry(circuit))
    edges = edges.sort_by([(column, "ascending") for column in EDGES.key])
    sinks = session.kept(attention, lambda: _sinks(session, attention))
    into_sink = pc.is_in(edges["dst"], pa.array(sinks, pa.string()))
    spared = ~into_sink.to_numpy(zero_copy_only=False)
    random = np.random.RandomState([seed, int(circuit["circuit_id"][:8], 16)])
    parts = []
    for row in pruned:
        is_random = row["kind"] == "without_random"
        kept = edges.filter(random.permutation(spared) if is_random else spared)
        parts.append(table_of(EDGES, row, src=kept["src"], dst=kept["dst"], port=kept["port"]))
    tables = {
        "circuits": circuits_table([row | {"n_edges": int(spared.sum())} for row in pruned]),
        "edges": pa.concat_tables(parts),
    }
    return Output(tables, f"{(~spared).sum()} of {len(edges)} edges end in the {len(sinks)} sinks")


def _sinks(session: Session, attention: Sequence[str]) -> list[str]:
    rows = pa.concat_tables(
        session.store.read_entry(entry).select(["layer", "head", *ROLE_SCORES])
        for entry in attention
    )
    heads = rows.group_by(["layer", "head"]).aggregate([(name, "mean") for name in ROLE_SCORES])
    roles = roles_of(np.column_stack([heads[f"{name}_mean"] for name in ROLE_SCORES]))
    named = zip(heads.to_pylist(), roles, strict=True)
    return [f"a{head['layer']}.h{head['head']}" for head, role in named if role == "bos_sink"]
