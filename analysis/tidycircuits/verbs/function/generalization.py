"""Do circuits carry over to other conditions in one direction only, and to other draws?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from tidycircuits.core.design import HOW_TO_RANK, OWN_CONDITION, OWN_DRAW, ranks_of, view
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, window
from tidycircuits.core.groups import CELL, Group, group_keys
from tidycircuits.core.means import Term
from tidycircuits.core.result import Result
from tidycircuits.core.scale import metric_named
from tidycircuits.stats.advantage import own_and_cross
from tidycircuits.stats.arrays import Floats
from tidycircuits.verbs.function.cube import complete_cube
from tidycircuits.verbs.function.results import (
    GAIN,
    NAN,
    TEST,
    VALUE,
    beside,
    measured_draws,
    own_results,
    ratio_limits,
    ratio_of,
    scores,
    whole_mean,
)
from tidycircuits.verbs.function.terms import TIE_DECIMALS, finished, mean_of_draws, term_means
from tidycircuits.verbs.general.permutation import contrast_within_blocks

_PAPER_METHODS = {
    "greater": "as published: Mann-Whitney of cells, one-sided; two-sided t interval over draws",
    "two-sided": "as published: Mann-Whitney of cells; t interval over draws",
}


def generalization_gap(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
    as_published: bool = False,
) -> pl.DataFrame:
    """Per condition, how much better its own circuit does than the others on the same prompts.

    The gap is positive when the own circuit is better, also where lower is, as in KL.
    The unit is the draw. `as_published` instead compares one circuit on different test sets, which
    mixes in their difficulty, and adds a row with the paper's Mann-Whitney test of all cells.
    """
    declared = metric_named(metric)
    limits = declared.difference_limits
    rows = view(metrics, metric, ablation, granularity, split)

    def gaps(group: Group) -> Iterator[Result]:
        cube = complete_cube(group, rows)
        values = declared.sign * cube.values
        own, cross = own_and_cross(values.transpose(0, 2, 1) if as_published else values)
        gap = own - cross  # [draw, condition]
        for i, condition in enumerate(cube.conditions):
            row = mean_of_draws(gap[:, i], conf_level, limits)
            yield row.with_columns(condition=condition).noted(cube.note)
        if as_published:
            off_diagonal = values[:, ~np.eye(len(cube.conditions), dtype=bool)]
            overall = mean_of_draws(gap.mean(1), conf_level, limits)
            yield _with_paper_test(overall, own, off_diagonal, "greater").noted(cube.note)

    discovered = rows.filter(kind="discovered")
    defaults = Result(term="gap", conf_level=conf_level)
    keys = group_keys(by, discovered)
    return per_group(discovered, keys, gaps, defaults, inner={"condition": pl.String})


def asymmetry(
    metrics: Frame,
    conditions: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
    seed: int = 0,
    as_published: bool = False,
) -> pl.DataFrame:
    """Do circuits of the lower-ranked conditions transfer upwards better than the reverse?

    total      lower circuits on upper tests, minus upper circuits on lower tests
    test_set   the part of that which is the upper tests being easier
    circuit    the rest: lower minus upper circuits on the same tests. Only this part is about the
               circuits, which are its unit; its test permutes them within draws

    Each is positive when its first part is the better, also where lower is, as in KL.
    `conditions` has `condition` and `rank`; a middle one is left out. `as_published` adds the
    paper's Mann-Whitney test of the total, which nearly always rejects when the tests differ.
    """
    ranks = ranks_of(conditions)
    declared = metric_named(metric)
    limits = declared.difference_limits
    rows = view(metrics, metric, ablation, granularity, split)

    def terms(group: Group) -> Iterator[Result]:
        cube = complete_cube(group, rows)
        ranked = [i for i, condition in enumerate(cube.conditions) if condition in ranks]
        ranked.sort(key=lambda i: ranks[cube.conditions[i]])
        cube.need(len(ranked) > 1, f"needs two conditions with ranks; {HOW_TO_RANK}")
        half = len(ranked) // 2
        order = ranked[:half] + ranked[-half:]
        values = declared.sign * cube.values[:, order][:, :, order]
        lower = slice(None, half)
        upper = slice(half, None)

        upwards = values[:, lower, upper]
        downwards = values[:, upper, lower]
        total = mean_of_draws(upwards.mean((1, 2)) - downwards.mean((1, 2)), conf_level, limits)
        if as_published:
            total = _with_paper_test(total, upwards, downwards, "two-sided")
        yield replace(total, term="total").noted(cube.note)

        easier = values[:, :, upper].mean((1, 2)) - values[:, :, lower].mean((1, 2))
        yield replace(mean_of_draws(easier, conf_level, limits), term="test_set").noted(cube.note)

        blocks = [(circuit_means, half) for circuit_means in values.mean(2)]
        contrast = contrast_within_blocks(blocks, "two-sided", conf_level, seed)
        yield replace(finished(contrast, limits), term="circuit", unit="circuit").noted(cube.note)

    discovered = rows.filter(kind="discovered")
    keys = group_keys(by, discovered)
    return per_group(discovered, keys, terms, Result(conf_level=conf_level), terms=["circuit"])


def cross_draw(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Circuits on their own condition in their `own` draw and in `other` draws, and the `ratio`.

    In KL the ratio is of gains over the empty circuit, so in any metric under 1 is worse elsewhere.
    The unit is the circuits' draw. Both sides are held-out samples of one distribution, so any
    circuit should give about 1: this checks for leakage, not for circuits behaving alike.
    """
    declared = metric_named(metric)
    rows = scores(metrics, declared, ablation, granularity, split)
    own, keys = own_results(rows, by)
    elsewhere = rows.filter(OWN_CONDITION, ~OWN_DRAW, kind="discovered")
    elsewhere = beside(
        elsewhere, own, [*keys, *TEST], value_there=VALUE.mean(), gain_there=GAIN.mean()
    )
    both = beside(
        own,
        elsewhere,
        [*keys, *CELL],
        other=_in_kept_draws(VALUE, pl.col("value_there")),
        other_gain=_in_kept_draws(GAIN, pl.col("gain_there")),
    )
    both = measured_draws(both, keys, "other")

    # The ratio of the two means, linearised so that each draw has a share in it.
    other = pl.col("other")
    other_gain = pl.col("other_gain")
    kept = pl.col("kept")
    both = both.with_columns(kept=(GAIN + other_gain).is_not_nan().all().over(*keys, "draw"))
    level = GAIN.filter(kept).mean().over(window(keys))
    ratio = ratio_of(other_gain.filter(kept).mean().over(window(keys)), level)
    both = both.with_columns(
        ratio=pl.when(kept).then(ratio + (other_gain - ratio * GAIN) / level).otherwise(NAN),
        other=pl.when(VALUE.is_nan()).then(NAN).otherwise(other),
    )
    lacking = "needs results on the test prompts of other draws"
    terms = {
        "own": Term(VALUE.mean(), declared.limits),
        "other": Term(whole_mean(other), declared.limits, lacking),
        "ratio": Term(
            whole_mean(pl.col("ratio")),
            ratio_limits(declared),
            f"{lacking}, and own results above 0",
        ),
    }
    return term_means(both, keys, terms, conf_level)


def _in_kept_draws(score: pl.Expr, own_score: pl.Expr) -> pl.Expr:
    """The mean over test sets, without those of draws that are left out for their own circuits."""
    return score.filter(own_score.is_not_nan().fill_null(True)).mean().fill_null(NAN)


def _with_paper_test(row: Result, first: Floats, second: Floats, alternative: str) -> Result:
    from scipy.stats import mannwhitneyu

    samples = [sample.ravel().round(TIE_DECIMALS) for sample in (first, second)]
    test = mannwhitneyu(*samples, alternative=alternative)
    method = _PAPER_METHODS[alternative]
    return replace(row, statistic=test.statistic, p_value=test.pvalue, method=method)
