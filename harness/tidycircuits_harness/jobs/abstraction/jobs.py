"""The work of the section [mdl]: a job that describes each run, then one per part of its arms."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tidycircuits_harness.engine.subspaces import BATCH
from tidycircuits_harness.jobs.abstraction.calibrated import derangements
from tidycircuits_harness.jobs.abstraction.records import GridCell, ProbedNetwork
from tidycircuits_harness.jobs.abstraction.rows import (
    ArmPart,
    MdlRows,
    describe_run,
    read_clean,
    read_records,
)
from tidycircuits_harness.jobs.abstraction.runs import Run, runs_of
from tidycircuits_harness.jobs.abstraction.subspaces import STEPS
from tidycircuits_harness.jobs.abstraction.systems import built_in
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import (
    HASHED_FIRST_VERSION,
    Cost,
    Goal,
    Output,
    ResolvedStudy,
    Work,
    no_cost,
)
from tidycircuits_harness.study.mdl import Mdl
from tidycircuits_schemas.errors import InputError, prefixed
from tidycircuits_schemas.kinds.abstractions import MAPS, N_NULLS, n_derangements, n_parameters
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import digest, entry_name

VERSION = 1  # raise it when a change gives other results

_RECOMPUTED = 0.25  # the share of a pass that a patch reaches, on average
_ADAM = 60  # operations that take as long as one step on one weight, besides its products


def work(section: Mdl, resolved: ResolvedStudy) -> Iterator[Work]:
    with prefixed("in mdl, "):
        for design in section.design:
            for run in runs_of(built_in(section, design, resolved.folder), design, section):
                yield from RunJobs(run).work()


class RunJobs:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._entry = entry_name("mdl_runs", run.id)
        self._settings = _settings_of(run)
        self._parts = parts_of(run)

    def work(self) -> Iterator[Work]:
        run = self._run
        describing = Work(
            kind="mdl",
            version=VERSION,
            goals=[Goal(self._entry, self._settings)],
            compute=self._describe,
            cost=no_cost,
            model=run.system.label,
            label=f"{run.id}, tuples",
            forecast_as=run.id,
        )
        yield describing
        for part in self._parts:
            yield self._work_of(part, describing)

    def _work_of(self, part: ArmPart, describing: Work) -> Work:
        run = self._run
        first = self._parts[0]
        settings = {"run": run.id, "model": run.system.label, "arm": part.arm, "part": part.name}
        inputs = [self._entry]
        if part.replicates:  # a calibrated null is measured in the grid cell of the claim
            inputs.append(self._made_by(first))
        # Weights that are trained here stay on one machine, so all parts follow the first.
        follows = run.system.checkpoint and part != first
        return Work(
            kind="mdl-arm",
            version=VERSION,
            goals=[Goal(self._made_by(part), settings, inputs)],
            compute=partial(self._measure, part),
            cost=partial(_cost_of, run, part),
            model=run.system.label,
            label=f"{run.id}, {part.arm}, {part.name}",
            forecast_as=run.id,
            compared=(),  # the run's description has all the settings
            after=[self._made_by(first)] if follows else [],
            prelude=describing,
            dealt=run.system.pretrained,
        )

    def _made_by(self, part: ArmPart) -> str:
        return entry_name("mdl_cells", self._run.id, part.arm, part.name)

    def _describe(self, session: Session) -> Output:
        run = self._run
        rows = MdlRows(run)
        rows.add_run()
        summary = f"{len(run.tuples.split):,} on {len(run.task.prompts):,} prompts"
        return Output(rows.tables(), summary)

    def _measure(self, part: ArmPart, session: Session) -> Output:
        run = self._run
        rows = MdlRows(run)
        remark = ""
        if part.replicates:
            self._add_nulls(part, session, rows)
        elif run.design == "calibrated":
            is_contested = self._add_claim(part, session, rows)
            if run.nulls and not is_contested:
                remark = "; no claim stands, so no nulls are run"
        else:
            self._add_locked(part, session, rows)
        tables = rows.tables()
        n_recorded = tables["mdl_cells"]["record_id"].drop_null().length()
        tidy_up = partial(self._drop_weights_if_done, session.store)
        return Output(tables, f"{n_recorded} recorded{remark}", tidy_up=tidy_up)

    def _drop_weights_if_done(self, store: DiskStore) -> None:
        checkpoint = self._run.system.checkpoint
        if checkpoint and all(store.owner(self._made_by(part)) for part in self._parts):
            store.work_file(checkpoint).unlink(missing_ok=True)

    def _probed(self, session: Session, model_id: str, rows: MdlRows) -> ProbedNetwork:
        run = self._run
        system = self._run.system

        def build() -> ProbedNetwork:
            if model_id == "untrained" and system.untrained_seed is not None:
                return run.probe(system.untrained(session, system.untrained_seed))
            return run.probe(system.network(session))

        probed = session.kept((digest(self._settings), model_id), build)
        rows.add_clean(model_id, probed.network.answers)
        return probed

    def _add_locked(self, part: ArmPart, session: Session, rows: MdlRows) -> None:
        run = self._run
        model_id = "untrained" if part.arm == "untrained_model" else "model"
        probed = self._probed(session, model_id, rows)
        if part.arm == "declared" and run.declared:
            rows.add_records(part, model_id, probed.measure([run.declared]))
        for i, records in enumerate(run.locked_arm(probed, part.arm, part.maps), start=1):
            rows.add_records(part, model_id, records)
            session.progress(i / len(part.maps))

    def _add_claim(self, part: ArmPart, session: Session, rows: MdlRows) -> bool:
        """Returns whether the claim is contested. If not, its nulls are stored as not run."""
        run = self._run
        probed = self._probed(session, "model", rows)
        records, contested = run.with_claim_checked(probed, run.candidates(probed))
        rows.add_records(part, "model", records)
        if contested:
            return True
        for null in self._parts[1:]:
            rows.add_not_run(null)
        return False

    def _stored_claim(self, store: DiskStore) -> GridCell:
        """The claim is chosen again from the rows that the first part stored."""
        run = self._run
        first = self._parts[0]
        job = store.owner(self._made_by(first))
        claim = None
        if job and not job.recipe.is_import:
            claim = run.claim(read_clean(run, job, "model"), read_records(run, job, first))
        if claim is None:
            raise InputError(f"the claim of {run.id} was imported; measure it again in a new store")
        return claim.cell

    def _add_nulls(self, part: ArmPart, session: Session, rows: MdlRows) -> None:
        run = self._run
        cell = self._stored_claim(session.store)
        if part.arm == "permuted_answer":
            probed = self._probed(session, "model", rows)
            permutations = derangements(len(run.task.answers), run.seed)
            nulls = [run.null(probed, cell, i, permutations[i]) for i in part.replicates]
            rows.add_records(part, "model", probed.measure(nulls))
            return
        for done, i in enumerate(part.replicates, start=1):
            model_id = f"unwired_{i}"
            probed = run.probe(run.system.unwired(session, run.unwired_seed(i)))
            rows.add_clean(model_id, probed.network.answers)
            rows.add_records(part, model_id, probed.measure([run.null(probed, cell, i, None)]))
            session.progress(done / len(part.replicates))


def _settings_of(run: Run) -> dict[str, Any]:
    task = run.task
    content = [
        [prompt.text for prompt in task.prompts],
        task.values.tolist(),
        task.shift.tolist(),
        repr(task.variables),
        {name: answers.tolist() for name, answers in task.hypotheses.items()},
    ]
    if run.readout_split is not None:
        content += [run.readout_split.tolist(), task.units.tolist()]
    return describe_run(run) | {
        "run": run.id,
        "task": digest(content),
        **HASHED_FIRST_VERSION,
        "sites": str(run.declared.groups) if run.declared else None,
        "revision": run.system.revision,
    }


def parts_of(run: Run) -> list[ArmPart]:
    """Parts on the model itself come before those on its copies, so that they share their fits."""
    parts = [ArmPart("declared", "all")] if run.declared else []
    if run.design == "locked":
        families = dict.fromkeys(MAPS[hyper] for hyper in run.maps)
        return parts + [
            ArmPart(arm, family, [hyper for hyper in run.maps if MAPS[hyper] == family])
            for arm in ("candidate", *run.nulls)
            for family in families
        ]
    parts = parts or [ArmPart("candidate", "all")]
    counts = {"permuted_answer": n_derangements(len(run.task.answers)), "unwired_model": N_NULLS}
    for arm, count in counts.items():
        if arm not in run.nulls:
            continue
        if run.system.pretrained:  # each search is long enough to be worth keeping
            parts += [ArmPart(arm, f"replicate {i}", replicates=[i]) for i in range(count)]
        else:
            parts.append(ArmPart(arm, "all", replicates=range(count)))
    return parts


def _cost_of(run: Run, part: ArmPart) -> Cost:
    """Roughly: its patched passes, and its fits of readouts."""
    system = run.system
    n_layers, n_tokens, d = system.shape
    n_val = (run.tuples.split == "val").sum()
    n_scored = (run.tuples.split != "train").sum()
    is_declared = part.arm == "declared"
    n_records = 1 if is_declared else max(1, len(part.replicates) or len(run.hypotheses))
    cells = _maps_and_budgets(run, part)

    if run.design == "locked":
        is_random = part.arm == "random_site"
        n_tried = 64 if is_random else 8  # groups of sites that are patched on validation
        n_fits = 64 if is_random else run.n_sites / 4
        n_steps = 25
        passes = len(cells) * (n_tried * n_val + n_records * n_scored)
    else:
        n_fits = n_records
        n_steps = 100
        # The search scans all sites once for the first site, and in four beams for each other.
        scans = [0] if is_declared else [1 + 4 * (b - 1) for b in {b for _, b in cells}]
        passes = n_records * sum(n * run.n_sites * n_val + n_scored for n in scans)
        if run.rank:  # a step goes forward and back, and declared sites are not searched
            n_learnt = 1 if run.declared else sum(scans) * run.n_sites
            passes = n_records * (n_learnt * 3 * STEPS * BATCH * len(run.task.sizes) + n_scored)

    n_weights = 0
    for hyper, budget in cells:
        slowness = 3 if MAPS[hyper] == "mlp1_relu" else 1
        n_weights += slowness * n_parameters(hyper, budget * d, max(run.task.sizes), None)
    n_rows = (~run.task.shift).sum()
    fitting = len(run.task.sizes) * n_fits * n_steps * n_weights * (_ADAM + 4 * n_rows)
    vector_bytes = 32 * len(run.task.prompts) * n_layers * n_tokens * d
    return Cost(
        flops=float(passes * _RECOMPUTED * system.flops + fitting),
        memory=10 * system.n_parameters + vector_bytes,
    )


def _maps_and_budgets(run: Run, part: ArmPart) -> list[tuple[str, int]]:
    if run.declared and (part.arm == "declared" or part.replicates):
        return [(run.declared.cell.hyper, run.declared.cell.budget)]
    if part.replicates:  # the claim's grid cell is not known yet
        return [(run.maps[0], run.budgets[len(run.budgets) // 2])]
    return [(hyper, budget) for hyper in part.maps or run.maps for budget in run.budgets]
