"""A run and its records as rows of the `mdl_*` tables, and the way back."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from tidycircuits_harness.jobs.abstraction.ioi import HYPOTHESES
from tidycircuits_harness.jobs.abstraction.readouts import Readout
from tidycircuits_harness.jobs.abstraction.records import GridCell, Record
from tidycircuits_harness.jobs.abstraction.runs import Run
from tidycircuits_schemas.kinds.abstractions import (
    MAPS,
    OF_CLOSED_SET,
    OF_NEW_UNITS,
    OWN_ARMS,
    Ints,
)
from tidycircuits_schemas.store.jobs import Job
from tidycircuits_schemas.tables import TABLES
from tidycircuits_schemas.tables.spec import VECTOR


@dataclass(frozen=True)
class ArmPart:
    """The grid cells of one arm that one job measures."""

    arm: str
    name: str
    maps: Sequence[str] = ()  # under `locked`
    replicates: Sequence[int] = ()  # of a calibrated null


class MdlRows:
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
        run = self._run
        task = self._run.task
        self._add("mdl_runs", **describe_run(run))
        for (name, values), stride in zip(task.variables.items(), task.strides, strict=True):
            z = np.arange(len(values))
            labels = np.array([str(value) for value in values])
            self._add("mdl_variables", variable=name, z=z, label=labels, stride=stride)
        for name, answers in task.hypotheses.items():
            self._add(
                "mdl_hypotheses", hypothesis=name, combination=np.arange(len(answers)), y=answers
            )
        of_ioi = {}
        if list(task.hypotheses) == list(HYPOTHESES) and list(task.variables) == ["N1", "N2", "R"]:
            n1, n2, r = task.values
            of_ioi = {"n1": n1, "n2": n2, "r": r + 1}
        self._add(
            "mdl_inputs",
            input_id=np.arange(len(task.prompts)),
            family=np.where(task.shift, "shift", "canonical"),
            prompt=np.array([prompt.text for prompt in task.prompts]),
            combination=task.strides @ task.values,
            readout_split=run.readout_split,
            unit=None if run.readout_split is None else task.units,
            **of_ioi,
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

    def add_records(self, part: ArmPart, model_id: str, records: Iterable[Record]) -> None:
        for record in records:
            record_id = _record_id(part, record) if record.groups else None
            permutation = None if record.permutation is None else record.permutation.tolist()
            self._add_cell(
                part,
                replicate=record.replicate,
                **record.cell._asdict(),
                map_family=MAPS[record.cell.hyper],
                status="recorded" if record_id else "unevaluable_due_to_disjointness",
                record_id=record_id,
                model_id=model_id,
                answer_permutation=permutation,
                n_proposals=record.n_proposals,
                n_disjoint=record.n_disjoint,
            )
            if record_id:
                self._add_measurements(record_id, record, is_own=part.arm in OWN_ARMS)

    def add_not_run(self, part: ArmPart) -> None:
        self._add_cell(part, replicate=np.array(part.replicates), status="not_run")

    def _add_cell(self, part: ArmPart, **columns: Any) -> None:
        pairing = "shuffled" if part.arm == "shuffled_pair" else "real"
        self._add("mdl_cells", arm=part.arm, part=part.name, pairing=pairing, **columns)

    def _add_measurements(self, record_id: str, record: Record, *, is_own: bool) -> None:
        assert record.answers is not None
        task = self._run.task
        key = {"record_id": record_id}
        names = np.array(list(task.variables))
        sites = np.concatenate(record.groups)
        layers, tokens = sites.T
        is_output = (sites == self._run.system.shape.output).all(1)
        bases = None
        if record.frames and is_own:
            bases = pa.array(list(torch.cat(record.frames).mT.flatten(1).cpu().numpy()), VECTOR)
        self._add(
            "mdl_sites",
            **key,
            variable=names.repeat(record.cell.budget),
            layer=layers,
            token=tokens,
            is_output=None if self._run.design == "locked" else is_output,
            basis=bases,
        )
        fits = {
            name: np.array([getattr(fit, name) for fit in record.readouts])
            for name in ("in_dim", "nnz", "val_nll")
        }
        self._add("mdl_readouts", **key, variable=names, n_classes=np.array(task.sizes), **fits)
        variable, input_id = np.indices(record.states.shape).reshape(2, -1)
        self._add(
            "mdl_states",
            **key,
            variable=names[variable],
            input_id=input_id,
            z=record.states.ravel(),
            z_embedding=record.embeddings.states.ravel() if record.embeddings else None,
        )
        scored = np.flatnonzero(record.answers >= 0)
        of_embeddings = record.embeddings.answers if record.embeddings else None
        self._add(
            "mdl_outcomes",
            **key,
            tuple_id=scored,
            y=record.answers[scored],
            y_embedding=None if of_embeddings is None else of_embeddings[scored],
        )

    def _add(self, table: str, /, **given: Any) -> None:
        columns: Mapping[str, Any] = given | {"run_id": self._run.id}
        n = max((len(v) for v in columns.values() if isinstance(v, np.ndarray)), default=1)
        arrays = []
        for field in _SCHEMAS[table]:
            value = columns.get(field.name)
            if isinstance(value, np.ndarray | pa.Array):
                arrays.append(pa.array(value, field.type))
            else:
                arrays.append(pa.repeat(pa.scalar(value, field.type), n))
        self._blocks[table].append(pa.Table.from_arrays(arrays, schema=_SCHEMAS[table]))


_SCHEMAS = {name: table.schema for name, table in TABLES.items()}


def _record_id(part: ArmPart, record: Record) -> str:
    words = [] if part.arm == "candidate" else [part.arm]
    if part.replicates:
        words.append(str(record.replicate))
    return "__".join([*words, record.id])


def read_clean(run: Run, job: Job, model_id: str) -> Ints:
    """What `add_clean` was given."""
    rows = _where(job.read("mdl_clean"), run_id=run.id, model_id=model_id)
    answers: Ints = rows.sort_by("input_id")["y"].to_numpy()
    return answers


def read_records(run: Run, job: Job, part: ArmPart) -> list[Record]:
    """The records with sites that a part's job stored, with their readouts and answers."""
    cells, *measurements = (
        _where(job.read(f"mdl_{name}"), run_id=run.id)
        for name in ("cells", "sites", "readouts", "states", "outcomes")
    )
    records = []
    for row in _where(cells, arm=part.arm, part=part.name, status="recorded").to_pylist():
        sites, readouts, states, outcomes = (
            _where(rows, record_id=row["record_id"]) for rows in measurements
        )
        groups, fits = [], []
        for variable in run.task.variables:
            group = _where(sites, variable=variable).to_pylist()
            groups.append(tuple(sorted((site["layer"], site["token"]) for site in group)))
            (fit,) = _where(readouts, variable=variable).to_pylist()
            z = _where(states, variable=variable).sort_by("input_id")["z"].to_numpy()
            fits.append(Readout(z, fit["val_nll"], fit["in_dim"], fit["nnz"]))
        answers = np.full(len(run.tuples.split), -1)
        answers[outcomes["tuple_id"].to_numpy()] = outcomes["y"].to_numpy()
        cell = GridCell(row["hypothesis"], row["hyper"], row["budget"])
        records.append(Record(cell, tuple(groups), readouts=fits, answers=answers))
    return records


def _where(rows: pa.Table, **values: str) -> pa.Table:
    for name, value in values.items():
        rows = rows.filter(pc.equal(rows[name], value))
    return rows


def describe_run(run: Run) -> dict[str, Any]:
    """The run's row of `mdl_runs`."""

    def listed(values: Iterable[object]) -> str | None:
        return " ".join(map(str, values)) or None

    system = run.system
    answers = run.task.answers
    covers = OF_CLOSED_SET if run.task.closed else OF_NEW_UNITS
    of_claim = {} if run.design == "locked" else {"covers": covers, "subspace": run.rank}
    return of_claim | {
        "setting": run.task.name,
        "design": run.design,
        "model": system.label,
        "answers": listed(answers),
        "n_names": len(answers),
        "n_outputs": len(answers) + 1 if system.says_other else len(answers),
        "n_sites": run.n_sites,
        "width": system.shape.width,
        "hypotheses": listed(run.hypotheses),
        "maps": listed(run.maps),
        "budgets": listed(run.budgets),
        "declared": listed(run.declared.cell) if run.declared else None,
        "null_families": listed(run.nulls),
        "model_seed": system.model_seed,
        "untrained_seed": system.untrained_seed if "untrained_model" in run.nulls else None,
        "seed": run.seed,
    }
