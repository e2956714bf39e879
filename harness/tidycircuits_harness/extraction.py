"""`extract`: check everything, then do the jobs of a study that its store lacks."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tidycircuits_harness.cost import forecast
from tidycircuits_harness.models import resolve_device
from tidycircuits_harness.plan import Plan, label
from tidycircuits_harness.worker import Worker
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store import DiskStore

_CIRCUITS_PER_PASS = 50  # they share one corrupt run, and a kill loses them together


def extract(
    study: str | Path,
    store: str | Path,
    *,
    device: str | None = None,
    chunk: int | None = None,
    replace: bool = False,
    progress: bool = True,
) -> int:
    """Run a study file into a store, and return how many jobs that took.

    Only what the store lacks is done, and a search that was killed goes on from its checkpoint.
    `device` is `cpu`, `cuda` or `cuda:N` (default: a GPU if there is one), and `chunk` the most
    prompts computed at once (default: what fits). Where the store holds the same keys with other
    settings, the study is refused unless `replace`, which removes them and all derived from them.
    Bad input raises `InputError` before the store is touched.
    """

    def say(line: str) -> None:
        if progress:
            print(line, file=sys.stderr, flush=True)

    target = resolve_device(device)
    plan = _checked_plan(Path(study), Path(store), chunk, replace)
    disk, stale = plan.store, plan.clashes()
    busy = [
        m for m in plan.models if stale or plan.missing_searches(m) or plan.missing_evaluations(m)
    ]

    worker = None
    for model in reversed(busy):  # a model that cannot be loaded must stop the run at its start
        say(f"Loading {model} on {target}")
        worker = None
        worker = Worker(plan, plan.models[model], target, chunk)

    disk.remove(stale)
    before = len(disk.jobs)
    for unit, fact in plan.facts.items():
        if not disk.owner(unit):
            disk.commit(fact.recipe, fact.tables, {})
    for model in busy:
        if worker is None or worker.label != model:
            worker = None
            worker = Worker(plan, plan.models[model], target, chunk)
        _run_model(plan, worker, say, progress)
    if not any(key.split == "test" for key in plan.prompts.sets):
        say("The task has no prompts in the test split, so no circuit is evaluated")
    done = len(disk.jobs) - before
    say(f"{done} jobs written to {store}" if done else f"Nothing to do: {store} has all the jobs")
    return done


def dry_run(
    study: str | Path,
    store: str | Path,
    *,
    device: str | None = None,
    chunk: int | None = None,
    replace: bool = False,
) -> list[dict[str, Any]]:
    """The jobs that `extract` would run, without loading weights or writing anything.

    One row per model and kind of job, with the graph's edges and a rough memory and time.
    """
    target = resolve_device(device)
    plan = _checked_plan(Path(study), Path(store), chunk, replace)
    plan.store.forget(plan.clashes())
    return forecast(plan, target, chunk)


def _checked_plan(study: Path, store: Path, chunk: int | None, replace: bool) -> Plan:
    if chunk is not None and chunk < 1:
        raise InputError(f"--chunk {chunk}: a chunk holds at least one prompt")
    plan = Plan(study, DiskStore(store, create=True))
    for unit, recipe in plan.clashes().items():
        if not (replace or plan.completes(unit)):
            raise plan.store.refusal(unit, recipe)
    if not plan.study.discovery:
        _check_stored_circuits(plan, study)
    return plan


def _check_stored_circuits(plan: Plan, study: Path) -> None:
    """Imported edges were checked without the model, whose true shape is known only now."""
    circuits = plan.store.read("circuits").to_pylist()
    stored = sorted({row["model"] for row in circuits if row["kind"] != "full"})
    if stored and plan.models.keys().isdisjoint(stored):
        raise InputError(
            f"{study} has no [[discovery]], and {plan.store.path} has no circuits of its "
            f"models; the store's models are {', '.join(stored)}"
        )
    for model in plan.models:
        for circuit in plan.circuits(model):
            plan.mask(circuit)


def _run_model(plan: Plan, worker: Worker, say: Callable[[str], None], bars: bool) -> None:
    searches = plan.missing_searches(worker.label)
    passes = [
        (test, circuits[i : i + _CIRCUITS_PER_PASS])
        for test, circuits in plan.missing_evaluations(worker.label).items()
        for i in range(0, len(circuits), _CIRCUITS_PER_PASS)
    ]
    steps = iter(range(1, len(searches) + len(passes) + 1))

    def step(name: str, work: Callable[[Callable[[float], None]], str]) -> None:
        name, started = f"[{next(steps)}/{len(searches) + len(passes)}] {name}", time.perf_counter()
        shape = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"
        with tqdm(
            desc=name, total=1, bar_format=shape, leave=False, disable=None if bars else True
        ) as bar:
            found = work(lambda fraction: bar.update(min(fraction, 1) - bar.n))
        say(f"{name}: {found} ({time.perf_counter() - started:.0f} s)")

    for search in searches:
        step(label(search.circuit), partial(worker.search, search))
    for test, circuits in passes:
        name = f"{worker.label}, test prompts of {test.condition}, draw {test.draw}"
        step(name, partial(worker.evaluate, test, circuits))
