"""Measuring an abstraction of your own on a transformer, for the calibrated criterion."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import ValidationError

from tidycircuits_harness.engine.cuda import full_precision
from tidycircuits_harness.jobs.abstraction.jobs import RunJobs
from tidycircuits_harness.jobs.abstraction.runs import runs_of
from tidycircuits_harness.jobs.abstraction.systems import PretrainedSystem
from tidycircuits_harness.jobs.abstraction.task import Prompt, Task
from tidycircuits_harness.jobs.session import Session, check_chunk, resolve_device
from tidycircuits_harness.models.sources import find_model
from tidycircuits_harness.running.local import do_in_turn, progress_printer, warn
from tidycircuits_harness.running.plan import Plan
from tidycircuits_harness.study.mdl import MdlOptions
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import BUDGETS, MAPS
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.folder import StoreLike, store_folder

__all__ = ["Candidate", "Prompt", "Task", "measure"]  # what `abstraction.py` hands on


@dataclass(frozen=True)
class Candidate:
    """An abstraction declared in advance: for each variable, 1, 2 or 4 (layer, token) sites.

    Layer l is the output of block l, from 1, and tokens count from 0.
    """

    hypothesis: str
    sites: Mapping[str, Sequence[tuple[int, int]]]
    map: str = "default_dense"


@full_precision()
def measure(
    task: Task,
    model: str | Path,
    store: StoreLike,
    *,
    candidate: Candidate | None = None,
    maps: Sequence[str] = tuple(MAPS),
    budgets: Sequence[int] = BUDGETS,
    nulls: bool = True,
    name: str | None = None,
    seed: int = 0,
    device: str | None = None,
    chunk: int | None = None,
    replace: bool = False,
    progress: bool = True,
    subspace: int | None = None,
) -> str:
    """Write the `mdl_*` tables of `task` on `model` into a store, and return the run's id.

    Every hypothesis is searched under `maps` and `budgets`, unless a `candidate` is declared.
    With `subspace`, a site is a learnt subspace of that dimension, and variables may share one.
    Too few units get a warning before the run. Without `nulls`, only fidelity can be judged.
    `name` begins the run's id, by default with the task's name. `model` is as in a study; `store`,
    `device`, `chunk` and `replace` are as in `extract`, and only what the store lacks is done.
    """
    if not isinstance(task, Task):
        raise InputError(f"`task` must be a Task, not {type(task).__name__}")
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"`model` must be a name or a folder, not {type(model).__name__}")
    if not isinstance(candidate, Candidate | None):
        raise InputError(f"`candidate` must be a Candidate, not {type(candidate).__name__}")
    options = _options(
        name=name,
        maps=_listed(maps),
        budgets=_listed(budgets),
        nulls=None if nulls else [],
        candidate=asdict(candidate) if candidate else None,
        search=candidate is None,
        seed=seed,
        subspace=subspace,
    )
    check_chunk(chunk)
    disk = DiskStore(store_folder(store), create=True)
    session = Session(disk, resolve_device(device), chunk, progress_printer(progress))
    source = find_model(str(model), Path())
    (run,) = runs_of(PretrainedSystem(task, source), "calibrated", options)
    for shortfall in run.shortfalls():
        warn(f"Warning: {shortfall}")
    plan = Plan(disk, {source.label: source}, RunJobs(run).work)
    plan.refuse_clashes(may_replace=replace)
    if plan.stale(replace):
        session.model(source)  # a model that cannot be loaded must cost no stored result
    plan.prepare_store(may_replace=replace)
    do_in_turn(plan, session, plan.work, bars=progress)
    return run.id


def _listed(given: object) -> list[object]:
    """One value will do for a list of one."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [given]


def _options(**given: object) -> MdlOptions:
    try:
        return MdlOptions.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"in {'.'.join(map(str, fault['loc']))}, {cause}") from None
