"""The circuits that a study asks for, and the work of finding and evaluating them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tidycircuits_harness.auto_circuit import require_installed
from tidycircuits_harness.circuits.evaluations import Evaluation
from tidycircuits_harness.circuits.rows import edges_unit, read_mask
from tidycircuits_harness.circuits.searches import Search
from tidycircuits_harness.models import ModelSource
from tidycircuits_harness.setting import Setting
from tidycircuits_harness.study import Discovery
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_harness.work import Work
from tidycircuits_schemas.circuits import Row, circuit_row
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.jobs import unit_name
from tidycircuits_schemas.tables import METRIC_SOURCES

# Part of every job's identity. Raise a number when a change gives that method other results.
_VERSIONS = {"acdc": 1, "acdc-fast": 1, "auto-circuit": 1, "eap": 1, "eap-ig": 1}


def circuits_and_work(setting: Setting) -> tuple[list[Row], list[Work]]:
    """The study's own circuits or, if it finds none, all in the store that have edges."""
    searches = _searches(setting)
    found = [search.circuit for search in searches if search.job != "score"]
    if not setting.study.discovery:
        found = _stored(setting)
    steps: list[Search | Evaluation] = [*searches, *_evaluations(setting, found)]
    return found, [step.work(setting.chunk) for step in steps]


def _stored(setting: Setting) -> list[Row]:
    """Imported edges were checked without the model, whose true shape is known only now."""
    store, models = setting.store, setting.models
    rows = [row for row in store.read("circuits").to_pylist() if row["kind"] != "full"]
    labels = sorted({row["model"] for row in rows})
    if labels and models and models.keys().isdisjoint(labels):
        raise InputError(
            f"it has no [[discovery]], and {store.path} has no circuits of its models; "
            f"the store's models are {', '.join(labels)}"
        )
    rows = [row for row in rows if row["model"] in models and store.owner(edges_unit(row))]
    for row in rows:
        read_mask(store, models[row["model"]].graph, row)
    return rows


def _evaluations(setting: Setting, found: list[Row]) -> Iterator[Evaluation]:
    for model, source in setting.models.items():
        identity = {"model": model, "method": "none", "kind": "full"}
        ours = [circuit_row(identity, source.graph.n_edges())]
        ours += [circuit for circuit in found if circuit["model"] == model]
        for test, rows in setting.prompts.sets.items():
            for circuit in ours:
                if test.split == "test" and circuit["draw"] in (None, test.draw):
                    step = Evaluation(circuit, source, test, rows)
                    units = [unit_name("metrics", *step.key.values(), m) for m in METRIC_SOURCES]
                    owners = filter(None, map(setting.store.owner, units))
                    if all(owner.recipe.kind != "import" for owner in owners):
                        yield step


def _searches(setting: Setting) -> list[Search]:
    """Searches on the same prompts are neighbours, so that they can share their preparation."""
    found: dict[str, Search] = {}
    for source in setting.models.values():
        for cell in setting.prompts.cells:
            for i, block in enumerate(setting.study.discovery, start=1):
                try:
                    for search in _expand(setting, block, source, SetKey(*cell, "train")):
                        if found.setdefault(search.unit, search).settings != search.settings:
                            raise InputError(
                                "an earlier block gives its circuits the same name, with "
                                'other settings; tell them apart with variant = "NAME"'
                            )
                except InputError as error:
                    raise InputError(f"in discovery[{i}], {error}") from None
    return list(found.values())


def _expand(
    setting: Setting, block: Discovery, source: ModelSource, train: SetKey
) -> Iterator[Search]:
    rows = _discovery_prompts(setting, block, train)
    identity: Row = {"model": source.label, "method": block.method, "variant": block.variant}
    identity |= {"condition": train.condition, "draw": train.draw}
    settings: dict[str, Any] = {"prompts": len(rows), "version": _VERSIONS[block.method]}
    if block.method == "eap-ig":
        identity["variant"] = block.variant or block.integrate
        settings |= {"integrate": block.integrate, "steps": block.steps}

    def search(job: str, *needs: str, **own: object) -> Search:
        circuit = circuit_row(identity | own)
        return Search(job, identity | own | settings, circuit, source, train, rows, needs)

    for threshold in block.threshold:
        yield search("discover", kind="discovered", threshold=threshold, seed=block.seed)
    if block.size:
        if max(block.size) > (n_edges := source.graph.n_edges()):
            raise InputError(f"size is {max(block.size)}, but {source.label} has {n_edges} edges")
        yield (scoring := search("score", kind="scored"))
        for size in block.size:
            yield search(
                "select", scoring.unit, kind="discovered", size=size, selection=block.selection
            )


def _discovery_prompts(setting: Setting, block: Discovery, train: SetKey) -> pa.Table:
    cell = f"condition {train.condition}, draw {train.draw}"
    if train not in setting.prompts.sets:
        raise InputError(f"{cell} has no prompts in the train split")
    rows = setting.prompts.sets[train][: block.prompts]
    if len(rows) < (block.prompts or 0):
        raise InputError(f"prompts is {block.prompts}, but {cell} has {len(rows)} to train on")
    if block.size and rows["wrong"].null_count:
        raise InputError(f"{block.method} needs a wrong answer for every prompt of {cell}")
    if block.method == "auto-circuit":
        require_installed()
        if len({len(ids) for ids in rows["clean"].to_pylist()}) > 1:
            raise InputError(f"auto-circuit needs prompts of one length, and {cell} has several")
    return rows
