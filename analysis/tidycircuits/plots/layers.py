"""Measures along the layers, and over the grid of heads."""

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, key_columns, require
from tidycircuits.plots.labels import group_labels
from tidycircuits.plots.style import (
    INTERVAL,
    PALETTE,
    colour_labels,
    colours,
    estimated,
    facets,
    fill_from_zero,
    one_scale_for_each,
    panel_rows,
    theme,
    with_chance,
)
from tidycircuits.plots.words import heading, words
from tidycircuits_schemas.kinds.roles import ROLES

_CROWDED_AXIS = 13  # from so many layers on, only some are numbered


def plot_layers(
    estimates: Frame, *, color: str | None = None, label: str | None = None
) -> p9.ggplot:
    """Any result with a `layer`, as lines with intervals; its `chance` is dashed.

    Whatever tells rows apart besides `color` gets a panel each.
    """
    labelling = ["term", color] if color else ["term"]
    rows = estimated(require(estimates, labelling, ["layer", *INTERVAL]))
    unmapped = [name for name in (*key_columns(rows), "term") if name not in ("layer", color)]
    panel_keys = [name for name in unmapped if name == "model" or rows[name].n_unique() > 1]
    data = rows.select(
        *INTERVAL,
        "layer",
        pl.col("^chance$"),
        color=colour_labels(rows, color),
        panel=group_labels(rows, panel_keys),
    )
    dodge = p9.position_dodge(0.3)
    layers = data["layer"].unique().sort()
    breaks = layers.gather_every(1 + len(layers) // _CROWDED_AXIS).to_list()
    plot: p9.ggplot = p9.ggplot(data, p9.aes("layer", "estimate", color="color", group="color"))
    chance = with_chance(data)
    if len(chance):
        levels = chance.group_by("panel", maintain_order=True).agg(pl.col("chance").mean())
        plot += p9.geom_hline(p9.aes(yintercept="chance"), levels, linetype="dashed", color="grey")
        plot += p9.labs(caption="The dashed line is what noise alone would give.")
    if "term" in panel_keys:
        plot += one_scale_for_each(rows["term"], data, "layer")
    lines = data.filter(pl.len().over("panel", "color") > 1)
    if len(lines):
        plot += p9.geom_line(data=lines, position=dodge, show_legend=False)
    measure = "estimate" if "term" in (*panel_keys, color) else rows["term"][0]
    points = p9.aes(ymin="conf_low", ymax="conf_high")
    return (
        plot
        + p9.geom_pointrange(points, position=dodge, fatten=2)
        + facets(data["panel"], "free_y" if "term" in panel_keys else "fixed")
        + colours(data["color"])
        + p9.scale_x_continuous(breaks=breaks)
        + p9.labs(x="Layer", y=label or heading(measure), color="")
        + theme(1.4 + 1.8 * panel_rows(data["panel"]))
    )


def plot_heads(heads: Frame) -> p9.ggplot:
    """The grid of heads, coloured by the roles of `head_roles` or by any result's estimate."""
    rows = require(heads, finite=["layer", "head"])
    by_role = "role" in rows and "term" not in rows
    if not by_role:
        rows = estimated(require(rows, ["term"], INTERVAL))
    keys = rows.columns[: rows.columns.index("role" if by_role else "term")]
    data = rows.select(
        x=_as_levels(rows["head"]),
        y=_as_levels(rows["layer"]),
        fill=pl.col("role").cast(pl.Enum(ROLES)) if by_role else "estimate",
        panel=group_labels(rows, [name for name in keys if name not in ("layer", "head")]),
    )
    plot: p9.ggplot = p9.ggplot(data, p9.aes("x", "y", fill="fill")) + p9.geom_tile(color="white")
    if by_role:
        fills = dict(zip(ROLES, [*PALETTE[:4], "#dddddd"], strict=True))
        plot += p9.scale_fill_manual(fills, labels=lambda roles: [words(str(r)) for r in roles])
    else:
        plot += fill_from_zero(data["fill"])
    return (
        plot
        + facets(data["panel"], "free")
        + p9.labs(x="Head", y="Layer", fill="" if by_role else heading(rows["term"][0]))
        + theme(1 + 2.6 * panel_rows(data["panel"]))
        + p9.theme(legend_position="right", panel_grid=p9.element_blank())
        + p9.theme(axis_text=p9.element_text(size=8 if data["x"].n_unique() <= 12 else 6))
    )


def _as_levels(numbers: pl.Series) -> pl.Series:
    """Labels in the order of their numbers."""
    return numbers.cast(pl.String).cast(pl.Enum(numbers.unique().sort().cast(pl.String)))
