"""What the plots share: colours, panels and the theme."""

import math
from typing import Any

import plotnine as p9
import polars as pl
from plotnine.scales.scale_discrete import scale_discrete

from tidycircuits.plots.labels import in_order
from tidycircuits_schemas.errors import InputError

INTERVAL = ["estimate", "conf_low", "conf_high"]
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# In SVG, the default gradient takes 2 MB, and a raster bar lands in the wrong place.
COLOUR_BAR = p9.guides(fill=p9.guide_colorbar(display="rectangles", nbin=50))


def estimated(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that can be drawn. One without an interval becomes a bare point."""
    rows = rows.drop_nulls("estimate")
    if rows.is_empty():
        raise InputError("there is no estimate to plot; the column `reason` says why")
    return rows.with_columns(pl.col("conf_low", "conf_high").fill_null(pl.col("estimate")))


def with_chance(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that say what chance would give, which in most results none does."""
    return rows.drop_nulls("chance") if "chance" in rows else rows.clear()


def colour_labels(rows: pl.DataFrame, column: str | None) -> pl.Series:
    """What colours the rows: a column's values, or with no column one label for all."""
    return in_order(rows[column].to_list() if column else [""] * len(rows))


def colours(n: int) -> scale_discrete:
    if n <= len(PALETTE):
        return p9.scale_color_manual(values=list(PALETTE))
    return p9.scale_color_cmap_d("viridis")


def from_zero(limits: tuple[float, float]) -> tuple[float, float]:
    return 0, limits[1]


def tested_marks(places: pl.DataFrame) -> list[Any]:
    """What to add to a plot to mark these places `x` and `y` as shown to differ."""
    if places.is_empty():
        return []
    label = "scores differ"
    marks = places.with_columns(mark=pl.lit(label))
    points = p9.geom_point(p9.aes(shape="mark"), marks, size=1.5, fill="black", stroke=0)
    return [points, p9.scale_shape_manual({label: "D"}, name=" ")]


def theme(height: float, *, slanted: bool = False) -> p9.theme:
    look: p9.theme = p9.theme_bw(base_size=10) + p9.theme(
        figure_size=(8, min(height, 24)),
        legend_position="bottom",
        legend_key=p9.element_blank(),
        panel_border=p9.element_rect(color="#cccccc"),
        panel_grid_minor=p9.element_blank(),
        strip_background=p9.element_rect(fill="#f0f0f0", color="#cccccc"),
        axis_ticks=p9.element_line(color="#cccccc"),
    )
    if slanted:
        look = look + p9.theme(axis_text_x=p9.element_text(angle=35, ha="right"))
    return look


def facets(panels: pl.Series, scales: Any = "fixed") -> p9.facet_wrap:
    return p9.facet_wrap("panel", ncol=panel_columns(panels), scales=scales)


def panel_columns(panels: pl.Series) -> int:
    """Up to three panels a row; four make a square."""
    return 2 if panels.n_unique() == 4 else min(3, panels.n_unique())


def panel_rows(panels: pl.Series) -> int:
    return math.ceil(panels.n_unique() / panel_columns(panels))
