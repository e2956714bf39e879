"""Where a measure's variance comes from, and what predicts it."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.frames import Frame, Names, Row, names
from tidycircuits.inference.resampling import (
    Floats,
    percentile_interval,
    resampled_means,
    share_interval,
)
from tidycircuits.inference.verbs import apply, attempt, need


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
    come from the noncentral F, with the other factors' sums taken as known.
    """
    terms = {factor: frozenset(factor.split(":")) for factor in names(factors)}

    def compute(part: pl.DataFrame) -> Iterator[Row]:
        y, n = part[value].to_numpy(), len(part)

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
            need(np.ptp(y) > 0, "degenerate: the values do not vary")
            need(df, "it has one level, or none that the other factors leave free")
            share: Row = {"estimate": squares / total}
            if not error[1] or error[0] < 1e-12 * total:
                return share | {"reason": "no residual variation is left to test against"}
            f = squares / df / (error[0] / error[1])
            share |= share_interval(f, df, error[1], n * (total - squares) / error[0], conf_level)
            return share | {"statistic": f, "p_value": stats.f.sf(f, df, error[1])}

        yield from ({"term": name, "n": n} | attempt(row, *parts) for name, parts in found.items())
        rest = max(0, 1 - explained / total) if np.ptp(y) > 0 else None
        yield {
            "term": "residual",
            "n": n,
            "estimate": rest,
            "reason": "the remainder has no interval",
        }

    constants = {
        "conf_level": conf_level,
        "method": "one-way ANOVA" if one_way else "type II ANOVA",
    }
    labels = sorted(frozenset().union(*terms.values()))
    return apply(
        data, compute, values=[value], labels=labels, unit=unit, by=by, constants=constants
    )


def loo_prediction(
    data: Frame,
    value: str,
    *,
    predictors: Sequence[str],
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Leave-one-out R² of least squares for `value`: a row per predictor, and one for `all`.

    Below 0, the mean predicts better. The interval resamples the units' errors. The best of many
    predictors looks better than it is, since it was picked on this same score.
    """
    predictors = names(predictors)

    def score(part: pl.DataFrame, chosen: list[str]) -> Row:
        part = part.drop_nulls([value, *chosen])
        y, x = part[value].to_numpy(), part.select(chosen).to_numpy()
        need(len(y) > 2 and np.ptp(y), "needs three units whose values vary")
        x = x[:, np.ptp(x, axis=0) > 0]
        design = np.c_[np.ones(len(y)), (x - x.mean(0)) / x.std(0)]
        inverse = np.linalg.pinv(design, rcond=1e-10)
        leverage = np.einsum("ij,ji->i", design, inverse)
        need(leverage.max() < 1 - 1e-9, "there are too many predictors for the units")
        errors: Floats = np.c_[(y - design @ (inverse @ y)) / (1 - leverage), y - y.mean()] ** 2
        means = resampled_means(errors, np.random.default_rng(seed), 2_000)
        r2 = 1 - errors[:, 0].sum() / errors[:, 1].sum()
        return {"n": len(y)} | percentile_interval(r2, 1 - means[:, 0] / means[:, 1], conf_level)

    def compute(part: pl.DataFrame) -> Iterator[Row]:
        models = {name: [name] for name in predictors} | (
            {"all": predictors} if predictors[1:] else {}
        )
        return ({"term": term} | attempt(score, part, chosen) for term, chosen in models.items())

    constants = {"conf_level": conf_level, "method": "leave-one-out least squares"}
    return apply(
        data,
        compute,
        values=[value, *predictors],
        unit=unit,
        by=by,
        constants=constants,
        complete=False,
    )
