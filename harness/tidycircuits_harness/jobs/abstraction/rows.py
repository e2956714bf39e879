"""A run and its records as rows of the `mdl_*` tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tidycircuits_harness.jobs.abstraction.ioi import HYPOTHESES
from tidycircuits_harness.jobs.abstraction.records import Record
from tidycircuits_harness.jobs.abstraction.runs import Run
from tidycircuits_schemas.kinds.abstractions import MAPS, Ints
from tidycircuits_schemas.tables import TABLES


@dataclass(frozen=True)
class Part:
    """The cells of one arm that one job measures."""

    arm: str
    name: str
    maps: Sequence[str] = ()  # under `locked`
    replicates: Sequence[int] = ()  # of a calibrated null


class Rows:
    """Tables that grow by blocks of rows. A block's columns are arrays, or one value for all."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._blocks: dict[str, list[pa.Table]] = defaultdict(list)

    def tables(self) -> dict[str, pa.Table]:
        tables = {name: pa.concat_tables(blocks) for name, blocks in self._blocks.items()}
        if "mdl_outcomes" in tables:  # in this order, they compress to a quarter of the size
            tables["mdl_outcomes"] = tables["mdl_outcomes"].combine_chunks().sort_by("tuple_id")
        return {name: rows.combine_chunks() for name, rows in tables.items()}

    def add_run(self) -> None:
        run, task = self._run, self._run.task
        self._add("mdl_runs", **describe_run(run))
        for (name, values), stride in zip(task.variables.items(), task.strides, strict=True):
            z, labels = np.arange(len(values)), np.array([str(value) for value in values])
            self._add("mdl_variables", variable=name, z=z, label=labels, stride=stride)
        for name, answers in task.hypotheses.items():
            self._add(
                "mdl_hypotheses", hypothesis=name, combination=np.arange(len(answers)), y=answers
            )
        is_ioi = list(task.hypotheses) == list(HYPOTHESES) and list(task.variables) == [
            "N1",
            "N2",
            "R",
        ]
        self._add(
            "mdl_inputs",
            input_id=np.arange(len(task.prompts)),
            family=np.where(task.shift, "shift", "canonical"),
            prompt=np.array([prompt.text for prompt in task.prompts]),
            combination=task.strides @ task.values,
            readout_split=run.readout_split,
            **(
                {"n1": task.values[0], "n2": task.values[1], "r": task.values[2] + 1}
                if is_ioi
                else {}
            ),
        )
        pairings = {"real": run.tuples}
        if "shuffled_pair" in run.nulls:
            pairings["shuffled"] = run.shuffled
        for pairing, tuples in pairings.items():
            self._add(
                "mdl_tuples",
                pairing=pairing,
                tuple_id=np.arange(len(tuples.split)),
                group_id=tuples.group_id,
                split=tuples.split,
                variable=np.array(list(task.variables))[tuples.variable],
                base_input_id=tuples.base,
                source_input_id=tuples.source,
            )

    def add_clean(self, model_id: str, answers: Ints) -> None:
        self._add("mdl_clean", model_id=model_id, input_id=np.arange(len(answers)), y=answers)

    def add_records(self, part: Part, model_id: str, records: Iterable[Record]) -> None:
        for record in records:
            prefix = [part.arm] * (part.arm != "candidate") + [record.replicate] * bool(
                part.replicates
            )
            record_id = "__".join(map(str, [*prefix, record.id])) if record.groups else None
            self._add_cell(
                part,
                replicate=record.replicate,
                **record.cell._asdict(),
                map_family=MAPS[record.cell.hyper],
                status="recorded" if record_id else "unevaluable_due_to_disjointness",
                record_id=record_id,
                model_id=model_id,
                answer_permutation=None
                if record.permutation is None
                else record.permutation.tolist(),
                n_proposals=record.n_proposals,
                n_disjoint=record.n_disjoint,
            )
            if record_id:
                self._add_measurements(record_id, record)

    def add_not_run(self, part: Part) -> None:
        self._add_cell(part, replicate=np.array(part.replicates), status="not_run")

    def _add_cell(self, part: Part, **columns: Any) -> None:
        pairing = "shuffled" if part.arm == "shuffled_pair" else "real"
        self._add("mdl_cells", arm=part.arm, part=part.name, pairing=pairing, **columns)

    def _add_measurements(self, record_id: str, record: Record) -> None:
        assert record.answers is not None
        task, own = self._run.task, {"record_id": record_id}
        names, (layers, tokens) = np.array(list(task.variables)), np.concatenate(record.groups).T
        self._add(
            "mdl_sites",
            **own,
            variable=names.repeat(record.cell.budget),
            layer=layers,
            token=tokens,
        )
        fits = {
            name: np.array([getattr(fit, name) for fit in record.readouts])
            for name in ("in_dim", "nnz", "val_nll")
        }
        self._add("mdl_readouts", **own, variable=names, n_classes=np.array(task.sizes), **fits)
        variable, input_id = np.indices(record.states.shape).reshape(2, -1)
        self._add(
            "mdl_states",
            **own,
            variable=names[variable],
            input_id=input_id,
            z=record.states.ravel(),
        )
        scored = np.flatnonzero(record.answers >= 0)
        self._add("mdl_outcomes", **own, tuple_id=scored, y=record.answers[scored])

    def _add(self, table: str, /, **given: Any) -> None:
        columns: Mapping[str, Any] = given | {"run_id": self._run.id}
        n = max((len(v) for v in columns.values() if isinstance(v, np.ndarray)), default=1)
        arrays = [
            pa.array(value, field.type)
            if isinstance(value := columns.get(field.name), np.ndarray)
            else pa.repeat(pa.scalar(value, field.type), n)
            for field in _SCHEMAS[table]
        ]
        self._blocks[table].append(pa.Table.from_arrays(arrays, schema=_SCHEMAS[table]))


_SCHEMAS = {name: table.schema for name, table in TABLES.items()}


def describe_run(run: Run) -> dict[str, Any]:
    """The run's row of `mdl_runs`."""

    def listed(values: Iterable[object]) -> str | None:
        return " ".join(map(str, values)) or None

    system, answers = run.system, run.task.answers
    return {
        "setting": run.task.name,
        "design": run.design,
        "model": system.label,
        "answers": listed(answers),
        "n_names": len(answers),
        "n_outputs": len(answers) + system.says_other,
        "n_sites": run.n_sites,
        "width": system.shape[2],
        "hypotheses": listed(run.hypotheses),
        "maps": listed(run.maps),
        "budgets": listed(run.budgets),
        "declared": listed(run.declared.cell) if run.declared else None,
        "null_families": listed(run.nulls),
        "model_seed": system.model_seed,
        "untrained_seed": system.untrained_seed if "untrained_model" in run.nulls else None,
        "seed": run.seed,
    }
