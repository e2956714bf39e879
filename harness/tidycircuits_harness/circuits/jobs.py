"""The circuits that a study asks for, and the work of finding, deriving and evaluating them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from tidycircuits_harness.circuits.blocks import plan_searches
from tidycircuits_harness.circuits.cost import Sizes
from tidycircuits_harness.circuits.derived import JOB, Family, curve_families, families
from tidycircuits_harness.circuits.evaluations import Evaluation
from tidycircuits_harness.circuits.rows import edges_unit, read_mask, whole_model
from tidycircuits_harness.circuits.searches import Search
from tidycircuits_harness.models import ModelSource
from tidycircuits_harness.setting import Setting
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_harness.work import Work
from tidycircuits_schemas.circuits import Row
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.jobs import Recipe, unit_name
from tidycircuits_schemas.tables import ABLATIONS, GRANULARITIES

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
        spared = {search.circuit["circuit_id"] for search in searches if not search.controlled}
        controlled = [row for row in found if row["circuit_id"] not in spared]
        derived = _controls(setting, source, searches, controlled, known)
        steps = [*validations, *_evaluations(setting, source, found, spared, derived)]
        first = [step.makes for step in baselines(setting, source)] if searches else []

        work += [search.work(setting.chunk) for search in searches]
        work += [family.work(made[family.name]) for family in derived]
        work += {s.makes: s.work(first=s.makes in first) for s in steps}.values()
        everything += found
    return everything, work


def baselines(setting: Setting, source: ModelSource) -> list[Evaluation]:
    """The full model on the test sets of the first draw, which shows whether it can do the task."""
    tests = {key: rows for key, rows in setting.prompts.sets.items() if key.split == "test"}
    draw = min((key.draw for key in tests), default=None)
    whole = (whole_model(source),)
    return [
        Evaluation(whole, source, key, rows, Sizes(source, rows, setting.chunk))
        for key, rows in tests.items()
        if key.draw == draw
    ]


def _stored(setting: Setting) -> list[Row]:
    """The store's circuits, but for those that a sweep or [controls] made."""
    store, models = setting.store, setting.models
    if not models or (setting.study.discovery and not setting.study.controls.model_fields_set):
        return []
    rows = [row for row in store.read("circuits").to_pylist() if row["kind"] != "full"]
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
        if job.recipe.kind == JOB:
            made[job.recipe.settings["family"]].append((job.recipe, list(job.claims)))
    return made


def _controls(
    setting: Setting,
    source: ModelSource,
    searches: list[Search],
    found: list[Row],
    known: list[Row],
) -> list[Family]:
    controls, store = setting.study.controls, setting.store
    parents = [
        [row for row in rows if row["kind"] == "discovered"]
        for rows in (found, [row for row in known if store.owner(edges_unit(row))])
    ]
    derived = list(families(controls, source.graph, *parents))
    if controls.curve:
        scored = {search.unit: search.circuit for search in searches}
        rules = {(s.needs[0], s.circuit["selection"]) for s in searches if s.job == "select"}
        if not setting.study.discovery:
            scored = {unit_name("scores", row["circuit_id"]): row for row in known}
            rules = {
                (u, c["selection"] or "magnitude") for u, c in scored.items() if store.owner(u)
            }
        if not (rules or controls.all or any(block.size for block in setting.study.discovery)):
            raise InputError("a curve needs scored edges: add a [[discovery]] with eap or eap-ig")
        ranked = [scored[unit] | {"selection": rule} for unit, rule in sorted(rules)]
        derived += curve_families(source.graph, ranked)
    return derived


def _evaluations(
    setting: Setting, source: ModelSource, found: list[Row], spared: set[str], derived: list[Family]
) -> Iterator[Evaluation]:
    """Those on one test set under one ablation are neighbours, and share their preparation."""
    controls, singles = setting.study.controls, [whole_model(source), *found]
    singles += [c for family in derived if family.kind not in _MEANS_ONLY for c in family.circuits]
    groups: list[tuple[Row, ...]] = [(circuit,) for circuit in singles]
    groups += [family.circuits for family in derived if family.kind in _MEANS_ONLY]
    given = {circuit["circuit_id"] for circuit in found}
    cores = {family.circuits[-1]["circuit_id"] for family in derived if family.kind == "core"}
    views = [
        (ablation, granularity)
        for ablation, granularity in product(ABLATIONS, GRANULARITIES)
        if ablation in controls.ablations and granularity in controls.granularities
    ]

    def wanted(circuit: Row, test: SetKey, usual_view: bool) -> bool:
        own_draw, name = circuit["draw"] in (None, test.draw), circuit["circuit_id"]
        own_condition = circuit["condition"] == test.condition
        if name in spared:
            return own_draw and usual_view
        if not usual_view:
            return own_draw and (name in given or name in cores)
        if name not in given and circuit["kind"] in _ON_OWN_CONDITION:
            return own_draw and own_condition
        return own_draw or (
            controls.cross_draw and own_condition and circuit["kind"] == "discovered"
        )

    for test, rows in setting.prompts.sets.items():
        if test.split != "test":
            continue
        sizes = Sizes(source, rows, setting.chunk)
        for i, view in enumerate(dict.fromkeys([("resample", "edge"), *views])):
            for group in groups:
                if wanted(group[0], test, i == 0):
                    means_only = (
                        group[0]["kind"] in _MEANS_ONLY and group[0]["circuit_id"] not in given
                    )
                    step = Evaluation(group, source, test, rows, sizes, *view, means_only)
                    if not step.is_imported(setting.store):
                        yield step
