"""Do circuits carry over to other conditions in one direction only, and to other draws?"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.design import CELL, HOW_TO_RANK, OWN_CONDITION, OWN_DRAW, ranks_of, view
from tidycircuits.frames import Frame, Names, Row, window
from tidycircuits.function.advantage import own_and_cross
from tidycircuits.function.cube import Cube, per_cube
from tidycircuits.function.results import VALUE, beside, measured_draws, own_results, whole_mean
from tidycircuits.inference.mean import draw_means, over_draws
from tidycircuits.inference.permutation import blocked_contrast
from tidycircuits.inference.resampling import Floats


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
    """Per condition, its own circuit's result minus the other circuits' on the same prompts.

    The unit is the draw. `as_published` instead compares one circuit on different test sets, which
    mixes in their difficulty, and adds a row with the paper's Mann-Whitney test of all cells.
    """

    def terms(cube: Cube) -> Iterator[Row]:
        own, cross = own_and_cross(cube.values.transpose(0, 2, 1) if as_published else cube.values)
        for condition, gaps in zip(cube.conditions, (own - cross).T, strict=True):
            yield {"condition": condition} | over_draws(gaps, conf_level)
        if as_published:
            others = cube.values[:, ~np.eye(len(cube.conditions), dtype=bool)]
            yield over_draws((own - cross).mean(1), conf_level) | _paper_test(
                own, others, "greater"
            )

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

    `conditions` has `condition` and `rank`; a middle one is left out. `as_published` adds the
    paper's Mann-Whitney test of the total, which nearly always rejects when the tests differ.
    """
    ranks = ranks_of(conditions)

    def terms(cube: Cube) -> Iterator[Row]:
        ranked = sorted((ranks[c], i) for i, c in enumerate(cube.conditions) if c in ranks)
        if not (half := len(ranked) // 2):
            yield {"reason": f"needs two conditions with ranks; {HOW_TO_RANK}"}
            return
        order = [i for _, i in ranked[:half] + ranked[-half:]]
        block = cube.values[:, order][:, :, order]
        up, down = block[:, :half, half:], block[:, half:, :half]
        total = over_draws(up.mean((1, 2)) - down.mean((1, 2)), conf_level)
        yield (
            {"term": "total"} | total | (_paper_test(up, down, "two-sided") if as_published else {})
        )
        easier = block[:, :, half:].mean((1, 2)) - block[:, :, :half].mean((1, 2))
        yield {"term": "test_set"} | over_draws(easier, conf_level)
        contrast = blocked_contrast(
            [(m, half) for m in block.mean(2)], "two-sided", conf_level, seed
        )
        yield {"term": "circuit", "unit": "circuit"} | contrast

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

    The unit is the circuits' draw. Both sides are held-out samples of one distribution, so any
    circuit should give about 1: this checks for leakage, not for circuits behaving alike.
    """
    rows = view(metrics, metric, ablation, granularity, split)
    own, keys = own_results(rows, by)
    elsewhere = rows.filter(OWN_CONDITION, ~OWN_DRAW, kind="discovered")
    both = measured_draws(beside(own, elsewhere, [*keys, *CELL], other=VALUE.mean()), keys, "other")
    other, scope = pl.col("other"), window(keys)
    level, ratio = VALUE.mean().over(scope), (other.mean() / VALUE.mean()).over(scope)
    # The ratio of the two means, linearised so that each draw has a share in it.
    both = both.with_columns(ratio=ratio + (other - ratio * VALUE) / level)
    terms = {"own": VALUE.mean(), "other": whole_mean(other), "ratio": whole_mean(pl.col("ratio"))}
    return draw_means(
        both, keys, terms, conf_level, "needs results on the test prompts of other draws"
    )


def _paper_test(first: Floats, second: Floats, alternative: str) -> Row:
    u, p_value = stats.mannwhitneyu(
        first.ravel().round(12), second.ravel().round(12), alternative=alternative
    )
    return {"statistic": u, "p_value": p_value, "method": "as published: Mann-Whitney of cells"}
