"""The circuits that a study asks for, and the work of finding, deriving and evaluating them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import pyarrow as pa

from tidycircuits_harness.jobs.circuits import derived
from tidycircuits_harness.jobs.circuits.blocks import PlannedSearches, plan_searches
from tidycircuits_harness.jobs.circuits.controls import PlannedControls, plan_controls
from tidycircuits_harness.jobs.circuits.cost import CostModel
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import (
    content_entry,
    edges_entry,
    empty_circuit,
    read_mask,
    whole_model,
)
from tidycircuits_harness.jobs.circuits.searches import Search, recording_work
from tidycircuits_harness.jobs.circuits.swaps import swap_work
from tidycircuits_harness.jobs.work import ResolvedStudy, Work
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.circuits import circuit_kind
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import Job
from tidycircuits_schemas.tables import ABLATIONS, GRANULARITIES

_USUAL_VIEW = ("resample", "edge")  # an ablation and a granularity
_VIEWS = list(dict.fromkeys([_USUAL_VIEW, *product(ABLATIONS, GRANULARITIES)]))


def circuits_and_work(resolved: ResolvedStudy) -> tuple[list[Row], list[Work]]:
    """The study's own circuits or, if it finds none, those in the store; and all the work."""
    all_circuits: list[Row] = []
    work: list[Work] = []
    all_stored = _stored_circuits(resolved)
    jobs_of_family = _derived_jobs(resolved.store)
    for model, source in resolved.models.items():
        stored = [row for row in all_stored if row["model"] == model]
        planned = plan_searches(resolved, source)
        searches = planned.searches
        if resolved.study.discovery:
            circuits = [s.circuit for s in searches if s.circuit["kind"] == "discovered"]
        else:
            with_content = [row for row in stored if resolved.store.owner(content_entry(row))]
            circuits = [row for row in with_content if row["kind"] != "scored"]
            for row in circuits:  # imported edges were checked without the model's true shape
                read_mask(resolved.store, source.graph, row)
        blocks = plan_controls(resolved, source, searches, circuits, stored)
        families = {family.name: family for block in blocks for family in block.derived}
        recordings = _recordings(searches)

        work += [recording_work(scorings, resolved.chunk) for scorings in recordings]
        work += [search.work(resolved.chunk) for search in searches]
        work += [family.work(stored=[]) for family in planned.trials]
        work += [chosen.work() for chosen in planned.chosen]
        work += [family.work(jobs_of_family[name]) for name, family in families.items()]
        on_tests = _evaluations(resolved, source, circuits, blocks)
        work += _evaluation_work(resolved, source, planned, on_tests)
        if resolved.study.swaps and recordings:
            for chosen in planned.chosen:
                work += swap_work(resolved, resolved.study.swaps, chosen, recordings[0])
        all_circuits += circuits
    return all_circuits, work


def _recordings(searches: list[Search]) -> list[list[Search]]:
    """The scorings that keep each prompt's scores, by the edges that they record."""
    by_edges = defaultdict(list)
    for search in searches:
        if search.recorded:
            by_edges[search.recorded["circuit_id"]].append(search)
    return list(by_edges.values())


def _evaluation_work(
    resolved: ResolvedStudy,
    source: ModelSource,
    planned: PlannedSearches,
    on_tests: Iterator[Evaluation],
) -> Iterator[Work]:
    """With folds, all but the first tests wait for the size, so that each set is prepared once."""
    first = baselines(resolved, source) if planned.searches else []
    if resolved.requires_ability:
        first += [replace(whole, circuits=(empty_circuit(source),)) for whole in first]
    go_first = {baseline.makes for baseline in first}
    size_is_known = [entry for chosen in planned.chosen for entry in chosen.work().makes]
    distinct = {evaluation.makes: evaluation for evaluation in (*planned.validations, *on_tests)}
    for makes, evaluation in distinct.items():
        waits = evaluation.test.split == "test" and makes not in go_first
        yield evaluation.work(first=makes in go_first, after=size_is_known if waits else ())


def baselines(resolved: ResolvedStudy, source: ModelSource) -> list[Evaluation]:
    """The full model on the test sets of the first draw, which shows whether it can do the task."""
    tests = _test_sets(resolved, source)
    draw = min((key.draw for key in tests), default=None)
    whole = (whole_model(source),)
    return [
        Evaluation(whole, source, key, rows, CostModel(source, rows, resolved.chunk))
        for key, rows in tests.items()
        if key.draw == draw
    ]


def _stored_circuits(resolved: ResolvedStudy) -> list[Row]:
    """The store's circuits, but for the baselines and those that a sweep or [controls] made."""
    store = resolved.store
    study = resolved.study
    if not resolved.models or (study.discovery and not study.controls):
        return []
    rows = store.read("circuits").to_pylist()
    rows = [row for row in rows if not circuit_kind(row["kind"]).is_baseline]
    labels = sorted({row["model"] for row in rows})
    if labels and not study.discovery and resolved.models.keys().isdisjoint(labels):
        raise InputError(
            f"it has no [[discovery]], and {store.path} has no circuits of its models; "
            f"the store's models are {', '.join(labels)}"
        )

    def is_derived_here(circuit: Row) -> bool:
        owner = store.owner(edges_entry(circuit))
        return owner is not None and owner.recipe.kind == derived.JOB

    return [row for row in rows if row["kind"] != "sweep" and not is_derived_here(row)]


def _derived_jobs(store: DiskStore) -> dict[str, list[Job]]:
    """By the name of their family. The merged jobs of an example store have none."""
    jobs = defaultdict(list)
    for job in store.jobs.values():
        if job.recipe.kind == derived.JOB and "family" in job.recipe.settings:
            jobs[job.recipe.settings["family"]].append(job)
    return jobs


def _test_sets(resolved: ResolvedStudy, source: ModelSource) -> dict[SetKey, pa.Table]:
    """Those of the cells in which the model has circuits to find, or else all."""
    blocks = [block for block in resolved.study.discovery if block.has_model(source.label)]

    def is_wanted(key: SetKey) -> bool:
        return not blocks or any(block.has_cell(key.condition, key.draw) for block in blocks)

    return {
        key: rows[: source.test_prompts]
        for key, rows in resolved.prompts.sets.items()
        if key.split == "test" and is_wanted(key)
    }


def _evaluations(
    resolved: ResolvedStudy, source: ModelSource, circuits: list[Row], blocks: list[PlannedControls]
) -> Iterator[Evaluation]:
    """Those on one test set under one ablation are neighbours, and share their preparation.

    Wherever anything is scored, so is the empty circuit, which is the zero of faithfulness.
    """
    keep_outcomes = {circuit["circuit_id"] for circuit in circuits}  # whatever their kind
    for test, rows in _test_sets(resolved, source).items():
        costs = CostModel(source, rows, resolved.chunk)
        for view in _VIEWS:
            groups: list[tuple[Row, ...]] = []
            if view == _USUAL_VIEW:
                groups += [(c,) for c in (whole_model(source), *circuits) if _is_in_draw(c, test)]
            for block in blocks:
                groups += _asked_by(block, test, *view)
            if groups:
                groups.append((empty_circuit(source),))
            for group in groups:
                first = group[0]
                is_many = circuit_kind(first["kind"]).means_only
                means_only = is_many and first["circuit_id"] not in keep_outcomes
                evaluation = Evaluation(group, source, test, rows, costs, *view, means_only)
                if not evaluation.is_imported(resolved.store):
                    yield evaluation


def _asked_by(
    block: PlannedControls, test: SetKey, ablation: str, granularity: str
) -> Iterator[tuple[Row, ...]]:
    """The circuits that a block scores on a test set. Those in a tuple make one job."""
    controls = block.controls
    if not controls.has_draw(test.draw):
        return
    if (ablation, granularity) != _USUAL_VIEW:
        if ablation in controls.ablations and granularity in controls.granularities:
            cores = [family.circuits[-1] for family in block.derived if family.kind.name == "core"]
            yield from ((c,) for c in (*block.circuits, *cores) if _is_in_draw(c, test))
        return
    if controls.cross_draw:
        for circuit in block.circuits:
            if circuit["kind"] == "discovered" and circuit["condition"] == test.condition:
                yield (circuit,)
    for family in block.derived:
        first = family.circuits[0]
        is_elsewhere = family.kind.on_own_condition and first["condition"] != test.condition
        if is_elsewhere or not _is_in_draw(first, test):
            continue
        if family.kind.means_only:
            yield family.circuits
        else:
            yield from ((circuit,) for circuit in family.circuits)


def _is_in_draw(circuit: Row, test: SetKey) -> bool:
    """A circuit that has no draw is in all."""
    return circuit["draw"] in (None, test.draw)
