"""The store on disk: a format version, and one folder per finished job."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.folder import DAMAGED, FORMAT, MARKER, Folder, sync
from tidycircuits_schemas.store.jobs import (
    Claims,
    Job,
    Recipe,
    claims_of,
    digest,
    unit_key,
    unit_name,
    without_units,
    write_job,
)
from tidycircuits_schemas.tables import CIRCUITS, IDENTITY, TABLES
from tidycircuits_schemas.tables.checks import describe

__all__ = ["FORMAT", "MARKER", "DiskStore", "import_recipe", "trimmed"]


class DiskStore:
    """With `create`, a missing or empty folder is accepted, and becomes a store on first commit.

    Unless `strict`, a job whose record cannot be read is passed over, and listed in `unreadable`.
    Any number of processes may commit at once.
    """

    def __init__(self, path: Path, *, create: bool = False, strict: bool = True) -> None:
        self.path = path
        self.jobs: dict[str, Job] = {}
        self.unreadable: dict[str, str] = {}
        self._folder, self._strict = Folder(path, create=create), strict
        self._owners: dict[str, Job] = {}
        self._expected: dict[str, set[str]] = {}  # the digests that jobs were computed from
        self.refresh()

    def owner(self, unit: str) -> Job | None:
        return self._owners.get(unit)

    def digest_of(self, unit: str) -> str | None:
        return self._owners[unit].claims[unit] if unit in self._owners else None

    def read(self, name: str) -> pa.Table:
        """A whole table. Rows that several jobs hold alike come once."""
        table = TABLES[name]
        parts = [table.schema.empty_table()]
        for job in self.jobs.values():
            if name in job.n_rows:
                repeats = {unit for unit in job.claims if self._owners[unit] is not job}
                rows = job.read(name)
                parts.append(
                    without_units(table, rows, repeats) if repeats and table.unit else rows
                )
        rows = pa.concat_tables(parts, promote_options="default")
        if table is CIRCUITS:  # every job lists the circuits that it names; some know their sizes
            merged = rows.group_by(["circuit_id", *IDENTITY], use_threads=False)
            return merged.aggregate([("n_edges", "max")]).rename_columns(table.names)
        return rows

    def read_unit(self, unit: str) -> pa.Table:
        (name, key), job = unit_key(unit), self._owners[unit]
        rows = job.read(name) if name in job.n_rows else TABLES[name].schema.empty_table()
        for column, value in key.items():
            rows = rows.filter(pc.field(column) == value)
        return rows

    def name(self, unit: str) -> str:
        """A unit that the store holds, in words."""
        table, key = unit_key(unit)
        if circuit_id := key.pop("circuit_id", None):
            circuits = self._owners[unit].read("circuits").to_pylist()
            circuit = next(row for row in circuits if row["circuit_id"] == circuit_id)
            key = {column: circuit[column] for column in IDENTITY} | key
        return f"{table} of ({describe(key)})"

    def clashes(self, claims: Claims) -> list[str]:
        return [unit for unit, new in claims.items() if self.digest_of(unit) not in (None, new)]

    def refusal(self, unit: str, recipe: Recipe) -> InputError:
        """The error for a job that would put other data in the place of `unit`."""
        old = self._owners[unit].recipe
        changes = [
            f"{name} was {old.settings.get(name)} and is now {recipe.settings.get(name)}"
            for name in dict.fromkeys([*old.settings, *recipe.settings])
            if name != "content" and old.settings.get(name) != recipe.settings.get(name)
        ]
        if "import" in (old.kind, recipe.kind):
            changes = [f"they come from {', '.join(old.settings.get('files', ['extract']))}"]
        return InputError(
            f"{self.path} already holds different {self.name(unit)}: "
            f"{'; '.join(changes) or 'the data have changed'}. Use another store, or pass "
            "--replace to remove the old data and all that was derived from them"
        )

    def commit(
        self,
        recipe: Recipe,
        tables: Mapping[str, pa.Table],
        provenance: Mapping[str, Any],
        replacing: Collection[str] = (),
        *,
        claims: Claims | None = None,
    ) -> None:
        """Write a job elsewhere, then move it into place by one rename.

        The units that it is `replacing` go in the same step. `claims` are as in `write_job`.
        """
        with self._folder.scratch() as scratch:
            job = _written(scratch, recipe, tables, provenance, claims)
            self._change(scratch, job, replacing)

    def remove(self, units: Collection[str]) -> None:
        """Remove units and all that was derived from them. An import keeps its other units."""
        if units:
            with self._folder.scratch() as scratch:
                self._change(scratch, None, units)

    def dependants(self, name: str) -> set[str]:
        """The jobs that were computed from units that only the job `name` holds."""
        others = {unit for id_, job in self.jobs.items() if id_ != name for unit in job.claims}
        return set(self._fallout(self.jobs[name].claims.keys() - others)) - {name}

    def remove_job(self, name: str) -> None:
        """Remove a whole job, and its dependants."""
        with self._folder.scratch() as scratch, self._folder.locked(scratch):
            self.refresh()
            self._folder.change(scratch, [], [name, *self.dependants(name)], [])
            self.refresh()

    def damaged(self) -> dict[str, str]:
        """What is wrong with each job that lacks a part, or has one that is cut short."""
        faults = {name: fault for name, job in self.jobs.items() if (fault := job.damage())}
        if faults:
            self.refresh()  # a job that another process has just removed is not damaged
        return self.unreadable | {name: faults[name] for name in faults if name in self.jobs}

    def set_aside_damaged(self, imports: Collection[str] = ()) -> list[str]:
        """Move damaged jobs out of the way, so that they are done again, and say which.

        What was derived from them stays, unless they then give another result. An import can be
        done again only from its files, so one that is not among `imports` is an error.
        """
        if not (faults := self.damaged()):
            return []
        for name, fault in faults.items():
            if name.startswith("import-") and name not in imports:
                raise InputError(fault)
        with self._folder.scratch() as scratch, self._folder.locked(scratch):
            self.refresh()  # another process may have done them again by now
            names = list(faults.keys() & self.damaged().keys())
            self._folder.change(scratch, [], [], names)
            self.refresh()
        return [
            f"{name} was damaged, and is now in {self.path / DAMAGED}" for name in sorted(names)
        ]

    def lost_with(self, units: Collection[str]) -> set[str]:
        """All the units that `remove` would take."""
        return {unit for lost in self._fallout(units).values() for unit in lost}

    def forget(self, units: Collection[str]) -> None:
        """Act as if `remove` had been called, but leave the disk alone."""
        lost = self.lost_with(units)
        self._owners = {unit: job for unit, job in self._owners.items() if unit not in lost}

    def work_file(self, name: str) -> Path:
        """A path for unfinished work, which readers of the store ignore."""
        return self._folder.work_file(name)

    def refresh(self) -> None:
        """Catch up with the jobs that have come and gone, and check the new against the rest."""
        names, self.unreadable = self._folder.job_names(self.jobs), {}
        if self.jobs.keys() - names:
            self.jobs = {name: job for name, job in self.jobs.items() if name in names}
            self._owners, self._expected = {}, {}
            self._index(self.jobs.values())
        for name in sorted(names - self.jobs.keys()):
            try:
                job = Job.load(self._folder.job(name))
            except InputError as error:
                if self._folder.job(name).exists():  # or else it has just been removed
                    if self._strict:
                        raise
                    self.unreadable[name] = str(error)
                continue
            if clashing := self.clashes(job.claims):
                if not self._owners[clashing[0]].folder.exists():  # replaced while we read
                    return self.refresh()
                raise InputError(
                    f"{self._owners[clashing[0]].folder} and {job.folder} hold different "
                    f"{self.name(clashing[0])}; move one of them out of the store"
                )
            self.jobs[name] = job
            self._index([job])

    def _index(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            for unit in job.claims:
                self._owners.setdefault(unit, job)
            for unit, content in job.recipe.inputs.items():
                self._expected.setdefault(unit, set()).add(content)

    def _change(self, scratch: Path, new: Job | None, replacing: Collection[str]) -> None:
        with self._folder.locked(scratch):
            self.refresh()
            removed, added, stale = self._fallout(replacing), [], []
            if new and new.recipe.id in removed:  # a folder cannot take its own place
                self._swap(scratch, [], removed, {})
                removed = {}
            if new and new.recipe.id not in self.jobs:
                lost = {unit for units in removed.values() for unit in units}
                if clashing := [unit for unit in self.clashes(new.claims) if unit not in lost]:
                    raise self.refusal(clashing[0], new.recipe)
                added = [new]
                # Units that were lost to damage have come back, but not as they were.
                stale = [
                    unit
                    for unit, content in new.claims.items()
                    if unit not in self._owners and self._expected.get(unit, set()) - {content}
                ]
            self._swap(scratch, added, removed, self._fallout(stale))

    def _swap(
        self,
        scratch: Path,
        added: list[Job],
        removed: dict[str, set[str]],
        aside: dict[str, set[str]],
    ) -> None:
        """What survives of an import comes in as an import of its own."""
        survivors: dict[str, Job] = {}
        for name, lost in (aside | removed).items():
            if (job := self.jobs[name]).recipe.kind == "import" and lost != set(job.claims):
                rest = trimmed({table: job.read(table) for table in job.n_rows}, lost)
                claims = {unit: job.claims[unit] for unit in job.claims.keys() - lost}
                recipe = import_recipe(job.recipe.settings["files"], rest, claims)
                if recipe.id not in (*self.jobs, *survivors, *(new.recipe.id for new in added)):
                    survivors[recipe.id] = _written(scratch, recipe, rest, job.provenance, claims)
        folders = [job.folder for job in (*survivors.values(), *added)]
        self._folder.change(scratch, folders, list(removed), list(aside.keys() - removed.keys()))
        if removed or aside:
            self.refresh()
        elif added:
            job = replace(added[0], folder=self._folder.job(added[0].recipe.id))
            self.jobs[job.recipe.id] = job
            self._index([job])

    def _fallout(self, units: Collection[str]) -> dict[str, set[str]]:
        """The jobs that lose units, each with those units."""
        gone, hit, before = set(units), {}, 0
        while len(gone) > before:
            before = len(gone)
            for name, job in self.jobs.items():
                if not (gone.isdisjoint(job.claims) and gone.isdisjoint(job.recipe.inputs)):
                    hit[name] = job
                    gone |= set() if job.recipe.kind == "import" else set(job.claims)
        return {name: gone.intersection(job.claims) for name, job in hit.items()}


def _written(
    scratch: Path,
    recipe: Recipe,
    tables: Mapping[str, pa.Table],
    provenance: Mapping[str, Any],
    claims: Claims | None,
) -> Job:
    (folder := scratch / recipe.id).mkdir()
    write_job(folder, recipe, tables, provenance, claims)
    for path in (*folder.iterdir(), folder):
        sync(path)
    return Job.load(folder)


def import_recipe(
    files: list[str], tables: Mapping[str, pa.Table], claims: Claims | None = None
) -> Recipe:
    """An import is identified by what it holds. Pass its `claims` if they are known."""
    circuits = tables["circuits"]["circuit_id"].to_pylist() if "circuits" in tables else []
    content = digest([claims or claims_of(tables), sorted(circuits)])
    return Recipe("import", {"files": files, "content": content})


def trimmed(tables: Mapping[str, pa.Table], units: Collection[str]) -> dict[str, pa.Table]:
    """A job's tables without these units. A circuit whose edges go no longer has a size."""
    kept = {}
    for name, rows in tables.items():
        if name == "circuits":
            gone = [unit_name("edges", id_) in units for id_ in rows["circuit_id"].to_pylist()]
            sizes = pc.if_else(pa.array(gone, pa.bool_()), None, rows["n_edges"])
            kept[name] = rows.drop_columns("n_edges").append_column("n_edges", sizes)
        else:
            kept[name] = without_units(TABLES[name], rows, units)
    return {name: rows for name, rows in kept.items() if len(rows)}
