"""The work of the section [mdl]: a job that describes each run, then one per part of its arms."""

from collections.abc import Iterator
from functools import partial

from tidycircuits_harness.jobs.abstraction.calibrated import derangements
from tidycircuits_harness.jobs.abstraction.cost import cost_of
from tidycircuits_harness.jobs.abstraction.records import Cell, Subject
from tidycircuits_harness.jobs.abstraction.rows import Part, Rows, describe_run
from tidycircuits_harness.jobs.abstraction.runs import Run, runs_of
from tidycircuits_harness.jobs.abstraction.systems import built_in
from tidycircuits_harness.jobs.resolved import Setting
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Cost, Work
from tidycircuits_harness.study.mdl import Mdl
from tidycircuits_schemas.errors import InputError, prefixed
from tidycircuits_schemas.kinds.abstractions import MAPS, N_NULLS, n_derangements
from tidycircuits_schemas.store.jobs import Recipe, digest, unit_name

_VERSION = 1  # part of every job's identity; raise it when a change gives other results


def work(section: Mdl, setting: Setting) -> Iterator[Work]:
    with prefixed("in mdl, "):
        for design in section.design:
            for run in runs_of(built_in(section, design, setting.folder), design, section):
                yield from RunJobs(run).work()


class RunJobs:
    def __init__(self, run: Run) -> None:
        self._run, self._unit = run, unit_name("mdl_runs", run.id)
        task = run.task
        content = [[p.text for p in task.prompts], task.values.tolist(), task.shift.tolist()]
        content += [repr(task.variables), {h: y.tolist() for h, y in task.hypotheses.items()}]
        content += [] if run.readout_split is None else [run.readout_split.tolist()]
        settings = describe_run(run) | {"run": run.id, "task": digest(content), "version": _VERSION}
        settings |= {"sites": run.declared and str(run.declared.groups)}
        self._recipe = Recipe("mdl", settings | {"revision": run.system.revision})
        self._parts = parts_of(run)

    def work(self) -> Iterator[Work]:
        run, label = self._run, self._run.system.label
        yield Work(
            run.id,
            label,
            f"{run.id}, tuples",
            (self._unit,),
            self._describe,
            lambda: Cost(0, 0),
            recipe=self._recipe,
        )
        for part in self._parts:
            # Weights that are trained here stay on one machine, so all parts follow the first.
            follows = part != self._parts[0] and bool(part.replicates or run.system.checkpoint)
            yield Work(
                run.id,
                label,
                f"{run.id}, {part.arm}, {part.name}",
                (self._made_by(part),),
                partial(self._measure, part),
                partial(cost_of, run, part),
                (self._made_by(self._parts[0]),) * follows,
                dealt=run.system.pretrained,
            )

    def _made_by(self, part: Part) -> str:
        return unit_name("mdl_cells", self._run.id, part.arm, part.name)

    def _inputs_of(self, part: Part) -> tuple[str, ...]:
        """A calibrated null is run in the cell of the claim, which the first part chooses."""
        return (self._unit, self._made_by(self._parts[0])) if part.replicates else (self._unit,)

    def _describe(self, bench: Bench) -> str:
        rows = Rows(self._run)
        rows.add_run()
        bench.commit(self._recipe, rows.tables())
        return f"{len(self._run.tuples.split):,} on {len(self._run.task.prompts):,} prompts"

    def _measure(self, part: Part, bench: Bench) -> str:
        run, rows, notes = self._run, Rows(self._run), {}
        if not bench.store.owner(self._unit):  # which is quicker than waiting for another shard
            self._describe(bench)
        if part.replicates:
            self._add_nulls(part, bench, rows)
        elif run.design == "calibrated":
            notes["nulls_in"] = self._add_claim(part, bench, rows)
        else:
            self._add_locked(part, bench, rows)
        settings = {"run": run.id, "model": run.system.label, "arm": part.arm, "part": part.name}
        tables = rows.tables()
        bench.commit(
            Recipe("mdl-arm", settings, bench.inputs(*self._inputs_of(part))), tables, **notes
        )
        done = all(bench.store.owner(self._made_by(part)) for part in self._parts)
        if done and run.system.checkpoint:
            bench.store.work_file(run.system.checkpoint).unlink(missing_ok=True)
        n = tables["mdl_cells"]["record_id"].drop_null().length()
        skipped = run.nulls and notes == {"nulls_in": None}
        return f"{n} recorded" + "; no faithful claim, so no nulls are run" * bool(skipped)

    def _subject(self, bench: Bench, model_id: str, rows: Rows) -> Subject:
        run, system = self._run, self._run.system

        def build() -> Subject:
            if model_id == "untrained" and system.untrained_seed is not None:
                return run.subject(system.untrained(bench, system.untrained_seed))
            return run.subject(system.network(bench))

        subject = bench.kept((self._recipe.id, model_id), build)
        rows.add_clean(model_id, subject.network.answers)
        return subject

    def _add_locked(self, part: Part, bench: Bench, rows: Rows) -> None:
        run, model_id = self._run, "untrained" if part.arm == "untrained_model" else "model"
        subject = self._subject(bench, model_id, rows)
        if part.arm == "declared" and run.declared:
            rows.add_records(part, model_id, subject.measure([run.declared]))
        for i, records in enumerate(run.locked_arm(subject, part.arm, part.maps), start=1):
            rows.add_records(part, model_id, records)
            bench.progress(i / len(part.maps))

    def _add_claim(self, part: Part, bench: Bench, rows: Rows) -> Cell | None:
        run, subject = self._run, self._subject(bench, "model", rows)
        records = subject.measure([run.declared]) if run.declared else run.calibrated_grid(subject)
        rows.add_records(part, "model", records)
        if (cell := run.contested(subject, records)) is None:
            for null in self._parts[1:]:
                rows.add_not_run(null)
        return cell

    def _add_nulls(self, part: Part, bench: Bench, rows: Rows) -> None:
        run, claimant = self._run, bench.store.owner(self._made_by(self._parts[0]))
        if not (claimant and claimant.provenance.get("nulls_in")):
            raise InputError(f"the claim of {run.id} was imported; measure it again in a new store")
        cell = Cell(*claimant.provenance["nulls_in"])
        if part.arm == "permuted_answer":
            subject = self._subject(bench, "model", rows)
            permutations = derangements(len(run.task.answers), run.seed)
            nulls = [run.null(subject, cell, i, permutations[i]) for i in part.replicates]
            rows.add_records(part, "model", subject.measure(nulls))
            return
        for done, i in enumerate(part.replicates, start=1):
            subject = run.subject(run.system.unwired(bench, run.unwired_seed(i)))
            rows.add_clean(f"unwired_{i}", subject.network.answers)
            rows.add_records(
                part, f"unwired_{i}", subject.measure([run.null(subject, cell, i, None)])
            )
            bench.progress(done / len(part.replicates))


def parts_of(run: Run) -> list[Part]:
    """Parts on the model itself come before those on its copies, so that they share their fits."""
    parts = [Part("declared", "all")] if run.declared else []
    if run.design == "locked":
        families = dict.fromkeys(MAPS[hyper] for hyper in run.maps)
        return parts + [
            Part(arm, family, [hyper for hyper in run.maps if MAPS[hyper] == family])
            for arm in ("candidate", *run.nulls)
            for family in families
        ]
    parts = parts or [Part("candidate", "all")]
    counts = {"permuted_answer": n_derangements(len(run.task.answers)), "unwired_model": N_NULLS}
    for arm in (arm for arm in counts if arm in run.nulls):
        if run.system.pretrained:  # each search is long enough to be worth keeping
            parts += [Part(arm, f"replicate {i}", replicates=[i]) for i in range(counts[arm])]
        else:
            parts.append(Part(arm, "all", replicates=range(counts[arm])))
    return parts
