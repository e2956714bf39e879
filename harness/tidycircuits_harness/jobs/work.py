"""`Work`, the one way to declare a job: what decides its result, and how to compute it.

Work only computes. The runner hashes its inputs, names its job and commits its tables.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.file import Study
from tidycircuits_harness.tasks.prompts import Prompts
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import digest
from tidycircuits_schemas.store.jobs import Recipe

Tables = Mapping[str, pa.Table]

# Version 1 is no part of a job's id. Some kinds of job were first stored with it among their
# settings, and they keep their ids by adding this. A later version takes its place.
HASHED_FIRST_VERSION = {"version": 1}


@dataclass(frozen=True)
class ResolvedStudy:
    """A study with its models and prompts found, from which all its work is planned."""

    study: Study
    folder: Path  # paths in the study are relative to it
    store: DiskStore
    models: dict[str, ModelSource]  # by label
    prompts: Prompts
    chunk: int | None

    @property
    def every_model(self) -> dict[str, ModelSource]:
        """With the checkpoints that any of them stands for."""
        return self.models | {m.label: m for source in self.models.values() for m in source.members}

    @property
    def has_folds(self) -> bool:
        return bool(self.study.task and self.study.task.folds)

    @property
    def requires_ability(self) -> bool:
        return bool(self.study.task and self.study.task.require_ability)


class Cost(NamedTuple):
    """Rough figures, for the dry run and for dealing out work."""

    flops: float
    memory: float  # bytes at the peak once the model is loaded, weights included
    written: float = 0  # bytes, where they are worth a mention
    prompts: int = 0  # if it holds all its prompts at once, how many
    chunked: bool = True  # whether a smaller chunk shrinks its memory much


def no_cost() -> Cost:
    """Of work that needs no model."""
    return Cost(0, 0)


class Goal(NamedTuple):
    """An entry that work must make, with all that decides its rows."""

    entry: str
    settings: Mapping[str, Any]
    inputs: Sequence[str] = ()  # the entries that it is computed from, and removed with


@dataclass(frozen=True)
class Output:
    """What work has computed."""

    tables: Tables | Iterable[Tables]  # with `job_per_goal`, those of each goal that was lacking
    summary: str  # a few words for its line of progress
    provenance: Mapping[str, Any] = field(default_factory=dict)  # for people; no job reads it
    tidy_up: Callable[[], None] | None = None  # called once the tables are safe in the store


@dataclass(frozen=True, kw_only=True)
class Work:
    """A job that is not yet done.

    It waits for its goals' inputs, and is done once the store has their entries. The goals that
    the store lacks become one job, with the settings of the first and the inputs of all.

    Any process that plans the same study makes the same work, so work travels by what it `makes`.
    """

    kind: str  # of its job
    version: int  # raise it when a change gives other results
    goals: Sequence[Goal]
    compute: Callable[[Session], Output]  # of the goals that the session `lacks`
    cost: Callable[[], Cost]
    model: str
    label: str  # its line of progress
    stage: str | None = None  # the line that it shares with others, where jobs are many and short
    forecast_as: str | None = None  # its row in the dry run, if that is not its kind
    job_per_goal: bool = False  # each goal is committed as a job of its own
    joins: Hashable = None  # neighbours that have this alike may be committed as one job

    # What it does to the jobs that the store has already.
    compared: Sequence[str] | None = None  # the settings that they must share; by default all
    outdated: Sequence[str] = ()  # entries that it supersedes, which go without asking

    # When and where it runs.
    after: Sequence[str] = ()  # entries that it waits for, although it does not read them
    prelude: "Work | None" = None  # quick work that makes an input: done here, and not awaited
    dealt: bool = False  # gets a shard of its own, and not the one that makes what it needs
    first: bool = False  # runs before the rest of the study

    @cached_property
    def makes(self) -> tuple[str, ...]:
        return tuple(goal.entry for goal in self.goals)

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """The entries that the store must have before it can start."""
        not_awaited = self.prelude.makes if self.prelude else ()
        inputs = [entry for entry in _inputs_of(self.goals) if entry not in not_awaited]
        return (*inputs, *self.after)

    @property
    def id(self) -> str:
        return digest(self.makes)

    @property
    def group(self) -> str:
        """Work of one group and model is forecast together, and dealt to shards in turn."""
        return self.forecast_as or self.kind

    @cached_property
    def recipe(self) -> Recipe:
        """Without its inputs, whose digests are known only once they are made."""
        return Recipe(self.kind, versioned(self.goals[0].settings, self.version))

    def recipes(self, store: DiskStore) -> list[Recipe]:
        """Of the jobs that it would commit to the store as that now is."""
        lacking = [goal for goal in self.goals if not store.owner(goal.entry)]
        jobs = [[goal] for goal in lacking] if self.job_per_goal else [lacking]
        return [
            Recipe(
                self.kind,
                versioned(goals[0].settings, self.version),
                {entry: str(store.digest_of(entry)) for entry in _inputs_of(goals)},
            )
            for goals in jobs
        ]

    def agrees_with(self, stored: Recipe) -> bool:
        settings = self.recipe.settings
        names = {*settings, *stored.settings} if self.compared is None else self.compared
        return all(settings.get(name) == stored.settings.get(name) for name in names)


def versioned(settings: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Settings as they are hashed and stored."""
    return dict(settings) if version == 1 else {**settings, "version": version}


def _inputs_of(goals: Iterable[Goal]) -> list[str]:
    return list(dict.fromkeys(entry for goal in goals for entry in goal.inputs))
