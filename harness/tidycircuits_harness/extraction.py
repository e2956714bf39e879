"""`extract`: check everything, then do the work of a study that its store lacks."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tidycircuits_harness.engine.cuda import own_settings
from tidycircuits_harness.jobs.circuits.ability import inabilities
from tidycircuits_harness.jobs.session import Session, check_chunk
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.running.bundles import Bundle, Stages
from tidycircuits_harness.running.devices import device_names, launch_on
from tidycircuits_harness.running.forecast import forecast, require_room
from tidycircuits_harness.running.leftovers import leftovers_in_words
from tidycircuits_harness.running.local import do_in_stages, do_in_turn, progress_printer, warn
from tidycircuits_harness.running.plan import StudyPlan
from tidycircuits_harness.running.shards import Shard
from tidycircuits_harness.running.slurm import Cluster, check_device
from tidycircuits_harness.study.from_python import as_in_a_file
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.store.about import About, read_about, write_about
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.folder import StoreLike, store_folder
from tidycircuits_schemas.store.ledger import Ledger, Undone

NEEDS_FILES = (
    "several devices and Slurm work in other processes, which cannot see a model or a frame in "
    "memory; save it, and give its path"
)

_ATTEMPTS_ON_DEVICES = 2


@own_settings()
def extract(
    study: str | Path | Mapping[str, Any],
    store: StoreLike,
    *,
    device: str | None = None,
    chunk: int | None = None,
    replace: bool = False,
    progress: bool = True,
    shard: str | None = None,
    slurm: bool = False,
) -> int:
    """Run a study file into a store, or the path of one, and return how many jobs that took.

    `study` may also be a dict with the file's keys. That may hold a model where the file has its
    name, and a frame or a list of dicts as the task's `prompts`.

    Only what the store lacks is done, and a search that was killed goes on from its checkpoint.
    `device` is `cpu`, `cuda` or `cuda:N` (default: a GPU if there is one), several of those with
    commas between, or `all`. `chunk` is the most prompts computed at once (default: what fits).
    `shard`, such as "2/8", does a share of the work, and `slurm` has a cluster do it. Where the
    store holds the same keys with other settings, the study is refused unless `replace`, which
    removes them and all derived from them, and any condition or draw that the task's file no longer
    gives. Whatever else the store holds beyond the study is named. Bad input raises `InputError`
    before the store is touched.
    """
    say = progress_printer(progress)
    given = _path_or_dict(study)
    share = Shard.parse(shard or "1/1")
    devices = ["cpu"] if slurm else device_names(device)
    disk = DiskStore(store_folder(store), create=True, strict=False)
    for line in disk.set_aside_damaged():
        warn(line)
    plan = _checked_plan(given, disk, chunk, replace)
    session = Session(disk, torch.device(devices[0]), chunk, say, warn)

    def bundle() -> Bundle:
        return Bundle(_to_send(given), str(disk.path.resolve()), [], device, chunk, progress)

    ahead = _ahead(plan, share, replace)
    stages = None
    if slurm:
        resources = plan.resolved.study.slurm
        check_device(device, resources, warn)
        cluster = Cluster(resources, disk, say)
        cluster.wait_for_earlier_tasks()
        stages = Stages(plan, bundle(), cluster.launch, resources.tasks, resources.attempts, say)
    elif len(devices) > 1:
        for name in devices:
            require_room(plan, ahead, torch.device(name))
        launch = partial(launch_on, devices)
        stages = Stages(plan, bundle(), launch, len(devices), _ATTEMPTS_ON_DEVICES, say)
    else:
        require_room(plan, ahead, session.device)
        _load_each_model(plan, session, ahead)

    n_kept = plan.prepare_store(may_replace=replace)
    _describe(plan, replace)
    # Folds make hundreds of short jobs, which need no line each.
    do_here = partial(do_in_stages, said=set()) if plan.resolved.has_folds else do_in_turn
    _work_off(plan, share, partial(do_here, plan, session, bars=progress), stages)
    n_written = disk.n_jobs - n_kept
    _conclude(plan, n_written, share, say)
    return n_written


@own_settings()
def dry_run(
    study: str | Path | Mapping[str, Any],
    store: StoreLike,
    *,
    device: str | None = None,
    chunk: int | None = None,
    replace: bool = False,
    shard: str | None = None,
) -> list[dict[str, Any]]:
    """The jobs that `extract` would run, without loading weights or writing anything.

    One row per model and kind of job, with the graph's edges and a rough memory and time.
    """
    given = _path_or_dict(study)
    share = Shard.parse(shard or "1/1")
    first_device = torch.device(device_names(device)[0])
    plan = _checked_plan(given, DiskStore(store_folder(store), create=True), chunk, replace)
    plan.store.forget(plan.stale(replace))
    missing = [work for work in share.share(plan.work) if not plan.is_done(work)]
    return forecast(plan, missing, first_device)


def _path_or_dict(study: object) -> Path | dict[str, Any]:
    if isinstance(study, Mapping):
        return dict(as_in_a_file(study))
    if not isinstance(study, str | os.PathLike):
        raise InputError(
            f"`study` must be the path of a study file, or a dict, not {type(study).__name__}"
        )
    return Path(study)


def _to_send(study: Path | dict[str, Any]) -> str | dict[str, Any]:
    """The study as other processes get it."""
    if isinstance(study, Path):
        return str(study.resolve())
    try:
        json.dumps(study)
    except TypeError:
        raise InputError(NEEDS_FILES) from None
    return study


def _checked_plan(
    study: Path | dict[str, Any], store: DiskStore, chunk: int | None, replace: bool
) -> StudyPlan:
    check_chunk(chunk)
    plan = StudyPlan(study, store, chunk)
    for note in plan.resolved.prompts.notes:
        warn(note)
    plan.refuse_clashes(may_replace=replace)
    for conflict in plan.conflicts():
        fate = "It goes" if replace else f"{option('replace', True)} removes it"
        warn(f"{store.path} holds {conflict.what}. {fate}, with all that was computed from it")
    return plan


def _describe(plan: StudyPlan, replace: bool) -> None:
    """A study that has no title leaves the store's, unless it replaces what is there."""
    study, prompts = plan.resolved.study, plan.resolved.prompts
    about = About(study.title, study.description, prompts.examples, prompts.warnings)
    write_about(plan.store, about if replace else about.over(read_about(plan.store.path)))


def _ahead(plan: StudyPlan, share: Shard, replace: bool) -> list[Work]:
    """The work that may have to be done, once the stale data are removed."""
    stale = plan.stale(replace)
    return [work for work in share.share(plan.work) if stale or not plan.is_done(work)]


def _load_each_model(plan: StudyPlan, session: Session, ahead: list[Work]) -> None:
    """A model that cannot be loaded must stop the study at its start. The first stays loaded."""
    busy = {work.model for work in ahead}
    for model, source in reversed(list(plan.models.items())):
        if model in busy and not source.needs and not source.checkpoints:
            session.model(source)


def _work_off(
    plan: StudyPlan,
    share: Shard,
    do_here: Callable[[Sequence[Work]], None],
    stages: Stages | None,
) -> None:
    """Plan and work in turn, until nothing more is ready.

    Work is done here, or sent to `stages` if there are any and it costs anything.
    """
    unjudged = list(plan.resolved.models.values())
    while True:
        plan.refresh()
        missing = [Undone(work.label, work.makes) for work in plan.missing()]
        Ledger(plan.store).expect(plan.path, missing)
        mine = [work for work in share.share(plan.work) if not plan.is_done(work)]
        given_up = {work.id for work in mine if stages and not stages.may_try(work)}
        ready = [work for work in mine if plan.is_ready(work) and work.id not in given_up]
        if not ready or any(work.first and work.id in given_up for work in mine):
            return

        first = [work for work in ready if work.first]
        if not first:  # the baselines are in, and the searches are about to start
            starting = {work.model for work in ready if work.dealt}
            for source in list(unjudged):
                if not starting.isdisjoint([source.label, *source.checkpoints]):
                    unjudged.remove(source)
                    _check_ability(plan, source)

        if stages is None:
            do_here(first or mine)
        elif first:
            stages.run(first, together=True)
        elif free := [work for work in ready if not work.cost().flops]:
            do_here(free)
        else:
            stages.run(ready)


def _check_ability(plan: StudyPlan, source: ModelSource) -> None:
    """Of checkpoints, the early ones are expected to fail, so one that does not is enough."""
    sentences = list(inabilities(plan.resolved, source))
    if len(sentences) >= len(source.members) and plan.resolved.requires_ability:
        raise InputError(" ".join(sentences))
    for sentence in sentences:
        warn(f"Warning: {sentence}")


def _conclude(plan: StudyPlan, n_written: int, share: Shard, say: Callable[[str], None]) -> None:
    store = plan.store.path
    ledger = Ledger(plan.store)
    failures = (ledger.failure(w.makes) for w in share.share(plan.work) if plan.is_ready(w))
    failed = [failure for failure in failures if failure]
    if failed:
        raise InputError(
            f"{len(failed)} jobs failed, first {failed[0].label}: {failed[0].cause}. "
            f"`tidycircuits status {store}` lists them; the rest of the work is kept"
        )
    if plan.models and not any(key.split == "test" for key in plan.resolved.prompts.sets):
        say("The task has no prompts in the test split, so no circuit is evaluated")
    missing = plan.missing()
    if missing:
        say(
            f"{n_written} jobs written to {store}; {len(missing)} are left to other shards, or "
            "wait for them. If `status` still lists some when all have ended, run the shards again"
        )
    elif n_written:
        say(f"{n_written} jobs written to {store}")
    else:
        say(f"Nothing to do: {store} has all the jobs")
    if not missing and (leftovers := leftovers_in_words(plan)):
        warn(leftovers)
