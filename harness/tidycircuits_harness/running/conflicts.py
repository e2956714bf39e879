"""What a store holds that its study contradicts, although it would make nothing in its place.

Each is named before a run, and `replace` removes it. Choosing some conditions or draws contradicts
none of the others, and nor does a study of another file.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tidycircuits_harness.jobs.descriptions import FILES_AT
from tidycircuits_harness.tasks.prompts import Prompts, SetKey
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import claims_of, digest, entry_key, entry_name
from tidycircuits_schemas.store.jobs import Job
from tidycircuits_schemas.store.trimming import lost_by
from tidycircuits_schemas.tables.checks import describe


class Conflict(NamedTuple):
    entries: list[str]
    what: str  # in words, with the cause


def conflicts(prompts: Prompts, store: DiskStore) -> list[Conflict]:
    return [*_with_the_task(prompts, store), *_with_their_inputs(store)]


def _with_the_task(prompts: Prompts, store: DiskStore) -> Iterator[Conflict]:
    stored = {
        SetKey(**entry_key(entry)[1]): job
        for entry in store.entries("prompts")
        if (job := store.owner(entry)) and not job.recipe.is_import
    }
    if stored.keys() <= prompts.sets.keys():
        return
    given = {
        key: claims_of({"prompts": rows})[key.entry]
        for key, rows in (prompts.sets | prompts.unchosen).items()
    }
    dropped = _dropped_from_the_file(prompts, given, stored)
    redealt = _of_an_earlier_deal(prompts, given, stored) - dropped
    left = given.keys() | (stored.keys() - dropped - redealt)
    causes = {
        f"which {prompts.origin.get('file')} no longer gives": dropped,
        "whose prompts have been dealt anew": redealt,
    }
    for cause, keys in causes.items():
        parts = defaultdict(list)
        for key in sorted(keys):
            parts[describe(_widest_part(key, left))].append(key.entry)
            if all(key.condition != other.condition for other in left):
                parts[f"condition {key.condition}"].append(entry_name("conditions", key.condition))
        yield from (Conflict(entries, f"{part}, {cause}") for part, entries in parts.items())


def _dropped_from_the_file(
    prompts: Prompts, given: dict[SetKey, str], stored: dict[SetKey, Job]
) -> set[SetKey]:
    """A file that shares neither a set's key nor its rows with the store is another one."""
    if not prompts.lists_every_set:
        return set()
    of_this_file = {
        key: job.claims[key.entry]
        for key, job in stored.items()
        if job.recipe.settings.get("file") == prompts.origin["file"]
        and job.provenance.get(FILES_AT) in (None, prompts.files_at)
    }
    shares_rows = not set(of_this_file.values()).isdisjoint(given.values())
    is_an_edit = shares_rows or not of_this_file.keys().isdisjoint(given)
    return of_this_file.keys() - given.keys() if is_an_edit else set()


def _of_an_earlier_deal(
    prompts: Prompts, given: dict[SetKey, str], stored: dict[SetKey, Job]
) -> set[SetKey]:
    """Sets that were dealt together share no prompt, but may share some with a later deal."""
    deals = {key: _deal(job) for key, job in stored.items()}
    changed = {key for key, job in stored.items() if job.claims[key.entry] != given.get(key)}
    replaced = {deals[key] for key in changed & prompts.sets.keys()} - {None}
    return {key for key in changed - prompts.sets.keys() if deals[key] in replaced}


def _deal(job: Job) -> str | None:
    """What the sets of one condition share, if their rows were dealt to them."""
    settings = job.recipe.settings
    if settings.keys().isdisjoint(["n_draws", "shares", "folds"]):
        return None
    return digest({k: v for k, v in settings.items() if k not in ("draw", "split", "content")})


def _widest_part(key: SetKey, left: set[SetKey]) -> dict[str, Any]:
    """The fewest labels of a set that none of those `left` has."""
    for names in (["condition"], ["draw"], ["split"], ["condition", "draw"]):
        part = {name: getattr(key, name) for name in names}
        if not any(part.items() <= other._asdict().items() for other in left):
            return part
    return key._asdict()


def _with_their_inputs(store: DiskStore) -> Iterator[Conflict]:
    """As when the folders of two runs were copied together."""
    lost = []
    for job in store.jobs.values():
        inputs = job.recipe.inputs.items()
        changed = {entry for entry, read in inputs if store.digest_of(entry) not in (None, read)}
        if entries := lost_by(job, changed):
            lost.append(entries)
    if lost:
        what = f"{counted(len(lost), 'job')} computed from other rows than it has now"
        yield Conflict(sorted(set().union(*lost)), what)
