"""Evaluating circuits on a test set."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from tidycircuits_harness.engine.ablation import prepare_ablated
from tidycircuits_harness.engine.batch import Batch, working_bytes
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.outcomes import measure_outcomes
from tidycircuits_harness.jobs.circuits.cost import Sizes
from tidycircuits_harness.jobs.circuits.rows import (
    edges_unit,
    family_label,
    read_mask,
    require_finite,
    table_of,
    targets,
    twins,
)
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.graph import Mask, whole_sources
from tidycircuits_schemas.store.circuits import Row, circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import Recipe, unit_name
from tidycircuits_schemas.tables import METRIC_SOURCES, METRICS, OUTCOMES


@dataclass(frozen=True)
class Evaluation:
    """One circuit, or with `means_only` a family of them, of which no `outcomes` are kept."""

    circuits: tuple[Row, ...]
    source: ModelSource
    test: SetKey
    rows: pa.Table
    sizes: Sizes
    ablation: str = "resample"
    granularity: str = "edge"
    means_only: bool = False

    @cached_property
    def makes(self) -> tuple[str, ...]:
        return tuple(self._unit(circuit) for circuit in self.circuits)

    def is_imported(self, store: DiskStore) -> bool:
        """Whether the store has results from elsewhere, which measuring again would clash with."""
        owners = (store.owner(self._metric(self.circuits[0], name)) for name in METRIC_SOURCES)
        return any(owner and owner.recipe.kind == "import" for owner in owners)

    def result(self, store: DiskStore, metric: str) -> float:
        return float(store.read_unit(self._metric(self.circuits[0], metric))["value"][0].as_py())

    def work(self, *, first: bool = False) -> Work:
        n, test = len(self.circuits), self.test
        name = family_label(self.circuits)
        name += f", on {test.split} prompts of {test.condition}, draw {test.draw}"
        name += f", {self.ablation} ablation" * (self.ablation != "resample")
        name += ", source level" * (self.granularity == "source")
        return Work(
            "evaluate",
            self.source.label,
            name,
            self.makes,
            self._run,
            lambda: self.sizes.evaluation(n, self.ablation),
            tuple(edges_unit(circuit) for circuit in self.circuits if circuit["kind"] != "full"),
            self._recipe(self.circuits[0]),
            deciding=("test_prompts",),
            first=first,
        )

    def _run(self, bench: Bench) -> str:
        model, store = bench.model(self.source), bench.store
        circuits = [circuit for circuit in self.circuits if not store.owner(self._unit(circuit))]
        masks = [self._mask(store, circuit) for circuit in circuits]
        results = measure_outcomes(model, self._batches(bench, model), masks, *targets(self.rows))
        outcomes = [self._outcomes(*pair) for pair in zip(circuits, results, strict=True)]
        means = [
            self._key(circuit) | {"metric": metric, "value": pc.mean(rows[column]).as_py(), "n": n}
            for circuit, rows in zip(circuits, outcomes, strict=True)
            for metric, column in METRIC_SOURCES.items()
            if (n := pc.count(rows[column]).as_py())
        ]
        tables = {
            "circuits": circuits_table(circuits),
            **({} if self.means_only else {"outcomes": pa.concat_tables(outcomes)}),
            "metrics": pa.Table.from_pylist(means, METRICS.schema),
        }
        read = [unit_name("models", self.source.label), self.test.unit]
        read += [edges_unit(circuit) for circuit in circuits if circuit["kind"] != "full"]
        bench.commit(replace(self._recipe(circuits[0]), inputs=bench.inputs(*read)), tables)
        return f"accuracy {pc.mean(pa.concat_tables(outcomes)['correct']).as_py():.3f}"

    def _batches(self, bench: Bench, model: Model) -> Iterable[Batch]:
        """Circuits on one test set share its preparation, if that fits in the working memory."""
        prepared = prepare_ablated(model, *twins(self.rows), self.ablation, bench.chunk)
        if self.sizes.prepared_bytes > working_bytes(model):
            return prepared
        return bench.kept((self.test, self.ablation), lambda: list(prepared))

    def _mask(self, store: DiskStore, circuit: Row) -> Mask | None:
        if circuit["kind"] == "full":
            return None
        keep = read_mask(store, self.source.graph, circuit)
        return keep if self.granularity == "edge" else whole_sources(self.source.graph, keep)

    def _outcomes(self, circuit: Row, result: dict[str, Tensor]) -> pa.Table:
        rows = self.rows
        require_finite(result["kl"], self.source.label, self.test, rows)
        columns = {name: pa.array(values.numpy()) for name, values in result.items()}
        for name in ("logit_diff", "prob_diff"):
            columns[name] = pc.if_else(rows["wrong"].is_null(), None, columns[name])
        two_way = rows["two_way"].fill_null(False)
        columns["correct"] = pc.if_else(two_way, columns["beats_wrong"], columns["correct"])
        constants = self._key(circuit) | {"chance": None}  # `two_way` in `prompts` tells it
        return table_of(OUTCOMES, constants, prompt=rows["prompt"], **columns)

    def _recipe(self, circuit: Row) -> Recipe:
        most = self.source.test_prompts if self.test.split == "test" else None
        return Recipe("evaluate", self._key(circuit) | ({"test_prompts": most} if most else {}))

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
        return unit_name("metrics", *self._key(circuit).values(), metric)

    def _unit(self, circuit: Row) -> str:
        if self.means_only:
            return self._metric(circuit, "accuracy")
        return unit_name("outcomes", *self._key(circuit).values())
