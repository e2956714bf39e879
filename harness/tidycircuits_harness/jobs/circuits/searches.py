"""The jobs of a discovery method: searching for a circuit, scoring edges, and selecting some."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from tidycircuits_harness.discovery.attribution import PromptWatcher, Scores, select
from tidycircuits_harness.discovery.overfitting import PROMPTS_COMPARED, overfitting
from tidycircuits_harness.discovery.search import Checkpoint, Problem, Watcher
from tidycircuits_harness.discovery.stream import PROMPTS_PER_STEP, Pairs
from tidycircuits_harness.engine.objectives import OBJECTIVES, ObjectiveName
from tidycircuits_harness.jobs.circuits.cost import CostModel
from tidycircuits_harness.jobs.circuits.per_prompt import (
    LargestEdges,
    PromptScores,
    blind_sample,
    recorded_entry,
)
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
from tidycircuits_schemas.kinds.circuits import MEANING_OF_RANKING
from tidycircuits_schemas.store.circuits import Row, circuit_row, circuits_table
from tidycircuits_schemas.tables import EDGES, SCORES
from tidycircuits_schemas.tables.comparison import PROMPT_EDGES, PROMPT_SCORES

SearchJob = Literal["discover", "score", "select"]


class HeldOut(NamedTuple):
    """Prompts of a cell that discovery does not see."""

    key: SetKey
    rows: pa.Table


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
    held_out: HeldOut | None = None  # only for a warning, so no input of the job
    recorded: Row | None = None  # for `score`, the edges whose scores are kept for each prompt

    @property
    def method(self) -> Method:
        return METHODS[self.circuit["method"]]

    @property
    def running(self) -> ModelSource:
        return self.source.on(self.train.condition)

    @property
    def entry(self) -> str:
        return scores_entry(self.circuit) if self.job == "score" else edges_entry(self.circuit)

    def selecting(
        self, size: float | None, selection: str, chosen: Choice | None = None
    ) -> "Search":
        """The job that cuts a circuit from this job's scores."""
        columns = {"kind": "discovered", "size": size, "selection": selection}
        return replace(
            self,
            job="select",
            settings=self.settings | columns,
            circuit=circuit_row(self.circuit | columns),
            scored=self.circuit,
            chosen=chosen,
            recorded=None,
        )

    def work(self, chunk: int | None) -> Work:
        inputs = [model_entry(self.running), self.train.entry]
        if self.scored:
            inputs.append(scores_entry(self.scored))
        if self.recorded:
            inputs.append(recorded_entry(self.recorded))
        computes = {"discover": self._discover, "score": self._score, "select": self._select}
        return Work(
            kind=self.job,
            version=self.method.version,
            goals=[Goal(self.entry, self.settings, inputs)],
            compute=computes[self.job],
            cost=partial(self._cost, chunk),
            model=self.running.label,
            label=label(self.circuit),
            stage=f"Finding circuits with {self.method.name}",
            forecast_as="select" if self.job == "select" else self.method.name,
            after=self.chosen.waits_for if self.chosen else (),
            dealt=self.job != "select",
        )

    def _cost(self, chunk: int | None) -> Cost:
        costs = CostModel(self.source, self.rows, chunk)
        if self.job == "select":
            return costs.selection(self.method)
        return costs.search(self.method, self.settings)

    def _discover(self, session: Session) -> Output:
        assert self.method.search
        given = self._input(session, self._objective)
        keep = self.method.search(given)
        output = self._circuit_output(given.problem, keep)
        self._warn(session, self.method.doubt(given, keep) if self.method.doubt else None)
        return _without_checkpoint(output, session)

    def _score(self, session: Session) -> Output:
        graph = self.source.graph
        meaning = f"estimated {OBJECTIVES[self._objective].effect} from keeping the edge"
        if self.method.learns:
            meaning = MEANING_OF_RANKING
            session.drop_kept()
        by_prompt = PromptScores(session.store, graph, self.recorded) if self.recorded else None
        scores = self.edge_scores(session, by_prompt.add if by_prompt else None)
        constants = self.circuit | {"meaning": meaning}
        full = graph.full()
        tables = {
            "circuits": circuits_table([self.circuit]),
            "scores": edge_rows(SCORES, graph, constants, full, score=pa.array(scores[full])),
        }
        if by_prompt:
            tables[PROMPT_SCORES.name] = by_prompt.table(self.circuit, self.rows)
        return _without_checkpoint(Output(tables, f"{graph.n_edges()} edges scored"), session)

    def edge_scores(self, session: Session, on_prompts: PromptWatcher | None) -> Scores:
        assert self.method.score
        # If all prompts are prepared, it is for KL, so that the selections can share that.
        scores = self.method.score(self._input(session, "kl")._replace(on_prompts=on_prompts))
        require_finite(torch.tensor([scores.sum()]), self.source.label, self.train, None)
        return scores

    def _select(self, session: Session) -> Output:
        assert self.scored
        graph = self.source.graph
        scores = read_scores(session.store, graph, self.scored)
        keep = select(graph, scores, self.circuit["size"], self.circuit["selection"])
        if not self.method.learns:
            return self._circuit_output(self._problem(session, "kl"), keep)
        seen, unseen = self._samples(session)
        self._warn(session, overfitting(seen, unseen, keep) if unseen else None)
        return self._circuit_output(seen, keep)

    @property
    def _objective(self) -> ObjectiveName:
        objective: ObjectiveName = self.settings.get("objective", self.method.usual_objective)
        return objective

    def _problem(self, session: Session, objective: ObjectiveName) -> Problem:
        """Thresholds, seeds and methods on the same prompts share one preparation."""
        prepare = partial(self._prepared, session, self.train, self.rows, objective)
        return session.kept((self.source.label, self.train, len(self.rows), objective), prepare)

    def _samples(self, session: Session) -> tuple[Problem, Problem | None]:
        """The first prompts that a ranking was learned from, and some held-out ones."""
        seen = self.rows[: min(PROMPTS_COMPARED, self.settings["steps"] * PROMPTS_PER_STEP)]
        objective = self._objective

        def prepare() -> tuple[Problem, Problem | None]:
            unseen = None
            if self.held_out:
                key, rows = self.held_out
                if OBJECTIVES[objective].difference:
                    rows = rows.filter(rows["wrong"].is_valid())
                if len(rows):
                    unseen = self._prepared(session, key, rows[:PROMPTS_COMPARED], objective)
            return self._prepared(session, self.train, seen, objective), unseen

        return session.kept((self.source.label, self.train, len(seen), objective, "both"), prepare)

    def _prepared(
        self, session: Session, key: SetKey, rows: pa.Table, objective: ObjectiveName
    ) -> Problem:
        model = session.model(self.running)
        prepared = list(batches(model, rows, session.chunk))
        both_passes = torch.cat([batch.model_final + batch.empty_final for batch in prepared])
        require_finite(both_passes.sum(1), self.source.label, key, rows)
        difference = OBJECTIVES[objective].difference
        if difference is None:
            return Problem(model, prepared)
        return Problem(model, prepared, difference(model, *targets(rows)))

    def _input(self, session: Session, prepared_for: ObjectiveName) -> MethodInput:
        saved = session.checkpoint_file()
        return MethodInput(
            model=session.model(self.running),
            pairs=Pairs(*twins(self.rows), *targets(self.rows)),
            prepare=partial(self._problem, session, prepared_for),
            chunk=session.chunk,
            settings=self.settings,
            watcher=Watcher(session.progress, partial(_save, saved)),
            start=_restore(saved),
        )

    def _warn(self, session: Session, doubt: str | None) -> None:
        if doubt:
            session.say(f"Warning: the circuit ({label(self.circuit)}) {doubt}")

    def _circuit_output(self, problem: Problem, keep: Mask) -> Output:
        kl = problem.kl(keep)
        require_finite(torch.tensor([kl]), self.source.label, self.train, None)
        provenance: dict[str, Any] = {"train_kl": kl}
        if self.chosen:
            provenance[f"{self.chosen.column}_rule"] = self.chosen.rule
        tables = {
            "circuits": circuits_table([self.circuit | {"n_edges": int(keep.sum())}]),
            "edges": edge_rows(EDGES, self.source.graph, self.circuit, keep),
        }
        return Output(tables, f"{keep.sum()} edges, KL {kl:.3f}", provenance)


def recording_work(scorings: Sequence[Search], chunk: int | None) -> Work:
    """Choose the edges whose scores these jobs keep for each prompt: all, unless they are many."""
    first = scorings[0]
    assert first.recorded
    recorded = first.recorded
    graph = first.source.graph
    n_edges = first.settings["per_prompt_edges"]
    must_cut = graph.n_edges() > n_edges
    sample = blind_sample([scoring.rows for scoring in scorings])
    pilot = replace(first, train=SetKey("of a pooled sample", 0, "train"), rows=sample)

    def choose(session: Session) -> Output:
        largest = LargestEdges(graph)
        if must_cut:
            for member in first.source.members:
                replace(pilot, source=member).edge_scores(session, largest.add)
        edges = largest.table(recorded, n_edges)
        tables = {"circuits": circuits_table([recorded]), PROMPT_EDGES.name: edges}
        return Output(tables, f"{len(edges)} of {graph.n_edges()} edges")

    settings = first.settings | recorded | {"prompts": None}
    inputs = [*map(model_entry, first.source.members), *(one.train.entry for one in scorings)]
    return Work(
        kind="record",
        version=first.method.version,
        goals=[Goal(recorded_entry(recorded), settings, inputs)],
        compute=choose,
        cost=pilot.work(chunk).cost if must_cut else no_cost,
        model=first.source.label,
        label=label(recorded),
        stage="Choosing the edges to record" if must_cut else None,
        dealt=True,
    )


def _without_checkpoint(output: Output, session: Session) -> Output:
    return replace(output, tidy_up=partial(session.checkpoint_file().unlink, missing_ok=True))


def _save(path: Path, checkpoint: Checkpoint) -> None:
    unfinished = path.with_suffix(".partial.npz")
    np.savez_compressed(unfinished, keep=checkpoint.state, step=checkpoint.step)
    unfinished.replace(path)


def _restore(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    with np.load(path) as saved:
        return Checkpoint(saved["keep"], int(saved["step"]))
