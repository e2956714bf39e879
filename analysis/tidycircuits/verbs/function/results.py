"""Putting other results beside those of the discovered circuits."""

import polars as pl

from tidycircuits.core.design import OWN_CONDITION, OWN_DRAW, refuse_repeats
from tidycircuits.core.frames import Names, window
from tidycircuits.core.groups import CELL, group_keys

TEST = ("test_condition", "test_draw")
VALUE = pl.col("value")


def own_results(rows: pl.DataFrame, by: Names) -> tuple[pl.DataFrame, list[str]]:
    """Each discovered circuit's result on its own test set in one view, and the group keys."""
    own = rows.filter(OWN_CONDITION, OWN_DRAW, kind="discovered")
    keys = group_keys(by, own)
    refuse_repeats(own, [*keys, *CELL])
    return own, keys


def beside(
    own: pl.DataFrame, others: pl.DataFrame, on: list[str], /, **values: pl.Expr
) -> pl.DataFrame:
    """`own` with aggregates of the `others` that agree in `on`, or with nulls.

    If both have the column `undefined`, a row without a reason of its own takes one of theirs.
    """
    if "undefined" not in own.columns or "undefined" not in others.columns:
        return own.join(others.group_by(on).agg(**values), on, "left", nulls_equal=True)
    aggregates = others.group_by(on).agg(**values, _theirs=pl.min("undefined"))
    both = own.join(aggregates, on, "left", nulls_equal=True)
    return both.with_columns(undefined=pl.coalesce("undefined", "_theirs")).drop("_theirs")


def with_model(own: pl.DataFrame, rows: pl.DataFrame, **more: pl.Expr) -> pl.DataFrame:
    """`own` with the full model's result as `whole`, whichever method that was stored with."""
    full = rows.filter(VALUE.is_not_nan(), kind="full")
    return beside(own, full, ["model", *TEST], whole=VALUE.mean(), **more)


def measured_draws(rows: pl.DataFrame, keys: list[str], *columns: str) -> pl.DataFrame:
    """A study may run a control in only some draws: a group that has `columns` keeps those."""
    has = pl.any_horizontal(pl.col(columns).is_not_null())
    return rows.filter(has.any().over(*keys, "draw") | ~has.any().over(window(keys)))


def whole_mean(expression: pl.Expr) -> pl.Expr:
    """A mean that is null if any of its values is."""
    return pl.when(expression.is_not_null().all()).then(expression.mean())
