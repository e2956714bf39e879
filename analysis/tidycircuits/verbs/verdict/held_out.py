"""How well each condition's circuits do, with intervals that hold when draws share test prompts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import Group
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.core.scale import metric_named
from tidycircuits.stats.intervals import Interval
from tidycircuits.verbs.verdict.evidence import Evidence
from tidycircuits.verbs.verdict.tables import CircuitGroup, VerdictTables

_METHOD = "t interval over draws, widened for the test prompts"


def held_out_results(
    metrics: Frame,
    outcomes: Frame,
    *,
    prompts: Frame | None = None,
    by: Names = None,
    metric: str = "faithfulness",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The metric for each `condition`'s circuits on each `test_condition`'s test prompts.

    The unit is the draw. Unlike in `transfer_matrix`, the interval also holds the noise of any
    prompts that the draws share, as folds do, and of the groups that `unit` in `prompts` names.
    """
    declared = metric_named(metric)
    tables = VerdictTables(None, metrics, outcomes, prompts, by=by)

    def compute(cells: Group) -> Iterator[Result]:
        evidence = CircuitGroup(tables, cells).evidence(declared)
        need(evidence, "the circuits have not been evaluated")
        assert evidence
        names = evidence.cube.conditions
        for s, t in product(range(len(names)), repeat=2):
            row = replace(attempt(_score, evidence, s, t, conf_level), term=evidence.metric.name)
            yield row.with_columns(condition=names[s], test_condition=names[t])

    defaults = Result(term=metric, conf_level=conf_level, method=_METHOD, unit="draw")
    inner = {"condition": pl.String, "test_condition": pl.String}
    return per_group(tables.cells, tables.keys, compute, defaults, inner=inner)


def _score(evidence: Evidence, s: int, t: int, conf_level: float) -> Result:
    draws = np.flatnonzero(~np.isnan(evidence.cube.values[:, s, t]))
    need(len(draws) > 1, evidence.conditions[t].undefined or "needs results in two draws")
    score = evidence.score(s, t, draws)
    alpha = (1 - conf_level) / 2
    interval = Interval(score.estimate, score.lower(alpha), score.upper(alpha), score.std_error)
    return Result(n=len(draws)).with_interval(interval).within(evidence.metric.limits)
