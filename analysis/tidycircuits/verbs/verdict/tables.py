"""From a caller's tables to the groups that get a verdict, and to each group's evidence."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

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
from tidycircuits.core.frames import Frame, Names, Row, key_types, require
from tidycircuits.core.groups import CELL, group_keys, groups
from tidycircuits.core.scale import faithfulness_in
from tidycircuits.verbs.function.cube import cube_of
from tidycircuits.verbs.function.results import TEST
from tidycircuits.verbs.structure.jaccard import gap_row
from tidycircuits.verbs.verdict.evidence import Condition, Evidence
from tidycircuits.verbs.verdict.prompts import (
    answers_of,
    faithfulness_scores,
    identities,
    prompt_scores,
    prompt_sets,
)
from tidycircuits_schemas.kinds.metrics import Metric


class Tables:
    """The tables under one way of evaluating. One of `edges` and `metrics` is needed."""

    def __init__(
        self,
        edges: Frame | None,
        metrics: Frame | None,
        outcomes: Frame | None = None,
        prompts: Frame | None = None,
        circuits: Frame | None = None,
        *,
        by: Names = None,
        ablation: str = "resample",
        granularity: str = "edge",
        split: str = "test",
    ) -> None:
        self.prompts, self.circuits, self.split = prompts, circuits, split
        self._under = evaluated_under(ablation, granularity)
        self._outcomes = metrics if outcomes is None and _are_outcomes(metrics) else outcomes
        self._measured: dict[str, pl.DataFrame] = {}
        self.edges = None if edges is None else edge_rows(edges, circuits, "discovered")
        self.metrics = None if metrics is None else metric_rows(metrics)

        frames = [] if self.edges is None else [self.edges]
        if self.metrics is not None:
            frames.append(self.metrics.filter(self._under, kind="discovered", test_split=split))
        self.keys = group_keys(by, *frames)
        self._cells = pl.concat(
            [frame.select(*self.keys, *CELL).unique() for frame in frames], how="vertical_relaxed"
        )

    @property
    def key_types(self) -> dict[str, Any]:
        return key_types(self._cells, self.keys)

    def groups(self) -> Iterator["Group"]:
        for key, cells in groups(self._cells, self.keys):
            yield Group(self, key, cells)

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

    @cached_property
    def outcomes(self) -> pl.DataFrame | None:
        if self._outcomes is None:
            return None
        return outcome_rows(self._outcomes).filter(self._under, test_split=self.split)

    @cached_property
    def identities(self) -> pl.DataFrame | None:
        return identities(self.prompts, self.split)


class Group:
    """The circuits that get one verdict."""

    def __init__(self, tables: Tables, key: Row, cells: pl.DataFrame) -> None:
        self.key, self._tables = key, tables
        self.edges = None if tables.edges is None else matching(tables.edges, key)
        self.conditions = cells["condition"].drop_nulls().unique().sort().to_list()

    def gap(
        self, conf_level: float, seed: int, as_published: bool, among: list[str] | None = None
    ) -> Row:
        """The structural test, of all conditions or `among` some."""
        edges = self.edges
        if edges is not None and among:
            edges = edges.filter(pl.col("condition").is_in(among))
        if edges is None or edges.is_empty():
            return {"reason": "the circuits' edges are missing"}
        row = gap_row(
            edges,
            circuits=self._tables.circuits,
            prompts=self._tables.prompts,
            conf_level=conf_level,
            seed=seed,
            as_published=as_published,
        )
        return row | {"conf_level": conf_level}

    @cached_property
    def sizes(self) -> dict[str, float]:
        """Each condition's mean number of edges."""
        if self.edges is None:
            return {}
        counts = self.edges.group_by(CELL).agg(pl.col("src").count())
        return dict(counts.group_by("condition").agg(pl.mean("src")).rows())

    def has(self, metric: Metric) -> bool:
        """Whether any of the circuits has a value in this metric."""
        return bool(self._found(self._tables.measured(metric))["value"].count())

    def undefined(self, metric: Metric) -> str | None:
        """Why some of the circuits have no value in this metric."""
        return _first(self._found(self._tables.measured(metric))["undefined"])

    def evidence(self, metric: Metric) -> Evidence | None:
        """None if the circuits have not been evaluated."""
        rows = self._tables.measured(metric)
        if (found := self._found(rows)).is_empty():
            return None
        # One test set of a condition may serve all draws. Otherwise, each draw has its own.
        serves_all = pl.col("test_draw").n_unique().over("test_condition") == 1
        found = found.filter(OWN_DRAW | serves_all)
        if found.is_empty():
            return None
        cube = cube_of(found.with_columns(test_draw="draw"), rows, self.key)
        anchors = self._of_model(rows).join(found, TEST, "semi")
        outcomes = self._tables.outcomes
        if outcomes is not None:
            own = self._found(require(outcomes, self.key)).join(found, [*CELL, *TEST], "semi")
            outcomes = pl.concat([own, self._of_model(outcomes)])

        def condition(name: str) -> Condition:
            results, fixed = (frame.filter(test_condition=name) for frame in (found, anchors))
            counts = dict(results.group_by("draw").agg(pl.min("n")).rows())
            used = dict(results.select("draw", "test_draw").rows())
            test_draws = [used.get(draw) for draw in cube.draws]
            answers = None
            if outcomes is not None and len(results):
                scored = _scored(outcomes.filter(test_condition=name), metric, results)
                counts |= dict(scored.group_by("draw").agg(pl.n_unique("prompt")).rows())
                answers = answers_of(scored, self._tables.identities, cube.conditions, cube.draws)
            return Condition(
                name,
                model=_mean(fixed.filter(kind="full")["value"]),
                chance=_chance(metric, results, fixed),
                counts=np.array([counts.get(draw) for draw in cube.draws], dtype=float),
                prompt_sets=prompt_sets(self._tables.identities, name, test_draws),
                answers=answers,
                undefined=_first(results["undefined"]),
            )

        if metric.bases and found["base"].n_unique() == 1:  # so that the verdict names it
            metric = faithfulness_in(found["base"][0])
        return Evidence(metric, cube, [condition(name) for name in cube.conditions])

    def _found(self, rows: pl.DataFrame) -> pl.DataFrame:
        return matching(rows, self.key | {"kind": "discovered"})

    def _of_model(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The results of the model and of the empty circuit, under whichever method."""
        of_model = matching(rows, {"model": self.key.get("model")})
        return of_model.filter(pl.col("kind").is_in(["full", "empty"]))


def _are_outcomes(metrics: Frame | None) -> bool:
    columns = [] if metrics is None else require(metrics).columns
    return {"correct", "prompt"} <= set(columns) and "metric" not in columns


def _scored(outcomes: pl.DataFrame, metric: Metric, results: pl.DataFrame) -> pl.DataFrame:
    found = outcomes.filter(kind="discovered")
    if metric.bases:
        return faithfulness_scores(found, outcomes, results["base"][0])
    return prompt_scores(found, metric.name)


def _chance(metric: Metric, results: pl.DataFrame, anchors: pl.DataFrame) -> float:
    """As the results state it, or as the metric declares it, or else the empty circuit's score."""
    if results["chance"].count():
        return _mean(results["chance"])
    if metric.chance is not None:
        return metric.chance
    return _mean(anchors.filter(kind="empty")["value"])


def _first(reasons: pl.Series) -> str | None:
    """In the order of the alphabet, so that the order of the rows does not matter."""
    return min(reasons.drop_nulls().unique(), default=None)


def _mean(values: pl.Series) -> float:
    return float(values.drop_nulls().to_numpy().mean()) if values.count() else np.nan
