"""The store on disk: a format version, and one folder per finished job."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tidycircuits_schemas.errors import InputError, argument_or_flag, option
from tidycircuits_schemas.store.entries import Claims, entry_key, without_entries
from tidycircuits_schemas.store.folder import DAMAGED, StoreFolder, sync
from tidycircuits_schemas.store.jobs import EVALUATE, Job, Recipe, write_job
from tidycircuits_schemas.store.trimming import lost_by, remainder
from tidycircuits_schemas.tables import CIRCUITS, IDENTITY, TABLES
from tidycircuits_schemas.tables.checks import describe


class DiskStore:
    """With `create`, a missing or empty folder is accepted, and becomes a store on first commit.

    Unless `strict`, a job whose record cannot be read is passed over, and listed in `unreadable`.
    Any number of processes may commit at once.
    """

    def __init__(self, path: Path, *, create: bool = False, strict: bool = True) -> None:
        self.path = path
        self.jobs: dict[str, Job] = {}
        self.unreadable: dict[str, str] = {}
        self._folder = StoreFolder(path, create=create)
        self._strict = strict
        self._owners: dict[str, Job] = {}
        self._expected: dict[str, set[str]] = {}  # the digests that jobs were computed from
        self._circuits: pa.Table | None = None
        self.refresh()

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def format(self) -> int:
        return self._folder.format

    @property
    def n_jobs(self) -> int:
        """Evaluations that were committed together count one by one."""
        return sum(job.recipe.n_jobs for job in self.jobs.values())

    def entries(self, table: str | None = None) -> list[str]:
        start = f'["{table}"' if table else ""
        return [entry for entry in self._owners if entry.startswith(start)]

    def owner(self, entry: str) -> Job | None:
        return self._owners.get(entry)

    def digest_of(self, entry: str) -> str | None:
        return self._owners[entry].claims[entry] if entry in self._owners else None

    def read(self, name: str) -> pa.Table:
        """A whole table. Rows that several jobs hold alike come once."""
        if name != CIRCUITS.name:
            return self._read(name)
        if self._circuits is None:  # nearly every job has some, so they are kept
            self._circuits = _each_circuit_once(self._read(name))
        return self._circuits

    def _read(self, name: str) -> pa.Table:
        table = TABLES[name]
        parts = [table.empty()]
        jobs = [job for job in self.jobs.values() if name in job.n_rows]
        for job in _naming_new_circuits(jobs) if table is CIRCUITS else jobs:
            rows = job.read(name)
            repeats = {entry for entry in job.claims if self._owners[entry] is not job}
            if repeats and table.entry:
                rows = without_entries(table, rows, repeats)
            parts.append(rows)
        return pa.concat_tables(parts, promote_options="default")

    def read_entry(self, entry: str) -> pa.Table:
        (rows,) = self.read_entries([entry])
        return rows

    def read_entries(self, entries: Iterable[str]) -> Iterator[pa.Table]:
        """Each one's rows. A short table that holds several of them is read once."""
        import pyarrow.compute as pc

        parts: dict[tuple[Path, str], pa.Table] = {}
        for entry in entries:
            name, key = entry_key(entry)
            job = self._owners[entry]
            if job.is_long(name):
                rows = job.read(name, key.pop("circuit_id"))
            elif name in job.n_rows:
                if (job.folder, name) not in parts:
                    parts[job.folder, name] = job.read(name)
                rows = parts[job.folder, name]
            else:
                rows = TABLES[name].empty()
            for column, value in key.items():
                values = rows[column]
                rows = rows.filter(values.is_null() if value is None else pc.equal(values, value))
            yield rows

    def name(self, entry: str) -> str:
        """An entry that the store holds, in words."""
        return entry_in_words(entry, self._owners[entry])

    def clashes(self, claims: Claims) -> list[str]:
        return [entry for entry, new in claims.items() if self.digest_of(entry) not in (None, new)]

    def refusal(self, entry: str, recipe: Recipe) -> InputError:
        """The error for a job that would put other data in the place of `entry`."""
        old = self._owners[entry].recipe
        before, now = old.settings, recipe.settings
        if old.version != recipe.version:  # the first may not be among the settings
            before = before | {"version": old.version}
            now = now | {"version": recipe.version}
        changes = [
            f"{name} was {before.get(name)} and is now {now.get(name)}"
            for name in dict.fromkeys([*before, *now])
            if name != "content" and before.get(name) != now.get(name)
        ]
        if old.is_import or recipe.is_import:
            changes = [f"they come from {', '.join(old.settings.get('files', ['extract']))}"]
        return InputError(
            f"{self.path} already holds different {self.name(entry)}: "
            f"{'; '.join(changes) or 'the data have changed'}. Use another store, or pass "
            f"{option('replace', True)} to remove the old data and all that was derived from them"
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

        The entries that it is `replacing` go in the same step. `claims` are as in `write_job`.
        """
        with self._folder.scratch() as scratch:
            job = _written(scratch, recipe, tables, provenance, claims)
            self._change(scratch, job, replacing)

    def adopt(self, job: Job, without: Set[str]) -> None:
        """Copy a job of another store, or what is left of it `without` some entries."""
        with self._folder.scratch() as scratch:
            if not without:
                copy = shutil.copytree(job.folder, scratch / job.recipe.id)
                self._change(scratch, _flushed(copy), ())
            elif rest := remainder(job, without):
                new = _written(scratch, rest.recipe, rest.tables, job.provenance, rest.claims)
                self._change(scratch, new, ())

    def remove(self, entries: Collection[str]) -> None:
        """Remove entries and all that was derived from them. See `trimming` for what stays."""
        if entries:
            with self._folder.scratch() as scratch:
                self._change(scratch, None, entries)

    def dependants(self, name: str) -> set[str]:
        """The jobs that were computed from entries that only the job `name` holds."""
        return set(self._fallout_of_job(name)) - {name}

    def remove_job(self, name: str) -> None:
        """Remove a whole job, and its dependants."""
        with self._folder.scratch() as scratch, self._folder.locked(scratch):
            self.refresh()
            self._swap(scratch, [], self._fallout_of_job(name), {})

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
        faults = self.damaged()
        if not faults:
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

    def lost_with(self, entries: Collection[str]) -> set[str]:
        """All the entries that `remove` would take."""
        return {entry for lost in self._fallout(entries).values() for entry in lost}

    def forget(self, entries: Collection[str]) -> None:
        """Act as if `remove` had been called, but leave the disk alone."""
        lost = self.lost_with(entries)
        self._owners = {entry: job for entry, job in self._owners.items() if entry not in lost}

    def keep_file(self, name: str, content: bytes) -> None:
        """Write a file beside the jobs, in one step. The store is made if it does not exist."""
        with self._folder.scratch() as scratch:
            (scratch / name).write_bytes(content)
            (scratch / name).replace(self.path / name)

    def work_file(self, name: str) -> Path:
        """A path for unfinished work, which readers of the store ignore."""
        return self._folder.work_file(name)

    def refresh(self) -> None:
        """Catch up with the jobs that have come and gone, and check the new against the rest."""
        names = self._folder.job_names(self.jobs)
        self.unreadable = {}
        if self.jobs.keys() - names:
            self.jobs = {name: job for name, job in self.jobs.items() if name in names}
            self._owners = {}
            self._expected = {}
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
                merge = argument_or_flag(
                    "`tc.merge_stores(new, store)`", "`tidycircuits merge NEW STORE`"
                )
                raise InputError(
                    f"{self._owners[clashing[0]].folder} and {job.folder} hold different "
                    f"{self.name(clashing[0])}; {merge} makes a store with one of each"
                )
            self.jobs[name] = job
            self._index([job])

    def _index(self, jobs: Iterable[Job]) -> None:
        self._circuits = None
        for job in jobs:
            for entry in job.claims:
                self._owners.setdefault(entry, job)
            for entry, content in job.recipe.inputs.items():
                self._expected.setdefault(entry, set()).add(content)

    def _change(self, scratch: Path, new: Job | None, replacing: Collection[str]) -> None:
        with self._folder.locked(scratch):
            self.refresh()
            removed = self._fallout(replacing)
            added = []
            stale = []
            if new and new.recipe.id in removed:  # a folder cannot take its own place
                self._swap(scratch, [], removed, {})
                removed = {}
            if new and new.recipe.id not in self.jobs:
                lost = {entry for entries in removed.values() for entry in entries}
                clashing = [entry for entry in self.clashes(new.claims) if entry not in lost]
                if clashing:
                    raise self.refusal(clashing[0], new.recipe)
                added = [new]
                # Entries that were lost to damage have come back, but not as they were.
                stale = [
                    entry
                    for entry, content in new.claims.items()
                    if entry not in self._owners and self._expected.get(entry, set()) - {content}
                ]
            self._swap(scratch, added, removed, self._fallout(stale))

    def _swap(
        self,
        scratch: Path,
        added: list[Job],
        removed: dict[str, set[str]],
        aside: dict[str, set[str]],
    ) -> None:
        """What is left of a job comes in as a job of its own."""
        survivors: dict[str, Job] = {}
        for name, lost in (aside | removed).items():
            job = self.jobs[name]
            if rest := remainder(job, lost):
                recipe, tables, claims = rest
                if recipe.id not in (*self.jobs, *survivors, *(new.recipe.id for new in added)):
                    survivors[recipe.id] = _written(scratch, recipe, tables, job.provenance, claims)
        folders = [job.folder for job in (*survivors.values(), *added)]
        self._folder.change(scratch, folders, list(removed), list(aside.keys() - removed.keys()))
        if removed or aside:
            self.refresh()
        elif added:
            job = replace(added[0], folder=self._folder.job(added[0].recipe.id))
            self.jobs[job.recipe.id] = job
            self._index([job])

    def _fallout(self, entries: Collection[str]) -> dict[str, set[str]]:
        """The jobs that lose entries, each with those entries."""
        gone = set(entries)
        hit = {}
        before = 0
        while len(gone) > before:
            before = len(gone)
            for name, job in self.jobs.items():
                if (lost := lost_by(job, gone)) is not None:
                    hit[name] = lost
                    gone |= lost
        return hit

    def _fallout_of_job(self, name: str) -> dict[str, set[str]]:
        """Entries that other jobs hold too are not lost."""
        claims = self.jobs[name].claims
        others = {entry for id_, job in self.jobs.items() if id_ != name for entry in job.claims}
        return self._fallout(claims.keys() - others) | {name: set(claims)}


def entry_in_words(entry: str, holder: Job) -> str:
    table, key = entry_key(entry)
    if circuit_id := key.pop("circuit_id", None):
        circuits = holder.read("circuits").to_pylist()
        circuit = next(row for row in circuits if row["circuit_id"] == circuit_id)
        key = {column: circuit[column] for column in IDENTITY} | key
    return f"{table} of ({describe(key)})"


def _naming_new_circuits(jobs: Iterable[Job]) -> Iterator[Job]:
    """A circuit may have thousands of jobs of one evaluation, which all list it alike."""
    seen = set()
    for job in jobs:
        if job.recipe.kind == EVALUATE and job.n_rows["circuits"] == 1 and job.claims:
            circuit_id = entry_key(next(iter(job.claims)))[1]["circuit_id"]
            if circuit_id in seen:
                continue
            seen.add(circuit_id)
        yield job


def _each_circuit_once(rows: pa.Table) -> pa.Table:
    """Every job lists the circuits that it names, and only some know their sizes.

    Arrow's `group_by` and `take` would be shorter, but loading them takes longer than `status` may.
    """
    sizes = [-1 if size is None else size for size in rows["n_edges"].to_pylist()]
    best: dict[str, int] = {}  # for each circuit, the row that tells most
    for i, circuit_id in enumerate(rows["circuit_id"].to_pylist()):
        if circuit_id not in best or sizes[i] > sizes[best[circuit_id]]:
            best[circuit_id] = i
    rows = rows.select(CIRCUITS.names).combine_chunks()
    if len(best) == len(rows):
        return rows
    chosen = np.array(list(best.values()))
    stretches = np.split(chosen, np.flatnonzero(np.diff(chosen) != 1) + 1)
    return pa.concat_tables(rows.slice(some[0], len(some)) for some in stretches).combine_chunks()


def _written(
    scratch: Path,
    recipe: Recipe,
    tables: Mapping[str, pa.Table],
    provenance: Mapping[str, Any],
    claims: Claims | None,
) -> Job:
    folder = scratch / recipe.id
    folder.mkdir()
    write_job(folder, recipe, tables, provenance, claims)
    return _flushed(folder)


def _flushed(folder: Path) -> Job:
    for path in (*folder.iterdir(), folder):
        sync(path)
    return Job.load(folder)
