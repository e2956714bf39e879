"""Do circuits get the same prompts right?"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tidycircuits.core.design import OWN_DRAW, outcome_view, refuse_repeats
from tidycircuits.core.frames import Frame, Names, Row, per_group, reasons, require
from tidycircuits.core.groups import CELL, group_keys, groups
from tidycircuits.core.scale import LACKS_METRIC, metric_named
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, TIE, Floats
from tidycircuits.stats.intervals import too_few_to_bootstrap
from tidycircuits.stats.resampling import percentile_interval
from tidycircuits.verbs.function.results import TEST, VALUE
from tidycircuits.verbs.function.terms import finished, left_out, mean_of_draws
from tidycircuits.verbs.general.fdr import adjust_fdr
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.metrics import Metric

_LIMITS = {"agreement": SHARE, "kappa": SIGNED_SHARE, "always_right": SHARE, "always_wrong": SHARE}


def agreement(
    outcomes: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """How alike circuits answer the same prompts. The unit is the draw of the test prompts.

    agreement                    share of prompts on which two circuits are both right or both wrong
    kappa                        Cohen's kappa of the same; pairs that never vary are left out
    always_right, always_wrong   share of prompts on which all circuits are

    The `metric` must be right or wrong on each prompt, as the accuracies are. Prompts are matched
    by their whole key. The paper matches them by number across draws, which pairs unrelated ones.
    """
    declared = metric_named(metric)
    rows = _per_prompt(outcomes, declared, ablation, granularity, split)
    keys = group_keys(by, rows)
    refuse_repeats(rows, [*keys, *CELL, *TEST, "prompt"])

    def each(part: pl.DataFrame) -> Iterator[Row]:
        lacking = part.filter(VALUE.is_null())["test_draw"].unique()
        part = part.filter(~pl.col("test_draw").is_in(lacking.to_list()))
        if part.is_empty() or not _is_right_or_wrong(part):
            graded = f"needs answers that are right or wrong, and {declared.label} is graded"
            reason = graded if len(part) else _why_undefined(declared)
            yield from ({"term": term, "reason": reason} for term in _LIMITS)
            return
        sets = [
            (key["test_draw"], *_agreement(answers))
            for key, test in groups(part.with_columns(correct=VALUE), TEST)
            if len(answers := answer_matrix(test)) > 1
        ]
        by_draw = (
            pl.DataFrame(sets, ["draw", *_LIMITS], orient="row")
            .fill_nan(None)
            .group_by("draw")
            .mean()
        )
        notes = {left_out(_why_undefined(declared)): len(lacking)}
        for term, limits in _LIMITS.items():
            if len(values := by_draw[term].drop_nulls().to_numpy()):
                row = mean_of_draws(values, conf_level, limits)
            elif sets:
                row = {"reason": "no circuit's answers vary"}
            else:
                row = {"reason": "no two circuits share a test set"}
            yield row | {"term": term, "reason": reasons(notes, row["reason"])}

    return per_group(rows, keys, each, conf_level)


def _per_prompt(
    outcomes: Frame, metric: Metric, ablation: str, granularity: str, split: str
) -> pl.DataFrame:
    """The discovered circuits' outcomes, with each prompt's score in the metric as `value`."""
    if metric.column:
        rows = require(outcomes, finite=[metric.column])
        value = pl.col(metric.column).cast(pl.Float64)
    else:
        rows = require(outcomes)
        value = pl.lit(None, pl.Float64)
    return outcome_view(rows, ablation, granularity, split).with_columns(value=value)


def _why_undefined(metric: Metric) -> str:
    if metric.column:
        return LACKS_METRIC.format(metric.name)
    return f"{metric.label} is a ratio of means over prompts, so one prompt has none"


def _is_right_or_wrong(rows: pl.DataFrame) -> bool:
    return rows["value"].is_in([0.0, 1.0]).all()


def answer_matrix(test: pl.DataFrame) -> Floats:
    """Right and wrong as 1 and 0 [circuits, prompts], on the prompts that all circuits have."""
    n = test.n_unique(CELL)
    shared = test.filter(pl.len().over("prompt") == n).sort(*CELL, "prompt")
    if shared.is_empty():
        condition, draw = test.select(TEST).row(0)
        raise InputError(f"the circuits tested on {condition}, draw {draw} share no prompts")
    return shared["correct"].cast(pl.Float64).to_numpy().reshape(n, -1)


def _agreement(answers: Floats) -> tuple[float, ...]:
    i, j = np.triu_indices(len(answers), 1)
    rate = answers.mean(1)
    observed = (answers[i] == answers[j]).mean(1)
    chance = rate[i] * rate[j] + (1 - rate[i]) * (1 - rate[j])
    kappa = (observed - chance)[chance < 1] / (1 - chance[chance < 1])
    always = (answers.all(0).mean(), (answers == 0).all(0).mean())
    return tuple(map(float, (observed.mean(), kappa.mean() if len(kappa) else np.nan, *always)))


def bimodality(
    outcomes: Frame,
    *,
    by: Names = None,
    metric: str = "prob",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Has the `metric` two modes over prompts? A row per circuit and test condition.

    The p-value and statistic are Hartigan's dip test, adjusted within each group. The estimate is
    the bimodality coefficient, (skewness² + 1) / kurtosis, with a bootstrap interval. Skew alone
    takes it past the usual 0.555, so trust the test. The unit is the prompt.
    """
    from diptest import diptest

    declared = metric_named(metric)
    rows = _per_prompt(outcomes, declared, ablation, granularity, split).filter(OWN_DRAW)
    keys, random = group_keys(by, rows), np.random.default_rng(seed)

    def coefficient(x: Floats) -> Floats:
        x = x - x.mean(-1, keepdims=True)
        m2, m3, m4 = (np.mean(x * x * power, -1) for power in (1, x, x * x))
        with np.errstate(all="ignore"):
            return np.asarray((m3**2 / m2**3 + 1) / (m4 / m2**2))

    def each(part: pl.DataFrame) -> list[Row]:
        x = np.sort(part["value"].drop_nulls().to_numpy())
        method = "dip test of a single mode; bootstrap interval of the bimodality coefficient"
        row = {"term": "bimodality", "n": len(x), "unit": "prompt", "method": method}
        if not len(x):
            return [row | {"reason": _why_undefined(declared)}]
        if len(x) < 4 or np.ptp(x) < TIE or _is_right_or_wrong(part):
            return [
                row | {"reason": "needs four prompts whose scores vary, and not only as 0 or 1"}
            ]
        dip, p_value = diptest(x)
        resampled = coefficient(random.choice(x, (500, len(x))))
        interval = percentile_interval(
            float(coefficient(x)), resampled[np.isfinite(resampled)], conf_level
        )
        notes = {f"{len(part) - len(x)} prompts without a score are left out": len(x) < len(part)}
        reason = reasons(notes, too_few_to_bootstrap(len(x), "prompt"))
        test = {"statistic": dip, "p_value": p_value, "reason": reason}
        return [finished(row | interval | test, SHARE)]

    return adjust_fdr(
        per_group(rows, [*keys, "condition", "test_condition", "draw"], each, conf_level),
        family=keys,
    )
