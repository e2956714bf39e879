"""From a study's [[discovery]] blocks to searches."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import pyarrow as pa

from tidycircuits_harness.engine.objectives import OBJECTIVES
from tidycircuits_harness.jobs.circuits.auto_circuit import require_installed
from tidycircuits_harness.jobs.circuits.cost import Sizes
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import empty_circuit, whole_model
from tidycircuits_harness.jobs.circuits.searches import Search
from tidycircuits_harness.jobs.circuits.sweep import SweptThreshold, choose
from tidycircuits_harness.jobs.resolved import Setting
from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_harness.study.circuits import Discovery, Sweep
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError, prefixed
from tidycircuits_schemas.store.circuits import Row, circuit_row

# Part of every job's identity. Raise a number when a change gives that method other results.
_VERSIONS = {"acdc": 1, "acdc-fast": 1, "auto-circuit": 1, "eap": 1, "eap-ig": 1}


def plan_searches(setting: Setting, source: ModelSource) -> tuple[list[Search], list[Evaluation]]:
    """A model's searches, and the evaluations that its sweeps choose thresholds by.

    Searches on the same prompts are neighbours, so that they can share their preparation.
    """
    found: dict[str, Search] = {}
    validations = []
    for i, block in enumerate(setting.study.discovery, start=1):
        with prefixed(f"in discovery[{i}], "):
            if not block.has_model(source.label):
                continue
            searches: list[Search] = []
            steps: list[Evaluation] = []
            choice = None
            if block.sweep:
                searches, steps = _sweep(setting, block, block.sweep, source)
                choice = choose(block.sweep, steps[0], steps[1:], setting.store)
                steps.append(replace(steps[0], circuits=(empty_circuit(source),)))
            for cell in _cells(setting, block):
                searches += _expand(setting, block, source, SetKey(*cell, "train"), choice)
            validations += steps
            for search in searches:
                if found.setdefault(search.unit, search).settings != search.settings:
                    raise InputError(
                        "an earlier block gives its circuits the same name, with other "
                        'settings; tell them apart with variant = "NAME"'
                    )
    place = {cell: i for i, cell in enumerate(setting.prompts.cells)}
    ordered = sorted(
        found.values(), key=lambda s: (s.circuit["kind"] != "sweep", place[s.train[:2]])
    )
    return ordered, validations


def _cells(setting: Setting, block: Discovery) -> list[tuple[str, int]]:
    return [cell for cell in setting.prompts.cells if block.has_draw(cell[1])]


def _sweep(
    setting: Setting, block: Discovery, sweep: Sweep, source: ModelSource
) -> tuple[list[Search], list[Evaluation]]:
    """The evaluations are of the full model, and then of each search."""
    cells = _cells(setting, block)
    usual = "control" if any(name == "control" for name, _ in cells) else cells[0][0]
    cell = sweep.condition or usual, cells[0][1] if sweep.draw is None else sweep.draw
    if (test := SetKey(*cell, "validation")) not in setting.prompts.sets:
        raise InputError(
            f"the sweep needs validation prompts of condition {cell[0]}, draw {cell[1]}, and the "
            "task has none"
        )
    tried = block.model_copy(update={"threshold": sweep.thresholds, "seed": block.seed[:1]})
    searches = list(_expand(setting, tried, source, SetKey(*cell, "train"), None, "sweep"))
    circuits = [whole_model(source), *(search.circuit for search in searches)]
    sizes = Sizes(source, rows := setting.prompts.sets[test], setting.chunk)
    return searches, [Evaluation((circuit,), source, test, rows, sizes) for circuit in circuits]


def _expand(
    setting: Setting,
    block: Discovery,
    source: ModelSource,
    train: SetKey,
    choice: SweptThreshold | None,
    kind: str = "discovered",
) -> Iterator[Search]:
    rows = _discovery_prompts(setting, block, train)
    if block.method == "auto-circuit" and (source.graph.split or source.activation == "swiglu"):
        raise InputError("auto-circuit is run only on GPT-2 and GPT-NeoX, with joint ports")
    settings: dict[str, Any] = {"prompts": len(rows), "version": _VERSIONS[block.method]}
    if block.method == "eap-ig":
        settings |= {"integrate": block.integrate, "steps": block.steps}
    if block.other_objective:
        settings["objective"] = block.other_objective
    identity: Row = {"model": source.label, "method": block.method, "variant": block.variant_name}
    identity |= {"condition": train.condition, "draw": train.draw}

    def search(job: str, *needs: str, **own: object) -> Search:
        circuit = circuit_row(identity | own)
        told = identity | own | settings
        return Search(job, told, circuit, source, train, rows, needs, choice, block.controls)

    for threshold, seed in product([choice.threshold] if choice else block.threshold, block.seed):
        yield search("discover", kind=kind, threshold=threshold, seed=seed)
    if block.size:
        if max(block.size) > (n_edges := source.graph.n_edges()):
            raise InputError(f"size is {max(block.size)}, but {source.label} has {n_edges} edges")
        yield (scoring := search("score", kind="scored"))
        for size in block.size:
            yield search("select", scoring.unit, kind=kind, size=size, selection=block.selection)


def _discovery_prompts(setting: Setting, block: Discovery, train: SetKey) -> pa.Table:
    cell = f"condition {train.condition}, draw {train.draw}"
    if train not in setting.prompts.sets:
        raise InputError(f"{cell} has no prompts in the train split")
    rows = setting.prompts.sets[train][: block.prompts]
    if len(rows) < (block.prompts or 0):
        raise InputError(f"prompts is {block.prompts}, but {cell} has {len(rows)} to train on")
    objective = OBJECTIVES[block.objective or block.usual_objective]
    if objective.difference and rows["wrong"].null_count:
        raise InputError(f"{block.method} needs a wrong answer for every prompt of {cell}")
    if block.method == "auto-circuit":
        require_installed()
        if len({len(ids) for ids in rows["clean"].to_pylist()}) > 1:
            raise InputError(f"auto-circuit needs prompts of one length, and {cell} has several")
    return rows
