"""Merging stores: one version of each result, with what was computed from that version."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple, cast

import polars as pl

from tidycircuits.io.maintenance import refuse_example
from tidycircuits.store import locate
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.about import About, read_about, write_about
from tidycircuits_schemas.store.disk import DiskStore, entry_in_words
from tidycircuits_schemas.store.folder import StoreFolder, StoreLike, store_folder
from tidycircuits_schemas.store.jobs import EVALUATE, Job
from tidycircuits_schemas.store.trimming import lost_by

_FATES = ("added", "held_already", "left_out")


class _Arrival(NamedTuple):
    job: Job
    without: set[str]  # the entries that it leaves behind


def merge_stores(store: StoreLike, others: StoreLike | Sequence[StoreLike]) -> pl.DataFrame:
    """Add the jobs of other stores to `store`, which is made if need be, and count them.

    Two runs of one study may differ in rounding. The first version of each result is then kept,
    `store`'s own before any other, and what was computed from a later one is left out: `extract`
    does that again. Stores that differ in their prompts, models, settings or imports under the
    same keys are refused, and nothing is changed. The others are only read, and may be stores that
    no longer open because their folders were copied together.

    >>> tc.merge_stores("mine", "two-route")["left_out"].item()
    0
    """
    folder = store_folder(store)
    refuse_example(folder)
    disk = DiskStore(folder, create=True)
    is_one = isinstance(others, str) or not isinstance(others, Sequence)
    paths = list(map(locate, cast(Sequence[StoreLike], [others] if is_one else others)))
    if not paths:
        raise InputError("name at least one store to merge")
    holders = {entry: job for job in disk.jobs.values() for entry in job.claims}
    arrivals = []
    rows = []
    for path in paths:
        taken, fates = _sort_out(_whole_jobs(path), holders)
        arrivals += taken
        rows.append({"store": str(path)} | {fate: fates[fate] for fate in _FATES})
    about = reduce(About.over, map(read_about, [folder, *paths]))
    for arrival in arrivals:
        disk.adopt(*arrival)
    write_about(disk, about)
    return pl.DataFrame(rows)


def _whole_jobs(path: Path) -> list[Job]:
    """Each after those that it was computed from."""
    folder = StoreFolder(path, create=False)
    jobs = {name: Job.load(folder.job(name)) for name in sorted(folder.job_names({}))}
    makers = defaultdict(list)
    for name, job in jobs.items():
        if fault := job.damage():
            raise InputError(fault)
        for claim in job.claims.items() - job.recipe.inputs.items():
            makers[claim].append(name)
    parents = {
        name: [maker for read in job.recipe.inputs.items() for maker in makers[read]]
        for name, job in jobs.items()
    }
    return [jobs[name] for name in TopologicalSorter(parents).static_order()]


def _sort_out(jobs: Iterable[Job], holders: dict[str, Job]) -> tuple[list[_Arrival], Counter[str]]:
    """The jobs to take, which are added to the `holders` of each entry, and a count of fates."""
    taken = []
    fates = Counter[str]()
    left_out: set[str] = set()
    for job in jobs:
        given = job.recipe.inputs | job.claims
        differing = {e for e in given if e in holders and holders[e].claims[e] != given[e]}
        for entry in sorted(differing & job.claims.keys()):
            _refuse_other_settings(entry, holders[entry], job)
        lacking = {e for e in job.recipe.inputs if e in left_out and e not in holders}
        lost = lost_by(job, differing | lacking) or set()
        left_out |= lost
        new = [entry for entry in job.claims if entry not in lost and entry not in holders]
        if new or not job.claims:  # an import may only list circuits
            taken.append(_Arrival(job, lost))
            holders |= dict.fromkeys(new, job)
            fates["added"] += 1
        else:
            fates["left_out" if lost else "held_already"] += 1
    return taken, fates


def _refuse_other_settings(entry: str, kept: Job, other: Job) -> None:
    """A job's settings are those of its first entry, so only like jobs can be compared whole."""
    ours, theirs = kept.recipe.settings, other.recipe.settings
    names: Iterable[str] = ["version", "test_prompts"]
    if kept.recipe.is_import or other.recipe.is_import:
        names = ["content"]
    elif kept.recipe.kind != EVALUATE and kept.claims.keys() == other.claims.keys():
        names = dict.fromkeys([*ours, *theirs])
    differing = [name for name in names if ours.get(name) != theirs.get(name)]
    if differing:
        causes = [f"{n} is {ours.get(n)} and {theirs.get(n)}" for n in differing if n != "content"]
        raise InputError(
            f"{kept.folder} and {other.folder} hold different {entry_in_words(entry, kept)}, and "
            f"not by rounding: {'; '.join(causes) or 'they come from other data'}. Remove it from "
            "one of the stores, or keep them apart"
        )
