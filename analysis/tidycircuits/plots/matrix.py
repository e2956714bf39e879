"""Heat maps."""

import math

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, key_columns, require
from tidycircuits.plots.labels import group_labels, in_order
from tidycircuits.plots.style import (
    COLOUR_BAR,
    estimated,
    facets,
    fill_from_zero,
    panel_columns,
    theme,
    wrapped,
    wrapped_labels,
)
from tidycircuits.plots.words import heading, words

_NUMBERS_ACROSS = 18  # that fit into the tiles of one line of a figure
_LETTERS_OF_A_COLUMN = 20
_LABELS_ACROSS = 30  # and that fit under them, in the usual size of type


def plot_transfer_matrix(matrix: Frame) -> p9.ggplot:
    """The result of `transfer_matrix`, with each circuit's own condition outlined.

    Test sets differ in difficulty, so compare cells within a column.
    """
    axes = ["condition", "test_condition"]
    rows = estimated(require(matrix, [*axes, "term"], ["estimate"]))
    keys = [name for name in key_columns(rows) if name not in axes]
    rows = _numbered(rows.with_columns(own=pl.col("condition") == pl.col("test_condition")))
    estimate = pl.col("estimate")
    is_dark = estimate < (estimate.min().clip(None, 0) + estimate.max().clip(1)) / 2
    data = rows.select(
        "estimate",
        x=in_order(rows["test_condition"].to_list()),
        y=in_order(rows["condition"].to_list(), reverse=True),
        panel=group_labels(rows, keys),
        own="own",
        label=pl.Series([f"{value:.2f}" for value in rows["estimate"]]),
        ink=pl.when(is_dark).then(pl.lit("white")).otherwise(pl.lit("black")),
    )
    n_levels = data["x"].n_unique()
    n_columns = min(panel_columns(data["panel"]), max(1, _LABELS_ACROSS // n_levels))
    n_rows = math.ceil(data["panel"].n_unique() / n_columns)
    n_lines = max(wrapped(label).count("\n") + 1 for label in data["y"].unique())
    panel_height = min(0.9 + max(0.4, 0.16 * n_lines) * n_levels, 6.6 / n_columns)
    plot = p9.ggplot(data, p9.aes("x", "y")) + p9.geom_tile(p9.aes(fill="estimate"))
    if data["own"].any():
        plot += p9.geom_tile(data=data.filter("own"), fill="none", color="#D55E00", size=0.9)
    if n_levels * n_columns <= _NUMBERS_ACROSS:
        plot += p9.geom_text(p9.aes(label="label", color="ink"), size=8)
    look = theme(1 + panel_height * n_rows, slanted=True)
    look += p9.theme(legend_position="right", panel_grid=p9.element_blank())
    if n_levels > _LABELS_ACROSS:
        upright = p9.element_text(angle=90, ha="center")
        look += p9.theme(axis_text=p9.element_text(size=6.5), axis_text_x=upright)
    return (
        plot
        + facets(data["panel"], n_columns=n_columns)
        + fill_from_zero(data["estimate"])
        + p9.scale_color_identity()
        + p9.scale_y_discrete(labels=wrapped_labels)
        + p9.coord_fixed(expand=False)
        + p9.labs(x="Tested on the prompts of", y="Circuit of", fill=heading(rows["term"][0]))
        + look
    )


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """Long names stand only beside the rows, with a number by which the columns go."""
    names = rows["condition"].unique(maintain_order=True)
    are_short = all(len(str(name)) <= _LETTERS_OF_A_COLUMN for name in names)
    if are_short or not set(rows["test_condition"]) <= set(names):
        return rows
    numbers = {name: str(number) for number, name in enumerate(names, start=1)}
    in_rows = {name: f"{number}. {name}" for name, number in numbers.items()}
    return rows.with_columns(
        pl.col("condition").replace_strict(in_rows),
        pl.col("test_condition").replace_strict(numbers),
    )


def plot_correlations(correlations: Frame) -> p9.ggplot:
    """The result of `cluster_metrics`, in its order, so that related measures form blocks."""
    rows = estimated(require(correlations, ["x", "y"], ["estimate"]))
    rows = rows.with_columns(pl.Series(axis, map(words, rows[axis])) for axis in ("x", "y"))
    order = pl.Enum(pl.concat([rows["x"], rows["y"]]).unique(maintain_order=True))
    panel = group_labels(rows, [name for name in key_columns(rows) if name not in ("x", "y")])
    halves = [
        rows.select("estimate", x=pl.col(a).cast(order), y=pl.col(b).cast(order), panel=panel)
        for a, b in [("x", "y"), ("y", "x")]
    ]
    return (
        p9.ggplot(pl.concat(halves), p9.aes("x", "y", fill="estimate"))
        + p9.geom_tile(color="white")
        + p9.scale_fill_cmap("RdBu_r", limits=(-1, 1))
        + COLOUR_BAR
        + facets(panel, n_columns=1)
        + p9.coord_fixed(expand=False)
        + p9.labs(x="", y="", fill="Spearman")
        + theme(1.5 + (0.6 + 0.15 * len(order.categories)) * panel.n_unique(), slanted=True)
        + p9.theme(legend_position="right", panel_grid=p9.element_blank())
    )
