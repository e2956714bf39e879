"""Large circuits by node: how many edges each head and MLP has, on the grid of layers."""

import math
from typing import Any

import plotnine as p9
import polars as pl

from tidycircuits.core.nodes import head, layer
from tidycircuits.plots.style import COLOUR_BAR, from_zero, panel_titles, tested_marks, theme
from tidycircuits.verbs.structure.sets import EDGE

_MLP_X = -1.5
_MOST_COLUMNS = 3  # of one group's panels
_MOST_ACROSS = 44  # tiles across the figure that have room for a number each


def node_grid(edges: pl.DataFrame, different: pl.DataFrame) -> p9.ggplot:
    """A panel for each `group` and `whose`."""
    ends = pl.concat(edges.select("group", "whose", *EDGE, node=end) for end in ("src", "dst"))
    ends = ends.filter(~pl.col("node").is_in(["input", "logits"]))
    ends = ends.with_columns(x=head("node").fill_null(_MLP_X), y=layer("node"))
    tiles = ends.group_by("group", "whose", "node", "x", "y").len("edges").sort(pl.all())
    sends_different = ends.filter(pl.col("node") == pl.col("src")).join(different, EDGE, "semi")
    marked = pl.concat(
        rows.select("group", "whose", pl.col("x", "y") + 0.3)
        for rows in (sends_different, tiles.join(different, "node", "semi"))
    )

    n_heads = int(tiles["x"].to_numpy().max(initial=0)) + 1
    n_layers = int(tiles["y"].to_numpy().max(initial=0)) + 1
    n_groups = edges["group"].n_unique()
    n_columns = edges["whose"].n_unique()
    panels: p9.facet_grid | p9.facet_wrap
    if n_groups > 1:
        labeller: Any = _on_lines  # plotnine's annotation leaves out the functions that it takes
        panels = p9.facet_grid("group", "whose", scales="free_y", labeller=labeller)
        n_rows = n_groups
    else:
        n_rows = math.ceil(n_columns / _MOST_COLUMNS)
        n_columns = min(n_columns, _MOST_COLUMNS)
        titles: Any = panel_titles(n_columns)
        panels = p9.facet_wrap("whose", ncol=n_columns, labeller=titles)
    head_step = math.ceil(n_heads * n_columns / _MOST_ACROSS)
    heads = list(range(0, n_heads, head_step))
    has_room = (n_heads + 2) * n_columns <= _MOST_ACROSS
    plot: p9.ggplot = (
        p9.ggplot(tiles, p9.aes("x", "y"))
        + p9.geom_tile(p9.aes(fill="edges"), width=0.95, height=0.95)
        + panels
        + p9.scale_fill_gradient(low="#e3eef7", high="#2b8cc9", limits=from_zero)
        + p9.scale_x_continuous(
            breaks=[_MLP_X, *heads], labels=["MLP" if has_room else "M", *map(str, heads)]
        )
        + p9.scale_y_continuous(breaks=list(range(0, n_layers, math.ceil(n_layers / 12))))
        + COLOUR_BAR
        + p9.labs(x="MLP, and then the heads", y="Layer", fill="Edges at the node")
        + theme(1.5 + n_rows * min(0.6 + 0.3 * n_layers, 1 + 4 / n_columns))
        + p9.theme(
            panel_grid=p9.element_blank(), axis_text=p9.element_text(size=7 if has_room else 5)
        )
    )
    if has_room:
        plot += p9.geom_text(p9.aes(label="edges"), size=6.5)
    return plot + tested_marks(marked.unique(maintain_order=True))


def _on_lines(label: str) -> str:
    return label.replace(", ", "\n")
