"""The causal check of the edges that two conditions are said to use differently.

Each circuit takes the other's choice of those edges. They are named without the prompts on which
the swapped circuits are then scored.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa
import torch

from tidycircuits_harness.engine.ablation import final_stream
from tidycircuits_harness.engine.batch import Batch
from tidycircuits_harness.engine.forward import normalise
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.objectives import OBJECTIVES
from tidycircuits_harness.engine.outcomes import measure_outcomes
from tidycircuits_harness.jobs.circuits.choices import ChosenSize
from tidycircuits_harness.jobs.circuits.cost import CostModel
from tidycircuits_harness.jobs.circuits.per_prompt import (
    prompt_scores_entry,
    recorded_places,
)
from tidycircuits_harness.jobs.circuits.rows import (
    batches,
    edges_entry,
    label,
    model_entry,
    read_mask,
    targets,
)
from tidycircuits_harness.jobs.circuits.searches import Search
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Cost, Goal, Output, ResolvedStudy, Work
from tidycircuits_harness.study.circuits import Swaps
from tidycircuits_harness.tasks.prompts import SetKey, units_of
from tidycircuits_schemas.graph import Mask
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.differences import (
    N_TESTED,
    TwoConditions,
    UnitScores,
    benjamini_hochberg,
    edge_p_values,
    largest_pooled,
    shares_of,
)
from tidycircuits_schemas.store.circuits import Row, circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.tables.comparison import SWAPS

VERSION = 1  # raise it when a change gives other results
_N_PERMUTATIONS = 199


def swap_work(
    resolved: ResolvedStudy, section: Swaps, chosen: ChosenSize, scorings: Sequence[Search]
) -> Iterator[Work]:
    """A job for each draw. `scorings` are those that keep their scores for each prompt."""
    by_draw = defaultdict(list)
    for selection in chosen.selections:
        by_draw[selection.train.draw, selection.circuit["seed"]].append(selection)
    for selections in by_draw.values():
        if len(selections) > 1:
            yield _DrawSwaps(resolved, section, chosen.metric, selections, scorings).work()


@dataclass(frozen=True)
class _DrawSwaps:
    resolved: ResolvedStudy
    section: Swaps
    metric: str
    selections: Sequence[Search]  # each condition's circuit in one draw
    scorings: Sequence[Search]

    def work(self) -> Work:
        first = self.selections[0]
        source = first.source
        settings = self.section.model_dump() | {"model": source.label, "metric": self.metric}
        inputs = list(map(model_entry, source.members))
        inputs += [prompt_scores_entry(scoring.circuit) for scoring in self.scorings]
        inputs += [edges_entry(one.circuit) for one in self.selections]
        inputs += [self._held_out_key(one).entry for one in self.selections]
        entries = [
            _entry(one, other)
            for pair in combinations(self.selections, 2)
            for one, other in (pair, pair[::-1])
        ]
        return Work(
            kind="swap",
            version=VERSION,
            goals=[Goal(entry, settings | {"first": entry}, inputs) for entry in entries],
            compute=self._swap,
            cost=self._cost,
            model=source.label,
            label=f"{label(first.circuit | {'condition': None})}, swaps",
            stage="Swapping the edges that differ",
            compared=list(settings),
        )

    def _held_out_key(self, selection: Search) -> SetKey:
        return selection.train._replace(split="validation")

    def _held_out(self, selection: Search) -> pa.Table:
        return self.resolved.prompts.sets[self._held_out_key(selection)]

    def _cost(self) -> Cost:
        first = self.selections[0]
        n = len(self.selections)
        costs = CostModel(first.source, self._held_out(first), self.resolved.chunk)
        return costs.evaluation(2 * n * (n - 1) * (2 + self.section.random), "resample")

    def _swap(self, session: Session) -> Output:
        store = session.store
        graph = self.selections[0].source.graph
        shares = {one.train.condition: self._shares(store, one) for one in self.selections}
        assert self.scorings[0].recorded
        places = recorded_places(store, graph, self.scorings[0].recorded)

        swapped: dict[str, list[tuple[Row, Mask]]] = defaultdict(list)  # by where they are scored
        for a, b in combinations(self.selections, 2):
            if not session.lacks(_entry(a, b)):
                continue
            conditions = a.train.condition, b.train.condition
            random = np.random.default_rng([self.section.seed, a.train.draw])
            named = np.zeros_like(graph.full())
            of_a, of_b = (shares[name] for name in conditions)
            named.flat[places[_named(of_a, of_b, random)]] = True
            circuits = list(self._swapped_pair(store, a, b, named, random))
            for condition in conditions:
                swapped[condition] += circuits

        rows: list[Row] = []
        for done, selection in enumerate(self.selections, start=1):
            rows += self._scored(session, selection, swapped[selection.train.condition])
            session.progress(done / len(self.selections))
        tables = {
            "circuits": circuits_table([one.circuit for one in self.selections]),
            SWAPS.name: pa.Table.from_pylist(rows, SWAPS.schema),
        }
        return Output(tables, f"{len(rows)} results")

    def _shares(self, store: DiskStore, selection: Search) -> UnitScores:
        """Of a condition's prompts, but for those that are held out."""
        rows = pa.concat_tables(
            store.read_entry(prompt_scores_entry(scoring.circuit))
            for scoring in self.scorings
            if scoring.train.condition == selection.train.condition
        )
        units = np.array(rows["unit"].to_pylist())
        scores = rows["vector"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
        shares = shares_of(scores, rows["total"].to_numpy())
        is_used = ~np.isin(units, units_of(self._held_out(selection)))
        return UnitScores.of(shares[is_used], units[is_used])

    def _swapped_pair(
        self, store: DiskStore, a: Search, b: Search, named: Mask, random: np.random.Generator
    ) -> Iterator[tuple[Row, Mask]]:
        """A random swap takes as many of each circuit's own edges as the named one does."""
        in_a, in_b = (read_mask(store, one.source.graph, one.circuit) for one in (a, b))
        differing = in_a ^ in_b
        swaps = {("none", 0): np.zeros_like(named), ("named", 0): named & differing}
        for sample in range(1, self.section.random + 1):
            swaps["random", sample] = np.zeros_like(named)
            for own in (differing & in_a, differing & in_b):
                swaps["random", sample][own] = random.permutation(named[own])

        for (kind, sample), edges in swaps.items():
            row: Row = {"swapped": kind, "sample": sample, "n_swapped": int(edges.sum())}
            row["n_differing"] = int(differing.sum())
            for one, other, keep in ((a, b, in_a), (b, a, in_b)):
                names = {"circuit_id": one.circuit["circuit_id"]}
                yield row | names | {"other_condition": other.train.condition}, keep ^ edges

    def _scored(
        self, session: Session, selection: Search, circuits: list[tuple[Row, Mask]]
    ) -> Iterator[Row]:
        """On the held-out prompts of one condition. Equal circuits are run once."""
        model = session.model(selection.running)
        prompts = self._held_out(selection)
        distinct = {keep.tobytes(): keep for _, keep in circuits}
        masks = [np.zeros_like(model.graph.full()), *distinct.values()]
        prepared = list(batches(model, prompts, session.chunk))
        of_model, of_empty, *means = _means(model, prepared, masks, prompts, self.metric)
        mean_of = dict(zip(distinct, means, strict=True))
        shared = {"test_condition": selection.train.condition, "metric": self.metric}
        for row, keep in circuits:
            values = {"model_value": of_model, "empty_value": of_empty}
            yield row | shared | values | {"value": mean_of[keep.tobytes()]}


def _means(
    model: Model, prepared: list[Batch], masks: list[Mask], prompts: pa.Table, metric: str
) -> list[float]:
    """Of the model and then of each circuit. A logit difference needs few tokens' logits."""
    difference = OBJECTIVES[metric].difference
    measured = [None] if difference else [None, *masks]
    outcomes = measure_outcomes(model, prepared, measured, *targets(prompts))
    means = [float(one[metric].double().mean()) for one in outcomes]
    if difference:
        whole = torch.cat([batch.model_final for batch in prepared])
        rise = difference(model, *targets(prompts)).rise_from(normalise(model, whole))
        for keep in masks:
            final = torch.cat([final_stream(model, batch, keep) for batch in prepared])
            means.append(means[0] + float(rise(normalise(model, final)).double().mean()))
    return means


def _entry(one: Search, other: Search) -> str:
    return entry_name(SWAPS.name, one.circuit["circuit_id"], other.train.condition)


def _named(a: UnitScores, b: UnitScores, random: np.random.Generator) -> np.ndarray:
    """The positions of the edges that `edge_differences` would call different."""
    tested = largest_pooled(a, b, N_TESTED)
    both = TwoConditions(a.at(tested), b.at(tested))
    t = both.moments(both.labellings(_N_PERMUTATIONS, random)).t
    return tested[benjamini_hochberg(edge_p_values(t)) <= ALPHA]
