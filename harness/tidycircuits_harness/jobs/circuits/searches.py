"""The jobs of a discovery method: searching for a circuit, scoring edges, and selecting some."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch

from tidycircuits_harness.discovery.attribution import select
from tidycircuits_harness.discovery.search import Checkpoint, Problem, Watcher
from tidycircuits_harness.engine.objectives import OBJECTIVES, ObjectiveName
from tidycircuits_harness.jobs.circuits.cost import CostModel
from tidycircuits_harness.jobs.circuits.rows import (
    batches,
    edge_rows,
    edges_entry,
    label,
    model_entry,
    read_scores,
    require_finite,
    scores_entry,
    targets,
    twins,
)
from tidycircuits_harness.jobs.circuits.sweep import Choice
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Cost, Goal, Output, Work, no_cost
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.methods import METHODS, Method, MethodInput
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.graph import Mask
from tidycircuits_schemas.store.circuits import Row, circuit_row, circuits_table
from tidycircuits_schemas.tables import EDGES, SCORES

SearchJob = Literal["discover", "score", "select"]


@dataclass(frozen=True)
class Search:
    """A job that finds one circuit (`discover` or `select`) or scores all edges (`score`)."""

    job: SearchJob
    settings: dict[str, Any]
    circuit: Row
    source: ModelSource
    train: SetKey
    rows: pa.Table
    scored: Row | None = None  # for `select`, the row of `circuits` that names its scores
    chosen: Choice | None = None  # how a sweep gives the threshold or the size
    controlled: bool = True  # whether [controls] applies to it

    @property
    def method(self) -> Method:
        return METHODS[self.circuit["method"]]

    @property
    def entry(self) -> str:
        return scores_entry(self.circuit) if self.job == "score" else edges_entry(self.circuit)

    def selecting(
        self, kind: str, size: float | None, selection: str, chosen: Choice | None = None
    ) -> "Search":
        """The job that cuts a circuit from this job's scores."""
        columns = {"kind": kind, "size": size, "selection": selection}
        return replace(
            self,
            job="select",
            settings=self.settings | columns,
            circuit=circuit_row(self.circuit | columns),
            scored=self.circuit,
            chosen=chosen,
        )

    def work(self, chunk: int | None) -> Work:
        inputs = [model_entry(self.source), self.train.entry]
        if self.scored:
            inputs.append(scores_entry(self.scored))
        computes = {"discover": self._discover, "score": self._score, "select": self._select}
        return Work(
            kind=self.job,
            version=self.method.version,
            goals=[Goal(self.entry, self.settings, inputs)],
            compute=computes[self.job],
            cost=no_cost if self._only_cuts else partial(self._cost, chunk),
            model=self.source.label,
            label=label(self.circuit),
            forecast_as="select" if self.job == "select" else self.method.name,
            after=self.chosen.waits_for if self.chosen else (),
            dealt=self.job != "select",
        )

    @property
    def _only_cuts(self) -> bool:
        """A sweep tries many sizes and judges them on validation prompts, so needs no train KL."""
        return self.job == "select" and self.circuit["kind"] == "sweep"

    def _cost(self, chunk: int | None) -> Cost:
        costs = CostModel(self.source, self.rows, chunk)
        if self.job == "select":
            return costs.selection()
        return costs.search(self.method, self.settings)

    def _discover(self, session: Session) -> Output:
        assert self.method.search
        problem = self._problem(session, self._objective)
        saved = session.checkpoint_file()
        watcher = Watcher(session.progress, lambda checkpoint: _save(saved, checkpoint))
        given = self._input(problem, watcher, _restore(saved))
        keep = self.method.search(given)
        output = self._circuit_output(problem, keep)
        doubt = self.method.doubt(given, keep) if self.method.doubt else None
        if doubt:
            session.say(f"Warning: the circuit ({label(self.circuit)}) {doubt}")
        return replace(output, tidy_up=partial(saved.unlink, missing_ok=True))

    def _score(self, session: Session) -> Output:
        assert self.method.score
        graph = self.source.graph
        problem = self._problem(session, "kl")  # that of the selections, which follow
        scores = self.method.score(self._input(problem, Watcher(session.progress), None))
        require_finite(torch.tensor([scores.sum()]), self.source.label, self.train, None)
        meaning = f"estimated {OBJECTIVES[self._objective].effect} from keeping the edge"
        constants = self.circuit | {"meaning": meaning}
        full = graph.full()
        tables = {
            "circuits": circuits_table([self.circuit]),
            "scores": edge_rows(SCORES, graph, constants, full, score=pa.array(scores[full])),
        }
        return Output(tables, f"{graph.n_edges()} edges scored")

    def _select(self, session: Session) -> Output:
        assert self.scored
        graph = self.source.graph
        scores = read_scores(session.store, graph, self.scored)
        keep = select(graph, scores, self.circuit["size"], self.circuit["selection"])
        if self._only_cuts:
            return Output(self._circuit_tables(keep), f"{keep.sum()} edges")
        return self._circuit_output(self._problem(session, "kl"), keep)

    @property
    def _objective(self) -> ObjectiveName:
        objective: ObjectiveName = self.settings.get("objective", self.method.usual_objective)
        return objective

    def _problem(self, session: Session, objective: ObjectiveName) -> Problem:
        """Thresholds, seeds and methods on the same prompts share one preparation."""
        model = session.model(self.source)
        difference = OBJECTIVES[objective].difference

        def prepare() -> Problem:
            prepared = list(batches(model, self.rows, session.chunk))
            for twin in ("clean", "corrupt"):
                finals = torch.cat([getattr(batch, twin).inputs[-1][0, -1] for batch in prepared])
                require_finite(finals.sum(1), self.source.label, self.train, self.rows)
            if difference is None:
                return Problem(model, prepared)
            return Problem(model, prepared, difference(model, *targets(self.rows)))

        return session.kept((self.train, len(self.rows), objective), prepare)

    def _input(self, problem: Problem, watcher: Watcher, start: Checkpoint | None) -> MethodInput:
        clean, corrupt = twins(self.rows)
        answers, wrong = targets(self.rows)
        return MethodInput(problem, clean, corrupt, answers, wrong, self.settings, watcher, start)

    def _circuit_output(self, problem: Problem, keep: Mask) -> Output:
        kl = problem.kl(keep)
        require_finite(torch.tensor([kl]), self.source.label, self.train, None)
        provenance: dict[str, Any] = {"train_kl": kl}
        if self.chosen:
            provenance[f"{self.chosen.column}_rule"] = self.chosen.rule
        return Output(self._circuit_tables(keep), f"{keep.sum()} edges, KL {kl:.3f}", provenance)

    def _circuit_tables(self, keep: Mask) -> dict[str, pa.Table]:
        return {
            "circuits": circuits_table([self.circuit | {"n_edges": int(keep.sum())}]),
            "edges": edge_rows(EDGES, self.source.graph, self.circuit, keep),
        }


def _save(path: Path, checkpoint: Checkpoint) -> None:
    unfinished = path.with_suffix(".partial.npz")
    np.savez_compressed(unfinished, keep=checkpoint.keep, step=checkpoint.step)
    unfinished.replace(path)


def _restore(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    with np.load(path) as saved:
        return Checkpoint(saved["keep"], int(saved["step"]))
