"""Where a measure's variance comes from, and what predicts it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tidycircuits.core.frames import Frame, Names, names
from tidycircuits.core.result import Result, Undefined, attempt, need
from tidycircuits.stats.arrays import TIE, Floats, Ints
from tidycircuits.stats.intervals import (
    percentile_interval,
    too_few_to_bootstrap,
    variance_share_interval,
)
from tidycircuits.stats.least_squares import Factor, FTest, anova, held_out_errors
from tidycircuits.stats.resampling import resampled_means
from tidycircuits.verbs.general.draws import (
    LEAST_DRAWS,
    TOO_FEW_DRAWS,
    cannot_vary_with,
    draw_numberings,
    draws_of,
    first_rows,
    numbered,
    shared_draws,
    varying_within,
)
from tidycircuits.verbs.general.samples import CONSTANT, per_sample

_RESTATED = "the factors restate each other"
_INFLATED = "a sample's share includes noise, and overstates the true one that the interval is for"
_N_RESAMPLES = 2_000


def variance_decomposition(
    data: Frame,
    value: str,
    *,
    factors: Sequence[str] = ("model", "condition", "draw"),
    one_way: bool = False,
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The share of `value`'s variance that each factor explains, and the `residual` share.

    A factor may be an interaction, as in "model:condition". Shares are type II sums of squares
    over their total, with F tests. With `one_way` each factor is instead fitted alone. Intervals
    come from the noncentral F, with the other factors' sums taken as known. Of a measure that has
    one value per draw, the draw is the unit, and factors that vary within draws have no share.
    """
    asked = {name: frozenset(name.split(":")) for name in names(factors)}
    labels = sorted(frozenset().union(*asked.values()))

    def rows_of(sample: pl.DataFrame) -> list[Result]:
        draws = draws_of(sample, value)
        if draws is None:
            return _shares(sample, value, asked, one_way, conf_level)

        within_draws = set(varying_within(sample, labels, draws))
        between_draws = {name: asked[name] for name in asked if not asked[name] & within_draws}
        shares = _shares(first_rows(sample, draws), value, between_draws, one_way, conf_level)
        share_of = {row.term: row for row in shares}

        def row_of(term: str) -> Result:
            if term not in share_of:
                raise Undefined(cannot_vary_with(min(asked[term] & within_draws)))
            return share_of[term]

        terms = [*asked, "residual"]
        return [replace(attempt(row_of, term), term=term, unit="draw") for term in terms]

    method = f"{'one-way' if one_way else 'type II'} ANOVA; two-sided noncentral F interval"
    return per_sample(
        data,
        rows_of,
        Result(conf_level=conf_level, method=method),
        values=[value],
        labels=labels,
        unit=unit,
        by=by,
        merge_draws=False,
    )


def _shares(
    sample: pl.DataFrame,
    value: str,
    factors: Mapping[str, Factor],
    one_way: bool,
    conf_level: float,
) -> list[Result]:
    """A row for each factor, and one for the residual."""
    n = len(sample)
    y = sample[value].to_numpy()
    y = y - y.mean()
    levels = {factor: numbered(sample, sorted(factor)) for factor in factors.values()}
    tests, residual = anova(y, levels, one_way=one_way)
    explained = sum(tests[factor].explained.sum for factor in factors.values())
    all_squares = n * y.var()
    total = all_squares if one_way else explained + residual.sum

    def share(test: FTest) -> Result:
        need(np.ptp(y), CONSTANT)
        need(test.explained.df, "it has one level, or none that the other factors leave free")
        need(
            test.explained.df < n - 1,
            "each unit is a level of its own, so the share could only be 1",
        )
        need(total > TIE * all_squares, _RESTATED)
        return _tested_share(test, total, conf_level)

    def remainder() -> Result:
        need(np.ptp(y), CONSTANT)
        need(residual.df, "the factors leave no degree of freedom")
        need(total > TIE * all_squares, _RESTATED)
        return Result(estimate=max(0, 1 - explained / total)).noted("the remainder has no interval")

    rows = [replace(attempt(share, tests[factors[name]]), term=name, n=n) for name in factors]
    return [*rows, replace(attempt(remainder), term="residual", n=n)]


def _tested_share(test: FTest, total: float, conf_level: float) -> Result:
    explained, error, f, p_value = test
    share = min(explained.sum / total, 1)
    if not error.df or error.sum < TIE * total:
        return Result(estimate=share).noted("no residual variation is left to test against")
    # The other sums lack the noise of the df + 1 units that this factor and the mean take.
    rest = (total - explained.sum) / (error.sum / error.df) + explained.df + 1
    interval = variance_share_interval(share, f, explained.df, error.df, rest, conf_level)
    row = Result(statistic=f, p_value=p_value).with_interval(interval)
    return row.holding_estimate(_INFLATED).reconciled(conf_level)


def loo_prediction(
    data: Frame,
    value: str,
    *,
    predictors: Sequence[str],
    unit: Names = None,
    by: Names = None,
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Leave-one-out R² of least squares for `value`: a row per predictor, and one for `all`.

    Below 0, the mean predicts better. The interval resamples the units' errors. The best of many
    predictors looks better than it is, since it was picked on this same score. If `value` or a
    predictor has one value per draw, a whole draw is left out at a time, unless `as_published`.
    """
    predictors = names(predictors)
    predictors_of = {name: [name] for name in predictors}
    if len(predictors) > 1:
        predictors_of["all"] = predictors

    def score(sample: pl.DataFrame, chosen: list[str]) -> Result:
        sample = sample.drop_nulls([value, *chosen])
        y = sample[value].to_numpy()
        need(len(y) > 2 and np.ptp(y), "needs three units whose values vary")
        x = sample.select(chosen).to_numpy()
        x = x[:, np.ptp(x, axis=0) > 0]
        need(x.size, "degenerate: no predictor varies")
        draws = None if as_published else shared_draws(draw_numberings(sample), y, *x.T)
        if draws is None:
            return _r_squared(x, y, np.arange(len(y)), conf_level, seed)
        need(draws.max() + 1 >= LEAST_DRAWS, TOO_FEW_DRAWS)
        return replace(_r_squared(x, y, draws, conf_level, seed), unit="draw")

    def rows_of(sample: pl.DataFrame) -> Iterator[Result]:
        for term, chosen in predictors_of.items():
            yield replace(attempt(score, sample, chosen), term=term)

    return per_sample(
        data,
        rows_of,
        Result(conf_level=conf_level, method="leave-one-out least squares; bootstrap"),
        values=[value, *predictors],
        unit=unit,
        by=by,
        complete=False,
    )


def _r_squared(x: Floats, y: Floats, units: Ints, conf_level: float, seed: int) -> Result:
    errors = held_out_errors(x, y, units)
    need(np.isfinite(errors).all(), "there are too many predictors for the units")
    missed = np.bincount(units, np.square(errors))
    spread = np.bincount(units, np.square(y - y.mean()))
    r_squared = 1 - missed.sum() / spread.sum()
    row = Result(n=len(missed), estimate=r_squared)
    if r_squared > 1 - TIE:
        return row.noted("degenerate: the prediction is perfect")

    random = np.random.default_rng(seed)
    mean_missed, mean_spread = resampled_means(np.c_[missed, spread], random, _N_RESAMPLES).T
    varies = mean_spread > TIE * spread.mean()
    resampled = 1 - mean_missed[varies] / mean_spread[varies]
    row = row.with_interval(percentile_interval(r_squared, resampled, conf_level))
    return row.holding_estimate("resampling biases R²").noted(too_few_to_bootstrap(len(missed)))
