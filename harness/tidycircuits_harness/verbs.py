"""The verbs of a notebook. Each does a part of a study in a scratch store, and returns rows."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Literal

import pyarrow as pa

from tidycircuits_harness.engine.cuda import own_settings
from tidycircuits_harness.jobs.circuits.blocks import plan_searches
from tidycircuits_harness.jobs.circuits.cost import CostModel
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import (
    edge_rows,
    empty_circuit,
    label,
    table_of,
    whole_model,
)
from tidycircuits_harness.jobs.session import Session, check_chunk, resolve_device
from tidycircuits_harness.jobs.work import ResolvedStudy, Work
from tidycircuits_harness.models.in_memory import LoadedModel, held, source_of, staying_loaded
from tidycircuits_harness.models.sources import ModelSource, find_model
from tidycircuits_harness.running.local import do_in_stages, progress_printer, warn
from tidycircuits_harness.running.plan import Plan, descriptions_of
from tidycircuits_harness.study.circuits import Discovery
from tidycircuits_harness.study.file import Study
from tidycircuits_harness.study.from_python import as_in_a_file, study_from
from tidycircuits_harness.study.given_circuits import GivenCircuit, given_circuits
from tidycircuits_harness.study.methods import METHODS
from tidycircuits_harness.study.reading import checked_sections
from tidycircuits_harness.tasks.advice import advising_compare
from tidycircuits_harness.tasks.file_tokens import RULES
from tidycircuits_harness.tasks.prompts import study_prompts
from tidycircuits_schemas.errors import InputError, option, suggest
from tidycircuits_schemas.reading.given import is_table
from tidycircuits_schemas.store.circuits import Row, circuit_row, circuits_table, flatten
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.trimming import import_recipe
from tidycircuits_schemas.tables import (
    ABLATIONS,
    EDGES,
    GRANULARITIES,
    NODES,
    OUTCOMES,
    SCORES,
    Table,
)


class _Ranking(Discovery):
    """Its scores are returned, and cut later."""

    needs_size: ClassVar[bool] = False


@own_settings()
def load(
    model: Any, *, tokenizer: Any = None, label: str | None = None, device: str | None = None
) -> LoadedModel:
    """Load a model for the other verbs, and check our copy of it against the original.

    model       a name or a folder as in a study, or a model of transformers or transformer-lens.
                That is copied as it is now, in float32, and is not changed
    tokenizer   for text; by default the model's own, or that of the place it was loaded from
    label       its name in tables
    device      `cpu`, `cuda` or `cuda:N`; by default a GPU if there is one

    The verbs take all of these too, and keep the last one loaded.
    """
    source = model_source(model)
    if tokenizer is not None:
        source = replace(source, tokenizer=deepcopy(tokenizer))  # we turn its padding off
    source = replace(source, label=label or source.label)
    return held(source, resolve_device(device or device_of(model)))


def discover(
    model: Any,
    prompts: Any,
    *,
    method: str = "eap-ig",
    ports: Literal["joint", "split"] = "joint",
    condition: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    drop: bool = False,
    spaces: Literal["check", "keep", "tidy"] = "check",
    bos: bool = True,
    chat: bool = False,
    reply: str | None = None,
    chunk: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> pa.Table:
    """Score every edge, or find a circuit, for each condition of the prompts.

    Returns rows of the flat table `scores`, from which `tidycircuits.top_edges` cuts circuits. With
    a `size`, or a method that takes a `threshold`, they are rows of `edges`.

    model      as in `load`
    prompts    a frame, a list of dicts or a file, with `clean`, `corrupt`, `answer` and `wrong`.
               All rows are used, or if there is a column `split`, those of `train`
    settings   keys of a study's [[discovery]], such as `objective`, `size`, `threshold` or `seed`

    The other arguments are as in `compare`.
    """
    block = checked_sections(as_in_a_file({"method": method, **settings}), _Ranking)
    if block.sweep or block.faithfulness or block.per_prompt:
        raise InputError("sweep, faithfulness and per_prompt need a store: use `extract`")
    gives_scores = bool(METHODS[block.method].score and not block.size)
    task = task_section(prompts, condition, columns, drop, spaces, bos, chat, reply)
    task |= {"split": "train"}
    study = study_from({"models": [model_source(model)], "ports": ports, "task": task})
    with _resolved(study.model_copy(update={"discovery": [block]}), chunk) as resolved:
        (source,) = resolved.models.values()
        work = [search.work(chunk) for search in plan_searches(resolved, source).searches]
        _do(resolved, work, device_of(model), progress)
        return _flat(resolved.store, SCORES if gives_scores else EDGES)


def evaluate(
    model: Any,
    circuit: Any,
    prompts: Any,
    *,
    ablation: str = "resample",
    granularity: str = "edge",
    baselines: bool = True,
    scoring: Literal["top-1", "two-way"] | None = None,
    condition: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    drop: bool = False,
    spaces: Literal["check", "keep", "tidy"] = "check",
    bos: bool = True,
    chat: bool = False,
    reply: str | None = None,
    chunk: int | None = None,
    progress: bool = True,
) -> pa.Table:
    """Run circuits on prompts, and return rows of the flat table `outcomes`: one for each of both.

    circuit     a table of edges (`src`, `dst`, `port`) or of nodes (`node`, or `layer` and `head`).
                A list that names no MLP keeps them all. It may be another checkpoint's, and its
                columns such as `condition` may tell several circuits apart
    prompts     as in `discover`; if there is a column `split`, the rows of `test`. If they have
                several draws, a circuit gets those of its own
    baselines   adds the rows of the kinds `full` and `empty`, which faithfulness needs
    scoring     whether the answer must be the likeliest token (the default), or only beat `wrong`

    `tidycircuits.circuit_results` gives their means with intervals.
    """
    check_choice("ablation", ablation, ABLATIONS)
    check_choice("granularity", granularity, GRANULARITIES)
    source = model_source(model)
    given = given_circuits(circuit, source.graph)
    task = task_section(prompts, condition, columns, drop, spaces, bos, chat, reply)
    task |= {"split": "test", "scoring": scoring}
    ports = "split" if given[0].graph.split else "joint"
    study = study_from({"models": [source], "ports": ports, "task": task})
    with _resolved(study, chunk) as resolved:
        circuits = _imported(resolved.store, given, source.label)
        evaluations = _evaluations(resolved, circuits, ablation, granularity, baselines)
        _do(resolved, [one.work() for one in evaluations], device_of(model), progress)
        return _flat(resolved.store, OUTCOMES)


def model_source(model: Any) -> ModelSource:
    """Of anything that `load` takes, without loading it."""
    if isinstance(model, str | os.PathLike):
        return staying_loaded(find_model(os.fspath(model), Path()))
    return source_of(model)


def device_of(model: object) -> str | None:
    return model.device if isinstance(model, LoadedModel) else None


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{option(name, value)}: {suggest(str(value), choices)}")


def task_section(
    prompts: Any,
    condition: str | Sequence[str] | None,
    columns: Mapping[str, str] | None,
    drop: bool,
    spaces: str,
    bos: bool,
    chat: bool,
    reply: str | None,
) -> dict[str, Any]:
    """The [task] that these arguments stand for, with whole paths."""
    if not is_table(prompts):
        files = prompts if isinstance(prompts, list | tuple) else [prompts]
        if not files or not all(isinstance(file, str | os.PathLike) for file in files):
            raise InputError(
                "`prompts` must be a frame, a list of dicts with the keys clean, corrupt, answer "
                f"and wrong, or paths of files; it is {prompts!r:.80}"
            )
        prompts = [str(Path(file).expanduser().absolute()) for file in files]
    section = {"prompts": prompts, "spaces": spaces, "bos": bos, "condition_columns": condition}
    section |= {"columns": columns or None, "drop": list(RULES) if drop else None}
    section |= {"chat": chat or None, "reply": reply}
    return dict(as_in_a_file(section))


@contextmanager
def _resolved(study: Study, chunk: int | None) -> Iterator[ResolvedStudy]:
    assert study.task
    check_chunk(chunk)
    sources = study.find_models(Path())
    with advising_compare():
        prompts = study_prompts(study.task, Path(), sources)
    for note in prompts.notes:
        warn(note)
    with own_settings(), TemporaryDirectory() as folder:
        store = DiskStore(Path(folder), create=True)
        yield ResolvedStudy(study, Path(), store, {s.label: s for s in sources}, prompts, chunk)


def _do(resolved: ResolvedStudy, work: list[Work], device: str | None, progress: bool) -> None:
    store = resolved.store
    plan = Plan(store, resolved.models, lambda: work, descriptions_of(resolved))
    plan.prepare_store(may_replace=False)
    session = Session(store, resolve_device(device), resolved.chunk, progress_printer(progress))
    do_in_stages(plan, session, plan.work, progress, said=set())


def _imported(store: DiskStore, given: Iterable[GivenCircuit], model: str) -> list[Row]:
    """Put them into the store as circuits of this model, whichever they were found on."""
    circuits: dict[str, Row] = {}
    for identity, graph, keep, nodes in given:
        circuit = circuit_row(identity | {"model": model}, None if nodes else int(keep.sum()))
        if circuits.setdefault(circuit["circuit_id"], circuit) is not circuit:
            raise InputError(
                f"several models have the circuit ({label(circuit)}); tell them apart with "
                '`tidycircuits.as_condition(circuit, "model")`'
            )
        tables = {"circuits": circuits_table([circuit])}
        if nodes:
            tables["nodes"] = table_of(NODES, circuit | {"score": None}, node=pa.array(nodes))
        else:
            tables["edges"] = edge_rows(EDGES, graph, circuit, keep)
        store.commit(import_recipe(["circuit"], tables), tables, {})
    return list(circuits.values())


def _evaluations(
    resolved: ResolvedStudy, circuits: list[Row], ablation: str, granularity: str, baselines: bool
) -> Iterator[Evaluation]:
    (source,) = resolved.models.values()
    tests = {key: rows for key, rows in resolved.prompts.sets.items() if key.split == "test"}
    draws = {key.draw for key in tests}
    if not draws:
        raise InputError("no prompt is in the split test; drop the column split to use them all")
    for circuit in circuits:
        if len(draws) > 1 and circuit["draw"] not in (None, *draws):
            raise InputError(f"no test prompt has the draw of the circuit ({label(circuit)})")
    for key, rows in tests.items():
        costs = CostModel(source, rows, resolved.chunk)
        of_model = Evaluation((whole_model(source),), source, key, rows, costs)
        tested = [c for c in circuits if len(draws) == 1 or c["draw"] in (None, key.draw)]
        if baselines:
            yield of_model
            tested.append(empty_circuit(source))
        for circuit in tested:
            yield replace(of_model, circuits=(circuit,), ablation=ablation, granularity=granularity)


def _flat(store: DiskStore, table: Table) -> pa.Table:
    return flatten(table, store.read(table.name), store.read("circuits"))
