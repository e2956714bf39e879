"""Expressions that read a node's name."""

import polars as pl

STAGE = 10_000


def component(column: str) -> pl.Expr:
    """`input`, `head`, `mlp` or `logits`."""
    return (
        pl.col(column).str.head(1).replace({"i": "input", "a": "head", "m": "mlp", "l": "logits"})
    )


def layer(column: str) -> pl.Expr:
    """The layer, which is -1 for `input` and null for `logits`."""
    number = pl.col(column).str.extract(r"^[am]([0-9]{1,9})").cast(pl.Int64)
    return pl.when(pl.col(column) == "input").then(-1).otherwise(number)


def head(column: str) -> pl.Expr:
    """The head's number, and null for other nodes."""
    return pl.col(column).str.extract(r"\.h([0-9]{1,9})").cast(pl.Int64)


def running_order(names: pl.Series) -> pl.Series:
    """Numbers that sort nodes as they run; null for a name that is no node's.

    Divided by `STAGE`, they are 0 for `input`, then odd for a layer's heads and even for its MLP.
    """
    distinct = names.cast(pl.String).unique().drop_nulls().to_frame("node")
    stage = 2 * layer("node") + pl.when(component("node") == "mlp").then(2).otherwise(1)
    number = (
        pl.when(pl.col("node").str.contains(r"^(a[0-9]{1,4}\.h|m)[0-9]{1,4}$"))
        .then(stage * STAGE + head("node").fill_null(0))
        .otherwise(pl.col("node").replace_strict({"input": 0, "logits": 10**9}, default=None))
    )
    codes = names.cast(pl.String).cast(pl.Enum(distinct["node"])).to_physical()
    return distinct.select(number).to_series().gather(codes)
