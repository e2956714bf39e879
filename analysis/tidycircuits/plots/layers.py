"""Measures along the layers, and over the grid of heads."""

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, key_columns, require
from tidycircuits.plots.style import (
    COLOUR_BAR,
    INTERVAL,
    PALETTE,
    colours,
    estimated,
    facets,
    group_labels,
    in_order,
    panel_rows,
    theme,
)
from tidycircuits_schemas.kinds.roles import ROLES


def plot_layers(
    estimates: Frame, *, color: str | None = None, label: str | None = None
) -> p9.ggplot:
    """Any result with a `layer`, as lines with intervals; its `chance` is dashed.

    Whatever tells rows apart besides `color` gets a panel each.
    """
    rows = estimated(require(estimates, ["term", *filter(None, [color])], ["layer", *INTERVAL]))
    rest = [name for name in (*key_columns(rows), "term") if name not in ("layer", color)]
    rest = [name for name in rest if name == "model" or rows[name].n_unique() > 1]
    data = rows.select(
        *INTERVAL,
        "layer",
        pl.col("^chance$"),
        color=in_order(rows[color].to_list() if color else [""] * len(rows)),
        panel=group_labels(rows, rest),
    )
    dodge, layers = p9.position_dodge(0.3), data["layer"].unique().sort()
    plot: p9.ggplot = p9.ggplot(data, p9.aes("layer", "estimate", color="color", group="color"))
    if "chance" in data and len(known := data.drop_nulls("chance")):
        levels = known.group_by("panel", maintain_order=True).agg(pl.col("chance").mean())
        plot += p9.geom_hline(p9.aes(yintercept="chance"), levels, linetype="dashed", color="grey")
    if len(lines := data.filter(pl.len().over("panel", "color") > 1)):
        plot += p9.geom_line(data=lines, position=dodge, show_legend=False)
    points = p9.aes(ymin="conf_low", ymax="conf_high")
    return (
        plot
        + p9.geom_pointrange(points, position=dodge, fatten=2, show_legend=bool(color))
        + facets(data["panel"], "free_y" if "term" in rest else "fixed")
        + colours(data["color"].n_unique())
        + p9.scale_x_continuous(breaks=layers.gather_every(1 + len(layers) // 13).to_list())
        + p9.labs(
            y=label or ("estimate" if "term" in (*rest, color) else rows["term"][0]), color=""
        )
        + theme(1.4 + 1.8 * panel_rows(data["panel"]))
    )


def plot_heads(heads: Frame) -> p9.ggplot:
    """The grid of heads, coloured by the roles of `head_roles` or by any result's estimate."""
    rows = require(heads, finite=["layer", "head"])
    by_role = "role" in rows and "term" not in rows
    rows = rows if by_role else estimated(require(rows, ["term"], INTERVAL))
    keys = rows.columns[: rows.columns.index("role" if by_role else "term")]
    data = rows.select(
        x=pl.col("head")
        .cast(pl.String)
        .cast(pl.Enum(rows["head"].unique().sort().cast(pl.String))),
        y=pl.col("layer")
        .cast(pl.String)
        .cast(pl.Enum(rows["layer"].unique().sort().cast(pl.String))),
        fill=pl.col("role").cast(pl.Enum(ROLES)) if by_role else "estimate",
        panel=group_labels(rows, [name for name in keys if name not in ("layer", "head")]),
    )
    plot: p9.ggplot = p9.ggplot(data, p9.aes("x", "y", fill="fill")) + p9.geom_tile(color="white")
    if by_role:
        plot += p9.scale_fill_manual(dict(zip(ROLES, [*PALETTE[:4], "#dddddd"], strict=True)))
    else:
        plot = plot + p9.scale_fill_cmap("cividis") + COLOUR_BAR
    return (
        plot
        + facets(data["panel"], "free")
        + p9.labs(x="Head", y="Layer", fill="" if by_role else rows["term"][0])
        + theme(1 + 2.6 * panel_rows(data["panel"]))
        + p9.theme(legend_position="right", panel_grid=p9.element_blank())
    )
