"""Control of the false discovery rate."""

import polars as pl
from scipy import stats

from tidycircuits.core.frames import Frame, Names, names, require, window
from tidycircuits_schemas.errors import InputError


def adjust_fdr(results: Frame, *, family: Names = None) -> pl.DataFrame:
    """Add Benjamini-Hochberg `p_adjusted`, and the `family` and `family_size` that it holds for.

    Rows that agree in the `family` columns are adjusted together; by default all rows are. A null
    p-value stays null and does not count.
    """
    keys = names(family)
    rows = require(results, keys).with_columns(pl.col("^p_value$").cast(pl.Float64).fill_nan(None))
    if not require(rows, finite=["p_value"])["p_value"].is_between(0, 1).all():
        raise InputError("a p_value lies outside 0 to 1")

    def adjust(p: pl.Series) -> pl.Series:
        known = p.is_not_null().arg_true()
        return (
            p.clone().scatter(known, stats.false_discovery_control(p[known])) if len(known) else p
        )

    p, scope = pl.col("p_value"), window(keys)
    parts = [pl.format("{} {}", pl.lit(key), pl.col(key).cast(pl.String)) for key in keys]
    return rows.with_columns(
        p_adjusted=p.map_batches(adjust, pl.Float64).over(scope),
        family=pl.concat_str(parts or [pl.lit("all rows")], separator=", ", ignore_nulls=True),
        family_size=p.count().over(scope).cast(pl.Int64),
    )
