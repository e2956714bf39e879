"""Measuring an abstraction of your own on a transformer, for the calibrated criterion."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import ValidationError

from tidycircuits_harness.engine.cuda import full_precision
from tidycircuits_harness.jobs.abstraction.jobs import RunJobs
from tidycircuits_harness.jobs.abstraction.runs import runs_of
from tidycircuits_harness.jobs.abstraction.systems import PretrainedSystem
from tidycircuits_harness.jobs.abstraction.task import Prompt, Task
from tidycircuits_harness.jobs.session import Bench, check_chunk, resolve_device
from tidycircuits_harness.models.loading import find_model
from tidycircuits_harness.study.mdl import Options
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import BUDGETS, MAPS
from tidycircuits_schemas.store.disk import DiskStore

__all__ = ["Candidate", "Prompt", "Task", "measure"]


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
    store: str | Path,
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
) -> str:
    """Write the `mdl_*` tables of `task` on `model` into a store, and return the run's id.

    Every hypothesis is searched under `maps` and `budgets`, unless a `candidate` is declared.
    Without `nulls`, only fidelity can be judged. `name` begins the run's id, by default with the
    task's name. `model`, `device`, `chunk` and `replace` are as in a study and `extract`, and as
    there, only what the store lacks is done.
    """

    def say(line: str) -> None:
        if progress:
            print(line, file=sys.stderr, flush=True)

    options = _options(
        name=name,
        maps=[maps] if isinstance(maps, str) else list(maps),
        budgets=[budgets] if isinstance(budgets, int) else list(budgets),
        nulls=None if nulls else [],
        candidate=candidate and asdict(candidate),
        search=candidate is None,
        seed=seed,
    )
    check_chunk(chunk)
    disk = DiskStore(Path(store), create=True)
    bench = Bench(disk, resolve_device(device), chunk, say)
    source = find_model(str(model), Path())
    (run,) = runs_of(PretrainedSystem(task, source), "calibrated", options)
    first, *_ = works = list(RunJobs(run).work())
    owner = disk.owner(first.makes[0])
    if owner and first.recipe and owner.recipe.settings != first.recipe.settings:
        if not replace:
            raise disk.refusal(first.makes[0], first.recipe)
        bench.model(source)  # a model that cannot be loaded must cost no stored result
        disk.remove(first.makes)
    for i, work in enumerate(works, start=1):
        if not all(map(disk.owner, work.makes)):
            say(f"[{i}/{len(works)}] {work.label}: {work.run(bench)}")
    return run.id


def _options(**given: object) -> Options:
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"in {'.'.join(map(str, fault['loc']))}, {cause}") from None
