"""The published criterion, on any table of candidates and nulls: bins, frontier, gaps, verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from tidycircuits.stats.arrays import Floats
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import ALPHA, OWN_ARMS, sha

Resampled = dict[str, Floats]  # per record, its residual test bits under each bootstrap draw
N_RESAMPLES = 1000
TOLERANCE = 0.01  # bits per example
TIE = 1e-9  # bits


@dataclass(frozen=True)
class Rule:
    bin_width: float = 2.0
    quantile: float = 0.05
    min_count: int = 5

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real):
                raise InputError(
                    f"{name} takes one number, not {value!r}; mdl-sensitivity takes several"
                )
        if not (isfinite(self.bin_width) and self.bin_width >= 1e-6):
            raise InputError(
                f"bin_width is {self.bin_width}, but must be a positive number of bits"
            )
        if not 0 <= self.quantile <= 1:
            raise InputError(f"quantile is {self.quantile}, but must be a fraction such as 0.05")
        if not self.min_count >= 1:
            raise InputError(f"min_count is {self.min_count}, but must be at least 1")

    @property
    def bin(self) -> pl.Expr:
        return ((pl.col("l_struct") / self.bin_width).floor() * self.bin_width).alias("bin")


def fit_frontier(
    records: pl.DataFrame, families: Sequence[str], rule: Rule, split: str
) -> pl.DataFrame:
    """A row per bin that holds a null: `k`, `valid`, the nulls `kept`, `quantile`, `frontier`."""
    nulls = records.filter(pl.col("arm").is_in(families)).select(
        rule.bin, "arm", "record_id", bits=f"l_res_{split}"
    )
    order = [
        sha(0, split, int(start) if start.is_integer() else start, family, record_id)[:12]
        for start, family, record_id, _ in nulls.rows()
    ]
    least = pl.len().over("bin", "arm").min().over("bin").cast(pl.Int64)
    k = pl.when(pl.col("arm").n_unique().over("bin") == len(families)).then(least).otherwise(0)
    kept = pl.col("valid") & (pl.col("place") < pl.col("k"))
    bins = (
        nulls.with_columns(order=pl.Series(order, dtype=pl.String))
        .sort("bin", "order", "record_id")
        .with_columns(k=k, place=pl.int_range(pl.len()).over("bin", "arm"))
        .with_columns(valid=pl.col("k") >= rule.min_count)
        .group_by("bin", maintain_order=True)
        .agg(
            pl.col("k", "valid").first(),
            n_nulls=pl.len().cast(pl.Int64),
            kept=pl.col("record_id").filter(kept),
            quantile=pl.col("bits").filter(kept).quantile(rule.quantile, "linear"),
        )
    )
    valid = bins.filter("valid")
    fitted = valid.select("bin").with_columns(frontier=_falling(valid["quantile"].to_numpy()))
    return bins.join(fitted, "bin", "left", maintain_order="left")


def with_frontier(records: pl.DataFrame, bins: dict[str, pl.DataFrame], rule: Rule) -> pl.DataFrame:
    """The records with their `bin`, and its frontier on each split where it has one."""
    rows = records.with_columns(rule.bin)
    for split, fitted in bins.items():
        own = fitted.select("bin", pl.col("frontier").alias(f"frontier_{split}"))
        rows = rows.join(own, "bin", "left", maintain_order="left")
    return rows


def judge(
    records: pl.DataFrame, families: Sequence[str], rule: Rule, resampled: Resampled | None
) -> pl.DataFrame:
    """The candidates with their gaps and verdicts. Without `resampled`, a gap is its own bound."""
    bins = {split: fit_frontier(records, families, rule, split) for split in ("test", "shift")}
    rows = with_gaps(with_frontier(records.filter(pl.col("arm").is_in(OWN_ARMS)), bins, rule))
    drawn = resampled_frontier(bins["test"], rule, resampled) if resampled else {}
    bounds = [
        gap_bounds(drawn[start] - resampled[record_id]) if resampled and start in drawn else None
        for record_id, start in rows.select("record_id", "bin").rows()
    ]
    searched, cost = pl.col("arm") == "candidate", pl.col("bits_per_example")
    defined = pl.col("gap_test").is_not_null() & pl.col("gap_shift").is_not_null()
    verdict = (
        pl.when(~defined)
        .then(pl.lit("frontier_undefined"))
        .when(searched & (pl.col("excess") > TOLERANCE))
        .then(pl.lit("not_within_best_bits"))
        .when(pl.coalesce("conf_low", "gap_test") <= 0)
        .then(pl.lit("test_gap_lcb_nonpositive"))
        .when(pl.col("gap_shift") <= 0)
        .then(pl.lit("shift_gap_nonpositive"))
        .otherwise(pl.lit("supported"))
    )
    supported = pl.col("verdict") == "supported"
    near = cost <= cost.filter(searched & supported).min() + TOLERANCE
    return (
        with_bounds(rows, bounds)
        .with_columns(excess=cost - cost.filter(searched).min())
        .sort(~searched, cost, "record_id")
        .with_columns(verdict=verdict)
        .with_columns(
            supported_class=supported & (near | ~searched),
            best=searched & searched.is_first_distinct(),
            closest=(searched & defined) & (searched & defined).is_first_distinct(),
        )
    )


def with_gaps(rows: pl.DataFrame) -> pl.DataFrame:
    gaps = {s: pl.col(f"frontier_{s}") - pl.col(f"l_res_{s}") for s in ("test", "shift")}
    return rows.with_columns(
        **{f"gap_{s}": pl.when(g.abs() < TIE).then(0.0).otherwise(g) for s, g in gaps.items()},
        bits_per_example=(pl.col("l_struct") + pl.col("l_res_test")) / pl.col("n_test"),
    )


def with_bounds(rows: pl.DataFrame, bounds: Sequence[tuple[float, float] | None]) -> pl.DataFrame:
    schema = {"conf_low": pl.Float64, "conf_high": pl.Float64}
    return rows.hstack(pl.DataFrame([b or (None, None) for b in bounds], schema, orient="row"))


def gap_bounds(gaps: Floats) -> tuple[float, float]:
    """The one-sided 95% bounds of the bootstrap's gaps. Exact ties are common, and count as 0."""
    low, high = np.quantile(np.where(abs(gaps) < TIE, 0, gaps), [ALPHA, 1 - ALPHA])
    return float(low), float(high)


def resampled_frontier(bins: pl.DataFrame, rule: Rule, resampled: Resampled) -> dict[float, Floats]:
    """Per valid bin, the frontier under each draw. The bins and the kept nulls stay fixed."""
    valid = bins.filter("valid")
    if valid.is_empty():
        return {}
    quantiles = [
        np.quantile([resampled[record_id] for record_id in kept], rule.quantile, axis=0)
        for kept in valid["kept"].to_list()
    ]
    return dict(zip(valid["bin"], np.apply_along_axis(_falling, 0, quantiles), strict=True))


def resample_groups(group_bits: pl.DataFrame, seed: int) -> Resampled:
    """`group_bits` has one row for each record and group."""
    if seed < 0:
        raise InputError(f"seed is {seed}, but must be a whole number from 0")
    rows = group_bits.sort("record_id", "group_id")
    ids, n = rows["record_id"].unique(maintain_order=True), rows["group_id"].n_unique()
    draws = np.random.default_rng(seed).integers(0, n, size=(N_RESAMPLES, n))
    counts = np.array([np.bincount(draw, minlength=n) for draw in draws], float)
    return dict(zip(ids, rows["bits"].to_numpy().reshape(len(ids), n) @ counts.T, strict=True))


def _falling(values: NDArray[Any]) -> Floats:
    fitted: Floats = isotonic_regression(values, increasing=False).x if len(values) else values
    return fitted
