"""The store on disk: a format version, and one folder per finished job."""

import json
import shutil
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_schemas.checks import describe
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.jobs import (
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

FORMAT = 1
MARKER = "tidycircuits.json"


class DiskStore:
    """With `create`, a missing or empty folder is accepted, and becomes a store on first commit."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        self.jobs: dict[str, Job] = {}
        self._owners: dict[str, Job] = {}
        if (path / MARKER).is_file():
            _check_format(path / MARKER)
            self.refresh()
        elif not path.exists():
            if not create:
                raise InputError(f"{path}: no such store; `import` and `extract` make one")
        elif not (create and path.is_dir() and not _visible(path)):
            cure = "; name a new or empty folder" if create else ""
            raise InputError(f"{path} is not a tidycircuits store: it has no {MARKER}{cure}")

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
    ) -> None:
        """Write a job elsewhere, then move it into place by one rename.

        The units that it is `replacing` are removed only once it is safely written.
        """
        target = self.path / "jobs" / recipe.id
        with self._scratch() as scratch:
            claims = write_job(scratch, recipe, tables, provenance)
            self.refresh()  # another process may have committed meanwhile
            self.remove(replacing)
            if recipe.id in self.jobs:
                return
            if clashing := self.clashes(claims):
                raise self.refusal(clashing[0], recipe)
            target.parent.mkdir(exist_ok=True)
            try:
                scratch.rename(target)
            except OSError:
                if not target.is_dir():  # or else the same job won the race, which is as good
                    raise
        self.refresh()

    def remove(self, units: Collection[str]) -> None:
        """Remove units and all that was derived from them. An import keeps its other units.

        Every step leaves a valid store: derived jobs go first, and what survives of an import is
        committed before the import goes.
        """
        for job, lost in self._fallout(units):
            if job.recipe.kind == "import":
                rest = trimmed({name: job.read(name) for name in job.n_rows}, lost)
                if lost != set(job.claims):
                    files = job.recipe.settings["files"]
                    self.commit(import_recipe(files, rest), rest, job.provenance)
            with self._scratch() as scratch:
                job.folder.rename(scratch / job.folder.name)
            del self.jobs[job.folder.name]
            self._owners = {u: j for j in reversed(self.jobs.values()) for u in j.claims}

    def lost_with(self, units: Collection[str]) -> set[str]:
        """All the units that `remove` would take."""
        return {unit for _, lost in self._fallout(units) for unit in lost}

    def forget(self, units: Collection[str]) -> None:
        """Act as if `remove` had been called, but leave the disk alone."""
        lost = self.lost_with(units)
        self._owners = {unit: job for unit, job in self._owners.items() if unit not in lost}

    def _fallout(self, units: Collection[str]) -> list[tuple[Job, set[str]]]:
        """The jobs that lose units, each with those units, the most derived first."""
        gone, hit, before = set(units), {}, -1
        while len(gone) > before:
            before = len(gone)
            for name, job in self.jobs.items():
                if not gone.isdisjoint([*job.claims, *job.recipe.inputs]):
                    hit[name] = job
                    gone |= set() if job.recipe.kind == "import" else set(job.claims)
        ordered = sorted(hit.values(), key=lambda job: -self._depth(job))
        return [(job, gone & set(job.claims)) for job in ordered]

    def _depth(self, job: Job) -> int:
        parents = [self._owners[unit] for unit in job.recipe.inputs if unit in self._owners]
        return 1 + max(map(self._depth, parents), default=0)

    def work_file(self, name: str) -> Path:
        """A path for unfinished work, which readers of the store ignore."""
        (self.path / ".work").mkdir(parents=True, exist_ok=True)
        return self.path / ".work" / name

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        folder = self.work_file(uuid.uuid4().hex)
        folder.mkdir()
        try:
            if not (self.path / MARKER).exists():
                (folder / MARKER).write_text(json.dumps({"format": FORMAT}) + "\n")
                (folder / MARKER).replace(self.path / MARKER)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def refresh(self) -> None:
        """Read the records of jobs not yet seen, and check them against the rest."""
        root = self.path / "jobs"
        for name in _visible(root) if root.is_dir() else []:
            if name in self.jobs or not (root / name).is_dir():
                continue
            job = Job.load(root / name)
            if clashing := self.clashes(job.claims):
                raise InputError(
                    f"{self._owners[clashing[0]].folder} and {job.folder} hold different "
                    f"{self.name(clashing[0])}; move one of them out of the store"
                )
            self.jobs[name] = job
            for unit in job.claims:
                self._owners.setdefault(unit, job)


def import_recipe(files: list[str], tables: Mapping[str, pa.Table]) -> Recipe:
    """An import is identified by what it holds."""
    circuits = tables["circuits"]["circuit_id"].to_pylist() if "circuits" in tables else []
    content = digest([claims_of(tables), sorted(circuits)])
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


def _visible(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))


def _check_format(marker: Path) -> None:
    try:
        found = int(json.loads(marker.read_bytes())["format"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f'{marker} is damaged: it should read {{"format": {FORMAT}}}') from None
    if found > FORMAT:
        raise InputError(
            f"{marker.parent} has store format {found}, and this release reads up to format "
            f"{FORMAT}; upgrade tidycircuits"
        )
