"""Running one model's jobs, and committing each as it finishes."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from tidycircuits_harness.auto_circuit import AutoCircuit
from tidycircuits_harness.discovery.acdc import acdc
from tidycircuits_harness.discovery.attribution import attribute, select
from tidycircuits_harness.discovery.fast import acdc_fast
from tidycircuits_harness.discovery.search import Checkpoint, Problem, Watcher, edge_order
from tidycircuits_harness.engine.batch import Batch, prepare_chunks
from tidycircuits_harness.engine.outcomes import measure_outcomes
from tidycircuits_harness.models import ModelSource, load_model
from tidycircuits_harness.plan import Plan, Search, evaluation_key
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.checks import describe
from tidycircuits_schemas.circuits import Row, circuits_table
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Mask
from tidycircuits_schemas.jobs import Recipe, unit_name
from tidycircuits_schemas.tables import EDGES, METRIC_SOURCES, METRICS, OUTCOMES, SCORES, Table

_MEANING = "estimated rise in mean logit difference from keeping the edge"


class Worker:
    """A loaded model. Its methods return a few words on what they found."""

    def __init__(
        self, plan: Plan, source: ModelSource, device: torch.device, chunk: int | None
    ) -> None:
        self._plan, self._store, self._chunk, self.label = plan, plan.store, chunk, source.label
        self._model, gap = load_model(source, device)
        self._graph = source.graph
        self._problem: tuple[tuple[SetKey, int], Problem] | None = None
        self._provenance = {
            "revision": source.revision,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "threads": torch.get_num_threads(),
            "python": platform.python_version(),
            **{name: version(name) for name in ("torch", "transformer-lens", "transformers")},
            "weights": "float32, LayerNorm folded, writes centred, value biases folded",
            "gap_from_plain_model": gap,
        }

    def search(self, job: Search, on_progress: Callable[[float], None]) -> str:
        started, recipe = time.perf_counter(), job.recipe
        rows = self._plan.prompts.sets[job.train][: recipe.settings["prompts"]]
        if recipe.kind == "score":
            self._commit(recipe, job.circuit, self._score(job, rows, on_progress), started)
            return f"{self._graph.n_edges()} edges scored"

        problem = self._prepared(job.train, rows)
        saved = self._store.work_file(f"{recipe.id}.npz")
        if job.scored:
            unit = unit_name("scores", job.scored["circuit_id"])
            recipe = replace(recipe, inputs=recipe.inputs | self._stored(unit))
            keep = self._select(unit, job.circuit)
        else:
            watcher = Watcher(on_progress, lambda checkpoint: _save(saved, checkpoint))
            keep = self._discover(job.circuit, problem, rows, _restore(saved), watcher)
        kl, size = problem.kl(keep), int(keep.sum())
        self._require_finite(torch.tensor([kl]), job.train, None)
        tables = {"edges": self._edge_rows(EDGES, job.circuit, keep)}
        self._commit(recipe, job.circuit | {"n_edges": size}, tables, started, train_kl=kl)
        saved.unlink(missing_ok=True)
        return f"{size} edges, KL {kl:.3f}"

    def evaluate(
        self, test: SetKey, circuits: Sequence[Row], on_progress: Callable[[float], None]
    ) -> str:
        started, rows, self._problem = time.perf_counter(), self._plan.prompts.sets[test], None
        units = [
            None if c["kind"] == "full" else unit_name("edges", c["circuit_id"]) for c in circuits
        ]
        masks = [None if c["kind"] == "full" else self._plan.mask(c) for c in circuits]
        results = measure_outcomes(self._model, self._batches(rows), masks, *_targets(rows))
        share = (time.perf_counter() - started) / len(circuits)
        for circuit, unit, result in zip(circuits, units, results, strict=True):
            self._require_finite(result["kl"], test, rows)
            key = evaluation_key(circuit, test)
            columns = {name: pa.array(values.numpy()) for name, values in result.items()}
            columns["logit_diff"] = pc.if_else(rows["wrong"].is_null(), None, columns["logit_diff"])
            outcomes = _table(OUTCOMES, key, prompt=rows["prompt"], **columns)
            means = [
                key | {"metric": metric, "value": pc.mean(outcomes[column]).as_py(), "n": n}
                for metric, column in METRIC_SOURCES.items()
                if (n := pc.count(outcomes[column]).as_py())
            ]
            inputs = self._plan.inputs(self.label, test) | (self._stored(unit) if unit else {})
            tables = {"outcomes": outcomes, "metrics": pa.Table.from_pylist(means, METRICS.schema)}
            self._commit(
                Recipe("evaluate", key, inputs), circuit, tables, time.perf_counter() - share
            )
        on_progress(1)
        return f"{len(circuits)} evaluated on {len(rows)} prompts"

    def _discover(
        self,
        circuit: Row,
        problem: Problem,
        rows: pa.Table,
        start: Checkpoint | None,
        watcher: Watcher,
    ) -> Mask:
        threshold, seed = circuit["threshold"], circuit["seed"]
        if circuit["method"] == "acdc-fast":
            return acdc_fast(problem, threshold=threshold, seed=seed, start=start, watcher=watcher)
        order = edge_order(self._graph, seed)
        if circuit["method"] == "acdc":
            return acdc(problem, threshold=threshold, order=order, start=start, watcher=watcher)
        return AutoCircuit(self._model, *_twins(rows), *_targets(rows)).acdc(threshold, order)

    def _score(
        self, job: Search, rows: pa.Table, on_progress: Callable[[float], None]
    ) -> dict[str, pa.Table]:
        settings = job.recipe.settings
        scores = attribute(
            self._model,
            self._prepared(job.train, rows).batches,
            *_targets(rows),
            watcher=Watcher(on_progress),
            **{name: settings[name] for name in ("integrate", "steps") if name in settings},
        )
        self._require_finite(torch.tensor([scores.sum()]), job.train, None)
        full, circuit = self._graph.full(), job.circuit | {"meaning": _MEANING}
        return {"scores": self._edge_rows(SCORES, circuit, full, score=pa.array(scores[full]))}

    def _select(self, unit: str, circuit: Row) -> Mask:
        rows, index = self._store.read_unit(unit), self._graph.index
        dst, src = ([index[name] for name in rows[end].to_pylist()] for end in ("dst", "src"))
        scores = np.zeros(self._graph.full().shape)
        scores[dst, src] = rows["score"].to_numpy()
        return select(self._graph, scores, circuit["size"], circuit["selection"])

    def _prepared(self, train: SetKey, rows: pa.Table) -> Problem:
        """Thresholds, seeds and methods on the same prompts share one preparation."""
        if self._problem is None or self._problem[0] != (train, len(rows)):
            self._problem = None  # frees the old one first
            batches = list(self._batches(rows))
            for run in ("clean", "corrupt"):
                finals = torch.cat([getattr(batch, run).inputs[-1][0, -1] for batch in batches])
                self._require_finite(finals.sum(1), train, rows)
            self._problem = (train, len(rows)), Problem(self._model, batches)
        return self._problem[1]

    def _batches(self, rows: pa.Table) -> Iterator[Batch]:
        return prepare_chunks(self._model, *_twins(rows), self._chunk)

    def _stored(self, unit: str) -> dict[str, str]:
        return {unit: str(self._store.digest_of(unit))}

    def _edge_rows(self, table: Table, circuit: Row, keep: Mask, **columns: pa.Array) -> pa.Table:
        dst, src = (pa.array(self._graph.nodes).take(end) for end in np.nonzero(keep))
        return _table(table, circuit | {"port": "joint"}, src=src, dst=dst, **columns)

    def _require_finite(self, values: torch.Tensor, key: SetKey, rows: pa.Table | None) -> None:
        """`values` has one entry per row, or with no `rows` speaks for the whole set."""
        if len(bad := (~values.isfinite()).nonzero()):
            prompt = None if rows is None else rows["prompt"][int(bad[0])].as_py()
            where = describe(key._asdict() | {"prompt": prompt})
            raise InputError(f"{self.label} computes NaN or infinity for {where}")

    def _commit(
        self,
        recipe: Recipe,
        circuit: Row,
        tables: dict[str, pa.Table],
        started: float,
        **notes: Any,
    ) -> None:
        seconds = round(time.perf_counter() - started, 2)
        provenance = self._provenance | notes | {"seconds": seconds}
        self._store.commit(recipe, {"circuits": circuits_table([circuit]), **tables}, provenance)


def _twins(rows: pa.Table) -> tuple[list[list[int]], list[list[int]]]:
    return rows["clean"].to_pylist(), rows["corrupt"].to_pylist()


def _targets(rows: pa.Table) -> tuple[list[int], list[int]]:
    return rows["answer"].to_pylist(), rows["wrong"].fill_null(0).to_pylist()


def _table(table: Table, constants: Row, **columns: pa.Array) -> pa.Table:
    n = len(next(iter(columns.values())))
    filled = [columns[c] if c in columns else pa.repeat(constants[c], n) for c in table.names]
    return pa.table(filled, table.names).cast(table.schema)


def _save(path: Path, checkpoint: Checkpoint) -> None:
    partial = path.with_suffix(".partial.npz")
    np.savez_compressed(partial, keep=checkpoint.keep, step=checkpoint.step)
    partial.replace(path)


def _restore(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    with np.load(path) as saved:
        return Checkpoint(saved["keep"], int(saved["step"]))
