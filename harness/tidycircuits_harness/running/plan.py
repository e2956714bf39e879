"""From a study and a store to the work that is missing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tidycircuits_harness.jobs.abstraction import jobs as abstraction
from tidycircuits_harness.jobs.circuits import jobs as circuits
from tidycircuits_harness.jobs.circuits.derived import empty_fact
from tidycircuits_harness.jobs.circuits.shortfalls import shortfalls
from tidycircuits_harness.jobs.descriptions import model_facts
from tidycircuits_harness.jobs.representation import jobs as representation
from tidycircuits_harness.jobs.resolved import Setting
from tidycircuits_harness.jobs.task_tables import task_facts
from tidycircuits_harness.jobs.two_route import jobs as two_route
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_harness.study.file import Study, read_study
from tidycircuits_harness.tasks.prompts import Prompts, study_prompts
from tidycircuits_schemas.errors import prefixed
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import Recipe


class Plan:
    """Every job that a study asks for. Making one checks all the study's input."""

    def __init__(self, path: Path, store: DiskStore, chunk: int | None) -> None:
        self.path, self.store = path, store
        study = read_study(path)
        with prefixed(f"{path}: "):
            sources, prompts = _subject(study, path.parent)
            models = {source.label: source for source in sources}
            study.check_scopes(models, {key.draw for key in prompts.sets})
            faults = shortfalls(study.discovery, sources, prompts, store)
            prompts = replace(prompts, notes=[*prompts.notes, *faults])
            self.setting = Setting(study, path.parent, store, models, prompts, chunk)
            facts = [*model_facts(sources), *map(empty_fact, sources), *task_facts(prompts, store)]
            self.facts = {fact.unit: fact for fact in facts}
        self.refresh()

    def refresh(self) -> None:
        """Plan again from the store as it now is, since a result may steer later work.

        A model's work is in one stretch, so that it is loaded once in a pass.
        """
        self.store.refresh()
        models: dict[str, list[Work]] = {}
        with prefixed(f"{self.path}: "):
            planned = list(self._work())
        for work in planned:
            source = self.setting.models.get(work.model)
            if source and source.needs and set(source.needs).isdisjoint(work.makes):
                work = replace(work, needs=(*source.needs, *work.needs))
            models.setdefault(work.model, []).append(work)
        self.work = [work for stretch in models.values() for work in stretch]

    def is_done(self, work: Work) -> bool:
        return all(map(self.store.owner, work.makes))

    def is_ready(self, work: Work) -> bool:
        return not self.is_done(work) and all(map(self.store.owner, work.needs))

    def missing(self) -> list[Work]:
        return [work for work in self.work if not self.is_done(work)]

    def clashes(self) -> dict[str, Recipe]:
        """The units that the store holds otherwise than the study would make them."""
        found = {
            unit: fact.recipe
            for unit, fact in self.facts.items()
            if self.store.digest_of(unit) not in (None, fact.digest)
        }
        for work in self.work:
            for unit in work.makes:
                owner = self.store.owner(unit)
                if work.recipe and owner and not work.agrees_with(owner.recipe):
                    found[unit] = work.recipe
        return found

    def outdated(self) -> list[str]:
        """Stored units that were derived from fewer circuits than there now are."""
        return [unit for work in self.work for unit in work.outdated]

    def completes(self, unit: str) -> bool:
        """Whether the study only fills in what an imported row of `models` left empty."""
        if unit not in self.facts or "models" not in self.facts[unit].tables:
            return False
        (old,), (new,) = (
            self.store.read_unit(unit).to_pylist(),
            self.facts[unit].tables["models"].to_pylist(),
        )
        return all(value in (None, new[name]) for name, value in old.items())

    def _work(self) -> Iterator[Work]:
        setting, study = self.setting, self.setting.study
        if study.two_route:
            yield from two_route.work(study.two_route, setting)
        found, work = circuits.circuits_and_work(setting)
        yield from work
        yield from representation.work(setting, found)
        if study.mdl:
            yield from abstraction.work(study.mdl, setting)


def _subject(study: Study, folder: Path) -> tuple[list[ModelSource], Prompts]:
    if study.two_route:
        return two_route.subject(study.two_route)
    if study.task is None:
        return [], Prompts({}, {}, {})
    sources = study.find_models(folder)
    return sources, study_prompts(study.task, folder, sources)
