"""Expressions that read a node's name."""

import polars as pl


def component(column: str) -> pl.Expr:
    """`input`, `head`, `mlp` or `logits`."""
    return (
        pl.col(column).str.head(1).replace({"i": "input", "a": "head", "m": "mlp", "l": "logits"})
    )


def layer(column: str) -> pl.Expr:
    """The layer, which is -1 for `input` and null for `logits`."""
    number = pl.col(column).str.extract(r"^[am](\d+)").cast(pl.Int64)
    return pl.when(pl.col(column) == "input").then(-1).otherwise(number)


def head(column: str) -> pl.Expr:
    """The head's number, and null for other nodes."""
    return pl.col(column).str.extract(r"\.h(\d+)").cast(pl.Int64)
