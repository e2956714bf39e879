"""What figures share with the words about them. Unlike the rest, this loads no plotting library."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

MOST_PAIRS = 21  # that a figure of pairs of conditions shows: those of seven conditions

# The values of these columns speak for themselves. Any other comes after its name, as in "seed 0".
_SELF_EXPLAINING = (
    "model",
    "discovery",
    "variant",
    "selection",
    "condition",
    "found_on",
    "condition_a",
    "condition_b",
    "term",
    "component",
    "ablation",
    "kind",
    "measure",
    "scope",
)


def group_name(row: Mapping[str, Any], keys: Sequence[str]) -> str:
    known = [key for key in keys if row[key] is not None]
    words = [str(row[key]) if key in _SELF_EXPLAINING else f"{key} {row[key]}" for key in known]
    return ", ".join(words) or "all circuits"


def edge_name() -> pl.Expr:
    """As in "m0 → a3.h1 (k)"."""
    port = pl.format(" ({})", "port").replace(" (joint)", "")
    return pl.format("{} → {}{}", "src", "dst", port)


def in_order(values: Sequence[Any], *, reverse: bool = False) -> pl.Series:
    """Labels whose order on an axis is that of their first appearance."""
    labels = [str(value) for value in values]
    levels = list(dict.fromkeys(labels))
    return pl.Series(labels, dtype=pl.Enum(levels[::-1] if reverse else levels))


def group_labels(rows: pl.DataFrame, keys: Sequence[str], *, reverse: bool = False) -> pl.Series:
    return in_order([group_name(row, keys) for row in rows.to_dicts()], reverse=reverse)
