"""From a study's [[discovery]] blocks to searches."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import pyarrow as pa

from tidycircuits_harness.engine.objectives import OBJECTIVES
from tidycircuits_harness.jobs.circuits.choices import ChosenSize
from tidycircuits_harness.jobs.circuits.cost import CostModel
from tidycircuits_harness.jobs.circuits.derived import CircuitFamily
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import empty_circuit, whole_model
from tidycircuits_harness.jobs.circuits.searches import HeldOut, Search, SearchJob
from tidycircuits_harness.jobs.circuits.sizes import (
    PRECISION,
    PRECISION_OF_FOLDS,
    Ranking,
    SizeSweep,
)
from tidycircuits_harness.jobs.circuits.sweep import (
    Choice,
    choose_threshold,
)
from tidycircuits_harness.jobs.work import HASHED_FIRST_VERSION, ResolvedStudy
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.circuits import Discovery, Faithfulness, Sweep
from tidycircuits_harness.study.methods import METHODS
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError, prefixed
from tidycircuits_schemas.store.circuits import Row, circuit_row


@dataclass
class PlannedSearches:
    """With the circuits that sweeps try, and the evaluations that they choose by."""

    searches: list[Search] = field(default_factory=list)
    trials: list[CircuitFamily] = field(default_factory=list)
    validations: list[Evaluation] = field(default_factory=list)
    chosen: list[ChosenSize] = field(default_factory=list)  # of a study with folds


def plan_searches(resolved: ResolvedStudy, source: ModelSource) -> PlannedSearches:
    """A model's searches. Those on the same prompts are neighbours, and share their preparation."""
    planned = PlannedSearches()
    by_entry: dict[str, Search] = {}
    for i, block in enumerate(resolved.study.discovery, start=1):
        if not block.has_model(source.label):
            continue
        with prefixed(f"in discovery[{i}], "):
            of_block = _plan_block(resolved, block, source)
            planned.trials += of_block.trials
            planned.validations += of_block.validations
            planned.chosen += of_block.chosen
            for search in of_block.searches:
                if by_entry.setdefault(search.entry, search).settings != search.settings:
                    raise InputError(
                        "an earlier block gives its circuits the same name, with other "
                        'settings; tell them apart with variant = "NAME"'
                    )

    cell_order = {cell: i for i, cell in enumerate(resolved.prompts.cells)}

    def sweeps_first(search: Search) -> tuple[bool, int]:
        cell = search.train.condition, search.train.draw
        return search.circuit["kind"] != "sweep", cell_order[cell]

    planned.searches = sorted(by_entry.values(), key=sweeps_first)
    return planned


def _plan_block(resolved: ResolvedStudy, block: Discovery, source: ModelSource) -> PlannedSearches:
    planned = PlannedSearches()
    threshold = None
    if block.sweep:
        planned.searches, planned.validations = _sweep(resolved, block, block.sweep, source)
        of_model, *of_searches = planned.validations
        threshold = choose_threshold(block.sweep, of_model, of_searches, resolved.store)
        planned.validations.append(replace(of_model, circuits=(empty_circuit(source),)))
    for cell in _cells(resolved, block):
        planned.searches += _searches_on(resolved, block, source, SetKey(*cell, "train"), threshold)
    if block.faithfulness:
        _add_faithful_sizes(planned, resolved, block, block.faithfulness)
    return planned


def _add_faithful_sizes(
    planned: PlannedSearches, resolved: ResolvedStudy, block: Discovery, wanted: Faithfulness
) -> None:
    scorings = [search for search in planned.searches if search.job == "score"]
    metric = wanted.metric or block.objective or METHODS[block.method].usual_objective
    pools = _pools(resolved, block, wanted, metric, scorings)
    precision = PRECISION_OF_FOLDS if resolved.has_folds else PRECISION
    sweep = SizeSweep(wanted.at_least, metric, pools, resolved.store, precision)
    planned.trials = sweep.families()
    planned.validations = sweep.evaluations()

    size = sweep.choice.value
    selections = [scoring.selecting(size, block.selection, sweep.choice) for scoring in scorings]
    planned.searches += selections
    if resolved.has_folds:
        planned.chosen = [ChosenSize(metric, wanted.at_least, selections)]
    multiples = {round(multiple * size) for multiple in wanted.multiples} - {size} if size else []
    for scoring, other_size in product(scorings, sorted(multiples)):
        if 0 < other_size < scoring.source.graph.n_edges():
            planned.searches.append(scoring.selecting(other_size, block.selection))


def _cells(resolved: ResolvedStudy, block: Discovery) -> list[tuple[str, int]]:
    cells = [cell for cell in resolved.prompts.cells if block.has_cell(*cell)]
    if not cells:
        raise InputError("none of its conditions has prompts in its draws")
    return cells


def _sweep(
    resolved: ResolvedStudy, block: Discovery, sweep: Sweep, source: ModelSource
) -> tuple[list[Search], list[Evaluation]]:
    """The evaluations are of the full model, and then of each search."""
    cells = _cells(resolved, block)
    first_condition, first_draw = cells[0]
    has_control = any(condition == "control" for condition, _ in cells)
    condition = sweep.condition or ("control" if has_control else first_condition)
    draw = first_draw if sweep.draw is None else sweep.draw
    whole = _model_on_validation(resolved, source, condition, draw, "the sweep")
    tried = block.model_copy(update={"threshold": sweep.thresholds, "seed": block.seed[:1]})
    train = SetKey(condition, draw, "train")
    searches = list(_searches_on(resolved, tried, source, train, None, kind="sweep"))
    return searches, [whole, *(replace(whole, circuits=(search.circuit,)) for search in searches)]


def _pools(
    resolved: ResolvedStudy,
    block: Discovery,
    wanted: Faithfulness,
    metric: str,
    scorings: list[Search],
) -> list[list[Ranking]]:
    """What must reach the faithfulness: each cell or, as folds are small, each condition's mean."""
    all_draws = [scoring.train.draw for scoring in scorings]
    draws = wanted.draws or (all_draws if resolved.has_folds else [min(all_draws)])
    if unknown := set(draws) - set(all_draws):
        raise InputError(f"faithfulness names draw {min(unknown)}, in which no edges are scored")
    pools = defaultdict(list)
    for scoring in scorings:
        condition, draw, _ = scoring.train
        if draw not in draws:
            continue
        whole = _model_on_validation(resolved, scoring.source, condition, draw, "faithfulness")
        if OBJECTIVES[metric].difference and whole.rows["wrong"].null_count:
            raise InputError(
                f"faithfulness in {metric} needs a wrong answer for every validation prompt of "
                f'condition {condition}, draw {draw}; its metric can also be "kl"'
            )
        pool = condition, scoring.circuit["seed"], None if resolved.has_folds else draw
        pools[pool].append(Ranking(scoring.circuit | {"selection": block.selection}, whole))
    return list(pools.values())


def _model_on_validation(
    resolved: ResolvedStudy, source: ModelSource, condition: str, draw: int, purpose: str
) -> Evaluation:
    test = SetKey(condition, draw, "validation")
    if test not in resolved.prompts.sets:
        raise InputError(
            f"{purpose} needs validation prompts of condition {condition}, draw {draw}, and the "
            "task has none"
        )
    rows = resolved.prompts.sets[test]
    costs = CostModel(source, rows, resolved.chunk)
    return Evaluation((whole_model(source),), source, test, rows, costs)


def _searches_on(
    resolved: ResolvedStudy,
    block: Discovery,
    source: ModelSource,
    train: SetKey,
    choice: Choice | None,
    kind: str = "discovered",
) -> Iterator[Search]:
    """A block's searches on one set of prompts."""
    method = METHODS[block.method]
    rows = _discovery_prompts(resolved, block, source, train)
    settings: dict[str, Any] = {"prompts": len(rows), **HASHED_FIRST_VERSION}
    settings |= {name: getattr(block, name) for name in method.settings}
    if method.steps:
        settings["steps"] = block.steps or method.steps.usual(settings)
    if block.per_prompt:
        settings["per_prompt_edges"] = block.per_prompt_edges
    if block.other_objective:
        settings["objective"] = block.other_objective
    shared: Row = {
        "model": source.label,
        "method": method.name,
        "variant": block.variant_name,
        "condition": train.condition,
        "draw": train.draw,
    }

    def search(job: SearchJob, **columns: object) -> Search:
        identity = shared | columns
        circuit = circuit_row(identity)
        return Search(
            job,
            identity | settings,
            circuit,
            source,
            train,
            rows,
            chosen=choice,
            controlled=block.controls,
            held_out=_held_out(resolved, train),
        )

    if method.search:
        thresholds = [choice.value] if choice else block.threshold
        for threshold, seed in product(thresholds, block.seed):
            yield search("discover", kind=kind, threshold=threshold, seed=seed)
    if method.score:
        sizes = _sizes(block, source)
        for scoring_seed in block.seed_of_each_run:
            seeded = {} if scoring_seed is None else {"seed": scoring_seed}
            scoring = search("score", kind="scored", **seeded)
            if block.per_prompt:
                of_all_cells = {"kind": "recorded", "condition": None, "draw": None}
                scoring = replace(scoring, recorded=circuit_row(shared | of_all_cells))
            yield scoring
            yield from (scoring.selecting(size, block.selection) for size in sizes)


def _sizes(block: Discovery, source: ModelSource) -> list[int]:
    n_edges = source.graph.n_edges()
    sizes = block.sizes_in(n_edges)
    for given, size in sizes.items():
        if size > n_edges:
            raise InputError(f"size is {size}, but {source.label} has {n_edges} edges")
        if size == 0:
            raise InputError(
                f"size is {given}, which is under one of the {n_edges} edges of {source.label}"
            )
    return list(sizes.values())


def _held_out(resolved: ResolvedStudy, train: SetKey) -> HeldOut | None:
    """The cell's test prompts, or else its validation prompts."""
    for split in ("test", "validation"):
        key = train._replace(split=split)
        if key in resolved.prompts.sets:
            return HeldOut(key, resolved.prompts.sets[key])
    return None


def _discovery_prompts(
    resolved: ResolvedStudy, block: Discovery, source: ModelSource, train: SetKey
) -> pa.Table:
    method = METHODS[block.method]
    cell = f"condition {train.condition}, draw {train.draw}"
    if train not in resolved.prompts.sets:
        raise InputError(f"{cell} has no prompts in the train split")
    rows = resolved.prompts.sets[train][: block.prompts]
    if len(rows) < (block.prompts or 0):
        raise InputError(f"prompts is {block.prompts}, but {cell} has {len(rows)} to train on")
    objective = OBJECTIVES[block.objective or method.usual_objective]
    if objective.difference and rows["wrong"].null_count:
        raise InputError(f"{method.name} needs a wrong answer for every prompt of {cell}")
    if method.check:
        method.check(source, rows, cell)
    return rows
