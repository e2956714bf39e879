"""The analysis of variance, and errors of prediction."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads a subpackage only when it is used

from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits.stats.libraries import quietly

Factor = frozenset[str]  # what it crosses: one name for a main effect, several for an interaction

_RANK_CUTOFF = 1e-10  # singular values of a design below this share of its largest count as 0
_LEAST_FREEDOM = 1e-9  # one minus a leverage; below it, the other units cannot predict this one


class Squares(NamedTuple):
    """A sum of squares, with its degrees of freedom."""

    sum: float
    df: int


class FTest(NamedTuple):
    """`f` and `p_value` mean nothing unless both sums have degrees of freedom."""

    explained: Squares
    error: Squares
    f: float
    p_value: float


class Anova(NamedTuple):
    tests: dict[Factor, FTest]
    residual: Squares  # of the model with every factor


def anova(y: Floats, levels: Mapping[Factor, Ints], *, one_way: bool) -> Anova:
    """Type II sums of squares, or with `one_way` those of each factor alone.

    `levels` numbers each unit's level of each factor. Models are compared pair by pair, because
    `anova_lm(typ=2)` counts columns as degrees of freedom, which is wrong where factors are nested
    or some combination of levels is missing.
    """
    with quietly():
        from statsmodels.regression.linear_model import OLS
        from statsmodels.stats.anova import anova_lm

        @cache
        def fit(*factors: Factor) -> Any:
            dummies = [levels[factor][:, None] == np.unique(levels[factor]) for factor in factors]
            # Dummies are collinear, and OLS can mistake what rounding leaves of that for a column.
            basis = scipy.linalg.orth(np.hstack([np.ones((len(y), 1)), *dummies]))
            return OLS(y, basis, hasconst=False).fit()

        tests = {}
        for factor in levels:
            others = [] if one_way else [other for other in levels if not factor <= other]
            whole = fit(factor) if one_way else fit(*levels)
            table = anova_lm(fit(*others), fit(*others, factor), scale=whole.scale)
            added = table.iloc[-1]
            explained = Squares(max(added["ss_diff"], 0), int(added["df_diff"]))
            error = _residual(whole)
            f = max(added["F"], 0)
            # The table's own p-value has the error df of the pair, and not of the whole model.
            tests[factor] = FTest(explained, error, f, scipy.stats.f.sf(f, explained.df, error.df))
        return Anova(tests, _residual(fit(*levels)))


def _residual(fitted: Any) -> Squares:
    return Squares(float(fitted.ssr), int(fitted.df_resid))


def held_out_errors(x: Floats, y: Floats, units: Ints) -> Floats:
    """Each row's error when `y` is regressed on `x` without the rows of its unit.

    They are NaN where the other units do not determine the prediction. All follow from one fit:
    scikit-learn's `cross_val_predict` refits for each unit and predicts even then, and the PRESS
    residuals of statsmodels leave out only single rows.
    """
    design = np.c_[np.ones(len(y)), (x - x.mean(0)) / x.std(0)]
    inverse = np.linalg.pinv(design, rcond=_RANK_CUTOFF)
    errors = y - design @ (inverse @ y)
    for rows in np.split(np.argsort(units), np.bincount(units).cumsum()[:-1]):
        freedom = np.eye(len(rows)) - design[rows] @ inverse[:, rows]
        if np.linalg.eigvalsh(freedom).min() > _LEAST_FREEDOM:
            errors[rows] = np.linalg.solve(freedom, errors[rows])
        else:
            errors[rows] = np.nan
    return np.asarray(errors)
