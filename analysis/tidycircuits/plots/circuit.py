"""A drawing of circuits on the grid of layers and heads."""

import plotnine as p9
import polars as pl

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, window
from tidycircuits.core.groups import group_keys, groups
from tidycircuits.core.nodes import component, head, layer
from tidycircuits.plots.labels import group_labels, in_order
from tidycircuits.plots.style import theme
from tidycircuits.verbs.structure.sharing import LEVEL, N_CONDITIONS, with_sharing
from tidycircuits_schemas.errors import InputError

_COLOURS = ["#E69F00", "#D55E00", "#CC79A7", "#009E73", "#0072B2"]  # of the panels; the core's last
# Places across a panel. The first head is at 0, and the input and the logits are in the middle.
_LAST_HEAD_X = 0.8
_MIDDLE_X = 0.45
_MLP_X = 1.0


def plot_circuit(edges: Frame, *, draw: int | None = None) -> p9.ggplot:
    """The edges of one `draw`'s circuits (by default the first), coloured by sharing level.

    Heads run across and layers upwards, with the MLPs at the right. Each level has a panel of its
    own, in which edges fade as they get more numerous and a node's area shows its degree.
    """
    rows = edge_rows(edges, None, "discovered")
    keys = group_keys(None, rows)
    chosen = pl.col("draw").min().over(window(keys)) if draw is None else draw
    rows = with_sharing(rows.filter(pl.col("draw") == chosen), keys)
    if rows.is_empty():
        of_draw = "" if draw is None else f" of draw {draw}"
        raise InputError(f"there are no discovered circuits{of_draw}")
    placed = [_placed(group.rows) for group in groups(rows.unique([*keys, "src", "dst"]), keys)]
    lines = _lines(pl.concat(placed), keys)
    return (
        p9.ggplot(lines, p9.aes("x", "y"))
        + p9.geom_segment(
            p9.aes(xend="xend", yend="yend", color="level", alpha="alpha"), size=0.35, raster=True
        )
        + p9.geom_point(p9.aes(size="degree"), _nodes(lines), stroke=0, raster=True)
        + p9.facet_grid("group", "level", scales="free_y")
        + p9.scale_color_manual(_COLOURS[-lines["level"].n_unique() :])
        + p9.scale_alpha_identity()
        + p9.scale_size_area(max_size=2.2)
        + p9.scale_x_continuous(
            breaks=[0, _LAST_HEAD_X, _MLP_X],
            labels=["first", "last", "  MLP"],
            limits=(-0.02, 1.05),
        )
        + p9.labs(x="Heads, then the MLP", y="Layer (input below, logits above)")
        + theme(0.9 + 2.4 * len(placed))
        + p9.theme(
            legend_position="none",
            panel_grid=p9.element_blank(),
            axis_text_x=p9.element_text(size=6),
        )
    )


def _placed(edges: pl.DataFrame) -> pl.DataFrame:
    """One model's edges with the places of their ends."""
    last_head = pl.max_horizontal(head("src").max(), head("dst").max(), 1)
    top = pl.max_horizontal(layer("src").max(), layer("dst").max()) + 1

    def x(end: str) -> pl.Expr:
        among_heads = (_LAST_HEAD_X * head(end) / last_head).fill_null(_MIDDLE_X)
        return pl.when(component(end) == "mlp").then(_MLP_X).otherwise(among_heads)

    return edges.with_columns(
        x=x("src"), y=layer("src"), xend=x("dst"), yend=layer("dst").fill_null(top)
    )


def _lines(placed: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Each edge with its panel, which is of a `group` and a `level`, and its opacity."""
    n_circuits = int(placed.select(N_CONDITIONS.max()).item())
    lines = placed.with_columns(group=group_labels(placed, keys), label=_level_label(n_circuits))
    lines = lines.sort(LEVEL, "group", "src", "dst")
    n_in_panel = pl.len().over("group", "label")
    opacity = (3 / n_in_panel.sqrt()).clip(0.03, 0.6)  # fainter where there are many
    levels = in_order(lines["label"].to_list())
    return lines.select("x", "y", "xend", "yend", "group", level=levels, alpha=opacity)


def _level_label(n_circuits: int) -> pl.Expr:
    """The title of an edge's panel. The core has its own, and other levels share the rest."""
    level = LEVEL
    n_panels = len(_COLOURS)
    shared_panel = (level - 1) * (n_panels - 1) // max(n_circuits - 1, 1)
    panel = pl.when(level == n_circuits).then(n_panels).otherwise(shared_panel)
    low = level.min().over(panel)
    high = level.max().over(panel)
    levels = (
        pl.when(low == high)
        .then(pl.format("in {}", low))
        .otherwise(pl.format("in {} to {}", low, high))
    )
    return levels + f" of {n_circuits}"


def _nodes(lines: pl.DataFrame) -> pl.DataFrame:
    """The ends of the lines, each with its degree as a share of its group's highest."""
    starts = lines.select("group", "level", "x", "y")
    ends = lines.select("group", "level", x="xend", y="yend")
    nodes = pl.concat([starts, ends]).group_by(pl.all()).len("degree").sort(pl.all())
    return nodes.with_columns(pl.col("degree") / pl.col("degree").max().over("group"))
