"""The verbs that give verdicts."""

from collections.abc import Iterator, Sequence

import polars as pl

from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, key_columns, window
from tidycircuits.core.groups import Group
from tidycircuits.core.result import Result
from tidycircuits.verbs.verdict.criteria import checked_criteria
from tidycircuits.verbs.verdict.rules import pair_rows, study_row
from tidycircuits.verbs.verdict.tables import CircuitGroup, VerdictTables
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

_OF_A_STUDY = {
    "worst_condition": pl.String,
    "worst_bound": pl.Float64,
    "margin": pl.Float64,
    "least_margin": pl.Float64,
    **dict.fromkeys(["gap", "gap_low", "gap_high", "gap_p_value"], pl.Float64),
    **dict.fromkeys(["rule", "metric", "scale", "condition_a", "condition_b"], pl.String),
    **dict.fromkeys(["crossover", "crossover_low", "crossover_high"], pl.Float64),
    "n_pairs": pl.Int64,
    "n_decided": pl.Int64,
    "interchangeable": pl.Boolean,
}
_OF_A_PAIR = {
    "metric": pl.String,
    "scale": pl.String,
    "margin": pl.Float64,
    **dict.fromkeys(["a_on_b", "a_on_b_low", "a_on_b_high"], pl.Float64),
    **dict.fromkeys(["b_on_a", "b_on_a_low", "b_on_a_high"], pl.Float64),
    "gap": pl.Float64,
    "gap_p_value": pl.Float64,
    "equivalent": pl.Boolean,
    "interchangeable": pl.Boolean,
}


def verdict(
    edges: Frame,
    metrics: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    outcomes: Frame | None = None,
    prompts: Frame | None = None,
    prompt_scores: Frame | None = None,
    prompt_edges: Frame | None = None,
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
    With `prompt_scores` and `prompt_edges`, the gap and its test are those of `score_structure`.
    `looks`, such as (3, 5, 10), are the numbers of draws at which you planned to stop if there was
    a verdict; the intervals widen to pay for them.

    `rule="mean"` judges the advantage alone, in which one circuit's failure is diluted; the
    `worst_` columns are then of the largest advantage on one condition. The paper has no rule:
    `as_published` takes its interval for the advantage, and its structural test.

    >>> store = tc.open("two-route")
    >>> rows = tc.verdict(store.edges, store.metrics)
    >>> rows.select("verdict", pl.col("crossover").round(2), "margin").rows()
    [('genuine', 0.98, 0.05)]
    """
    criteria = checked_criteria(metric, margin, chance, rule, looks)
    view = {"ablation": ablation, "granularity": granularity, "split": split}
    given = edges, metrics, outcomes, prompts, circuits, prompt_scores, prompt_edges
    tables = VerdictTables(*given, by=by, **view)

    def judge(cells: Group) -> Iterator[Result]:
        group = CircuitGroup(tables, cells)
        gap = group.gap(criteria.conf_level, seed, as_published=as_published)
        yield study_row(group, criteria, gap, seed, as_published=as_published)

    defaults = Result(term="advantage", conf_level=criteria.conf_level)
    inner = {"verdict": pl.String}
    return per_group(tables.cells, tables.keys, judge, defaults, inner=inner, extra=_OF_A_STUDY)


def pair_verdicts(
    edges: Frame,
    metrics: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    outcomes: Frame | None = None,
    prompts: Frame | None = None,
    prompt_scores: Frame | None = None,
    prompt_edges: Frame | None = None,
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
    and its p-value are those of the pair alone, and need six draws or `prompt_scores`. The
    arguments are `verdict`'s.

    >>> store = tc.open("two-route")
    >>> pairs = tc.pair_verdicts(store.edges, store.metrics)
    >>> pairs.select("condition_a", "condition_b", "verdict", pl.col("a_on_b").round(2)).rows()
    [('lookup', 'recall', 'genuine', 0.97)]
    """
    criteria = checked_criteria(metric, margin, chance, looks=looks)
    view = {"ablation": ablation, "granularity": granularity, "split": split}
    given = edges, metrics, outcomes, prompts, circuits, prompt_scores, prompt_edges
    tables = VerdictTables(*given, by=by, **view)

    def judge(cells: Group) -> list[Result]:
        return pair_rows(CircuitGroup(tables, cells), criteria, seed)

    defaults = Result(term="crossover", conf_level=criteria.conf_level)
    inner = dict.fromkeys(["condition_a", "condition_b", "verdict"], pl.String)
    return per_group(tables.cells, tables.keys, judge, defaults, inner=inner, extra=_OF_A_PAIR)


def metric_verdicts(
    edges: Frame,
    metrics: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    outcomes: Frame | None = None,
    prompts: Frame | None = None,
    prompt_scores: Frame | None = None,
    prompt_edges: Frame | None = None,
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
    given = edges, metrics, outcomes, prompts, circuits, prompt_scores, prompt_edges
    tables = VerdictTables(*given, by=by, **view)
    in_accuracy = checked_criteria("accuracy", margin, chance)
    all_criteria = [in_accuracy]
    for metric in METRIC_NAMED.values():
        if metric.column and metric is not in_accuracy.metric:
            all_criteria.append(checked_criteria(metric.name))

    def judge(cells: Group) -> list[Result]:
        group = CircuitGroup(tables, cells)
        gap = group.gap(in_accuracy.conf_level, seed)
        applicable = [criteria for criteria in all_criteria if group.has(criteria.metric)]
        rows = [study_row(group, criteria, gap, seed) for criteria in applicable]
        verdicts = {row.columns["verdict"] for row in rows if row.columns["margin"]}
        return [row.with_columns(agree=len(verdicts) < 2) for row in rows]

    defaults = Result(term="advantage", conf_level=in_accuracy.conf_level)
    inner = {"metric": pl.String, "verdict": pl.String}
    extra = {**_OF_A_STUDY, "agree": pl.Boolean}
    return per_group(tables.cells, tables.keys, judge, defaults, inner=inner, extra=extra)


def threshold_robustness(
    edges: Frame,
    metrics: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    outcomes: Frame | None = None,
    prompts: Frame | None = None,
    prompt_scores: Frame | None = None,
    prompt_edges: Frame | None = None,
    metric: str = "accuracy",
    rule: str = "pairwise",
    margin: float | None = None,
    chance: float | None = None,
    ablation: str = "resample",
    seed: int = 0,
) -> pl.DataFrame:
    """The row of `verdict` at each threshold or size, for methods that were run at several.

    `holds` says whether all of a model's and method's verdicts are the same.
    """
    rows = verdict(
        edges,
        metrics,
        by=by,
        circuits=circuits,
        outcomes=outcomes,
        prompts=prompts,
        prompt_scores=prompt_scores,
        prompt_edges=prompt_edges,
        metric=metric,
        rule=rule,
        margin=margin,
        chance=chance,
        ablation=ablation,
        seed=seed,
    )
    method = window([name for name in key_columns(rows) if name not in ("threshold", "size")])
    swept = rows.filter(pl.len().over(method) > 1)
    return swept.with_columns(holds=pl.col("verdict").n_unique().over(method) == 1)
