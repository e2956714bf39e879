"""One quantity against another."""

import math

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, Names, key_columns, names, require
from tidycircuits.core.groups import SETTINGS
from tidycircuits.plots.labels import group_labels, in_order
from tidycircuits.plots.style import PALETTE, colours, estimated, facets, panel_rows, theme
from tidycircuits.verbs.across.comparisons import with_parameters
from tidycircuits_schemas.errors import InputError

_FLAGS = {"none": "much the same", "attenuation": "more than doubled", "reversal": "reversed"}
_MOST_SIZES_NAMED = 5  # on an axis
_GOALS = {"structure": "edges differ", "genuine": "specialisation"}


def plot_pareto(sweep: Frame) -> p9.ggplot:
    """The result of `pareto_front`: size against KL, with the front as a line."""
    rows = require(sweep, ["on_front", "smallest_faithful"], ["n_edges", "kl"])
    data = rows.select(
        "n_edges",
        "kl",
        "on_front",
        "smallest_faithful",
        panel=group_labels(rows, ["model"] if "model" in rows else []),
        color=group_labels(rows, [n for n in ("discovery", "variant", "selection") if n in rows]),
    )
    plot: p9.ggplot = p9.ggplot(data, p9.aes("n_edges", "kl"))
    front = data.filter("on_front").filter(pl.len().over("panel") > 1)
    if len(front):
        plot += p9.geom_line(data=front, color="grey")
    chosen = data.filter("smallest_faithful")
    if len(chosen):
        plot += p9.geom_point(data=chosen, size=5, fill="none")
        plot += p9.labs(caption="A ring marks the smallest faithful setting.")
    return (
        plot
        + p9.geom_point(p9.aes(color="color"), size=2)
        + facets(data["panel"], "free_x")
        + colours(data["color"])
        + p9.labs(x="Edges", y="KL from the model, nats", color="")
        + theme(1.2 + 2.2 * panel_rows(data["panel"]))
    )


def plot_size_trend(
    data: Frame, values: Names = "estimate", *, models: Frame | None = None
) -> p9.ggplot:
    """Each of `values` against the model's parameters: a point per row, and a line of the means."""
    rows = with_parameters(data, models).drop_nulls("n_parameters")
    values = names(values)
    keys = [name for name in (*key_columns(rows), "term") if name in rows and name != "model"]
    settings = [name for name in SETTINGS if name in rows and name not in ("model", *keys)]
    long = (
        require(rows, finite=values)
        .unpivot(
            values,
            index=[*keys, *settings, "n_parameters"],
            variable_name="measure",
            value_name="y",
        )
        .drop_nulls("y")
    )
    if long.is_empty():
        raise InputError("no model of known size has a value to plot")
    panel_keys = [*keys, "measure"] if len(values) > 1 or not keys else keys
    points = long.select(
        "y",
        x=pl.col("n_parameters") / 1e6,
        panel=group_labels(long, panel_keys),
        color=group_labels(long, settings),
    )
    means = points.group_by("panel", "color", "x").mean().sort("panel", "color", "x")
    sizes = points["x"].unique().sort().to_list()
    sizes = sizes[:: math.ceil(len(sizes) / _MOST_SIZES_NAMED)]
    plot: p9.ggplot = p9.ggplot(points, p9.aes("x", "y", color="color"))
    lines = means.filter(pl.len().over("panel", "color") > 1)
    if len(lines):
        plot += p9.geom_line(data=lines, show_legend=False)
    return (
        plot
        + p9.geom_point(alpha=0.5, stroke=0, size=2)
        + p9.scale_x_log10(
            breaks=sizes, labels=[f"{size:,.0f}" if size >= 10 else f"{size:.2g}" for size in sizes]
        )
        + facets(points["panel"], "free_y")
        + colours(points["color"])
        + p9.labs(x="Parameters, millions", y="", color="")
        + theme(0.8 + 1.9 * panel_rows(points["panel"]))
    )


def plot_simpson(scan: Frame) -> p9.ggplot:
    """The result of `simpson_scan`: each pair's pooled correlation against that within models."""
    rows = estimated(require(scan, ["flag"], ["pooled", "estimate"]).drop_nulls("flag"))
    data = rows.select("pooled", "estimate", pl.col("flag").replace(_FLAGS))
    return (
        p9.ggplot(data, p9.aes("pooled", "estimate"))
        + p9.geom_abline(linetype="dashed", color="grey")
        + p9.geom_hline(yintercept=0, color="grey")
        + p9.geom_point(p9.aes(color="flag", shape="flag"), size=2)
        + p9.scale_color_manual(dict(zip(_FLAGS.values(), ["#666666", *PALETTE], strict=False)))
        + p9.coord_cartesian(xlim=(-1, 1), ylim=(-1, 1))
        + p9.labs(
            x="Correlation pooled over models",
            y="Mean correlation within models",
            color="",
            shape="",
        )
        + theme(4.2)
    )


def plot_power(power: Frame, *, target: float = 0.8) -> p9.ggplot:
    """The result of `power`: each goal's chance against the number of draws."""
    rows = estimated(require(power, ["term", "n_draws", "n_prompts"], ["estimate"]))
    keys = [k for k in key_columns(rows) if k not in ("n_draws", "n_prompts")]
    keys = [k for k in keys if k != "n_conditions" or rows[k].n_unique() > 1]
    named = rows.select(pl.col("term").replace(_GOALS), "n_prompts").rows()
    goals = [f"{goal}, {n} prompts" if n else goal for goal, n in named]
    data = rows.select(
        "n_draws",
        "estimate",
        "conf_low",
        "conf_high",
        goal=in_order(goals),
        panel=group_labels(rows, keys),
    )
    plot: p9.ggplot = p9.ggplot(
        data, p9.aes("n_draws", "estimate", ymin="conf_low", ymax="conf_high", color="goal")
    )
    if data["n_draws"].n_unique() > 1:
        plot += p9.geom_line()
    return (
        plot
        + p9.geom_hline(yintercept=target, linetype="dashed", color="grey")
        + p9.geom_pointrange(fatten=2)
        + p9.scale_x_continuous(breaks=data["n_draws"].unique().sort().to_list())
        + p9.coord_cartesian(ylim=(0, 1))
        + facets(data["panel"])
        + colours(data["goal"])
        + p9.labs(x="Draws", y="Chance of showing it", color="")
        + theme(1.3 + 2 * panel_rows(data["panel"]))
    )
