"""Taking an import back, or a part of a store away."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress

from tidycircuits.core.frames import check_choice
from tidycircuits.io.maintenance import refuse_example
from tidycircuits.store import locate
from tidycircuits_schemas.errors import InputError, option, suggest
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.folder import StoreLike
from tidycircuits_schemas.store.parts import Labels, is_in_part, labels_of
from tidycircuits_schemas.tables.checks import describe

_LOG = logging.getLogger("tidycircuits")


def remove_import(store: StoreLike, name: str, *, with_derived: bool = False) -> None:
    """Remove an import from a store, by the name that `status` lists.

    If anything was measured or derived from it, that is refused unless `with_derived`.
    """
    disk = _changeable(store)
    imports = [job_id for job_id, job in disk.jobs.items() if job.recipe.kind == "import"]
    if name not in imports:
        hint = suggest(name, imports) if imports else "it has none"
        raise InputError(f"{disk.path} has no import {name!r}; {hint}")
    derived = disk.dependants(name)
    if derived and not with_derived:
        raise InputError(
            f"{disk.path}: {len(derived)} jobs were computed from {name}; pass "
            f"{option('with_derived', True)} to remove them too"
        )
    disk.remove_job(name)


def remove_part(
    store: StoreLike,
    *,
    model: str | None = None,
    method: str | None = None,
    condition: str | None = None,
    draw: int | None = None,
    where: Mapping[str, object] | None = None,
) -> None:
    """Remove from a store what has all of these labels, and all that was computed from it.

    A condition or a draw goes with its prompts, its circuits, every result on those prompts, and
    the cores that it was part of. `where` gives any other column of a key, or `table`. If a job
    made other entries too, they go with it, and the logger says so.

    >>> edges = pl.DataFrame({"draw": [1, 2], "src": "input", "dst": "logits"})
    >>> _ = tc.import_files("mine", edges, model="gpt2", condition="low")
    >>> tc.remove_part("mine", draw=2)
    >>> tc.open("mine").circuits["draw"].to_list()
    [1]
    """
    named = {"model": model, "method": method, "condition": condition, "draw": draw}
    given = dict(where or {}) | {name: value for name, value in named.items() if value is not None}
    if not given:
        choices = ", ".join(map(option, [*named, "where"]))
        raise InputError(f"say what to remove: an import by its name, or a part by {choices}")
    disk = _changeable(store)
    labelled = labels_of(disk, disk.entries())
    every = [labels for of_entry in labelled.values() for labels in of_entry]
    part = {name: _as_stored(name, value, every) for name, value in given.items()}
    entries = [entry for entry, labels in labelled.items() if is_in_part(labels, part)]
    if not entries:
        raise InputError(f"{disk.path} holds nothing that has all of {describe(part)}")
    bystanders = _bystanders(disk, set(entries))
    if bystanders:
        _LOG.warning(
            "%s and %d more go too, since the same jobs made them; `extract` makes them again",
            disk.name(bystanders[0]),
            len(bystanders) - 1,
        )
    disk.remove(entries)


def _bystanders(disk: DiskStore, entries: set[str]) -> list[str]:
    """What would go with `entries`, although it was computed from nothing that goes."""
    lost = disk.lost_with(entries)
    bystanders: list[str] = []
    for job in disk.jobs.values():
        others = (job.claims.keys() & lost) - entries
        if others and job.provenance.get("merged_jobs", 1) > 1:
            raise InputError(
                f"{disk.path} is a copy of an example, whose jobs were joined and can only go "
                "whole; extract its study into a new store, or filter its tables"
            )
        if lost.isdisjoint(job.recipe.inputs):
            bystanders += others
    return sorted(bystanders)


def _changeable(store: StoreLike) -> DiskStore:
    folder = locate(store)
    refuse_example(folder)
    return DiskStore(folder)


def _as_stored(name: str, given: object, every: Iterable[Labels]) -> object:
    """A command gives numbers as text."""
    every = list(every)
    check_choice("column", name, sorted({column for labels in every for column in labels}))
    stored = {labels.get(name) for labels in every} - {None}
    for value in stored:
        with suppress(ValueError):
            if value == (str(given) if isinstance(value, str) else float(str(given))):
                return value
    hint = suggest(str(given), sorted(map(str, stored))) if stored else "it has none"
    raise InputError(f"the store has no {name} {str(given)!r}; {hint[:300]}")
