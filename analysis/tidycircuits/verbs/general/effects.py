"""Effect sizes, equivalence, and association between two yes-or-no columns."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from scipy import optimize, stats

from tidycircuits.core.caveats import reconciled
from tidycircuits.core.frames import Frame, Names, Row
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.resampling import t_interval
from tidycircuits.verbs.general.samples import CONTRAST, apply, contrasts, differences, need, single
from tidycircuits_schemas.errors import InputError


def effect_size(
    data: Frame,
    value: str,
    *,
    group: str,
    levels: Sequence[Any] | None = None,
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Cohen's `d`, `cles` and `rank_biserial` of a `level` against a `reference`, for every two.

    `d` uses the pooled sample SD. `cles` is the chance that a value of the level exceeds one of
    the reference, ties counting half. The samples are taken as independent.
    """

    def measure(name: str, first: pl.DataFrame, second: pl.DataFrame) -> Row:
        return _MEASURES[name](first[value].to_numpy(), second[value].to_numpy(), conf_level)

    def compute(part: pl.DataFrame) -> list[Row]:
        each = (
            [row | {"term": name} for row in contrasts(group, levels, partial(measure, name))(part)]
            for name in _MEASURES
        )
        return list(chain.from_iterable(zip(*each, strict=True)))

    constants = {"conf_level": conf_level}
    return apply(
        data,
        compute,
        values=[value],
        labels=[group],
        unit=unit,
        by=by,
        constants=constants,
        inner=CONTRAST,
    )


def _cohens_d(a: Floats, b: Floats, conf_level: float) -> Row:
    df = len(a) + len(b) - 2
    squares = len(a) * a.var() + len(b) * b.var()
    need(np.ptp(a) or np.ptp(b), "degenerate: nothing varies within the levels")
    d = (a.mean() - b.mean()) / np.sqrt(squares / df)
    std_error = np.sqrt(1 / len(a) + 1 / len(b) + d * d / (2 * (df + 2)))
    return t_interval(d, std_error, df, conf_level) | {"n": df + 2, "method": "t interval"}


def _cles(a: Floats, b: Floats, conf_level: float) -> Row:
    """Newcombe's score interval, which still has width when the samples do not overlap."""
    m, n, z = len(a), len(b), stats.norm.ppf((1 + conf_level) / 2)
    estimate = (stats.rankdata(np.r_[a, b])[:m].sum() - m * (m + 1) / 2) / (m * n)

    def excess(x: float) -> float:
        inflation = 1 + ((m + n) / 2 - 1) * ((1 - x) / (2 - x) + x / (1 + x))
        return float((estimate - x) ** 2 - z * z * x * (1 - x) * inflation / (m * n))

    inside = np.clip(estimate, 1e-12, 1 - 1e-12)
    low, high = (end if end == estimate else optimize.brentq(excess, end, inside) for end in (0, 1))
    row = {"n": m + n, "estimate": estimate, "conf_low": low, "conf_high": high}
    return row | {"method": "score interval"}


def rank_biserial(a: Floats, b: Floats, conf_level: float) -> Row:
    row = _cles(a, b, conf_level)
    return {"n": row["n"]} | {
        name: 2 * row[name] - 1 for name in ("estimate", "conf_low", "conf_high")
    }


_MEASURES = {
    "d": _cohens_d,
    "cles": _cles,
    "rank_biserial": lambda *samples: rank_biserial(*samples) | {"method": "score interval"},
}


def equivalence_test(
    data: Frame,
    value: str,
    *,
    group: str,
    margin: float,
    levels: Sequence[Any] | None = None,
    block: str | None = None,
    unit: Names = None,
    by: Names = None,
    conf_level: float = 0.90,
) -> pl.DataFrame:
    """Two one-sided t tests that a `level` and a `reference` differ by less than `margin`.

    Welch's tests, or with `block` tests of the differences within blocks, which are then the
    unit. p is below 0.05 exactly when the 90% interval lies inside the margin.
    """
    if not margin > 0:
        raise InputError(f"margin is {margin}, but must be above 0")

    def compute(first: pl.DataFrame, second: pl.DataFrame) -> Row:
        samples = [first[value].to_numpy(), second[value].to_numpy()]
        if block:
            samples = [differences(first, second, value, block)]
        estimate = samples[0].mean() - sum(sample.mean() for sample in samples[1:])
        row: Row = {"n": sum(map(len, samples)), "estimate": estimate}
        if min(map(len, samples)) < 2 or not any(map(np.ptp, samples)):
            return row | {"reason": "degenerate: there is no variation to estimate an error from"}
        variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
        df = variances.sum() ** 2 / sum(
            v * v / (len(s) - 1) for v, s in zip(variances, samples, strict=True)
        )
        t = (margin - abs(estimate)) / np.sqrt(variances.sum())
        interval = t_interval(estimate, np.sqrt(variances.sum()), df, conf_level)
        return row | interval | {"statistic": t, "p_value": stats.t.sf(t, df)}

    method = "two one-sided t tests against the margin; t interval"
    constants = {"term": value, "conf_level": conf_level, "method": method}
    return apply(
        data,
        contrasts(group, levels, compute),
        values=[value],
        labels=[group, block],
        unit=unit,
        by=by,
        constants=constants | {"margin": margin} | ({"unit": block} if block else {}),
        inner=CONTRAST,
        extra={"margin": pl.Float64},
        estimates="difference",
    )


def fisher_exact(
    data: Frame, x: str, y: str, *, by: Names = None, conf_level: float = 0.95
) -> pl.DataFrame:
    """Fisher's two-sided test of two boolean columns, whose unit is the row.

    The estimate is the sample odds ratio, with the exact conditional interval. A ratio or bound
    that is infinite is null.
    """

    def compute(part: pl.DataFrame) -> Row:
        a, b = part[x].to_numpy(), part[y].to_numpy()
        if not np.isin(np.r_[a, b], [0, 1]).all():
            raise InputError(f"{x} and {y} must hold only true and false")
        table = np.bincount((2 * a + b).astype(int), minlength=4).reshape(2, 2)
        need(table.sum(0).all() and table.sum(1).all(), "degenerate: one column is constant")
        ratio, p_value = stats.fisher_exact(table)
        low, high = stats.contingency.odds_ratio(table).confidence_interval(conf_level)
        row: Row = {
            "n": len(a),
            "estimate": ratio,
            "conf_low": low,
            "conf_high": high,
            "p_value": p_value,
        }
        row["reason"] = "the odds ratio is infinite" if np.isinf(ratio) else None
        return reconciled(row, conf_level, null=1)

    method = "Fisher's exact test against an odds ratio of 1; conditional interval"
    constants = {"term": f"{x} with {y}", "conf_level": conf_level, "method": method}
    return apply(data, single(compute), values=[x, y], unit=None, by=by, constants=constants)
