"""How much of the model's behaviour does a circuit keep on its own condition?"""

import polars as pl

from tidycircuits.core.design import OWN_CONDITION, OWN_DRAW, parent_keys
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import CELL, groups
from tidycircuits.core.means import Term
from tidycircuits.core.scale import best_score, metric_named
from tidycircuits.stats.arrays import SHARE, UNBOUNDED
from tidycircuits.verbs.function.results import (
    GAIN,
    VALUE,
    beside,
    measured_draws,
    own_results,
    ratio_limits,
    ratio_of,
    scores,
    with_gains,
    with_model,
)
from tidycircuits.verbs.function.terms import term_means
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED, Metric

_AS_GOOD_AS_BEST = 1e-6  # what float32 leaves of the model's KL from itself


def faithfulness(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Per condition, what its circuit keeps of the model, and what the other edges keep.

    circuit, model   the metric, in its own units
    retention        the circuit's score as a share of the model's; in KL, of their gains over the
                     empty circuit
    completeness     how little all other edges do (kind `complement`). In a bounded metric it runs
                     from 0 at the best score to 1 at chance or below; in any other it is 1 minus
                     their faithfulness, which needs the empty circuit

    Higher is better in the last two. A row per group, condition and term holds a mean with a t
    interval, whose unit is the draw.

    >>> rows = tc.faithfulness(tc.open("two-route").metrics)
    >>> rows.filter(term="retention").select("condition", pl.col("estimate").round(2)).rows()
    [('lookup', 0.98), ('recall', 0.97)]
    """
    declared = metric_named(metric)
    own, keys = _beside_model(scores(metrics, declared, ablation, granularity, split), by, declared)
    low, high = ratio_limits(declared)
    model_is_best = ((own["whole"] - best_score(declared)).abs() < _AS_GOOD_AS_BEST).all()
    if model_is_best:  # as in KL
        high = 1
    needs_model = "needs results of the full model"
    terms = {
        "circuit": Term(VALUE.first(), declared.limits),
        "model": Term(pl.first("whole"), declared.limits, needs_model),
        "retention": Term(pl.first("retention"), (low, high), f"{needs_model}, above 0"),
    }
    completeness = Term(
        pl.first("completeness"),
        SHARE if declared.is_bounded else UNBOUNDED,
        "needs results of the complement",
    )
    per_condition = [*keys, "condition"]
    with_complement = measured_draws(own, keys, "completeness")
    of_circuits = term_means(own, per_condition, terms, conf_level)
    of_rest = term_means(with_complement, per_condition, {"completeness": completeness}, conf_level)
    both = pl.concat([of_circuits, of_rest])
    if both.is_empty():
        return both
    return pl.concat(group.rows for group in groups(both, per_condition))  # a condition's together


def faithfulness_rows(rows: pl.DataFrame, by: Names) -> tuple[pl.DataFrame, list[str]]:
    """From a view of accuracy: a row per discovered circuit, and the group keys."""
    accuracy = METRIC_NAMED["accuracy"]
    return _beside_model(with_gains(rows, accuracy), by, accuracy)


def _beside_model(rows: pl.DataFrame, by: Names, metric: Metric) -> tuple[pl.DataFrame, list[str]]:
    own, keys = own_results(rows, by)
    own = with_model(own, rows, whole_gain=GAIN.mean())
    if metric.is_bounded:
        chance = pl.col("chance")
        kept = ((VALUE - chance) / (best_score(metric) - chance)).clip(lower_bound=0)
    else:
        kept = pl.col("scaled")
    rest = rows.filter(OWN_CONDITION, OWN_DRAW, kind="complement")
    own = beside(own, rest, [*parent_keys(keys), *CELL], completeness=1 - kept.mean())
    return own.with_columns(retention=ratio_of(GAIN, pl.col("whole_gain"))), keys
