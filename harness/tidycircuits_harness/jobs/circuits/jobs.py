"""The circuits that a study asks for, and the work of finding, deriving and evaluating them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import pyarrow as pa

from tidycircuits_harness.jobs.circuits.blocks import plan_searches
from tidycircuits_harness.jobs.circuits.controls import Controlled, plan_controls
from tidycircuits_harness.jobs.circuits.cost import Sizes
from tidycircuits_harness.jobs.circuits.derived import JOB
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import (
    edges_unit,
    empty_circuit,
    read_mask,
    whole_model,
)
from tidycircuits_harness.jobs.resolved import Setting
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.jobs import Recipe
from tidycircuits_schemas.tables import ABLATIONS, GRANULARITIES

_USUAL_VIEW = ("resample", "edge")
_BASELINES = ("full", "empty")
_ON_OWN_CONDITION = ("complement", "outside_core", "random", "curve")
_MEANS_ONLY = ("random", "core_plus_random", "curve")


def circuits_and_work(setting: Setting) -> tuple[list[Row], list[Work]]:
    """The study's own circuits or, if it finds none, those in the store; and all the work."""
    everything, work = [], []
    stored, made = _stored(setting), _derived_jobs(setting)
    for model, source in setting.models.items():
        known = [row for row in stored if row["model"] == model]
        searches, validations = plan_searches(setting, source)
        found = [s.circuit for s in searches if s.circuit["kind"] == "discovered"]
        if not setting.study.discovery:
            found = [row for row in known if setting.store.owner(edges_unit(row))]
            for row in found:  # imported edges were checked without the model's true shape
                read_mask(setting.store, source.graph, row)
        blocks = plan_controls(setting, source, searches, found, known)
        derived = {family.name: family for block in blocks for family in block.derived}
        steps = [*validations, *_evaluations(setting, source, found, blocks)]
        first = [step.makes for step in baselines(setting, source)] if searches else []

        work += [search.work(setting.chunk) for search in searches]
        work += [family.work(made[name]) for name, family in derived.items()]
        work += {s.makes: s.work(first=s.makes in first) for s in steps}.values()
        everything += found
    return everything, work


def baselines(setting: Setting, source: ModelSource) -> list[Evaluation]:
    """The full model on the test sets of the first draw, which shows whether it can do the task."""
    tests = _test_sets(setting, source)
    draw = min((key.draw for key in tests), default=None)
    whole = (whole_model(source),)
    return [
        Evaluation(whole, source, key, rows, Sizes(source, rows, setting.chunk))
        for key, rows in tests.items()
        if key.draw == draw
    ]


def _stored(setting: Setting) -> list[Row]:
    """The store's circuits, but for the baselines and those that a sweep or [controls] made."""
    store, models = setting.store, setting.models
    if not models or (setting.study.discovery and not setting.study.controls):
        return []
    rows = [row for row in store.read("circuits").to_pylist() if row["kind"] not in _BASELINES]
    labels = sorted({row["model"] for row in rows})
    if labels and not setting.study.discovery and models.keys().isdisjoint(labels):
        raise InputError(
            f"it has no [[discovery]], and {store.path} has no circuits of its models; "
            f"the store's models are {', '.join(labels)}"
        )
    owners = (store.owner(edges_unit(row)) for row in rows)
    return [
        row
        for row, owner in zip(rows, owners, strict=True)
        if row["kind"] != "sweep" and not (owner and owner.recipe.kind == JOB)
    ]


def _derived_jobs(setting: Setting) -> dict[str, list[tuple[Recipe, list[str]]]]:
    made = defaultdict(list)
    for job in setting.store.jobs.values():
        if job.recipe.kind == JOB and "family" in job.recipe.settings:  # an example's are merged
            made[job.recipe.settings["family"]].append((job.recipe, list(job.claims)))
    return made


def _test_sets(setting: Setting, source: ModelSource) -> dict[SetKey, pa.Table]:
    """Those of the draws in which the model has circuits to find, or else all."""
    blocks = [block for block in setting.study.discovery if block.has_model(source.label)]
    return {
        key: rows[: source.test_prompts]
        for key, rows in setting.prompts.sets.items()
        if key.split == "test" and (not blocks or any(b.has_draw(key.draw) for b in blocks))
    }


def _evaluations(
    setting: Setting, source: ModelSource, found: list[Row], blocks: list[Controlled]
) -> Iterator[Evaluation]:
    """Those on one test set under one ablation are neighbours, and share their preparation.

    Wherever anything is scored, so is the empty circuit, which is the zero of faithfulness.
    """
    given = {circuit["circuit_id"] for circuit in found}
    for test, rows in _test_sets(setting, source).items():
        sizes = Sizes(source, rows, setting.chunk)
        for view in dict.fromkeys([_USUAL_VIEW, *product(ABLATIONS, GRANULARITIES)]):
            plain = [whole_model(source), *found] if view == _USUAL_VIEW else []
            groups: list[tuple[Row, ...]] = [
                (circuit,) for circuit in plain if circuit["draw"] in (None, test.draw)
            ]
            groups += [group for block in blocks for group in _asked_by(block, test, *view)]
            if groups:
                groups.append((empty_circuit(source),))
            for group in groups:
                means_only = group[0]["kind"] in _MEANS_ONLY and group[0]["circuit_id"] not in given
                step = Evaluation(group, source, test, rows, sizes, *view, means_only)
                if not step.is_imported(setting.store):
                    yield step


def _asked_by(
    block: Controlled, test: SetKey, ablation: str, granularity: str
) -> Iterator[tuple[Row, ...]]:
    """The circuits that a block scores on a test set. Those in a tuple make one job."""
    controls = block.controls
    if not controls.has_draw(test.draw):
        return
    if (ablation, granularity) != _USUAL_VIEW:
        if ablation in controls.ablations and granularity in controls.granularities:
            cores = [family.circuits[-1] for family in block.derived if family.kind == "core"]
            yield from ((c,) for c in (*block.circuits, *cores) if c["draw"] in (None, test.draw))
        return
    for circuit in block.circuits if controls.cross_draw else []:
        if (circuit["kind"], circuit["condition"]) == ("discovered", test.condition):
            yield (circuit,)
    for family in block.derived:
        first = family.circuits[0]
        at_home = family.kind not in _ON_OWN_CONDITION or first["condition"] == test.condition
        if at_home and first["draw"] in (None, test.draw):
            yield from [family.circuits] if family.kind in _MEANS_ONLY else zip(family.circuits)
