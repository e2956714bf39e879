"""Points with intervals."""

import math

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, key_columns, require
from tidycircuits.core.groups import REPLICATES, SETTINGS
from tidycircuits.plots.labels import group_labels, in_order, value_name
from tidycircuits.plots.style import (
    INTERVAL,
    PALETTE,
    by_colour,
    colour_labels,
    colours,
    dodge_order,
    estimated,
    facets,
    is_crowded,
    one_scale_for_each,
    panel_columns,
    theme,
    with_chance,
    wrapped,
    wrapped_labels,
)
from tidycircuits.plots.words import heading, words

_UNTITLED = ("term", "model", "measure", "kind")  # axes whose levels say what they are


def plot_estimates(
    estimates: Frame,
    *,
    x: str,
    color: str | None = None,
    reference: float | None = None,
    label: str | None = None,
) -> p9.ggplot:
    """A point and interval per row of any result, with an optional dashed line at `reference`.

    `color="model"` tells apart each model's methods, sizes and seeds too. Whatever else tells rows
    apart gets a panel each, and the panels of one term share a scale. A `chance` column is drawn
    as crosses. `label` names the axis of the estimates, which lies flat if `x` has long labels.

    >>> plot = tc.analyze("two-route", "size").pipe(tc.plot_estimates, x="condition", label="Edges")
    >>> plot.save("size.png", verbose=False)
    """
    mapped = [x, color] if color and color != "model" else [x]
    rows = estimated(require(estimates, mapped, INTERVAL))
    terms = rows["term"].unique(maintain_order=True).to_list() if "term" in rows else []
    keys = key_columns(rows)
    if len(terms) > 1:
        keys.append("term")
    if color == "model":
        named = dict.fromkeys([*keys, "model"])
        settings = [name for name in named if name in (*SETTINGS, *REPLICATES) and name in rows]
        mapped += settings
        colour = group_labels(rows, settings)
    else:
        colour = colour_labels(rows, color)
    panel_keys = [name for name in keys if name not in mapped]
    # plotnine evaluates the names in `aes` as Python, so a user's columns are copied to ours.
    data = rows.select(
        *INTERVAL,
        pl.col("^chance$"),
        x=pl.Series(["none" if value is None else value_name(x, value) for value in rows[x]]),
        color=colour,
        panel=group_labels(rows, panel_keys),
    )
    levels = _levels(data, rows[x])
    n_columns = panel_columns(data["panel"])
    lies_flat = is_crowded(levels, n_columns)
    data = data.cast({"x": pl.Enum(levels[::-1] if lies_flat else levels)})
    data = data.with_columns(order=dodge_order("color", lies_flat=lies_flat))

    dodge = p9.position_dodge(0.7 if lies_flat else 0.5)
    plot: p9.ggplot = p9.ggplot(data, by_colour("x", "color"))
    if reference is not None:
        plot += p9.geom_hline(yintercept=reference, linetype="dashed", color="grey")
    chance = with_chance(data)
    if len(chance):
        crosses = p9.geom_point(
            p9.aes(y="chance"), chance, shape="x", position=dodge, show_legend=False
        )
        plot = plot + crosses + p9.labs(caption="Crosses mark what chance would give.")
    if "term" in panel_keys:
        plot += facets(data["panel"], "free_x" if lies_flat else "free_y")
        plot += one_scale_for_each(rows["term"], data, "x")
    elif panel_keys:
        plot += facets(data["panel"])
    if lies_flat:
        plot = plot + p9.coord_flip() + p9.scale_x_discrete(labels=wrapped_labels)
    panel_height = _flat_height(levels, colour.n_unique()) if lies_flat else 1.8
    return (
        plot
        + p9.geom_pointrange(position=dodge, fatten=2.5)
        + colours(data["color"])
        + p9.labs(
            x="" if x in _UNTITLED else heading(x),
            y=label or heading(terms[0] if len(terms) == 1 else "estimate"),
            color="",
        )
        + theme(1.4 + panel_height * math.ceil(data["panel"].n_unique() / n_columns))
    )


def _levels(data: pl.DataFrame, values: pl.Series) -> list[str]:
    """Numbers in their order, and anything else as in the fullest series."""
    order = values if values.dtype.is_numeric() else -pl.len().cast(pl.Int64).over("panel", "color")
    ordered = data.with_columns(order=order).sort("order", maintain_order=True)
    return ordered["x"].unique(maintain_order=True).to_list()


def _flat_height(levels: list[str], n_colours: int) -> float:
    """Of a panel, in inches: a level takes room for its label or for its points."""
    n_lines = max(wrapped(level).count("\n") + 1 for level in levels)
    return 0.3 + len(levels) * max(0.16 * n_lines, 0.08 * min(n_colours, len(PALETTE)))


def plot_derived(estimates: Frame) -> p9.ggplot:
    """The result of `derived_results`: each kind and level of sharing side by side."""
    rows = require(estimates, ["kind", "sharing", "term"])
    where = {"own": "on their own condition", "cross": "on the others"}
    kinds = group_labels(rows, ["kind", "sharing"])
    rows = rows.with_columns(kind=kinds, scope=pl.col("term").replace(where), term=pl.lit("result"))
    rows = rows.select("scope", pl.exclude("scope", "sharing"))
    return plot_estimates(rows, x="kind", color="model", label="Result on the test prompts")


_OF_JACCARD = {
    "within": ("within a condition", PALETTE[0]),
    "between": ("between conditions", PALETTE[1]),
    "gap": ("within minus between", PALETTE[6]),
    "paired": ("on the same prompts", PALETTE[2]),
    "paired_gap": ("1 minus that", PALETTE[3]),
}


def plot_jaccard(estimates: Frame) -> p9.ggplot:
    """The result of `jaccard_gap`: overlap within and between conditions, beside their gap."""
    rows = estimated(require(estimates, ["term"], INTERVAL))
    terms = rows["term"].to_list()
    data = rows.select(
        *INTERVAL,
        term=in_order([_OF_JACCARD[t][0] if t in _OF_JACCARD else words(t) for t in terms]),
        group=group_labels(rows, key_columns(rows), reverse=True),
        panel=in_order(["Gap" if t.endswith("gap") else "Overlap (Jaccard index)" for t in terms]),
    )
    data = data.with_columns(order=dodge_order("term", lies_flat=True))
    first = data.unique("panel", maintain_order=True)
    is_gap = pl.col("panel") == "Gap"
    ends = first.select("panel", "group", end=pl.when(is_gap).then([0, 0]).otherwise([0, 1]))
    plot: p9.ggplot = p9.ggplot(data, by_colour("group", "term"))
    if len(zero := first.filter(is_gap).select("panel", zero=0)):
        plot += p9.geom_hline(p9.aes(yintercept="zero"), zero, linetype="dashed", color="grey")
    return (
        plot
        + p9.geom_blank(p9.aes("group", "end"), ends.explode("end"), inherit_aes=False)
        + p9.geom_pointrange(position=p9.position_dodge(0.5), fatten=3)
        + facets(data["panel"], "free_x")
        + p9.coord_flip()
        + p9.scale_x_discrete(labels=wrapped_labels)
        + p9.scale_color_manual(dict(_OF_JACCARD.values()))
        + p9.labs(x="", y="", color="")
        + theme(1.4 + 0.4 * data["group"].n_unique())
    )
