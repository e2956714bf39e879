"""Control of the false discovery rate."""

import polars as pl
import scipy  # which loads a subpackage only when it is used

from tidycircuits.core.frames import Frame, Names, names, require, window
from tidycircuits_schemas.errors import InputError


def adjust_fdr(results: Frame, *, family: Names = None) -> pl.DataFrame:
    """Add Benjamini-Hochberg `p_adjusted`, and the `family` and `family_size` that it holds for.

    Rows that agree in the `family` columns are adjusted together; by default all rows are. A null
    p-value stays null and does not count.
    """
    keys = names(family)
    rows = require(results, keys)
    if "p_value" in rows:
        rows = rows.with_columns(pl.col("p_value").cast(pl.Float64).fill_nan(None))
    if not require(rows, finite=["p_value"])["p_value"].is_between(0, 1).all():
        raise InputError("a p_value lies outside 0 to 1")

    p_value = pl.col("p_value")
    labels = [pl.format("{} {}", pl.lit(key), pl.col(key).cast(pl.String)) for key in keys]
    return rows.with_columns(
        p_adjusted=p_value.map_batches(_adjusted, pl.Float64).over(window(keys)),
        family=pl.concat_str(labels or [pl.lit("all rows")], separator=", ", ignore_nulls=True),
        family_size=p_value.count().over(window(keys)).cast(pl.Int64),
    )


def _adjusted(p_values: pl.Series) -> pl.Series:
    known = p_values.is_not_null().arg_true()
    if known.is_empty():
        return p_values
    return p_values.clone().scatter(known, scipy.stats.false_discovery_control(p_values[known]))
