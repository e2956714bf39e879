"""Evaluating circuits on a test set."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from tidycircuits_harness.engine.ablation import prepare_ablated
from tidycircuits_harness.engine.batch import Batch, working_bytes
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.outcomes import MEASUREMENTS, measure_outcomes
from tidycircuits_harness.jobs.circuits.cost import CostModel
from tidycircuits_harness.jobs.circuits.rows import (
    content_entry,
    family_label,
    model_entry,
    read_mask,
    require_finite,
    table_of,
    targets,
    twins,
)
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Goal, Output, Work
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.graph import Mask, whole_sources
from tidycircuits_schemas.kinds.metrics import TWO_WAY_CHANCE
from tidycircuits_schemas.store.circuits import Row, circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.store.jobs import EVALUATE
from tidycircuits_schemas.tables import METRIC_SOURCES, METRICS, OUTCOMES

VERSION = 1  # raise it when a change gives other outcomes or metrics
LEAST_GAIN = 0.1  # in a share of the prompts, over guessing
_STAGES = {"validation": "Choosing their size", "test": "Testing them on unseen prompts"}


@dataclass(frozen=True)
class Evaluation:
    """One circuit, or with `means_only` a family of them, of which no `outcomes` are kept."""

    circuits: tuple[Row, ...]
    source: ModelSource
    test: SetKey
    rows: pa.Table
    costs: CostModel
    ablation: str = "resample"
    granularity: str = "edge"
    means_only: bool = False

    @cached_property
    def makes(self) -> tuple[str, ...]:
        return tuple(self._entry(circuit) for circuit in self.circuits)

    @property
    def running(self) -> ModelSource:
        return self.source.on(self.test.condition)

    @property
    def needed_accuracy(self) -> float:
        """With less, a model cannot do the task."""
        return (TWO_WAY_CHANCE if pc.any(self.rows["two_way"]).as_py() else 0) + LEAST_GAIN

    def is_imported(self, store: DiskStore) -> bool:
        """Whether the store has results from elsewhere, which measuring again would clash with."""
        owners = (store.owner(self._metric(self.circuits[0], name)) for name in METRIC_SOURCES)
        return any(owner and owner.recipe.is_import for owner in owners)

    def result(self, store: DiskStore, metric: str) -> float:
        (value,) = self.results(store, metric)
        return value

    def results(self, store: DiskStore, metric: str) -> list[float]:
        entries = [self._metric(circuit, metric) for circuit in self.circuits]
        return [rows["value"][0].as_py() for rows in store.read_entries(entries)]

    def work(self, *, first: bool = False, after: Sequence[str] = ()) -> Work:
        return Work(
            kind=EVALUATE,
            version=VERSION,
            goals=[self._goal(circuit) for circuit in self.circuits],
            compute=self._evaluate,
            cost=lambda: self.costs.evaluation(len(self.circuits), self.ablation),
            model=self.running.label,
            label=self._label(),
            stage="Trying the model on the task" if first else _STAGES.get(self.test.split),
            joins=(self.running.label, self.test.split),
            compared=["test_prompts"],
            after=after,
            first=first,
        )

    def _goal(self, circuit: Row) -> Goal:
        settings = self._key(circuit)
        if self.test.split == "test" and self.source.test_prompts:
            settings["test_prompts"] = self.source.test_prompts
        inputs = [model_entry(self.running), self.test.entry]
        if circuit["kind"] != "full":
            inputs.append(content_entry(circuit))
        return Goal(self._entry(circuit), settings, inputs)

    def _label(self) -> str:
        test = self.test
        parts = [family_label(self.circuits), f"on {test.split} prompts of {test.condition}"]
        parts.append(f"draw {test.draw}")
        if self.ablation != "resample":
            parts.append(f"{self.ablation} ablation")
        if self.granularity != "edge":
            parts.append(f"{self.granularity} level")
        return ", ".join(parts)

    def _evaluate(self, session: Session) -> Output:
        model = session.model(self.running)
        circuits = [circuit for circuit in self.circuits if session.lacks(self._entry(circuit))]
        masks = [self._mask(session.store, circuit) for circuit in circuits]
        batches = self._batches(session, model)
        two_way = self.rows["two_way"].fill_null(False).to_pylist()
        results = measure_outcomes(model, batches, masks, *targets(self.rows), two_way)
        outcomes = [self._outcomes(*pair) for pair in zip(circuits, results, strict=True)]
        means = [row for pair in zip(circuits, outcomes, strict=True) for row in self._means(*pair)]
        all_outcomes = pa.concat_tables(outcomes)
        tables = {
            "circuits": circuits_table(circuits),
            "outcomes": all_outcomes,
            "metrics": pa.Table.from_pylist(means, METRICS.schema),
        }
        if self.means_only:
            del tables["outcomes"]
        return Output(tables, f"accuracy {pc.mean(all_outcomes['correct']).as_py():.3f}")

    def _batches(self, session: Session, model: Model) -> Iterable[Batch]:
        """Circuits on one test set share its preparation, if that fits in the working memory."""
        prepared = prepare_ablated(model, *twins(self.rows), self.ablation, session.chunk)
        if self.costs.prepared_bytes > working_bytes(model):
            return prepared
        return session.kept((self.test, self.ablation), lambda: list(prepared))

    def _mask(self, store: DiskStore, circuit: Row) -> Mask | None:
        if circuit["kind"] == "full":
            return None
        keep = read_mask(store, self.source.graph, circuit)
        return keep if self.granularity == "edge" else whole_sources(self.source.graph, keep)

    def _outcomes(self, circuit: Row, result: dict[str, Tensor]) -> pa.Table:
        rows = self.rows
        require_finite(result["kl"], self.running.label, self.test, rows)
        columns = {name: pa.array(values.numpy()) for name, values in result.items()}
        for name, measurement in MEASUREMENTS.items():
            if measurement.needs_wrong:
                columns[name] = pc.if_else(rows["wrong"].is_null(), None, columns[name])
        constants = self._key(circuit) | {"chance": None}  # `two_way` in `prompts` tells it
        return table_of(OUTCOMES, constants, prompt=rows["prompt"], **columns)

    def _means(self, circuit: Row, outcomes: pa.Table) -> Iterator[Row]:
        """Rows of `metrics`, for those that some prompt has a value of."""
        for metric, column in METRIC_SOURCES.items():
            n = pc.count(outcomes[column]).as_py()
            if n:
                value = pc.mean(outcomes[column]).as_py()
                yield self._key(circuit) | {"metric": metric, "value": value, "n": n}

    def _key(self, circuit: Row) -> dict[str, Any]:
        return {
            "circuit_id": circuit["circuit_id"],
            "test_condition": self.test.condition,
            "test_draw": self.test.draw,
            "test_split": self.test.split,
            "ablation": self.ablation,
            "granularity": self.granularity,
        }

    def _metric(self, circuit: Row, metric: str) -> str:
        return entry_name("metrics", *self._key(circuit).values(), metric)

    def _entry(self, circuit: Row) -> str:
        if self.means_only:
            return self._metric(circuit, "accuracy")
        return entry_name("outcomes", *self._key(circuit).values())
