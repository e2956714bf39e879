"""`extract`: check everything, then do the work of a study that its store lacks."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tidycircuits_harness.engine.cuda import full_precision
from tidycircuits_harness.jobs.session import Bench, check_chunk
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.running.bundle import Bundle
from tidycircuits_harness.running.devices import device_names, launch_on
from tidycircuits_harness.running.forecast import forecast
from tidycircuits_harness.running.local import do_in_turn
from tidycircuits_harness.running.memory import require_room
from tidycircuits_harness.running.passes import work_off
from tidycircuits_harness.running.plan import Plan
from tidycircuits_harness.running.shards import Shard
from tidycircuits_harness.running.slurm import Cluster
from tidycircuits_harness.running.stages import Stages
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.ledger import Ledger

_ATTEMPTS_ON_DEVICES = 2


def _tell(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@full_precision()
def extract(
    study: str | Path,
    store: str | Path,
    *,
    device: str | None = None,
    chunk: int | None = None,
    replace: bool = False,
    progress: bool = True,
    shard: str | None = None,
    slurm: bool = False,
) -> int:
    """Run a study file into a store, and return how many jobs that took.

    Only what the store lacks is done, and a search that was killed goes on from its checkpoint.
    `device` is `cpu`, `cuda` or `cuda:N` (default: a GPU if there is one), several of those with
    commas between, or `all`. `chunk` is the most prompts computed at once (default: what fits).
    `shard`, such as "2/8", does a share of the work, and `slurm` has a cluster do it. Where the
    store holds the same keys with other settings, the study is refused unless `replace`, which
    removes them and all derived from them. Bad input raises `InputError` before the store is
    touched.
    """

    def say(line: str) -> None:
        if progress:
            _tell(line)

    share = Shard.parse(shard or "1/1")
    devices = ["cpu"] if slurm else device_names(device)
    disk = DiskStore(Path(store), create=True, strict=False)
    for line in disk.set_aside_damaged():
        _tell(line)
    plan = _checked_plan(Path(study), disk, chunk, replace)
    bench = Bench(plan.store, torch.device(devices[0]), chunk, say)
    bundle = Bundle(
        str(plan.path.resolve()), str(Path(store).resolve()), [], device, chunk, progress
    )
    stages = None
    if slurm:
        resources = plan.setting.study.slurm
        cluster = Cluster(resources, plan.store, say)
        cluster.wait_for_earlier_tasks()
        stages = Stages(plan, bundle, cluster.launch, resources.tasks, resources.attempts, say)
    elif devices[1:]:
        for name in devices:
            require_room(plan, _ahead(plan, share), torch.device(name))
        launch = partial(launch_on, devices)
        stages = Stages(plan, bundle, launch, len(devices), _ATTEMPTS_ON_DEVICES, say)
    else:
        require_room(plan, _ahead(plan, share), bench.device)
        _load_each_model(plan, bench, share)

    plan.refresh()  # another shard may have cleared the way already
    _refuse_clashes(plan, replace)
    plan.store.remove([*plan.clashes(), *plan.outdated()])
    before = len(plan.store.jobs)
    for unit, fact in plan.facts.items():
        if not plan.store.owner(unit):
            plan.store.commit(fact.recipe, fact.tables, {})
    work_off(plan, share, partial(do_in_turn, plan, bench, bars=progress), stages, _tell)
    return _conclude(plan, len(plan.store.jobs) - before, share, say)


@full_precision()
def dry_run(
    study: str | Path,
    store: str | Path,
    *,
    device: str | None = None,
    chunk: int | None = None,
    replace: bool = False,
    shard: str | None = None,
) -> list[dict[str, Any]]:
    """The jobs that `extract` would run, without loading weights or writing anything.

    One row per model and kind of job, with the graph's edges and a rough memory and time.
    """
    share, target = Shard.parse(shard or "1/1"), torch.device(device_names(device)[0])
    plan = _checked_plan(Path(study), DiskStore(Path(store), create=True), chunk, replace)
    plan.store.forget([*plan.clashes(), *plan.outdated()])
    return forecast(plan, [w for w in share.share(plan.work) if not plan.is_done(w)], target)


def _checked_plan(study: Path, store: DiskStore, chunk: int | None, replace: bool) -> Plan:
    check_chunk(chunk)
    plan = Plan(study, store, chunk)
    for note in plan.setting.prompts.notes:
        _tell(note)
    _refuse_clashes(plan, replace)
    return plan


def _refuse_clashes(plan: Plan, replace: bool) -> None:
    for unit, recipe in plan.clashes().items():
        if not (replace or plan.completes(unit)):
            raise plan.store.refusal(unit, recipe)


def _ahead(plan: Plan, share: Shard) -> list[Work]:
    """The work that may have to be done, once the stale data are removed."""
    stale = plan.clashes() or plan.outdated()
    return [work for work in share.share(plan.work) if stale or not plan.is_done(work)]


def _load_each_model(plan: Plan, bench: Bench, share: Shard) -> None:
    """A model that cannot be loaded must stop the run at its start."""
    busy = {work.model for work in _ahead(plan, share)}
    for model, source in reversed(plan.setting.models.items()):
        if model in busy and not source.needs:
            bench.model(source)


def _conclude(plan: Plan, done: int, share: Shard, say: Callable[[str], None]) -> int:
    ledger, missing, store = Ledger(plan.store), plan.missing(), plan.store.path
    mine = [work for work in share.share(plan.work) if plan.is_ready(work)]
    if failed := [entry for work in mine if (entry := ledger.failure(work.makes))]:
        raise InputError(
            f"{len(failed)} jobs failed, first {failed[0].label}: {failed[0].cause}. "
            f"`tidycircuits status {store}` lists them; the rest of the work is kept"
        )
    if plan.setting.models and not any(key.split == "test" for key in plan.setting.prompts.sets):
        say("The task has no prompts in the test split, so no circuit is evaluated")
    if missing:
        say(
            f"{done} jobs written to {store}; {len(missing)} are left to other shards, or wait for "
            "them. If `status` still lists some when all have ended, run the shards again"
        )
    elif done:
        say(f"{done} jobs written to {store}")
    else:
        say(f"Nothing to do: {store} has all the jobs")
    return done
