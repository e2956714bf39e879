"""Naming what a store holds beyond its study, since the analyses will include that too."""

import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from tidycircuits_harness.running.plan import StudyPlan
from tidycircuits_schemas.errors import argument_or_flag, first_few
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_key, entry_name
from tidycircuits_schemas.store.parts import Labels, labels_of
from tidycircuits_schemas.tables import IDENTITY
from tidycircuits_schemas.tables.checks import describe

_HAVE_FLAGS = ("model", "method", "condition", "draw")
_OF_A_METHOD = ("variant", "threshold", "size", "selection", "seed", "model", "draw")
# The columns by which a leftover is named: the first that no result of the study has alike.
_NAMES = (
    *(["model"], ["condition"], ["draw"], ["method"]),
    *(["method", column] for column in _OF_A_METHOD),
    *(["kind"], ["table"], ["ablation"], ["granularity"], ["split"], ["test_split"]),
    *(["kind", column] for column in (*IDENTITY, "table", "ablation", "granularity")),
    *(["table", column] for column in ("model", "condition", "draw", "site", "layer", "lens")),
)
_MOST_SHOWN = 8


def leftovers_in_words(plan: StudyPlan) -> str | None:
    """For a plan that lacks nothing. Imports are the user's own additions, and are not named."""
    store = plan.store
    said = _said(plan)
    unsaid = list(_unsaid(store, said))
    if not unsaid:
        return None
    labelled = labels_of(store, [*said, *unsaid])
    of_the_study = [labels for entry in said for labels in labelled[entry]]
    taken = {_named(labels, names) for labels in of_the_study for names in _NAMES}

    lines: dict[str, None] = {}
    for entry in unsaid:
        candidates = (_named(labels, names) for names in _NAMES for labels in labelled[entry])
        if part := dict(next((one for one in candidates if one and one not in taken), ())):
            lines[f"{describe(part)}; to drop it: {_removal(store, part)}"] = None
        else:
            lines[f"more rows of {entry_key(entry)[0]} than it asks for"] = None
    heading = f"{store.path} also holds what this study does not say, and analyses will include it:"
    return "\n  ".join([heading, *first_few(list(lines), _MOST_SHOWN)])


def _said(plan: StudyPlan) -> set[str]:
    """A study that finds no circuits speaks of those in the store, and of all that they rest on."""
    store = plan.store
    said = {entry for work in plan.work for entry in work.makes}
    said |= {entry for work in plan.work if work.prelude for entry in work.prelude.makes}
    said |= {*plan.described, *_conditions_as_said(plan)}
    if not plan.resolved.study.discovery:
        said |= {entry for work in plan.work for entry in work.needs}
        for _ in ("their scores", "the prompts of those"):
            said |= {e for job in map(store.owner, said) if job for e in job.recipe.inputs}
    return {entry for entry in said if store.owner(entry)}


def _conditions_as_said(plan: StudyPlan) -> Iterator[str]:
    """A stored condition stands although the study has ceased to give its rank or a factor."""
    prompts = plan.resolved.prompts
    for row in plan.store.read("conditions").to_pylist():
        name = row["condition"]
        given = {"condition": name, "rank": prompts.ranks.get(name)} | prompts.factors.get(name, {})
        if all(value in (None, given.get(column)) for column, value in row.items()):
            yield entry_name("conditions", name)


def _unsaid(store: DiskStore, said: set[str]) -> Iterator[str]:
    """Work names only some of the tables that it writes, and of metrics only one."""
    for job in store.jobs.values():
        if job.recipe.is_import:
            continue
        tables = {_table(entry) for entry in said.intersection(job.claims)}
        for entry in sorted(job.claims.keys() - said):
            table = _table(entry)
            if table == "metrics":
                is_named = "outcomes" not in job.n_rows and entry.endswith('"accuracy"]')
            else:
                is_named = not tables or table in tables
            if is_named:
                yield entry


def _table(entry: str) -> str:
    """Quicker than `entry_key`."""
    return entry.split('"', 2)[1]


def _named(labels: Labels, names: Iterable[str]) -> tuple[tuple[str, Any], ...]:
    pairs = tuple((name, labels.get(name)) for name in names)
    return () if any(value is None for _, value in pairs) else pairs


def _removal(store: DiskStore, part: Labels) -> str:
    named = {name: value for name, value in part.items() if name in _HAVE_FLAGS}
    where = {name: value for name, value in part.items() if name not in named}
    flags = [f"--{name}={value}" for name, value in named.items()]
    flags += ["--where", *(f"{name}={value}" for name, value in where.items())] if where else []
    arguments = named | ({"where": where} if where else {})
    listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    return argument_or_flag(
        f"tc.remove_part({str(store.path)!r}, {listed})",
        shlex.join(["tidycircuits", "remove", str(store.path), *flags]),
    )
