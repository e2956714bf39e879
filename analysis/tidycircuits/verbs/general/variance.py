"""Where a measure's variance comes from, and what predicts it."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.caveats import holding_estimate, noted, reconciled
from tidycircuits.core.frames import Frame, Names, Row, names
from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits.stats.intervals import too_few_to_bootstrap
from tidycircuits.stats.resampling import percentile_interval, resampled_means, share_interval
from tidycircuits.verbs.general.samples import CONSTANT, apply, attempt, need
from tidycircuits.verbs.general.units import (
    LEAST_DRAWS,
    TOO_FEW_DRAWS,
    cannot_vary_with,
    draw_codes,
    first_rows,
    shared_draws,
    varying_within,
)

_RESTATED = "the factors restate each other"
_INFLATED = "a sample's share includes noise, and overstates the true one that the interval is for"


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
    asked = {factor: frozenset(factor.split(":")) for factor in names(factors)}
    labels = sorted(frozenset().union(*asked.values()))

    def compute(part: pl.DataFrame) -> Iterator[Row]:
        draws = shared_draws(draw_codes(part), part[value].to_numpy())
        if draws is None:
            yield from shares(part, asked)
            return
        inside = set(varying_within(part, labels, draws))
        between = {name: term for name, term in asked.items() if not term & inside}
        found = {row["term"]: row for row in shares(first_rows(part, draws), between)}
        for name in (*asked, "residual"):
            row = found.get(name) or {"reason": cannot_vary_with(min(asked[name] & inside))}
            yield row | {"term": name, "unit": "draw"}

    def shares(part: pl.DataFrame, terms: dict[str, frozenset[str]]) -> Iterator[Row]:
        y, n = part[value].to_numpy(), len(part)
        y = y - y.mean()

        def fit(chosen: list[frozenset[str]]) -> tuple[float, int]:
            """The residual sum of squares and degrees of freedom."""
            codes = (part.select(pl.struct(*t).rank("dense")).to_numpy() for t in chosen)
            design = np.hstack([np.ones((n, 1)), *(c == np.unique(c) for c in codes)])
            coefficients, _, rank, _ = np.linalg.lstsq(design, y, rcond=None)
            return float(np.sum((y - design @ coefficients) ** 2)), n - int(rank)

        found = {}
        for name, term in terms.items():
            others = [] if one_way else [t for t in terms.values() if not term <= t]
            (without, df_without), (with_, df_with) = fit(others), fit([*others, term])
            error = (with_, df_with) if one_way else fit(list(terms.values()))
            found[name] = max(without - with_, 0), df_without - df_with, error
        explained = sum(squares for squares, *_ in found.values())
        total = n * y.var() if one_way else explained + fit(list(terms.values()))[0]

        def row(squares: float, df: int, error: tuple[float, int]) -> Row:
            need(np.ptp(y) > 0, CONSTANT)
            need(df, "it has one level, or none that the other factors leave free")
            need(df < n - 1, "each unit is a level of its own, so the share could only be 1")
            need(total > 1e-12 * n * y.var(), _RESTATED)
            share: Row = {"estimate": min(squares / total, 1)}
            if not error[1] or error[0] < 1e-12 * total:
                return share | {"reason": "no residual variation is left to test against"}
            variance = error[0] / error[1]
            f = squares / df / variance
            # The other sums lack the noise of the df + 1 units that this factor and the mean take.
            rest = (total - squares) / variance + df + 1
            share |= share_interval(f, df, error[1], rest, conf_level)
            share |= {"statistic": f, "p_value": stats.f.sf(f, df, error[1])}
            return reconciled(holding_estimate(share, _INFLATED), conf_level)

        def remainder() -> Row:
            need(np.ptp(y) > 0, CONSTANT)
            need(fit(list(terms.values()))[1], "the factors leave no degree of freedom")
            need(total > 1e-12 * n * y.var(), _RESTATED)
            rest = max(0, 1 - explained / total)
            return {"estimate": rest, "reason": "the remainder has no interval"}

        yield from ({"term": name, "n": n} | attempt(row, *parts) for name, parts in found.items())
        yield {"term": "residual", "n": n} | attempt(remainder)

    method = f"{'one-way' if one_way else 'type II'} ANOVA; two-sided noncentral F interval"
    return apply(
        data,
        compute,
        values=[value],
        labels=labels,
        unit=unit,
        by=by,
        constants={"conf_level": conf_level, "method": method},
        merge_draws=False,
    )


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

    def score(part: pl.DataFrame, chosen: list[str]) -> Row:
        part = part.drop_nulls([value, *chosen])
        y, x = part[value].to_numpy(), part.select(chosen).to_numpy()
        need(len(y) > 2 and np.ptp(y), "needs three units whose values vary")
        x = x[:, np.ptp(x, axis=0) > 0]
        need(x.size, "degenerate: no predictor varies")
        draws = None if as_published else shared_draws(draw_codes(part), y, *x.T)
        units = np.arange(len(y)) if draws is None else draws
        need(draws is None or draws.max() + 1 >= LEAST_DRAWS, TOO_FEW_DRAWS)
        design = np.c_[np.ones(len(y)), (x - x.mean(0)) / x.std(0)]
        squares = np.square([_held_out_errors(design, y, units), y - y.mean()])
        errors = np.column_stack([np.bincount(units, each) for each in squares]).astype(float)
        row: Row = {"n": len(errors), "estimate": 1 - errors[:, 0].sum() / errors[:, 1].sum()}
        if draws is not None:
            row["unit"] = "draw"
        if row["estimate"] > 1 - 1e-12:
            return row | {"reason": "degenerate: the prediction is perfect"}
        means = resampled_means(errors, np.random.default_rng(seed), 2_000)
        means = means[means[:, 1] > 1e-12 * errors[:, 1].mean()]  # others have no variance
        row |= percentile_interval(row["estimate"], 1 - means[:, 0] / means[:, 1], conf_level)
        row = holding_estimate(row, "resampling biases R²")
        return noted(row, too_few_to_bootstrap(len(errors)))

    def compute(part: pl.DataFrame) -> Iterator[Row]:
        models = {name: [name] for name in predictors} | (
            {"all": predictors} if predictors[1:] else {}
        )
        return ({"term": term} | attempt(score, part, chosen) for term, chosen in models.items())

    constants = {"conf_level": conf_level, "method": "leave-one-out least squares; bootstrap"}
    return apply(
        data,
        compute,
        values=[value, *predictors],
        unit=unit,
        by=by,
        constants=constants,
        complete=False,
    )


def _held_out_errors(design: Floats, y: Floats, units: Ints) -> Floats:
    """Each row's error under a fit without its unit, which follows from the fit to all rows."""
    inverse = np.linalg.pinv(design, rcond=1e-10)
    errors = y - design @ (inverse @ y)
    for rows in np.split(np.argsort(units), np.bincount(units).cumsum()[:-1]):
        free = np.eye(len(rows)) - design[rows] @ inverse[:, rows]
        need(np.linalg.eigvalsh(free).min() > 1e-9, "there are too many predictors for the units")
        errors[rows] = np.linalg.solve(free, errors[rows])
    return errors
