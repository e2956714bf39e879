"""Do circuits get the same prompts right?"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl

from tidycircuits.core.design import OWN_DRAW, outcome_view, refuse_repeats
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, require
from tidycircuits.core.groups import CELL, Group, group_keys, groups
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.core.scale import LACKS_METRIC, metric_named
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, TIE, Floats
from tidycircuits.stats.intervals import percentile_interval, too_few_to_bootstrap
from tidycircuits.verbs.function.results import TEST, VALUE
from tidycircuits.verbs.function.terms import finished, left_out, mean_of_draws
from tidycircuits.verbs.general.fdr import adjust_fdr
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.metrics import Metric

_LIMITS = {"agreement": SHARE, "kappa": SIGNED_SHARE, "always_right": SHARE, "always_wrong": SHARE}
_LEAST_PROMPTS = 4  # for the dip test
_N_RESAMPLES = 500  # of the bimodality coefficient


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
    """How alike circuits answer the same prompts: a row per group and term.

    agreement                    share of prompts on which two circuits are both right or both wrong
    kappa                        Cohen's kappa of the same; pairs that never vary are left out
    always_right, always_wrong   share of prompts on which all circuits are

    The unit is the draw of the test prompts. The `metric` must be right or wrong on each prompt, as
    the accuracies are. Prompts are matched by their whole key. The paper matches them by number
    across draws, which pairs unrelated ones.
    """
    declared = metric_named(metric)
    rows = _per_prompt(outcomes, declared, ablation, granularity, split)
    keys = group_keys(by, rows)
    refuse_repeats(rows, [*keys, *CELL, *TEST, "prompt"])

    def mean_of(per_draw: pl.DataFrame, term: str) -> Result:
        need(len(per_draw), "no two circuits share a test set")
        values = per_draw[term].drop_nulls().to_numpy()
        need(len(values), "no circuit's answers vary")
        return mean_of_draws(values, conf_level, _LIMITS[term])

    def terms(group: Group) -> Iterator[Result]:
        incomplete = group.rows.filter(VALUE.is_null())["test_draw"].unique().to_list()
        complete = group.rows.filter(~pl.col("test_draw").is_in(incomplete))
        need(len(complete), _why_undefined(declared))
        graded = f"needs answers that are right or wrong, and {declared.label} is graded"
        need(_is_right_or_wrong(complete), graded)
        per_draw = _agreement_per_draw(complete)
        note = left_out(_why_undefined(declared)) if incomplete else None
        for term in _LIMITS:
            yield replace(attempt(mean_of, per_draw, term), term=term).noted(note)

    return per_group(rows, keys, terms, Result(conf_level=conf_level), terms=list(_LIMITS))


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


def _agreement_per_draw(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Each term's mean over those test sets of a draw that two circuits share."""
    per_set = []
    for test_set in groups(outcomes, TEST):
        answers = _answer_matrix(test_set)
        if len(answers) > 1:
            per_set.append({"draw": test_set.key["test_draw"], **_agreement(answers)})
    schema = pl.Schema(dict.fromkeys(_LIMITS, pl.Float64))
    schema["draw"] = outcomes.schema["test_draw"]
    return pl.DataFrame(per_set, schema).group_by("draw").mean()


def _answer_matrix(test_set: Group) -> Floats:
    """Right and wrong as 1 and 0 [circuits, prompts], on the prompts that all circuits have."""
    n_circuits = test_set.rows.n_unique(CELL)
    shared = test_set.rows.filter(pl.len().over("prompt") == n_circuits).sort(*CELL, "prompt")
    if shared.is_empty():
        condition, draw = test_set.key.values()
        raise InputError(f"the circuits tested on {condition}, draw {draw} share no prompts")
    return shared["value"].to_numpy().reshape(n_circuits, -1)


def _agreement(answers: Floats) -> dict[str, float | None]:
    """The terms on one test set."""
    from statsmodels.stats.inter_rater import cohens_kappa

    marks = np.stack([answers, 1 - answers], axis=1)  # [circuit, right or wrong, prompt]
    tables = [first @ second.T for first, second in combinations(marks, 2)]
    # A pair has no kappa if both circuits are always right, or both always wrong.
    varied = [table for table in tables if table.diagonal().max() < table.sum()]
    kappas = [cohens_kappa(table, return_results=False) for table in varied]
    return {
        "agreement": float(np.mean([table.trace() / table.sum() for table in tables])),
        "kappa": float(np.mean(kappas)) if kappas else None,
        "always_right": float((answers == 1).all(0).mean()),
        "always_wrong": float((answers == 0).all(0).mean()),
    }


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
    keys = group_keys(by, rows)
    random = np.random.default_rng(seed)

    def modes(circuit: Group) -> Iterator[Result]:
        scores = np.sort(circuit.rows["value"].drop_nulls().to_numpy())
        n = len(scores)
        need(n, _why_undefined(declared), n=n)
        need(
            n >= _LEAST_PROMPTS and np.ptp(scores) >= TIE and not _is_right_or_wrong(circuit.rows),
            "needs four prompts whose scores vary, and not only as 0 or 1",
            n=n,
        )
        dip, p_value = diptest(scores)
        estimate = float(_bimodality_coefficient(scores))
        resampled = _bimodality_coefficient(random.choice(scores, (_N_RESAMPLES, n)))
        interval = percentile_interval(estimate, resampled[np.isfinite(resampled)], conf_level)
        row = Result(n=n, statistic=dip, p_value=p_value).with_interval(interval)
        row = row.noted(too_few_to_bootstrap(n, "prompt"))
        if n < len(circuit.rows):
            row = row.noted(f"{len(circuit.rows) - n} prompts without a score are left out")
        yield finished(row, SHARE)

    defaults = Result(
        term="bimodality",
        conf_level=conf_level,
        method="dip test of a single mode; bootstrap interval of the bimodality coefficient",
        unit="prompt",
    )
    tests = per_group(rows, [*keys, "condition", "test_condition", "draw"], modes, defaults)
    return adjust_fdr(tests, family=keys)


def _bimodality_coefficient(samples: Floats) -> Floats:
    """Along the last axis. SciPy's moments would warn of every resample that is constant."""
    centred = samples - samples.mean(-1, keepdims=True)
    squares = centred * centred
    variance = squares.mean(-1)
    squared_skewness = (squares * centred).mean(-1) ** 2 / variance**3
    kurtosis = (squares * squares).mean(-1) / variance**2
    return np.asarray((squared_skewness + 1) / kurtosis)
