"""From what is asked for and what a store has to the work that is missing."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tidycircuits_harness.jobs.abstraction import jobs as abstraction
from tidycircuits_harness.jobs.circuits import jobs as circuits
from tidycircuits_harness.jobs.circuits.derived import describe_empty_circuit
from tidycircuits_harness.jobs.circuits.shortfalls import shortfalls
from tidycircuits_harness.jobs.descriptions import Description, describe_model, describe_task
from tidycircuits_harness.jobs.representation import jobs as representation
from tidycircuits_harness.jobs.two_route import jobs as two_route
from tidycircuits_harness.jobs.work import ResolvedStudy, Work
from tidycircuits_harness.models.duplicates import same_revisions
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.running.conflicts import Conflict, conflicts
from tidycircuits_harness.study.file import Study, read_study
from tidycircuits_harness.study.from_python import study_from
from tidycircuits_harness.tasks.prompts import Prompts, study_prompts
from tidycircuits_schemas.errors import prefixed
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_key
from tidycircuits_schemas.store.jobs import Recipe


class Plan:
    """Every job that is asked for, beside those that the store has."""

    def __init__(
        self,
        store: DiskStore,
        models: Mapping[str, ModelSource],
        plan_work: Callable[[], Iterable[Work]],
        descriptions: Iterable[Description] = (),
    ) -> None:
        self.store = store
        self.models = models
        self._plan_work = plan_work
        self._descriptions = {description.entry: description for description in descriptions}
        self.refresh()

    @property
    def described(self) -> list[str]:
        """The entries that it writes before any work."""
        return list(self._descriptions)

    def refresh(self) -> None:
        """Plan again from the store as it now is, since a result may steer later work.

        A model's work is in one stretch, so that it need be loaded only once.
        """
        self.store.refresh()
        by_model: dict[str, list[Work]] = {}
        for work in self._plan_work():
            source = self.models.get(work.model)
            if source and source.needs and set(source.needs).isdisjoint(work.makes):
                work = replace(work, after=(*source.needs, *work.after))  # it is yet to be trained
            by_model.setdefault(work.model, []).append(work)
        self.work = [work for stretch in by_model.values() for work in stretch]

    def is_done(self, work: Work) -> bool:
        return all(map(self.store.owner, work.makes))

    def is_ready(self, work: Work) -> bool:
        return not self.is_done(work) and all(map(self.store.owner, work.needs))

    def missing(self) -> list[Work]:
        return [work for work in self.work if not self.is_done(work)]

    def clashes(self) -> dict[str, Recipe]:
        """The entries that the store holds otherwise than they would be made, with how that is."""
        clashes = {
            entry: description.recipe
            for entry, description in self._descriptions.items()
            if self.store.digest_of(entry) not in (None, description.digest)
        }
        for work in self.work:
            for entry in work.makes:
                owner = self.store.owner(entry)
                if owner and not work.agrees_with(owner.recipe):
                    clashes[entry] = work.recipe
        for entry, recipe in self._of_other_versions():
            clashes.setdefault(entry, recipe)
        return clashes

    def conflicts(self) -> list[Conflict]:
        """What else it contradicts."""
        return []

    def stale(self, may_replace: bool) -> list[str]:
        """The entries that must go: those that clash or conflict, or that work supersedes."""
        stale = [*self.clashes(), *(entry for work in self.work for entry in work.outdated)]
        for conflict in self.conflicts() if may_replace else []:
            stale += conflict.entries
        return stale

    def refuse_clashes(self, may_replace: bool) -> None:
        if may_replace:
            return
        for entry, recipe in self.clashes().items():
            if not self._only_completes(entry):
                raise self.store.refusal(entry, recipe)

    def prepare_store(self, may_replace: bool) -> int:
        """Remove what is stale, write the descriptions, and return how many jobs were kept."""
        self.refresh()  # another shard may have done it already
        self.refuse_clashes(may_replace)
        self.store.remove(self.stale(may_replace))
        n_kept = self.store.n_jobs
        for entry, description in self._descriptions.items():
            if not self.store.owner(entry):
                self.store.commit(description.recipe, description.tables, description.provenance)
        return n_kept

    def _of_other_versions(self) -> Iterator[tuple[str, Recipe]]:
        """The entries of jobs like the planned ones, but of another version.

        Those that are not planned count too, since their rows would mix with the new ones.
        """

        def code_of(recipe: Recipe) -> tuple[str, str | None]:
            return recipe.kind, recipe.settings.get("method")

        versions = {code_of(work.recipe): work.version for work in self.work}
        for job in self.store.jobs.values():
            version = versions.get(code_of(job.recipe), job.recipe.version)
            if version != job.recipe.version:
                wanted = replace(job.recipe, settings=job.recipe.settings | {"version": version})
                yield from ((entry, wanted) for entry in job.claims)

    def _only_completes(self, entry: str) -> bool:
        """Whether the plan only fills in what a row of `models` or `conditions` left empty."""
        table, _ = entry_key(entry)
        if entry not in self._descriptions or table not in ("models", "conditions"):
            return False
        (old,) = self.store.read_entry(entry).to_pylist()
        (new,) = self._descriptions[entry].tables[table].to_pylist()
        return all(value in (None, new.get(name)) for name, value in old.items())


class StudyPlan(Plan):
    """The plan of a study file, or of a dict that says the same. Making one checks all input."""

    def __init__(
        self, given: Path | Mapping[str, Any], store: DiskStore, chunk: int | None
    ) -> None:
        is_file = isinstance(given, Path)
        self.path = path = given if isinstance(given, Path) else Path("study.toml")
        self._place = f"{path}: " if is_file else ""  # of its errors
        study = read_study(given) if isinstance(given, Path) else study_from(given)
        with prefixed(self._place):
            sources, prompts = _models_and_prompts(study, path.parent)
            models = {source.label: source for source in sources}
            study.check_scopes(models, {(key.condition, key.draw) for key in prompts.sets})
            faults = shortfalls(study.discovery, sources, prompts, store)
            copies = same_revisions(member for source in sources for member in source.members)
            prompts = replace(prompts, notes=[*prompts.notes, *faults, *copies])
            self.resolved = ResolvedStudy(study, path.parent, store, models, prompts, chunk)
            descriptions = descriptions_of(self.resolved)
        super().__init__(store, self.resolved.every_model, self._work_of_all_sections, descriptions)

    def conflicts(self) -> list[Conflict]:
        return conflicts(self.resolved.prompts, self.store)

    def _work_of_all_sections(self) -> list[Work]:
        resolved = self.resolved
        study = self.resolved.study
        work: list[Work] = []
        with prefixed(self._place):
            if study.two_route:
                work.append(two_route.training_work(study.two_route, resolved))
            study_circuits, circuit_work = circuits.circuits_and_work(resolved)
            work += circuit_work
            work += representation.work(resolved, study_circuits)
            if study.mdl:
                work += abstraction.work(study.mdl, resolved)
        return work


def descriptions_of(resolved: ResolvedStudy) -> list[Description]:
    return [
        *map(describe_model, resolved.every_model.values()),
        *map(describe_empty_circuit, resolved.models.values()),
        *describe_task(resolved.prompts, resolved.store),
    ]


def _models_and_prompts(study: Study, folder: Path) -> tuple[list[ModelSource], Prompts]:
    if study.two_route:
        return two_route.model_and_prompts(study.two_route)
    if study.task is None:
        return [], Prompts({}, {}, {})
    sources = study.find_models(folder)
    return sources, study_prompts(study.task, folder, sources)
