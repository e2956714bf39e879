"""Do circuits get the same prompts right?"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tidycircuits.design import CELL, OWN_DRAW, group_keys, outcome_view, refuse_repeats
from tidycircuits.frames import Frame, Names, Row, groups, per_group, require
from tidycircuits.function.results import TEST
from tidycircuits.inference.fdr import adjust_fdr
from tidycircuits.inference.mean import over_draws
from tidycircuits.inference.resampling import Floats, percentile_interval
from tidycircuits_schemas.errors import InputError

_TERMS = ("agreement", "kappa", "always_right", "always_wrong")


def agreement(
    outcomes: Frame,
    *,
    by: Names = None,
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """How alike circuits answer the same prompts. The unit is the draw of the test prompts.

    agreement                    share of prompts on which two circuits are both right or both wrong
    kappa                        Cohen's kappa of the same; pairs that never vary are left out
    always_right, always_wrong   share of prompts on which all circuits are

    Prompts are matched by their whole key. The paper matches them by number across draws, which
    pairs unrelated prompts.
    """
    rows = outcome_view(require(outcomes, finite=["correct"]), ablation, granularity, split)
    keys = group_keys(by, rows)
    refuse_repeats(rows, [*keys, *CELL, *TEST, "prompt"])

    def each(part: pl.DataFrame) -> Iterator[Row]:
        sets = [
            (key["test_draw"], *_agreement(answers))
            for key, test in groups(part, TEST)
            if len(answers := answer_matrix(test)) > 1
        ]
        by_draw = (
            pl.DataFrame(sets, ["draw", *_TERMS], orient="row")
            .fill_nan(None)
            .group_by("draw")
            .mean()
        )
        for term in _TERMS:
            values = by_draw[term].drop_nulls().to_numpy()
            lacking = {
                "reason": "no circuit's answers vary"
                if sets
                else "no two circuits share a test set"
            }
            yield {"term": term} | (over_draws(values, conf_level) if len(values) else lacking)

    return per_group(rows, keys, each, conf_level)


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
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Is the answer's probability split into two modes? A row per circuit and test condition.

    The p-value and statistic are Hartigan's dip test, adjusted within each group. The estimate is
    the bimodality coefficient, (skewness² + 1) / kurtosis, with a bootstrap interval. Skew alone
    takes it past the usual 0.555, so trust the test. The unit is the prompt.
    """
    from diptest import diptest

    rows = outcome_view(require(outcomes, finite=["prob"]), ablation, granularity, split)
    rows = rows.filter(OWN_DRAW).drop_nulls("prob")
    keys, random = group_keys(by, rows), np.random.default_rng(seed)

    def coefficient(x: Floats) -> Floats:
        x = x - x.mean(-1, keepdims=True)
        m2, m3, m4 = (np.mean(x * x * power, -1) for power in (1, x, x * x))
        with np.errstate(all="ignore"):
            return np.asarray((m3**2 / m2**3 + 1) / (m4 / m2**2))

    def each(part: pl.DataFrame) -> list[Row]:
        x = np.sort(part["prob"].cast(pl.Float64).to_numpy())
        row = {"term": "bimodality", "n": len(x), "unit": "prompt", "method": "dip test"}
        if len(x) < 4 or not np.ptp(x):
            return [row | {"reason": "needs four prompts whose probabilities vary"}]
        dip, p_value = diptest(x)
        resampled = coefficient(random.choice(x, (500, len(x))))
        interval = percentile_interval(
            float(coefficient(x)), resampled[np.isfinite(resampled)], conf_level
        )
        return [row | interval | {"statistic": dip, "p_value": p_value}]

    return adjust_fdr(
        per_group(rows, [*keys, "condition", "test_condition", "draw"], each, conf_level),
        family=keys,
    )
