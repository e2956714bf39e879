"""Evaluating circuits on a test set."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.bench import Bench
from tidycircuits_harness.circuits.cost import Sizes
from tidycircuits_harness.circuits.rows import (
    batches,
    edges_unit,
    label,
    read_mask,
    require_finite,
    table_of,
    targets,
)
from tidycircuits_harness.engine.outcomes import measure_outcomes
from tidycircuits_harness.models import ModelSource
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_harness.work import Work
from tidycircuits_schemas.circuits import Row, circuits_table
from tidycircuits_schemas.jobs import Recipe, unit_name
from tidycircuits_schemas.tables import METRIC_SOURCES, METRICS, OUTCOMES


@dataclass(frozen=True)
class Evaluation:
    circuit: Row
    source: ModelSource
    test: SetKey
    rows: pa.Table

    @property
    def key(self) -> dict[str, Any]:
        return {
            "circuit_id": self.circuit["circuit_id"],
            "test_condition": self.test.condition,
            "test_draw": self.test.draw,
            "test_split": self.test.split,
            "ablation": "resample",
            "granularity": "edge",
        }

    @property
    def needs(self) -> tuple[str, ...]:
        return () if self.circuit["kind"] == "full" else (edges_unit(self.circuit),)

    def work(self, chunk: int | None) -> Work:
        return Work(
            "evaluate",
            self.source.label,
            f"{label(self.circuit)}, tested on {self.test.condition}, draw {self.test.draw}",
            (unit_name("outcomes", *self.key.values()),),
            self._run,
            lambda: Sizes(self.source, self.rows, chunk).evaluation(5),
            self.needs,
        )

    def _run(self, bench: Bench) -> str:
        model, rows, key = bench.model(self.source), self.rows, self.key
        prepared = bench.kept(self.test, lambda: list(batches(model, rows, bench.chunk)))
        keep = read_mask(bench.store, model.graph, self.circuit) if self.needs else None
        (result,) = measure_outcomes(model, prepared, [keep], *targets(rows))
        require_finite(result["kl"], self.source.label, self.test, rows)
        columns = {name: pa.array(values.numpy()) for name, values in result.items()}
        columns["logit_diff"] = pc.if_else(rows["wrong"].is_null(), None, columns["logit_diff"])
        outcomes = table_of(OUTCOMES, key, prompt=rows["prompt"], **columns)
        means = [
            key | {"metric": metric, "value": pc.mean(outcomes[column]).as_py(), "n": n}
            for metric, column in METRIC_SOURCES.items()
            if (n := pc.count(outcomes[column]).as_py())
        ]
        read = [unit_name("models", self.source.label), self.test.unit, *self.needs]
        tables = {
            "circuits": circuits_table([self.circuit]),
            "outcomes": outcomes,
            "metrics": pa.Table.from_pylist(means, METRICS.schema),
        }
        bench.commit(Recipe("evaluate", key, bench.inputs(*read)), tables)
        return f"accuracy {means[0]['value']:.3f}"
