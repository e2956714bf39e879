"""What the plots share: colours, panels and the theme."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import plotnine as p9
import polars as pl

from tidycircuits.plots.labels import in_order, value_name
from tidycircuits_schemas.errors import InputError

INTERVAL = ["estimate", "conf_low", "conf_high"]
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# In SVG, the default gradient takes 2 MB, and a raster bar lands in the wrong place.
COLOUR_BAR = p9.guides(fill=p9.guide_colorbar(display="rectangles", nbin=50))
_MOST_IN_A_LEGEND = 12
_LETTERS_ACROSS = 96  # that fit on one line of a figure
_LETTERS_OF_A_LABEL = 32  # on an axis or in a legend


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
    return in_order([value_name(column, v) for v in rows[column]] if column else [""] * len(rows))


def by_colour(x: str, colour: str) -> p9.aes:
    """Estimates with their intervals, side by side as the column `order` says."""
    return p9.aes(x, "estimate", ymin="conf_low", ymax="conf_high", color=colour, group="order")


def dodge_order(colour: str, *, lies_flat: bool) -> pl.Expr:
    """That of the legend: from the left or, in a plot that lies flat, from the top."""
    return pl.col(colour).to_physical().cast(int) * (-1 if lies_flat else 1)


def wrapped(text: Any, width: int = _LETTERS_OF_A_LABEL) -> str:
    return textwrap.fill(str(text), width, max_lines=6, placeholder="…", break_on_hyphens=False)


def wrapped_labels(labels: Sequence[Any]) -> list[str]:
    return [wrapped(label) for label in labels]


def colours(labels: pl.Series) -> list[Any]:
    """What to add to a plot that is coloured by these. Too many to tell apart get no legend."""
    names = labels.unique().cast(pl.String).to_list()
    if len(names) > _MOST_IN_A_LEGEND:
        note = f"The {len(names)} colours are too many to name here; the table names them."
        return [p9.scale_color_cmap_d("viridis", guide=None), p9.labs(caption=note)]
    longest = min(max(map(len, names)), _LETTERS_OF_A_LABEL)
    n_lines = math.ceil(len(names) / (_LETTERS_ACROSS // (longest + 6)))
    options: dict[str, Any] = {"labels": wrapped_labels}
    options["guide"] = "legend" if len(names) > 1 else None
    scale = (
        p9.scale_color_manual(values=list(PALETTE), **options)
        if len(names) <= len(PALETTE)
        else p9.scale_color_cmap_d("turbo", **options)
    )
    if len(names) == 1:
        return [scale]
    return [scale, p9.guides(color=p9.guide_legend(nrow=n_lines, byrow=True))]


def fill_from_zero(values: pl.Series) -> list[Any]:
    """Shares get all of 0 to 1, so that a small difference does not look like a large one."""
    low, high = min(0, values.to_numpy().min()), max(1, values.to_numpy().max())
    return [p9.scale_fill_cmap("cividis", limits=(low, high)), COLOUR_BAR]


def one_scale_for_each(measures: pl.Series, data: pl.DataFrame, x: str) -> p9.geom_blank:
    """Among panels with free scales, those of one measure get the same."""
    values = data.select(pl.col("^(conf_low|conf_high|y|chance)$"))
    ends = data.select(
        x,
        "panel",
        low=values.min_horizontal(),
        high=values.max_horizontal(),
        measure=measures,
    )
    ends = ends.with_columns(pl.min("low").over("measure"), pl.max("high").over("measure"))
    ends = ends.unique("panel", maintain_order=True).unpivot(["low", "high"], index=[x, "panel"])
    return p9.geom_blank(p9.aes(x, "value"), ends, inherit_aes=False)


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
        plot_caption=p9.element_text(size=8, color="#555555"),
    )
    if slanted:
        look = look + p9.theme(axis_text_x=p9.element_text(angle=35, ha="right"))
    return look


def facets(panels: pl.Series, scales: Any = "fixed", n_columns: int | None = None) -> p9.facet_wrap:
    n_columns = n_columns or panel_columns(panels)
    labeller: Any = panel_titles(n_columns)  # plotnine's annotation leaves out functions
    return p9.facet_wrap("panel", ncol=n_columns, scales=scales, labeller=labeller)


def panel_titles(n_columns: int) -> Callable[[str], str]:
    return lambda title: wrapped(title, (_LETTERS_ACROSS - _LETTERS_OF_A_LABEL // 2) // n_columns)


def is_crowded(labels: Sequence[str], n_columns: int) -> bool:
    """Whether they would run into each other, side by side under so many panels."""
    return len(labels) * (max(map(len, labels)) + 1) * n_columns > _LETTERS_ACROSS


def panel_columns(panels: pl.Series) -> int:
    """Up to three panels a row; four make a square."""
    return 2 if panels.n_unique() == 4 else min(3, panels.n_unique())


def panel_rows(panels: pl.Series) -> int:
    return math.ceil(panels.n_unique() / panel_columns(panels))
