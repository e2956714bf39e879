"""Means whose unit of replication is stated."""

import polars as pl

from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.means import mean_row
from tidycircuits.core.result import Result
from tidycircuits.verbs.general.samples import one_row, per_sample


def estimate_mean(
    data: Frame, value: str, *, unit: Names = None, by: Names = None, conf_level: float = 0.95
) -> pl.DataFrame:
    """Mean of `value` with a t interval: one row per `by` group.

    Rows that share a `unit` are averaged first, so 500 prompts scored on one circuit give n = 1.
    The interval of a metric or a feature is cut to its range.

    >>> scores = pl.DataFrame({"draw": [1, 1, 2, 2, 3, 3], "score": [3, 5, 4, 6, 5, 7]})
    >>> row = tc.estimate_mean(scores, "score", unit="draw").row(0, named=True)
    >>> row["n"], row["estimate"], round(row["conf_low"], 2), round(row["conf_high"], 2)
    (3, 5.0, 2.52, 7.48)
    """

    def estimate(sample: pl.DataFrame) -> Result:
        return mean_row(sample[value].to_numpy(), conf_level, "unit", noise=0)

    return per_sample(
        data,
        one_row(estimate),
        Result(term=value, conf_level=conf_level),
        values=[value],
        unit=unit,
        by=by,
        estimates="mean",
    )
