"""From a caller's tables to the groups that get a verdict, and to each group's evidence."""

from dataclasses import replace
from functools import cached_property
from statistics import fmean

import numpy as np
import polars as pl

from tidycircuits.core.design import (
    OWN_DRAW,
    edge_rows,
    evaluated_under,
    matching,
    measured,
    metric_rows,
    outcome_rows,
)
from tidycircuits.core.frames import Frame, Names, require
from tidycircuits.core.groups import CELL, Group, group_keys, groups
from tidycircuits.core.result import Undefined, attempt
from tidycircuits.core.scale import UNCLEAR_GAIN, faithfulness_in
from tidycircuits.verbs.comparison.scores import OF_SCORES, ScoresByPrompt, ScoreTable
from tidycircuits.verbs.comparison.structure import StructureTests
from tidycircuits.verbs.function.cube import Cube, cube_of
from tidycircuits.verbs.function.results import TEST, first_undefined
from tidycircuits.verbs.structure.jaccard import Gap, gap_of
from tidycircuits.verbs.verdict.answers import (
    answers_of,
    are_folds,
    faithfulness_scores,
    gain_is_unclear,
    identities,
    prompt_scores,
    prompt_sets,
)
from tidycircuits.verbs.verdict.evidence import Condition, Evidence, known_mean
from tidycircuits_schemas.kinds.metrics import Metric
from tidycircuits_schemas.store.circuits import Row


class VerdictTables:
    """The tables under one way of evaluating. One of `edges` and `metrics` is needed.

    `cells` has the `keys`, condition and draw of every circuit in either, and is what is grouped.
    """

    def __init__(
        self,
        edges: Frame | None,
        metrics: Frame | None,
        outcomes: Frame | None = None,
        prompts: Frame | None = None,
        circuits: Frame | None = None,
        prompt_scores: Frame | None = None,
        prompt_edges: Frame | None = None,
        /,
        *,
        by: Names = None,
        ablation: str = "resample",
        granularity: str = "edge",
        split: str = "test",
    ) -> None:
        self.prompts = prompts
        self.circuits = circuits
        self.split = split
        self._prompt_scores = prompt_scores
        self._prompt_edges = prompt_edges
        self._structure_tests: dict[tuple[object, ...], StructureTests] = {}
        self._under = evaluated_under(ablation, granularity)
        self._outcomes = metrics if outcomes is None and _are_outcomes(metrics) else outcomes
        self._measured: dict[str, pl.DataFrame] = {}
        self.edges = None if edges is None else edge_rows(edges, circuits, "discovered")
        self.metrics = None if metrics is None else metric_rows(metrics)

        frames = [] if self.edges is None else [self.edges]
        if self.metrics is not None:
            frames.append(self.metrics.filter(self._under, kind="discovered", test_split=split))
        self.keys = group_keys(by, *frames)
        self.cells = pl.concat(
            [frame.select(*self.keys, *CELL).unique() for frame in frames], how="vertical_relaxed"
        )

    def measured(self, metric: Metric) -> pl.DataFrame:
        """The results in one metric, as `view` gives them."""
        assert self.metrics is not None
        if metric.name not in self._measured:
            needed = self.metrics.filter(pl.col("kind").is_in(["discovered", "full", "empty"]))
            rows = measured(needed, metric.name, self.split).filter(self._under)
            optional = [pl.lit(None).alias(name) for name in ("n", "chance") if name not in rows]
            rows = rows.with_columns(optional).cast({"n": pl.Float64, "chance": pl.Float64})
            self._measured[metric.name] = rows
        return self._measured[metric.name]

    def structure_tests(self, circuit: Row, seed: int) -> StructureTests | None:
        """On the model's scores for each prompt, if it has any: its own method's, or the first."""
        table = self._score_table
        if table is None:
            return None
        of_model = matching(table.rows, {"model": circuit["model"]})
        of_method = matching(of_model, {name: circuit[name] for name in OF_SCORES})
        for key, rows in groups(of_method if len(of_method) else of_model, OF_SCORES):
            known_as = (*key.values(), seed)
            if known_as not in self._structure_tests:
                scores = ScoresByPrompt(table, rows)
                self._structure_tests[known_as] = StructureTests(scores, seed)
            return self._structure_tests[known_as]
        return None

    @cached_property
    def _score_table(self) -> ScoreTable | None:
        if self._prompt_scores is None or self._prompt_edges is None:
            return None
        return ScoreTable(self._prompt_scores, self._prompt_edges)

    @cached_property
    def outcomes(self) -> pl.DataFrame | None:
        if self._outcomes is None:
            return None
        return outcome_rows(self._outcomes).filter(self._under, test_split=self.split)

    @cached_property
    def identities(self) -> pl.DataFrame | None:
        return identities(self.prompts, self.split)


class CircuitGroup:
    """The circuits that get one verdict: a group of the tables' `cells`."""

    def __init__(self, tables: VerdictTables, cells: Group) -> None:
        self._tables = tables
        self._key = cells.key
        self.edges = None if tables.edges is None else matching(tables.edges, cells.key)
        self.conditions = cells.rows["condition"].drop_nulls().unique().sort().to_list()

    def gap(
        self,
        conf_level: float,
        seed: int,
        *,
        as_published: bool = False,
        among: list[str] | None = None,
    ) -> Gap:
        """The structural test, of all conditions or `among` some."""
        edges = self.edges
        if edges is not None and among:
            edges = edges.filter(pl.col("condition").is_in(among))
        if edges is None or edges.is_empty():
            return Gap(Undefined("the circuits' edges are missing").row, caveat=None)
        tests = (
            None if as_published else self._tables.structure_tests(edges.row(0, named=True), seed)
        )
        conditions = edges["condition"].unique().sort().to_list()
        if tests and set(conditions) <= set(tests.scores.conditions):
            size = edges["size"][0] or round(fmean(self.sizes.values())) or 1
            return Gap(attempt(tests.of_any_pair, conditions, size, conf_level), caveat=None)
        row, caveat = gap_of(
            edges,
            circuits=self._tables.circuits,
            prompts=self._tables.prompts,
            conf_level=conf_level,
            seed=seed,
            as_published=as_published,
        )
        return Gap(replace(row, conf_level=conf_level), caveat)

    @cached_property
    def sizes(self) -> dict[str, float]:
        """Each condition's mean number of edges."""
        if self.edges is None:
            return {}
        counts = self.edges.group_by(CELL).agg(pl.col("src").count())
        return dict(counts.group_by("condition").agg(pl.mean("src")).rows())

    def has(self, metric: Metric) -> bool:
        """Whether any of the circuits has a value in this metric."""
        return bool(self._discovered(self._tables.measured(metric))["value"].count())

    def undefined(self, metric: Metric) -> str | None:
        """Why some of the circuits have no value in this metric."""
        return first_undefined(self._discovered(self._tables.measured(metric)))

    def evidence(self, metric: Metric) -> Evidence | None:
        """None if the circuits have not been evaluated."""
        rows = self._tables.measured(metric)
        # One test set of a condition may serve all draws. Otherwise, each draw has its own.
        serves_all = pl.col("test_draw").n_unique().over("test_condition") == 1
        results = self._discovered(rows).filter(OWN_DRAW | serves_all)
        if results.is_empty():
            return None
        if metric.bases and self._in_folds:
            results = self._without_unclear_gains(results)
        cube = cube_of(Group(self._key, results.with_columns(test_draw="draw")), rows)
        anchors = self._anchors(rows).join(results, TEST, "semi")
        outcomes = self._outcomes_behind(results)
        conditions = [
            self._condition(name, metric, cube, results, anchors, outcomes)
            for name in cube.conditions
        ]
        if metric.bases and results["base"].n_unique() == 1:  # so that the verdict names it
            metric = faithfulness_in(results["base"][0])
        return Evidence(metric, cube, conditions, self._in_folds)

    @cached_property
    def _in_folds(self) -> bool:
        return are_folds(self._tables.prompts, [str(name) for name in self.conditions])

    def _without_unclear_gains(self, results: pl.DataFrame) -> pl.DataFrame:
        """Folds share their prompts, and so agree on a gain that is noise. Prompts must show it."""
        if self._tables.outcomes is None:
            return results
        anchors = self._anchors(self._tables.outcomes)
        bases = results.select("test_condition", "base").unique().rows()
        unclear = [
            condition
            for condition, base in bases
            if gain_is_unclear(anchors.filter(test_condition=condition), base)
        ]
        is_unclear = pl.col("test_condition").is_in(unclear)
        return results.with_columns(
            value=pl.when(~is_unclear).then("value"),
            undefined=pl.when(is_unclear).then(UNCLEAR_GAIN).otherwise("undefined"),
        )

    def _outcomes_behind(self, results: pl.DataFrame) -> pl.DataFrame | None:
        """The outcomes of these evaluations, and those of the anchors."""
        outcomes = self._tables.outcomes
        if outcomes is None:
            return None
        of_circuits = self._discovered(require(outcomes, self._key))
        of_results = of_circuits.join(results, [*CELL, *TEST], "semi")
        return pl.concat([of_results, self._anchors(outcomes)])

    def _condition(
        self,
        name: str,
        metric: Metric,
        cube: Cube,
        results: pl.DataFrame,
        anchors: pl.DataFrame,
        outcomes: pl.DataFrame | None,
    ) -> Condition:
        """What the three tables say of one test condition."""
        results = results.filter(test_condition=name)
        anchors = anchors.filter(test_condition=name)
        counts = dict(results.group_by("draw").agg(pl.min("n")).rows())
        answers = None
        if outcomes is not None and len(results):
            scored = _scored(outcomes.filter(test_condition=name), metric, results)
            counts |= dict(scored.group_by("draw").agg(pl.n_unique("prompt")).rows())
            answers = answers_of(scored, self._tables.identities, cube.conditions, cube.draws)
        test_draw_of = dict(results.select("draw", "test_draw").rows())
        test_draws = [test_draw_of.get(draw) for draw in cube.draws]
        return Condition(
            name,
            model=known_mean(anchors.filter(kind="full")["value"].to_numpy()),
            chance=_chance(metric, results, anchors),
            counts=np.array([counts.get(draw) for draw in cube.draws], dtype=float),
            prompt_sets=prompt_sets(self._tables.identities, name, test_draws),
            answers=answers,
            undefined=first_undefined(results),
        )

    def _discovered(self, rows: pl.DataFrame) -> pl.DataFrame:
        return matching(rows, self._key | {"kind": "discovered"})

    def _anchors(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The results of the model and of the empty circuit, under whichever method."""
        of_model = matching(rows, {"model": self._key.get("model")})
        return of_model.filter(pl.col("kind").is_in(["full", "empty"]))


def _are_outcomes(metrics: Frame | None) -> bool:
    columns = [] if metrics is None else require(metrics).columns
    return {"correct", "prompt"} <= set(columns) and "metric" not in columns


def _scored(outcomes: pl.DataFrame, metric: Metric, results: pl.DataFrame) -> pl.DataFrame:
    discovered = outcomes.filter(kind="discovered")
    if metric.bases:
        return faithfulness_scores(discovered, outcomes, results["base"][0])
    return prompt_scores(discovered, metric.name)


def _chance(metric: Metric, results: pl.DataFrame, anchors: pl.DataFrame) -> float:
    """As the results state it, or as the metric declares it, or else the empty circuit's score."""
    if results["chance"].count():
        return known_mean(results["chance"].to_numpy())
    if metric.chance is not None:
        return metric.chance
    return known_mean(anchors.filter(kind="empty")["value"].to_numpy())
