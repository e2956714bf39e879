"""Do circuits carry over to other conditions in one direction only, and to other draws?"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.caveats import named
from tidycircuits.core.design import HOW_TO_RANK, OWN_CONDITION, OWN_DRAW, ranks_of, view
from tidycircuits.core.frames import Frame, Names, Row, window
from tidycircuits.core.groups import CELL
from tidycircuits.core.scale import metric_named
from tidycircuits.stats.advantage import own_and_cross
from tidycircuits.stats.arrays import Floats
from tidycircuits.verbs.function.cube import Cube, per_cube
from tidycircuits.verbs.function.results import (
    TEST,
    VALUE,
    beside,
    measured_draws,
    own_results,
    whole_mean,
)
from tidycircuits.verbs.function.terms import (
    GAIN,
    NAN,
    Term,
    finished,
    mean_of_draws,
    ratio_limits,
    ratio_of,
    scores,
    term_means,
)
from tidycircuits.verbs.general.permutation import blocked_contrast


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
    mean = partial(mean_of_draws, conf_level=conf_level, limits=declared.difference_limits)

    def terms(cube: Cube) -> Iterator[Row]:
        values = declared.sign * cube.values
        own, cross = own_and_cross(values.transpose(0, 2, 1) if as_published else values)
        for condition, gaps in zip(cube.conditions, (own - cross).T, strict=True):
            yield {"condition": condition} | mean(gaps)
        if as_published:
            others = values[:, ~np.eye(len(cube.conditions), dtype=bool)]
            yield mean((own - cross).mean(1)) | _paper_test(own, others, "greater")

    rows = view(metrics, metric, ablation, granularity, split)
    return per_cube(
        rows, by, terms, {"term": "gap", "conf_level": conf_level}, {"condition": pl.String}
    )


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

    def terms(cube: Cube) -> Iterator[Row]:
        ranked = sorted((ranks[c], i) for i, c in enumerate(cube.conditions) if c in ranks)
        if not (half := len(ranked) // 2):
            yield {"reason": f"needs two conditions with ranks; {HOW_TO_RANK}"}
            return
        order = [i for _, i in ranked[:half] + ranked[-half:]]
        block = declared.sign * cube.values[:, order][:, :, order]
        up, down = block[:, :half, half:], block[:, half:, :half]
        total = mean_of_draws(up.mean((1, 2)) - down.mean((1, 2)), conf_level, limits)
        yield (
            {"term": "total"} | total | (_paper_test(up, down, "two-sided") if as_published else {})
        )
        easier = block[:, :, half:].mean((1, 2)) - block[:, :, :half].mean((1, 2))
        yield {"term": "test_set"} | mean_of_draws(easier, conf_level, limits)
        contrast = blocked_contrast(
            [(m, half) for m in block.mean(2)], "two-sided", conf_level, seed
        )
        yield {"term": "circuit", "unit": "circuit"} | finished(contrast, limits)

    rows = view(metrics, metric, ablation, granularity, split)
    return per_cube(rows, by, terms, {"term": "circuit", "conf_level": conf_level}, {})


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
    other, other_gain = pl.col("other"), pl.col("other_gain")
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


def _paper_test(first: Floats, second: Floats, alternative: str) -> Row:
    u, p_value = stats.mannwhitneyu(
        first.ravel().round(12), second.ravel().round(12), alternative=alternative
    )
    method = named("as published: Mann-Whitney of cells", alternative, "t interval over draws")
    return {"statistic": u, "p_value": p_value, "method": method}
