"""Finding circuits, and scoring edges."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tidycircuits_harness.discovery.acdc import acdc
from tidycircuits_harness.discovery.attribution import attribute, select
from tidycircuits_harness.discovery.fast import acdc_fast
from tidycircuits_harness.discovery.search import Checkpoint, Problem, Watcher, edge_order
from tidycircuits_harness.engine.objectives import OBJECTIVES, ObjectiveName
from tidycircuits_harness.jobs.circuits.auto_circuit import AutoCircuit
from tidycircuits_harness.jobs.circuits.cost import Sizes
from tidycircuits_harness.jobs.circuits.rows import (
    batches,
    edge_rows,
    edges_unit,
    label,
    read_scores,
    require_finite,
    targets,
    twins,
)
from tidycircuits_harness.jobs.circuits.sweep import SweptThreshold
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.graph import Mask
from tidycircuits_schemas.store.circuits import Row, circuits_table
from tidycircuits_schemas.store.jobs import Recipe, unit_name
from tidycircuits_schemas.tables import EDGES, SCORES

_ROUNDING = 1e-4  # of a loss


@dataclass(frozen=True)
class Search:
    """A job that finds one circuit (`discover` or `select`) or scores all edges (`score`)."""

    job: str
    settings: dict[str, Any]
    circuit: Row
    source: ModelSource
    train: SetKey
    rows: pa.Table
    needs: tuple[str, ...] = ()  # for `select`, the scores
    chosen: SweptThreshold | None = None  # how a sweep gives the threshold
    controlled: bool = True  # whether [controls] applies to it

    @property
    def unit(self) -> str:
        if self.job == "score":
            return unit_name("scores", self.circuit["circuit_id"])
        return edges_unit(self.circuit)

    def work(self, chunk: int | None) -> Work:
        kind = "select" if self.job == "select" else self.circuit["method"]
        return Work(
            kind,
            self.source.label,
            label(self.circuit),
            (self.unit,),
            self._run,
            lambda: Sizes(self.source, self.rows, chunk).search(kind, self.settings),
            (*self.needs, *(self.chosen.needs if self.chosen else ())),
            Recipe(self.job, self.settings),
            dealt=self.job != "select",
        )

    def _run(self, bench: Bench) -> str:
        name, graph = self.source.label, self.source.graph
        problem = self._problem(bench)
        read = [unit_name("models", name), self.train.unit, *self.needs]
        recipe = Recipe(self.job, self.settings, bench.inputs(*read))
        if self.job == "score":
            tables = {"circuits": circuits_table([self.circuit])}
            bench.commit(recipe, tables | {"scores": self._score(bench, problem)})
            return f"{graph.n_edges()} edges scored"

        saved = bench.store.work_file(f"{recipe.id}.npz")
        keep = self._find(bench, problem, saved)
        kl, size = problem.kl(keep), int(keep.sum())
        require_finite(torch.tensor([kl]), name, self.train, None)
        tables = {
            "circuits": circuits_table([self.circuit | {"n_edges": size}]),
            "edges": edge_rows(EDGES, graph, self.circuit, keep),
        }
        notes = {"threshold_rule": self.chosen.rule} if self.chosen else {}
        bench.commit(recipe, tables, train_kl=kl, **notes)
        saved.unlink(missing_ok=True)
        if self.circuit["method"] == "acdc-fast":
            self._warn_if_astray(bench, problem.loss(keep), graph.n_edges() - size)
        return f"{size} edges, KL {kl:.3f}"

    def _warn_if_astray(self, bench: Bench, loss: float, n_dropped: int) -> None:
        """Under ACDC's rule, each dropped edge adds less than a threshold to the loss."""
        most = self.circuit["threshold"] * n_dropped
        if loss > most + _ROUNDING:
            bench.say(
                f"Warning: the circuit ({label(self.circuit)}) has a loss of {loss:.3g}, and "
                f"ACDC's rule allows at most {most:.3g}. The approximation has failed, as it can "
                "on a model that is almost certain of its answers; use acdc"
            )

    def _problem(self, bench: Bench) -> Problem:
        """Thresholds, seeds and methods on the same prompts share one preparation."""
        model = bench.model(self.source)

        def prepare() -> Problem:
            prepared = list(batches(model, self.rows, bench.chunk))
            for run in ("clean", "corrupt"):
                finals = torch.cat([getattr(batch, run).inputs[-1][0, -1] for batch in prepared])
                require_finite(finals.sum(1), self.source.label, self.train, self.rows)
            return Problem(model, prepared, make(model, *targets(self.rows)) if make else None)

        objective: ObjectiveName = "kl"  # scoring and selecting need a problem only for its KL
        if self.job == "discover":
            objective = self.settings.get("objective", objective)
        make = OBJECTIVES[objective].difference
        return bench.kept((self.train, len(self.rows), objective), prepare)

    def _find(self, bench: Bench, problem: Problem, saved: Path) -> Mask:
        graph = self.source.graph
        if self.job == "select":
            scores = read_scores(bench.store, graph, self.needs[0])
            return select(graph, scores, self.circuit["size"], self.circuit["selection"])
        method, threshold, seed = (self.circuit[name] for name in ("method", "threshold", "seed"))
        start, watcher = _restore(saved), Watcher(bench.progress, lambda at: _save(saved, at))
        if method == "acdc-fast":
            return acdc_fast(problem, threshold=threshold, seed=seed, start=start, watcher=watcher)
        order = edge_order(graph, seed)
        if method == "acdc":
            return acdc(problem, threshold=threshold, order=order, start=start, watcher=watcher)
        answers, wrong = ([tokens[0] for tokens in side] for side in targets(self.rows))
        peer = AutoCircuit(problem.model, *twins(self.rows), answers, wrong)
        return peer.acdc(threshold, order)

    def _score(self, bench: Bench, problem: Problem) -> pa.Table:
        settings, graph = self.settings, self.source.graph
        scores = attribute(
            problem.model,
            problem.batches,
            *targets(self.rows),
            watcher=Watcher(bench.progress),
            **{k: settings[k] for k in ("objective", "integrate", "steps") if k in settings},
        )
        require_finite(torch.tensor([scores.sum()]), self.source.label, self.train, None)
        effect = OBJECTIVES[settings.get("objective", "logit_diff")].effect
        meaning = f"estimated {effect} from keeping the edge"
        full, circuit = graph.full(), self.circuit | {"meaning": meaning}
        return edge_rows(SCORES, graph, circuit, full, score=pa.array(scores[full]))


def _save(path: Path, checkpoint: Checkpoint) -> None:
    partial = path.with_suffix(".partial.npz")
    np.savez_compressed(partial, keep=checkpoint.keep, step=checkpoint.step)
    partial.replace(path)


def _restore(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    with np.load(path) as saved:
        return Checkpoint(saved["keep"], int(saved["step"]))
