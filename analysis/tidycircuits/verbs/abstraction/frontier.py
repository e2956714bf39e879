"""The published criterion, on any table of candidates and nulls: bins, frontier, gaps, verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from numbers import Real

import numpy as np
import polars as pl
import scipy  # which loads a subpackage only when it is used

from tidycircuits.core.groups import Key
from tidycircuits.stats.arrays import Floats
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import ALPHA, OWN_ARMS, sha

Resampled = dict[str, Floats]  # per record, its residual test bits in each bootstrap resample
Bounds = tuple[float, float]

GAP_SPLITS = ("test", "shift")
N_RESAMPLES = 1000
TOLERANCE = 0.01  # bits per example
TIED_BITS = 1e-9  # a smaller gap is left over from rounding
_LEAST_BIN_WIDTH = 1e-6


@dataclass(frozen=True)
class FrontierRule:
    bin_width: float = 2.0
    quantile: float = 0.05
    min_count: int = 5

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real):
                raise InputError(
                    f"{name} takes one number, not {value!r}; mdl-sensitivity takes several"
                )
        if not (isfinite(self.bin_width) and self.bin_width >= _LEAST_BIN_WIDTH):
            raise InputError(
                f"bin_width is {self.bin_width}, but must be a positive number of bits"
            )
        if not 0 <= self.quantile <= 1:
            raise InputError(f"quantile is {self.quantile}, but must be a fraction such as 0.05")
        if not self.min_count >= 1:
            raise InputError(f"min_count is {self.min_count}, but must be at least 1")

    @property
    def bin(self) -> pl.Expr:
        """A bin is known by the structural bits at which it starts."""
        return ((pl.col("l_struct") / self.bin_width).floor() * self.bin_width).alias("bin")


def fit_frontier(
    records: pl.DataFrame, families: Sequence[str], rule: FrontierRule, split: str
) -> pl.DataFrame:
    """A row per bin that holds a null: `k`, `valid`, the nulls `kept`, `quantile`, `frontier`.

    `k` is the least count of any family, to which the others are thinned.
    """
    nulls = records.filter(pl.col("arm").is_in(families)).select(
        rule.bin, "arm", "record_id", bits=f"l_res_{split}"
    )
    keys = nulls.select("bin", "arm", "record_id").rows()
    order = pl.Series([_thinning_order(split, *key) for key in keys], dtype=pl.String)
    has_every_family = pl.col("arm").n_unique().over("bin") == len(families)
    least_count = pl.len().over("bin", "arm").min().over("bin").cast(pl.Int64)
    is_kept = pl.col("valid") & (pl.col("place") < pl.col("k"))
    bins = (
        nulls.with_columns(order=order)
        .sort("bin", "order", "record_id")
        .with_columns(
            k=pl.when(has_every_family).then(least_count).otherwise(0),
            place=pl.int_range(pl.len()).over("bin", "arm"),
        )
        .with_columns(valid=pl.col("k") >= rule.min_count)
        .group_by("bin", maintain_order=True)
        .agg(
            pl.col("k", "valid").first(),
            n_nulls=pl.len().cast(pl.Int64),
            kept=pl.col("record_id").filter(is_kept),
            quantile=pl.col("bits").filter(is_kept).quantile(rule.quantile, "linear"),
        )
    )
    valid = bins.filter("valid")
    fitted = valid.select("bin").with_columns(frontier=_falling(valid["quantile"].to_numpy()))
    return bins.join(fitted, "bin", "left", maintain_order="left")


def _thinning_order(split: str, start: float, family: str, record_id: str) -> str:
    """The published hash, which writes a whole number without its point."""
    return sha(0, split, int(start) if start.is_integer() else start, family, record_id)[:12]


def _falling(values: Floats) -> Floats:
    """The nearest values that never rise."""
    if not len(values):
        return values
    return np.asarray(scipy.optimize.isotonic_regression(values, increasing=False).x)


def fit_frontiers(
    records: pl.DataFrame, families: Sequence[str], rule: FrontierRule
) -> dict[str, pl.DataFrame]:
    """The bins of each split that has a gap."""
    return {split: fit_frontier(records, families, rule, split) for split in GAP_SPLITS}


def table_of_bins(
    records: pl.DataFrame, families: Sequence[str], rule: FrontierRule, key: Key
) -> pl.DataFrame:
    """The bins as a user gets them, after the columns of their run's `key`."""
    return pl.concat(
        bins.select(
            *(pl.lit(value).alias(name) for name, value in key.items()),
            pl.lit(split).alias("split"),
            "bin",
            (pl.col("bin") + rule.bin_width / 2).alias("centre"),
            pl.exclude("bin", "kept"),
        )
        for split, bins in fit_frontiers(records, families, rule).items()
    )


def with_frontier(
    records: pl.DataFrame, bins_of_split: dict[str, pl.DataFrame], rule: FrontierRule
) -> pl.DataFrame:
    """The records with their `bin`, and its frontier on each split where it has one."""
    rows = records.with_columns(rule.bin)
    for split, bins in bins_of_split.items():
        frontier = bins.select("bin", pl.col("frontier").alias(f"frontier_{split}"))
        rows = rows.join(frontier, "bin", "left", maintain_order="left")
    return rows


def judge(
    records: pl.DataFrame, families: Sequence[str], rule: FrontierRule, resampled: Resampled | None
) -> pl.DataFrame:
    """The candidates with their gaps and verdicts. Without `resampled`, a gap is its own bound.

    `best` marks the searched candidate with the fewest bits, and `closest` the one with the fewest
    among those that have a frontier.
    """
    bins_of_split = fit_frontiers(records, families, rule)
    candidates = records.filter(pl.col("arm").is_in(OWN_ARMS))
    candidates = with_gaps(with_frontier(candidates, bins_of_split, rule))
    bounds = {}
    if resampled:
        frontier_of_bin = resampled_frontier(bins_of_split["test"], rule, resampled)
        for record_id, start in candidates.select("record_id", "bin").rows():
            if start in frontier_of_bin:
                bounds[record_id] = gap_bounds(frontier_of_bin[start] - resampled[record_id])

    is_searched = pl.col("arm") == "candidate"
    has_gaps = pl.col("gap_test").is_not_null() & pl.col("gap_shift").is_not_null()
    verdict = (
        pl.when(~has_gaps)
        .then(pl.lit("frontier_undefined"))
        .when(is_searched & (pl.col("excess") > TOLERANCE))
        .then(pl.lit("not_within_best_bits"))
        .when(pl.coalesce("conf_low", "gap_test") <= 0)
        .then(pl.lit("test_gap_lcb_nonpositive"))
        .when(pl.col("gap_shift") <= 0)
        .then(pl.lit("shift_gap_nonpositive"))
        .otherwise(pl.lit("supported"))
    )
    cost = pl.col("bits_per_example")
    is_supported = pl.col("verdict") == "supported"
    is_near_best = cost <= cost.filter(is_searched & is_supported).min() + TOLERANCE
    return (
        with_bounds(candidates, bounds)
        .with_columns(excess=cost - cost.filter(is_searched).min())
        .sort(~is_searched, cost, "record_id")
        .with_columns(verdict=verdict)
        .with_columns(
            supported_class=is_supported & (is_near_best | ~is_searched),
            best=first_where(is_searched),
            closest=first_where(is_searched & has_gaps),
        )
    )


def first_where(holds: pl.Expr) -> pl.Expr:
    """True in the first row where `holds` is, and in no other."""
    return holds & holds.is_first_distinct()


def with_gaps(rows: pl.DataFrame) -> pl.DataFrame:
    for split in GAP_SPLITS:
        gap = pl.col(f"frontier_{split}") - pl.col(f"l_res_{split}")
        gap = pl.when(gap.abs() < TIED_BITS).then(0.0).otherwise(gap)
        rows = rows.with_columns(gap.alias(f"gap_{split}"))
    total_bits = pl.col("l_struct") + pl.col("l_res_test")
    return rows.with_columns(bits_per_example=total_bits / pl.col("n_test"))


def with_bounds(rows: pl.DataFrame, bounds_of_record: dict[str, Bounds]) -> pl.DataFrame:
    bounds = [bounds_of_record.get(record_id, (None, None)) for record_id in rows["record_id"]]
    schema = {"conf_low": pl.Float64, "conf_high": pl.Float64}
    return rows.hstack(pl.DataFrame(bounds, schema, orient="row"))


def gap_bounds(gaps: Floats) -> Bounds:
    """The one-sided 95% bounds of the bootstrap's gaps. Exact ties are common, and count as 0."""
    low, high = np.quantile(np.where(abs(gaps) < TIED_BITS, 0, gaps), [ALPHA, 1 - ALPHA])
    return float(low), float(high)


def resampled_frontier(
    bins: pl.DataFrame, rule: FrontierRule, resampled: Resampled
) -> dict[float, Floats]:
    """Per valid bin, the frontier in each resample. The bins and the kept nulls stay fixed."""
    valid = bins.filter("valid")
    if valid.is_empty():
        return {}
    quantiles = [
        np.quantile([resampled[record_id] for record_id in kept], rule.quantile, axis=0)
        for kept in valid["kept"].to_list()
    ]
    return dict(zip(valid["bin"], np.apply_along_axis(_falling, 0, quantiles), strict=True))


def seeded(seed: int) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"seed is {seed}, but must be a whole number from 0")
    return np.random.default_rng(seed)


def resample_groups(group_bits: pl.DataFrame, seed: int) -> Resampled:
    """`group_bits` has one row for each record and test group."""
    rows = group_bits.sort("record_id", "group_id")
    record_ids = rows["record_id"].unique(maintain_order=True)
    n_groups = rows["group_id"].n_unique()
    bits = rows["bits"].to_numpy().reshape(len(record_ids), n_groups)
    resamples = seeded(seed).integers(0, n_groups, size=(N_RESAMPLES, n_groups))
    times_picked = np.array([np.bincount(picks, minlength=n_groups) for picks in resamples], float)
    return dict(zip(record_ids, bits @ times_picked.T, strict=True))
