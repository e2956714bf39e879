"""Heat maps."""

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, key_columns, require
from tidycircuits.plots.labels import group_labels, in_order
from tidycircuits.plots.style import COLOUR_BAR, estimated, facets, panel_columns, panel_rows, theme

_NUMBERS_ACROSS = 18  # that fit into the tiles of one line of a figure


def plot_transfer_matrix(matrix: Frame) -> p9.ggplot:
    """The result of `transfer_matrix`, with each circuit's own condition outlined.

    Test sets differ in difficulty, so compare cells within a column.
    """
    axes = ["condition", "test_condition"]
    rows = estimated(require(matrix, [*axes, "term"], ["estimate"]))
    estimate = pl.col("estimate")
    is_dark = estimate < (estimate.min() + estimate.max()) / 2
    data = rows.select(
        "estimate",
        x=in_order(rows["test_condition"].to_list()),
        y=in_order(rows["condition"].to_list(), reverse=True),
        panel=group_labels(rows, [name for name in key_columns(rows) if name not in axes]),
        own=pl.col("condition") == pl.col("test_condition"),
        label=pl.Series([f"{value:.2f}" for value in rows["estimate"]]),
        ink=pl.when(is_dark).then(pl.lit("white")).otherwise(pl.lit("black")),
    )
    n_columns = panel_columns(data["panel"])
    plot = p9.ggplot(data, p9.aes("x", "y")) + p9.geom_tile(p9.aes(fill="estimate"))
    if data["own"].any():
        plot += p9.geom_tile(data=data.filter("own"), fill="none", color="#D55E00", size=0.9)
    if data["x"].n_unique() * n_columns <= _NUMBERS_ACROSS:
        plot += p9.geom_text(p9.aes(label="label", color="ink"), size=8)
    return (
        plot
        + facets(data["panel"])
        + p9.scale_fill_cmap("cividis")
        + COLOUR_BAR
        + p9.scale_color_identity()
        + p9.coord_fixed(expand=False)
        + p9.labs(x="Tested on", y="Found on", fill=rows["term"][0])
        + theme(1 + (2.2 if n_columns == 3 else 2.8) * panel_rows(data["panel"]), slanted=True)
        + p9.theme(legend_position="right", panel_grid=p9.element_blank())
    )


def plot_correlations(correlations: Frame) -> p9.ggplot:
    """The result of `cluster_metrics`, in its order, so that related measures form blocks."""
    rows = estimated(require(correlations, ["x", "y"], ["estimate"]))
    order = pl.Enum(pl.concat([rows["x"], rows["y"]]).unique(maintain_order=True))
    panel = group_labels(rows, [name for name in key_columns(rows) if name not in ("x", "y")])
    halves = [
        rows.select("estimate", x=pl.col(a).cast(order), y=pl.col(b).cast(order), panel=panel)
        for a, b in [("x", "y"), ("y", "x")]
    ]
    return (
        p9.ggplot(pl.concat(halves), p9.aes("x", "y", fill="estimate"))
        + p9.geom_tile(color="white", raster=True)
        + p9.scale_fill_cmap("RdBu_r", limits=(-1, 1))
        + COLOUR_BAR
        + p9.facet_wrap("panel", ncol=1)
        + p9.coord_fixed(expand=False)
        + p9.labs(x="", y="", fill="Spearman")
        + theme(1.5 + 4 * panel.n_unique(), slanted=True)
        + p9.theme(legend_position="right", panel_grid=p9.element_blank())
    )
