"""`extract`: check everything, then do the jobs of a study that its store lacks."""

import sys
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tidycircuits_harness.bench import Bench
from tidycircuits_harness.forecast import forecast
from tidycircuits_harness.models import resolve_device
from tidycircuits_harness.plan import Plan
from tidycircuits_harness.work import Work
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store import DiskStore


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
    bench, models = Bench(disk, target, chunk, say), plan.setting.models
    busy = {work.model for work in (plan.work if stale else plan.missing())}
    for model in reversed(models):  # a model that cannot be loaded must stop the run at its start
        if model in busy and not models[model].needs:
            bench.model(models[model])

    disk.remove(stale)
    before = len(disk.jobs)
    for unit, fact in plan.facts.items():
        if not disk.owner(unit):
            disk.commit(fact.recipe, fact.tables, {})
    while any(map(plan.is_ready, missing := plan.missing())):
        for i, work in enumerate(missing, start=1):
            if plan.is_ready(work):
                _run(work, bench, f"[{i}/{len(missing)}] {work.label}", progress)
        plan.refresh()
    if models and not any(key.split == "test" for key in plan.setting.prompts.sets):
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
    return forecast(plan, plan.missing(), target)


def _checked_plan(study: Path, store: Path, chunk: int | None, replace: bool) -> Plan:
    if chunk is not None and chunk < 1:
        raise InputError(f"--chunk {chunk}: a chunk holds at least one prompt")
    plan = Plan(study, DiskStore(store, create=True), chunk)
    for unit, recipe in plan.clashes().items():
        if not (replace or plan.completes(unit)):
            raise plan.store.refusal(unit, recipe)
    return plan


def _run(work: Work, bench: Bench, name: str, bars: bool) -> None:
    started, shape = time.perf_counter(), "{desc} {percentage:3.0f}%|{bar}| {remaining} left"
    with tqdm(
        desc=name, total=1, bar_format=shape, leave=False, disable=None if bars else True
    ) as bar:
        bench.begin(lambda fraction: bar.update(min(fraction, 1) - bar.n))
        found = work.run(bench)
    if not all(map(bench.store.owner, work.makes)):
        raise RuntimeError(f"{work.label} did not write all that it promised")
    bench.say(f"{name}: {found} ({time.perf_counter() - started:.0f} s)")
