"""From a study's [[discovery]] blocks to searches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import pyarrow as pa

from tidycircuits_harness.engine.objectives import OBJECTIVES
from tidycircuits_harness.jobs.circuits.cost import CostModel
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import empty_circuit, whole_model
from tidycircuits_harness.jobs.circuits.searches import HeldOut, Search, SearchJob
from tidycircuits_harness.jobs.circuits.sweep import (
    Choice,
    Yardstick,
    choose_size,
    choose_threshold,
)
from tidycircuits_harness.jobs.work import HASHED_FIRST_VERSION, ResolvedStudy
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.circuits import Discovery, Faithfulness, Sweep
from tidycircuits_harness.study.methods import METHODS
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError, prefixed
from tidycircuits_schemas.store.circuits import Row, circuit_row


def plan_searches(
    resolved: ResolvedStudy, source: ModelSource
) -> tuple[list[Search], list[Evaluation]]:
    """A model's searches, and the evaluations that its sweeps choose thresholds and sizes by.

    Searches on the same prompts are neighbours, so that they can share their preparation.
    """
    by_entry: dict[str, Search] = {}
    validations = []
    for i, block in enumerate(resolved.study.discovery, start=1):
        if not block.has_model(source.label):
            continue
        with prefixed(f"in discovery[{i}], "):
            searches, evaluations = _plan_block(resolved, block, source)
            validations += evaluations
            for search in searches:
                if by_entry.setdefault(search.entry, search).settings != search.settings:
                    raise InputError(
                        "an earlier block gives its circuits the same name, with other "
                        'settings; tell them apart with variant = "NAME"'
                    )
    cell_order = {cell: i for i, cell in enumerate(resolved.prompts.cells)}

    def sweeps_first(search: Search) -> tuple[bool, int]:
        cell = search.train.condition, search.train.draw
        tries_a_threshold = search.job == "discover" and search.circuit["kind"] == "sweep"
        return not tries_a_threshold, cell_order[cell]

    return sorted(by_entry.values(), key=sweeps_first), validations


def _plan_block(
    resolved: ResolvedStudy, block: Discovery, source: ModelSource
) -> tuple[list[Search], list[Evaluation]]:
    searches: list[Search] = []
    evaluations: list[Evaluation] = []
    choice = None
    if block.sweep:
        searches, evaluations = _sweep(resolved, block, block.sweep, source)
        of_model, *of_searches = evaluations
        choice = choose_threshold(block.sweep, of_model, of_searches, resolved.store)
        evaluations.append(replace(of_model, circuits=(empty_circuit(source),)))
    for cell in _cells(resolved, block):
        searches += _searches_on(resolved, block, source, SetKey(*cell, "train"), choice)
    if block.faithfulness:
        scorings = [search for search in searches if search.job == "score"]
        trials, evaluations, choice = _size_sweep(resolved, block, block.faithfulness, scorings)
        searches += trials
        for scoring in scorings:
            searches.append(scoring.selecting("discovered", choice.value, block.selection, choice))
    return searches, evaluations


def _cells(resolved: ResolvedStudy, block: Discovery) -> list[tuple[str, int]]:
    return [(condition, draw) for condition, draw in resolved.prompts.cells if block.has_draw(draw)]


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


def _size_sweep(
    resolved: ResolvedStudy, block: Discovery, wanted: Faithfulness, scorings: list[Search]
) -> tuple[list[Search], list[Evaluation], Choice]:
    """The selections to try so far, the evaluations that judge them, and the size that wins."""
    source = scorings[0].source
    metric = wanted.metric or block.objective or METHODS[block.method].usual_objective
    all_draws = [scoring.train.draw for scoring in scorings]
    draws = wanted.draws or [min(all_draws)]
    if unknown := set(draws) - set(all_draws):
        raise InputError(f"faithfulness names draw {min(unknown)}, in which no edges are scored")
    judged = [scoring for scoring in scorings if scoring.train.draw in draws]

    yardsticks = {}
    for condition, draw, _ in dict.fromkeys(scoring.train for scoring in judged):
        whole = _model_on_validation(resolved, source, condition, draw, "faithfulness")
        if OBJECTIVES[metric].difference and whole.rows["wrong"].null_count:
            raise InputError(
                f"faithfulness in {metric} needs a wrong answer for every validation prompt of "
                f'condition {condition}, draw {draw}; its metric can also be "kl"'
            )
        empty = replace(whole, circuits=(empty_circuit(source),))
        yardsticks[SetKey(condition, draw, "train")] = Yardstick(whole, empty)

    @cache
    def selections_of(size: int) -> list[Search]:
        return [scoring.selecting("sweep", size, block.selection) for scoring in judged]

    def trials_of(size: int) -> list[Evaluation]:
        return [
            replace(yardsticks[selection.train].whole, circuits=(selection.circuit,))
            for selection in selections_of(size)
        ]

    ends = list(yardsticks.values())
    choice, sizes = choose_size(wanted.at_least, metric, ends, trials_of, resolved.store)
    evaluations = [end for yardstick in ends for end in yardstick]
    evaluations += [trial for size in sizes for trial in trials_of(size)]
    evaluations.sort(key=lambda evaluation: evaluation.test)  # neighbours share their preparation
    return [selection for size in sizes for selection in selections_of(size)], evaluations, choice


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
            yield scoring
            yield from (scoring.selecting(kind, size, block.selection) for size in sizes)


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
