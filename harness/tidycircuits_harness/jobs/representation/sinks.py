"""Each discovered circuit without its edges into BOS sinks, and without as many random edges."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.jobs.circuits.cost import Sizes
from tidycircuits_harness.jobs.circuits.derived import JOB
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import edges_unit, label, table_of
from tidycircuits_harness.jobs.representation.subject import Subject
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Cost, Work
from tidycircuits_harness.study.representation import Sinks
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.roles import ROLE_SCORES, roles_of
from tidycircuits_schemas.store.circuits import Row, circuit_row, circuits_table
from tidycircuits_schemas.store.jobs import Recipe, unit_name
from tidycircuits_schemas.tables import EDGES
from tidycircuits_schemas.tables.representation import ATTENTION


def sink_work(subject: Subject, section: Sinks, attended: Sequence[SetKey]) -> Iterator[Work]:
    if not attended:
        raise InputError("sinks are told by their attention; add the section [representation]")
    attention = tuple(unit_name(ATTENTION.name, subject.label, *key) for key in attended)
    kinds = [("without_sinks", None), *(("without_random", i + 1) for i in range(section.random))]
    evaluations = []
    for test, whole in subject.sets("test").items():
        rows = whole[: subject.source.test_prompts]
        for circuit in subject.inside(["discovered"], test.draw):
            if circuit["condition"] != test.condition:
                continue
            derived = [circuit_row(circuit | {"kind": k, "replicate": i}) for k, i in kinds]
            settings = {
                "model": subject.label,
                "family": "sinks",
                "circuit_id": circuit["circuit_id"],
            }
            recipe = Recipe(JOB, settings | section.model_dump())
            yield Work(
                JOB,
                subject.label,
                f"{label(circuit)}, without sinks",
                tuple(map(edges_unit, derived)),
                partial(_derive, circuit, derived, recipe, attention),
                lambda: Cost(0, 0),
                (edges_unit(circuit), *attention),
                recipe,
            )
            sizes = Sizes(subject.source, rows, subject.setting.chunk)
            evaluations.append(
                Evaluation(tuple(derived), subject.source, test, rows, sizes, means_only=True)
            )
    yield from (evaluation.work() for evaluation in evaluations)


def _derive(
    circuit: Row, derived: list[Row], recipe: Recipe, attention: tuple[str, ...], bench: Bench
) -> str:
    edges = bench.store.read_unit(edges_unit(circuit)).sort_by(
        [(c, "ascending") for c in EDGES.key]
    )
    sinks = bench.kept(attention, lambda: _sinks(bench, attention))
    spared = pc.invert(pc.is_in(edges["dst"], pa.array(sinks, pa.string()))).to_numpy(
        zero_copy_only=False
    )
    random = np.random.RandomState([recipe.settings["seed"], int(circuit["circuit_id"][:8], 16)])
    kept = [
        edges.filter(spared if i == 0 else random.permutation(spared)) for i in range(len(derived))
    ]
    tables = {
        "circuits": circuits_table([row | {"n_edges": int(spared.sum())} for row in derived]),
        "edges": pa.concat_tables(
            table_of(EDGES, row, **{name: rows[name] for name in EDGES.key[1:]})
            for row, rows in zip(derived, kept, strict=True)
        ),
    }
    bench.commit(replace(recipe, inputs=bench.inputs(edges_unit(circuit), *attention)), tables)
    return f"{(~spared).sum()} of {len(edges)} edges end in the {len(sinks)} sinks"


def _sinks(bench: Bench, attention: Sequence[str]) -> list[str]:
    rows = pa.concat_tables(
        bench.store.read_unit(u).select(["layer", "head", *ROLE_SCORES]) for u in attention
    )
    heads = rows.group_by(["layer", "head"]).aggregate([(name, "mean") for name in ROLE_SCORES])
    roles = roles_of(np.column_stack([heads[f"{name}_mean"] for name in ROLE_SCORES]))
    named = zip(heads.to_pylist(), roles, strict=True)
    return [f"a{head['layer']}.h{head['head']}" for head, role in named if role == "bos_sink"]
