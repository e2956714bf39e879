"""What will keep a study from a verdict, which is worth knowing before hours of discovery."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, count, product
from math import exp, factorial, log, prod, sqrt
from statistics import fmean

import pyarrow as pa

from tidycircuits_harness.jobs.circuits.rows import edges_entry, twins
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.circuits import Discovery
from tidycircuits_harness.study.methods import METHODS
from tidycircuits_harness.tasks.prompts import Prompts, SetKey
from tidycircuits_schemas.errors import first_few
from tidycircuits_schemas.kinds.design_limits import (
    ALPHA,
    LEAST_TEST_PROMPTS,
    MOST_COUNT_RATIO,
    MOST_SHARING,
)
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.tables import PROMPTS
from tidycircuits_schemas.tables.checks import describe

Cell = tuple[str, int]  # condition and draw
Group = tuple[object, ...]  # the values of _GROUP
Design = dict[Cell, int | None]  # the most discovery prompts of each circuit, if there is a limit

# Circuits that agree in these columns get one verdict.
_GROUP = ("model", "method", "variant", "threshold", "size", "selection", "seed")
_MOST_GROUPS_NAMED = 3
_FEW_TO_LEARN_FROM = 128  # prompts
_ONLY_GENUINE = "the verdict can be genuine, but neither phantom nor no_difference"


def shortfalls(
    blocks: Sequence[Discovery],
    models: Sequence[ModelSource],
    prompts: Prompts,
    store: DiskStore | None = None,
) -> list[str]:
    """A sentence for each fault of the design, with its cure.

    The circuits of a `store` count too. With neither blocks nor a store, the task alone is judged.
    """
    if "folds" in prompts.origin and any(block.per_prompt for block in blocks):
        return list(_small_folds(blocks, prompts))
    most_tests = {source.label: source.test_prompts for source in models}
    designs = _planned(blocks, models, prompts.cells)
    if store:
        stored = _stored(store, most_tests)
        if blocks:
            designs = {group: stored.get(group, {}) | design for group, design in designs.items()}
        else:
            designs = stored
    elif not blocks:
        designs = {_group_of({"model": m}): dict.fromkeys(prompts.cells) for m in most_tests}

    judge = _DesignJudge(prompts, store, len(models) > len({source.graph for source in models}))
    judged: dict[object, list[str]] = {}
    affected = defaultdict(list)
    for group, design in designs.items():
        named: Row = dict(zip(_GROUP, group, strict=True))
        limit = most_tests[named["model"]]
        alike = frozenset(design.items()), limit
        if alike not in judged:
            judged[alike] = list(judge.faults(design, limit))
        for fault in judged[alike]:
            affected[fault].append(describe(named))

    notes = []
    for fault, groups in affected.items():
        if len(groups) == len(designs):
            notes.append(fault)
        else:
            notes.append(f"for ({'; '.join(first_few(groups, _MOST_GROUPS_NAMED))}), {fault}")
    return notes


def _small_folds(blocks: Sequence[Discovery], prompts: Prompts) -> Iterator[str]:
    """The folds themselves were checked when they were dealt."""
    fewest = min(len(rows) for key, rows in prompts.sets.items() if key.split == "train")
    for method in dict.fromkeys(block.method for block in blocks):
        if METHODS[method].learns and fewest < _FEW_TO_LEARN_FROM:
            needed = _FEW_TO_LEARN_FROM * prompts.origin["folds"]
            yield (
                f"Warning: a fold has {fewest} prompts, and {method} tends to overfit on under "
                f"{_FEW_TO_LEARN_FROM}, which takes {needed} a condition. The results still hold, "
                "since they are on other prompts, but the circuits may be no better than eap-ig's"
            )


def least_p_value(cells: Collection[Cell]) -> float:
    """Of the structural test, which permutes the conditions' labels within each draw.

    Conditions that occur in the same draws can trade places without changing the gap.
    """
    draws = defaultdict(set)
    for condition, draw in cells:
        draws[condition].add(draw)
    alike = Counter(map(frozenset, draws.values())).values()
    per_draw = Counter(draw for _, draw in cells).values()
    return prod(map(factorial, alike)) / prod(map(factorial, per_draw))


def _planned(
    blocks: Sequence[Discovery], models: Sequence[ModelSource], cells: Sequence[Cell]
) -> dict[Group, Design]:
    """Blocks that differ only in their draws make one group."""
    designs: dict[Group, Design] = defaultdict(dict)
    for source, block in product(models, blocks):
        if block.has_model(source.label):
            design = {cell: block.prompts for cell in cells if block.has_cell(*cell)}
            for circuit in _circuits_of(block, source.graph.n_edges()):
                designs[_group_of(circuit | {"model": source.label})] |= design
    return designs


def _stored(store: DiskStore, labels: Collection[str]) -> dict[Group, Design]:
    designs: dict[Group, Design] = defaultdict(dict)
    for circuit in store.read("circuits").to_pylist():
        cell = circuit["condition"], circuit["draw"]
        job = store.owner(edges_entry(circuit))
        is_wanted = circuit["kind"] == "discovered" and circuit["model"] in labels
        if is_wanted and job and None not in cell:
            designs[_group_of(circuit)][cell] = job.recipe.settings.get("prompts")
    return designs


def _group_of(circuit: Row) -> Group:
    return tuple(map(circuit.get, _GROUP))


def _circuits_of(block: Discovery, n_edges: int) -> Iterator[Row]:
    """What a block finds in each cell. A sweep's threshold or size is not known yet."""
    named: Row = {"method": block.method, "variant": block.variant_name}
    sizes = [*block.sizes_in(n_edges).values(), *([None] if block.faithfulness else [])]
    for size, seed in product(sizes, block.seed_of_each_run):
        yield named | {"size": size, "selection": block.selection, "seed": seed}
    for threshold, seed in product([None] if block.sweep else block.threshold, block.seed):
        yield named | {"threshold": threshold, "seed": seed}


class _DesignJudge:
    """Judges designs on the study's prompts, and on the store's where the study has none."""

    def __init__(self, prompts: Prompts, store: DiskStore | None, has_checkpoints: bool) -> None:
        self._has_checkpoints = has_checkpoints  # whether two models have one graph
        self._prompts = prompts
        self._store = store

    def faults(self, design: Design, most_tests: int | None) -> Iterator[str]:
        conditions = {condition for condition, _ in design}
        if len(conditions) == 1:
            cure = "give the task two or more"
            if self._has_checkpoints:
                cure += ', or compare the models with across = "model" at the top of the study'
            yield f"there is one condition, so there can be no verdict; {cure}"
            return
        train = {cell: self._rows(cell, "train", most) for cell, most in design.items()}
        test = {cell: self._rows(cell, "test", most_tests) for cell in design}
        faults = (
            self._too_few_draws(design, len(conditions)),
            _too_few_tests(test, is_limited=most_tests is not None),
            _unequal_counts({cell: len(rows) for cell, rows in train.items() if len(rows)}),
            _shared_prompts(train),
        )
        yield from filter(None, faults)

    def _rows(self, cell: Cell, split: str, most: int | None) -> pa.Table:
        key = SetKey(*cell, split)
        if key in self._prompts.sets:
            return self._prompts.sets[key][:most]
        if self._store and self._store.owner(key.entry):
            return self._store.read_entry(key.entry).sort_by("prompt")[:most]
        return PROMPTS.schema.empty_table()

    def _too_few_draws(self, design: Design, n_conditions: int) -> str | None:
        least = least_p_value(design)
        if least <= ALPHA:
            return None
        draws = {draw for _, draw in design}
        needed = next(n for n in count(2) if factorial(n_conditions) ** (1 - n) <= ALPHA)
        cure = f"{n_conditions} conditions need {needed} complete draws: "
        cure += self._more_draws(draws, needed)
        if len(draws) == 1:
            return f"there is one draw, so there can be no verdict; {cure}"
        return (
            f"in {len(draws)} draws, the structural test has no p-value below {least:.2g}, so "
            f"{_ONLY_GENUINE}; {cure}"
        )

    def _more_draws(self, draws: set[int], needed: int) -> str:
        origin = self._prompts.origin
        if len(draws) >= needed:
            return "give every draw every condition"
        if len({draw for _, draw in self._prompts.cells}) >= needed:
            return "find these circuits in more of the task's draws"
        if origin.get("builtin") == "two-route":
            return f"write draws = {needed} in [two_route]"
        if "builtin" in origin or origin.get("n_draws", 0) >= needed:
            return f"write draws = {list(range(1, needed + 1))} in [task]"
        if "n_draws" in origin:
            return f"write n_draws = {needed} in [task]"
        return "use more draws of the task's file, or add some to it"


def _too_few_tests(test: Mapping[Cell, pa.Table], *, is_limited: bool) -> str | None:
    """A prompt that several draws share counts once."""
    distinct: dict[str, set[object]] = defaultdict(set)
    for (condition, _), rows in test.items():
        clean, corrupt = (map(tuple, side) for side in twins(rows))
        distinct[condition].update(zip(clean, corrupt, strict=True))
    counts = sorted((len(pairs), condition) for condition, pairs in distinct.items())
    fewest, condition = counts[0]
    if not fewest:
        where = f" of {condition}" if any(distinct.values()) else ""
        return (
            f"there are no test prompts{where} to score circuits on, so there can be no verdict; "
            "give the task a test split"
        )

    def variance(n: int) -> float:
        """Of a crossover when all circuits agree on each of n prompts: see LEAST_TEST_PROMPTS."""
        return 1 / (n * (n + 2))

    if fmean(variance(n) for n, _ in counts[:2]) < variance(LEAST_TEST_PROMPTS - 1):
        return None
    cure = "add test prompts or draws"
    if is_limited:
        cure += ", or raise the model's test_prompts"
    return (
        f"{condition} has {fewest} distinct test prompts in all draws, and under "
        f"{LEAST_TEST_PROMPTS} cannot show equivalence at the margin of "
        f"{METRIC_NAMED['accuracy'].margin} even if all circuits agree on each, so "
        f"{_ONLY_GENUINE}; {cure}"
    )


def _unequal_counts(counts: Mapping[Cell, int]) -> str | None:
    """Conditions are compared within draws, as in the test, so whole draws may differ in size."""
    by_draw: dict[int, dict[str, float]] = defaultdict(dict)
    for (condition, draw), n in counts.items():
        by_draw[draw][condition] = log(n)
    relative = defaultdict(list)
    for logs in by_draw.values():
        if len(logs) > 1:
            for condition, log_count in logs.items():
                relative[condition].append(log_count - fmean(logs.values()))
    ranked = sorted((fmean(values), condition) for condition, values in relative.items())
    if not ranked:
        return None
    (lowest, smallest), (highest, largest) = ranked[0], ranked[-1]
    ratio = exp(highest - lowest)
    if ratio <= MOST_COUNT_RATIO:
        return None
    return (
        f"{largest} has {ratio:.2f} times as many discovery prompts as {smallest}, which "
        f"alone makes edges differ, so structure is not tested and {_ONLY_GENUINE}; write "
        f"prompts = {min(counts.values())} in [[discovery]]"
    )


def _shared_prompts(train: Mapping[Cell, pa.Table]) -> str | None:
    by_condition = defaultdict(list)
    for (condition, _), rows in train.items():
        if len(rows):
            by_condition[condition].append(set(map(tuple, rows["clean"].to_pylist())))
    shares = [
        len(one & other) / sqrt(len(one) * len(other))
        for draws in by_condition.values()
        for one, other in combinations(draws, 2)
    ]
    if not shares or fmean(shares) <= MOST_SHARING / sqrt(len(shares)):
        return None
    return (
        f"two draws of a condition share {100 * fmean(shares):.3g}% of their discovery prompts on "
        "average, so they are not independent, and structure is not tested unless different "
        "conditions share as many; give each draw prompts of its own"
    )
