"""What figures share with the words about them. Unlike the rest, this loads no plotting library."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from tidycircuits.plots.words import words

MOST_PAIRS = 21  # that a figure of pairs of conditions shows: those of seven conditions
# These words are in a verdict's reason only if every pair is shown to be within the margin.
EQUIVALENCE_SHOWN = "specialised beyond"

# The values of these columns are ours, and are put into words.
_OURS = (
    "term",
    "component",
    "ablation",
    "kind",
    "measure",
    "scope",
    "site",
    "role",
    "lesion",
    "lens",
)
# These are shown as the user wrote them. Any other comes after its name, as in "seed 0".
_SELF_EXPLAINING = (
    "model",
    "discovery",
    "variant",
    "selection",
    "condition",
    "condition_a",
    "condition_b",
)
_SHARED_BY = {"core": "conditions", "consensus": "draws"}
_CRITERIA = {"locked": "Published criterion", "calibrated": "Calibrated criterion"}
_SCOPES = {"full": "full search", "reduced-scope": "partial search", "declared": "no search"}
_PHRASES = {
    "size": "{} edges",
    "top_k": "{} edges",
    "n_conditions": "{} conditions",
    "sharing": "in {} or more",
    "found_on": "circuit of {}",
    "other": "against {}",
    "source_condition": "patched from {}",
    "test_condition": "on {}",
}


def value_name(column: str, value: Any) -> str:
    """A value beside its column's name, as on an axis."""
    if column == "lens":
        return f"{value} lens"
    return words(str(value)) if column in _OURS else str(value)


def group_name(row: Mapping[str, Any], keys: Sequence[str]) -> str:
    known = {key: row[key] for key in keys if row[key] is not None}
    parts = []
    if {"layer", "head"} <= known.keys():
        parts.append(f"a{known.pop('layer')}.h{known.pop('head')}")
    if "sharing" in known and known.get("kind") in _SHARED_BY:
        parts.append(f"edges in {known.pop('sharing')}+ {_SHARED_BY[known.pop('kind')]}")
    parts = [*(_part(key, value) for key, value in known.items()), *parts]
    return ", ".join(parts) or "all circuits"


def _part(column: str, value: Any) -> str:
    if column in (*_OURS, *_SELF_EXPLAINING):
        return value_name(column, value)
    if (column, value) == ("position", -1):
        return "last token"
    if (column, value) == ("layer", "logits"):
        return "the logits"
    return _PHRASES[column].format(value) if column in _PHRASES else f"{words(column)} {value}"


def run_names(rows: pl.DataFrame) -> pl.Series:
    """Of the rows' runs of an MDL criterion: in words, with the id where those would clash."""
    if not {"run_id", "design", "scope"} <= set(rows.columns):
        return in_order(rows["run_id"].to_list() if "run_id" in rows else ["records"] * len(rows))
    name = pl.format(
        "{}, {}", pl.col("design").replace(_CRITERIA), pl.col("scope").replace(_SCOPES)
    )
    clashes = pl.col("run_id").n_unique().over("design", "scope") > 1
    names = pl.when(clashes).then(pl.format("{} ({})", name, "run_id")).otherwise(name)
    return in_order(rows.select(names).to_series().to_list())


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
