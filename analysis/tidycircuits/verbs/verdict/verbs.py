"""The verbs that give verdicts."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from tidycircuits.core.frames import Frame, Names, Row, result
from tidycircuits.verbs.verdict.criteria import Case, Criteria, case_of, checked_criteria
from tidycircuits.verbs.verdict.rules import (
    advantage,
    by_mean,
    by_pairs,
    design_fault,
    each_pair,
    inconclusive,
)
from tidycircuits.verbs.verdict.tables import Group, Tables
from tidycircuits.verbs.verdict.wording import structure
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

_UNEVALUATED = (
    "The circuits have not been evaluated under this ablation, granularity and split, and "
    "structure alone does not show a different mechanism."
)
_GAP = {"gap": "estimate", "gap_low": "conf_low", "gap_high": "conf_high", "gap_p_value": "p_value"}


def _typed(dtype: Any, *names: str) -> dict[str, Any]:
    return dict.fromkeys(names, dtype)


_OF_A_STUDY = {
    **_typed(pl.String, "worst_condition"),
    **_typed(pl.Float64, "worst_bound", "margin", "least_margin", *_GAP),
    **_typed(pl.String, "rule", "metric", "scale", "condition_a", "condition_b"),
    **_typed(pl.Float64, "crossover", "crossover_low", "crossover_high"),
    **_typed(pl.Int64, "n_pairs", "n_decided"),
    **_typed(pl.Boolean, "interchangeable"),
}
_OF_A_PAIR = {
    **_typed(pl.String, "metric", "scale"),
    **_typed(pl.Float64, "margin", "a_on_b", "a_on_b_low", "a_on_b_high"),
    **_typed(pl.Float64, "b_on_a", "b_on_a_low", "b_on_a_high", "gap", "gap_p_value"),
    **_typed(pl.Boolean, "equivalent", "interchangeable"),
}


def verdict(
    edges: Frame,
    metrics: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    outcomes: Frame | None = None,
    prompts: Frame | None = None,
    metric: str = "accuracy",
    rule: str = "pairwise",
    margin: float | None = None,
    chance: float | None = None,
    looks: Sequence[int] | None = None,
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    seed: int = 0,
    as_published: bool = False,
) -> pl.DataFrame:
    """One row per group, with a `verdict` and its `reason` in a few sentences.

    genuine         some pair of conditions is specialised: its crossover exceeds `margin`
    phantom         the edges differ between conditions, but every crossover is within the margin
    no_difference   the same, but no difference in edges was detected
    inconclusive    anything else, including circuits that do not do the task

    crossover         as in `pair_verdicts`, of `condition_a` and `condition_b`: the most
                      specialised pair, or else the one furthest from equivalence
    least_margin      the smallest margin that holds every crossover's interval. It is the
                      `worst_bound`, of a pair whose larger loss is on the `worst_condition`
    interchangeable   a separate finding: true if every loss is shown to be below the margin, false
                      if one is shown to be above it, and otherwise null
    estimate, gap     the advantage of `transfer`, which is the mean crossover, and `jaccard_gap`

    Intervals are 90%, and the draws are the replicates.

    `margin` and `chance` default to what the `metric` and the table imply. Logits and nats have no
    natural margin, so without one they are judged as faithfulness, which `scale` then says.
    `outcomes` give the noise of the test prompts, and `prompts` show whether draws share any.
    `looks`, such as (3, 5, 10), are the numbers of draws at which you planned to stop if there was
    a verdict; the intervals widen to pay for them.

    `rule="mean"` judges the advantage alone, in which one circuit's failure is diluted; the
    `worst_` columns are then of the largest advantage on one condition. The paper has no rule:
    `as_published` takes its interval for the advantage, and its structural test.
    """
    criteria = checked_criteria(metric, margin, chance, rule, looks)
    view = {"ablation": ablation, "granularity": granularity, "split": split}
    tables = Tables(edges, metrics, outcomes, prompts, circuits, by=by, **view)
    rows = []
    for group in tables.groups():
        gap = group.gap(criteria.conf_level, seed, as_published)
        rows.append((group, _study_row(group, criteria, gap, seed, as_published)))
    return _result(rows, tables, ["verdict"], _OF_A_STUDY)


def pair_verdicts(
    edges: Frame,
    metrics: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    outcomes: Frame | None = None,
    prompts: Frame | None = None,
    metric: str = "accuracy",
    margin: float | None = None,
    chance: float | None = None,
    looks: Sequence[int] | None = None,
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    seed: int = 0,
) -> pl.DataFrame:
    """The `verdict` on each pair of conditions: a row per group, `condition_a` and `condition_b`.

    a_on_b, b_on_a   what one condition's circuit loses on the other's prompts, against the other's
                     own circuit. In every metric, a positive loss means that it does worse
    estimate         the crossover, which is their mean. A circuit that is merely better everywhere
                     cancels in it
    equivalent       whether the crossover is shown to be within the margin, whatever the edges do

    Intervals are 90%, and the unit is the draw. Other conditions affect a pair in one way only:
    to be `genuine`, it must clear the margin at a level divided by the number of pairs. The gap
    and its p-value are those of the pair alone, and need six draws. The arguments are `verdict`'s.
    """
    criteria = checked_criteria(metric, margin, chance, looks=looks)
    view = {"ablation": ablation, "granularity": granularity, "split": split}
    tables = Tables(edges, metrics, outcomes, prompts, circuits, by=by, **view)
    rows = []
    for group in tables.groups():
        case = case_of(group, criteria)
        if case and len(case.evidence.conditions) > 1:
            found = each_pair(group, case, criteria, seed)
        else:
            found = [inconclusive(design_fault(case.evidence) if case else _UNEVALUATED)]
        rows += [(group, _heading(criteria, case) | {"term": "crossover"} | row) for row in found]
    return _result(rows, tables, ["condition_a", "condition_b", "verdict"], _OF_A_PAIR)


def metric_verdicts(
    edges: Frame,
    metrics: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    outcomes: Frame | None = None,
    prompts: Frame | None = None,
    margin: float | None = None,
    chance: float | None = None,
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    seed: int = 0,
) -> pl.DataFrame:
    """The row of `verdict` under each metric that a group has.

    `margin` and `chance` are those of accuracy, and the other metrics keep their own. `agree` says
    whether all the verdicts that had a margin to go by are the same. Each is a test of its own, so
    choose the metric that you will report before you look.
    """
    view = {"ablation": ablation, "granularity": granularity, "split": split}
    tables = Tables(edges, metrics, outcomes, prompts, circuits, by=by, **view)
    in_accuracy = checked_criteria("accuracy", margin, chance)
    others = [m for m in METRIC_NAMED.values() if m.column and m is not in_accuracy.metric]
    each = [in_accuracy, *(checked_criteria(metric.name) for metric in others)]
    rows = []
    for group in tables.groups():
        gap = group.gap(in_accuracy.conf_level, seed, False)
        found = [_study_row(group, c, gap, seed, False) for c in each if group.has(c.metric)]
        agree = len({row["verdict"] for row in found if row["margin"]}) < 2
        rows += [(group, row | {"agree": agree}) for row in found]
    return _result(rows, tables, ["metric", "verdict"], _OF_A_STUDY | {"agree": pl.Boolean})


def _result(
    rows: list[tuple[Group, Row]], tables: Tables, inner: list[str], extra: dict[str, Any]
) -> pl.DataFrame:
    """A caller's `by` column keeps its values, even if it has the name of one of ours."""
    keys = tables.key_types
    extra = {name: dtype for name, dtype in extra.items() if name not in keys}
    keyed = (row | group.key for group, row in rows)
    return result(keyed, keys | _typed(pl.String, *inner), extra)


def _heading(criteria: Criteria, case: Case | None) -> Row:
    """The columns that say what was judged, and by what."""
    row: Row = {"conf_level": criteria.conf_level, "metric": criteria.metric.name}
    if case is None:
        return row | {"margin": criteria.margin or criteria.metric.margin}
    return row | {"margin": case.margin, "scale": case.evidence.metric.name}


def _study_row(group: Group, criteria: Criteria, gap: Row, seed: int, as_published: bool) -> Row:
    case = case_of(group, criteria)
    row = _heading(criteria, case) | {"term": "advantage", "rule": criteria.rule}
    row |= {name: gap.get(source) for name, source in _GAP.items()}
    if case is None:
        edges_alone = None if gap.get("p_value") is None else structure(gap)
        return row | inconclusive(_UNEVALUATED, edges_alone, gap.get("caveat"))
    if fault := design_fault(case.evidence):
        return row | inconclusive(fault)
    row |= advantage(case.evidence, criteria, seed, as_published)
    if criteria.rule == "mean":
        return row | by_mean(case, row, gap)
    return row | by_pairs(group, case, criteria, gap)
