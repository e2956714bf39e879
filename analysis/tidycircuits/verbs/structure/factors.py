"""Making a condition of whatever else tells circuits apart, such as their model or method."""

import polars as pl

from tidycircuits.core.design import with_defaults
from tidycircuits.core.frames import Frame, Names, check_choice, names, require
from tidycircuits.core.groups import CELL, FOUND_ON, SETTINGS
from tidycircuits.core.shapes import graph_of, shapes
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import EDGES

FACTORS = ("model", "method", "variant", "threshold", "size", "selection", "seed", "condition")
SEVERAL = {"model": "all models", "discovery": "all methods"}  # in a column that is now a condition


def as_condition(table: Frame, factor: Names, *, models: Frame | None = None) -> pl.DataFrame:
    """Edges or scores with a `factor` as their condition: `model`, `method` or another setting.

    The old condition moves to `found_on`. Verbs never pool over it, and know from it which circuits
    share their prompts. Name `condition` as a further factor to compare every circuit with every
    other. A setting that merely goes with the factor, such as each method's own size, is dropped.
    If a setting has several values, circuits without one are compared at each. Models must have one
    graph, as far as `models` or their names tell.

    >>> edges = pl.DataFrame({"method": ["eap", "eap", "mine"], "src": ["input", "m0", "input"]})
    >>> edges = edges.with_columns(dst=pl.lit("logits"), condition=pl.lit("ioi"), draw=1)
    >>> pairs = tc.pairwise_overlap(tc.as_condition(edges, "method"))
    >>> pairs.select("condition", "other_condition", "jaccard").rows()
    [('eap', 'mine', 0.5)]
    """
    for name in names(factor) or [""]:
        check_choice("factor", name, FACTORS)
    factors = ["discovery" if name == "method" else name for name in names(factor)]
    rows = with_defaults(require(table, CELL), EDGES).drop_nulls("condition")
    if FOUND_ON in rows:
        raise InputError("another factor is the condition already; name both in one call")
    if "model" in factors:
        _check_one_graph(rows, models)

    rows = rows.with_columns(pl.col("condition").alias(FOUND_ON), condition=_label(rows, factors))
    rows = rows.with_columns(_blank(rows, name) for name in factors if name != "condition")
    of_a_level = ["model", "condition", FOUND_ON]
    for setting in SETTINGS[1:]:
        if _varies(rows, setting, of_a_level):
            rows = _at_each_value(rows, setting)
        elif _varies(rows, setting, ["model"]):
            rows = rows.with_columns(_blank(rows, setting))
    if _varies(rows, "seed", [*of_a_level, "draw"]):
        rows = _at_each_value(rows, "seed")
    return rows.rename({"discovery": "method"})


def _check_one_graph(rows: pl.DataFrame, models: Frame | None) -> None:
    known = shapes(rows["model"].unique(), models).join(rows, "model", "semi")
    graphs = {graph_of(row): row["model"] for row in known.to_dicts()}
    if len(graphs) > 1:
        (one, first), (other, second), *_ = graphs.items()
        raise InputError(
            f"{first} has {one} and {second} has {other}, so an edge of one is no edge of the "
            "other; keep only models of one shape"
        )


def _label(rows: pl.DataFrame, factors: list[str]) -> pl.Expr:
    """A number comes after its name, as in "size 100"."""
    parts = [
        pl.format(f"{name} {{}}", name) if rows.schema[name].is_numeric() else pl.col(name)
        for name in factors
    ]
    return pl.concat_str(parts, separator=", ", ignore_nulls=True).replace("", "none")


def _blank(rows: pl.DataFrame, name: str) -> pl.Expr:
    return pl.lit(SEVERAL.get(name), rows.schema[name]).alias(name)


def _varies(rows: pl.DataFrame, name: str, within: list[str]) -> bool:
    return rows.n_unique([*within, name]) > rows.n_unique(within)


def _at_each_value(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """The conditions that lack this setting get a copy for each value that others have."""
    lacks = pl.col(name).is_null().all().over("model", "condition")
    others = rows.filter(~lacks)
    values = others.select("model", name).unique(maintain_order=True)
    copies = rows.filter(lacks).drop(name).join(values, "model", "left", nulls_equal=True)
    return pl.concat([others, copies.select(rows.columns)])
