"""Small circuits as layered graphs, with every node named.

A row holds one layer's heads, or its MLP. Places run from 0 to 1 across, and count rows upwards.
"""

from typing import Any

import numpy as np
import plotnine as p9
import polars as pl

from tidycircuits.core.groups import groups
from tidycircuits.core.nodes import STAGE, running_order
from tidycircuits.plots.style import PALETTE, from_zero, tested_marks, theme
from tidycircuits.stats.arrays import Floats
from tidycircuits.verbs.structure.sets import EDGE

_HALF_WIDTH = 0.036  # of a node's box
_HALF_HEIGHT = 0.15
_GAP = 0.105  # between the centres of neighbours in a row
_PORT_X = {"q": -0.024, "k": 0.0, "v": 0.024, "joint": 0.0}
_PORT_DROP = 0.17  # leaves room for a port's letter below the box
_BENDS = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4]) * 0.05
_ALONG = np.linspace(0, 1, 41)
_SWEEPS = 12
_INCHES_A_ROW = 0.56
_SHARED = "#777777"
_SIGNS = {"positive": "solid", "negative": "dashed"}


def layered_graph(edges: pl.DataFrame, different: pl.DataFrame) -> p9.ggplot:
    """`edges` has `group`, `whose`, `is_shared` and `strength`."""
    placed = [(_placed(rows), rows) for _, rows in groups(edges, ["group"])]
    nodes = pl.concat(nodes for nodes, _ in placed)
    paths = pl.concat(_paths(rows, nodes) for nodes, rows in placed)
    paths = paths.with_columns(path=pl.struct("group", *EDGE).rle_id())
    ports = paths.filter(pl.col("port") != "joint", step=len(_ALONG) - 1)
    ports = ports.unique(["group", "dst", "port"], maintain_order=True)
    box = p9.aes(xmin=f"x - {_HALF_WIDTH}", xmax=f"x + {_HALF_WIDTH}")
    box |= p9.aes(ymin=f"y - {_HALF_HEIGHT}", ymax=f"y + {_HALF_HEIGHT}")
    n_rows = sum(nodes["y"].n_unique() for nodes, _ in placed)

    plot: p9.ggplot = (
        p9.ggplot(paths, p9.aes("x", "y"))
        + _lines(edges)
        + p9.geom_rect(box, nodes, fill="white", color="#444444", size=0.4, inherit_aes=False)
        + p9.geom_text(p9.aes(label="node"), nodes, size=7)
        + p9.facet_wrap("group", ncol=1, scales="free_y")
        + p9.labs(x="", y="", color="", linetype="")
        + theme(1.3 + _INCHES_A_ROW * n_rows)
        + p9.scale_x_continuous(breaks=[])
        + p9.scale_y_continuous(breaks=[])
        + p9.theme(plot_subtitle=p9.element_text(size=8))
    )
    if len(ports):
        letters = ports.with_columns(pl.col("y") + _PORT_DROP / 2)
        plot += p9.geom_text(p9.aes(label="port"), letters, size=6)
    midpoints = paths.filter(step=len(_ALONG) // 2).join(different, EDGE, "semi")
    corners = nodes.join(different, "node", "semi").with_columns(pl.col("x") + _HALF_WIDTH)
    marked = pl.concat(rows.select("group", "x", "y") for rows in (midpoints, corners))
    plot += tested_marks(marked)
    if widest := paths["width"].to_numpy().max():
        plot += p9.labs(subtitle=f"Width shows an edge's strength, up to {widest:.3g}")
    return plot


def _lines(edges: pl.DataFrame) -> list[Any]:
    """Colour tells whose an edge is or, in one condition's circuit, its sign."""
    owners = edges.select("whose", "is_shared").unique().sort("whose")
    own_colours = iter(PALETTE * len(owners))
    colours = {name: _SHARED if shared else next(own_colours) for name, shared in owners.rows()}
    mapping = {"group": "path", "color": "whose"}
    scales: list[Any] = []
    if edges["strength"].count():
        mapping["size"] = "width"
        scales.append(p9.scale_size_continuous(range=(0.2, 2.4), limits=from_zero, guide=None))
    if (edges["strength"] < 0).any():
        mapping["linetype"] = "sign"
        scales.append(p9.scale_linetype_manual(_SIGNS))
    if len(owners) == 1:
        mapping["color"] = "sign"
        colours = dict(zip(_SIGNS, PALETTE, strict=False))
    has_legend = len(owners) > 1 or "linetype" in mapping
    scales.append(p9.scale_color_manual(colours, guide="legend" if has_legend else None))
    return [p9.geom_path(p9.aes(**mapping), alpha=0.75), *scales]


def _placed(edges: pl.DataFrame) -> pl.DataFrame:
    """Each node moves towards its neighbours, and all are then spread evenly again."""
    names = pl.concat([edges["src"], edges["dst"]]).unique()
    names = names.gather(running_order(names).arg_sort())
    _, row = np.unique(running_order(names).to_numpy() // STAGE, return_inverse=True)
    index = {name: i for i, name in enumerate(names)}
    links = np.eye(len(names))
    for src, dst in edges.select("src", "dst").rows():
        links[index[src], index[dst]] = links[index[dst], index[src]] = 1

    is_end = names.is_in(["input", "logits"]).to_numpy()
    x = np.random.default_rng(0).random(len(names))
    for _ in range(_SWEEPS):
        x[is_end] = 0.5
        pulled = links @ x / links.sum(1)
        x = (pulled.argsort(kind="stable").argsort() + 0.5) / len(x)
    x[is_end] = 0.5
    for one in np.unique(row):
        x[row == one] = _apart(x[row == one])
    return pl.DataFrame({"node": names, "x": x, "y": row.astype(float)}).with_columns(
        group=edges["group"].gather([0] * len(names))
    )


def _apart(x: Floats) -> Floats:
    """The nearest places in the same order that are a gap apart, and within the panel."""
    from scipy.optimize import isotonic_regression

    order = x.argsort(kind="stable")
    steps = np.arange(len(x)) * min(_GAP, 1 / max(len(x) - 1, 1))
    spread = np.empty_like(x)
    spread[order] = isotonic_regression(x[order] - steps).x.clip(0, 1 - steps[-1]) + steps
    return spread


def _paths(edges: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """A row per point of each edge, the strongest last. An edge bends to pass behind few nodes."""
    places = {name: (x, y) for name, x, y in nodes.select("node", "x", "y").rows()}
    node_x, node_y = nodes.select("x", "y").to_numpy().T
    edges = edges.with_columns(width=pl.col("strength").abs().fill_null(0))
    edges = edges.sort("width", maintain_order=True)
    xs, ys = [], []
    for src, dst, port in edges.select(EDGE).rows():
        (x0, y0), (x1, y1) = places[src], places[dst]
        drop = _HALF_HEIGHT + (0 if port == "joint" else _PORT_DROP)
        y = np.interp(_ALONG, [0, 1], [y0 + _HALF_HEIGHT, y1 - drop])
        straight = np.interp(_ALONG, [0, 1], [x0, x1 + _PORT_X[port]])
        curves = straight + _BENDS[:, None] * 4 * _ALONG * (1 - _ALONG)
        between = (node_y > y0) & (node_y < y1)
        is_level = abs(y[:, None] - node_y[between]) < 2 * _HALF_HEIGHT
        is_near = abs(curves[..., None] - node_x[between]) < 1.3 * _HALF_WIDTH
        n_hidden = (is_level & is_near).any(1).sum(1)
        xs.append(curves[n_hidden.argmin()])
        ys.append(y)
    signs = np.where(edges["strength"].fill_null(0) < 0, "negative", "positive")
    points = edges.with_columns(
        sign=pl.Series(signs, dtype=pl.Enum(list(_SIGNS))),
        x=np.array(xs),
        y=np.array(ys),
        step=np.tile(np.arange(len(_ALONG)), (len(edges), 1)),
    )
    return points.explode("x", "y", "step")
