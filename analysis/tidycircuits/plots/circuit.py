"""A drawing of circuits on the grid of layers and heads."""

import plotnine as p9
import polars as pl

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, window
from tidycircuits.core.groups import group_keys, groups
from tidycircuits.core.nodes import component, head, layer
from tidycircuits.plots.style import group_labels, in_order, theme
from tidycircuits.verbs.structure.sharing import with_sharing
from tidycircuits_schemas.errors import InputError

_MAX_PANELS = 5


def plot_circuit(edges: Frame, *, draw: int | None = None) -> p9.ggplot:
    """The edges of one `draw`'s circuits (by default the first), coloured by sharing level.

    Heads run across and layers upwards, with the MLPs at the right. Each level has a panel of its
    own, in which edges fade as they get more numerous and a node's area shows its degree.
    """
    rows = edge_rows(edges, None, "discovered")
    keys = group_keys(None, rows)
    first = pl.col("draw").min().over(window(keys))
    rows = with_sharing(rows.filter(pl.col("draw") == (first if draw is None else draw)), keys)
    if rows.is_empty():
        raise InputError(
            f"there are no discovered circuits{'' if draw is None else f' of draw {draw}'}"
        )
    parts = [_place(part) for _, part in groups(rows.unique([*keys, "src", "dst"]), keys)]
    lines = pl.concat(parts)
    k = int(lines.select(pl.col("_k").max()).item())
    # Many conditions share a few panels, but the core always has its own.
    level = pl.col("_level")
    band = (
        pl.when(level == k)
        .then(_MAX_PANELS)
        .otherwise((level - 1) * (_MAX_PANELS - 1) // max(k - 1, 1))
    )
    low, high = level.min().over(band), level.max().over(band)
    label = (
        pl.when(low == high)
        .then(pl.format("in {}", low))
        .otherwise(pl.format("in {} to {}", low, high))
    )
    lines = lines.with_columns(group=group_labels(lines, keys), label=label + f" of {k}").sort(
        "_level", "group", "src", "dst"
    )
    fading = (12 / pl.len().over("group", "label").sqrt() / 4).clip(0.03, 0.6)
    lines = lines.select(
        "x", "y", "xend", "yend", "group", level=in_order(lines["label"].to_list()), alpha=fading
    )
    ends = pl.concat(
        [lines.select("group", "level", x=x, y=y) for x, y in (("x", "y"), ("xend", "yend"))]
    )
    nodes = (
        ends.group_by(pl.all())
        .len()
        .sort(pl.all())
        .with_columns(pl.col("len") / pl.col("len").max().over("group"))
    )
    return (
        p9.ggplot(lines, p9.aes("x", "y"))
        + p9.geom_segment(
            p9.aes(xend="xend", yend="yend", color="level", alpha="alpha"), size=0.35, raster=True
        )
        + p9.geom_point(p9.aes(size="len"), nodes, stroke=0, raster=True)
        + p9.facet_grid("group", "level", scales="free_y")
        + p9.scale_color_manual(
            ["#E69F00", "#D55E00", "#CC79A7", "#009E73", "#0072B2"][-lines["level"].n_unique() :]
        )
        + p9.scale_alpha_identity()
        + p9.scale_size_area(max_size=2.2)
        + p9.scale_x_continuous(
            breaks=[0, 0.8, 1], labels=["first", "last", "  MLP"], limits=(-0.02, 1.05)
        )
        + p9.labs(x="Heads, then the MLP", y="Layer (input below, logits above)")
        + theme(0.9 + 2.4 * len(parts))
        + p9.theme(
            legend_position="none",
            panel_grid=p9.element_blank(),
            axis_text_x=p9.element_text(size=6),
        )
    )


def _place(edges: pl.DataFrame) -> pl.DataFrame:
    last_head = pl.max_horizontal(head("src").max(), head("dst").max(), 1)
    top = pl.max_horizontal(layer("src").max(), layer("dst").max()) + 1

    def x(end: str) -> pl.Expr:
        return (
            pl.when(component(end) == "mlp")
            .then(1.0)
            .otherwise((0.8 * head(end) / last_head).fill_null(0.45))
        )

    return edges.with_columns(
        x=x("src"), y=layer("src"), xend=x("dst"), yend=layer("dst").fill_null(top)
    )
