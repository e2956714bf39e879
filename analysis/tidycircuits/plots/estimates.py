"""Points with intervals."""

import math

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, key_columns, require
from tidycircuits.plots.labels import group_labels, in_order
from tidycircuits.plots.style import (
    INTERVAL,
    PALETTE,
    colour_labels,
    colours,
    estimated,
    panel_columns,
    theme,
    with_chance,
)

_MOST_LEVELS_SIDE_BY_SIDE = 10  # with more, each panel takes the whole width
_LETTERS_ACROSS = 95  # of level labels that fit under a figure unslanted

_AXIS_LABELS = {"term": "", "model": "", "test_condition": "Tested on the prompts of"}


def plot_estimates(
    estimates: Frame,
    *,
    x: str,
    color: str | None = None,
    reference: float | None = None,
    label: str | None = None,
) -> p9.ggplot:
    """A point and interval per row of any result, with an optional dashed line at `reference`.

    Whatever else tells rows apart, such as the term, gets a panel each. A `chance` column is
    drawn as crosses. `label` names the vertical axis.

    >>> plot = tc.analyze("two-route", "size").pipe(tc.plot_estimates, x="condition", label="Edges")
    >>> plot.save("size.png", verbose=False)
    """
    mapped = [x, color] if color else [x]
    rows = estimated(require(estimates, mapped, INTERVAL))
    terms = rows["term"].unique(maintain_order=True).to_list() if "term" in rows else []
    keys = key_columns(rows)
    if len(terms) > 1:
        keys.append("term")
    panel_keys = [name for name in keys if name not in mapped]
    # plotnine evaluates the names in `aes` as Python, so a user's columns are copied to ours.
    data = rows.select(
        *INTERVAL,
        pl.col("^chance$"),
        x=pl.col(x).cast(pl.String).fill_null("none"),
        color=colour_labels(rows, color),
        panel=group_labels(rows, panel_keys),
    )
    fullest_first = data.sort(-pl.len().cast(pl.Int64).over("panel"), maintain_order=True)
    levels = fullest_first["x"].unique(maintain_order=True)
    data = data.cast({"x": pl.Enum(levels)})

    n_columns = 1 if len(levels) > _MOST_LEVELS_SIDE_BY_SIDE else panel_columns(data["panel"])
    dodge = p9.position_dodge(0.5)
    mapping = p9.aes(
        "x", "estimate", ymin="conf_low", ymax="conf_high", color="color", group="color"
    )
    plot: p9.ggplot = p9.ggplot(data, mapping)
    if reference is not None:
        plot += p9.geom_hline(yintercept=reference, linetype="dashed", color="grey")
    chance = with_chance(data)
    if len(chance):
        plot += p9.geom_point(
            p9.aes(y="chance"), chance, shape="x", position=dodge, show_legend=False
        )
    if panel_keys:
        plot += p9.facet_wrap("panel", ncol=n_columns, scales="free_y")
    height = 1.4 + 1.8 * math.ceil(data["panel"].n_unique() / n_columns)
    is_crowded = len("  ".join(levels)) * n_columns > _LETTERS_ACROSS
    return (
        plot
        + p9.geom_pointrange(position=dodge, fatten=2.5, show_legend=bool(color))
        + colours(data["color"].n_unique())
        + p9.labs(
            x=_AXIS_LABELS.get(x, x),
            y=label or (terms[0] if len(terms) == 1 else "estimate"),
            color="",
        )
        + theme(height, slanted=is_crowded)
    )


def plot_derived(estimates: Frame) -> p9.ggplot:
    """The result of `derived_results`: each kind and level of sharing side by side."""
    rows = require(estimates, ["kind", "sharing", "term"])
    rows = rows.with_columns(kind=group_labels(rows, ["kind", "sharing"])).drop("sharing")
    return plot_estimates(rows, x="kind", color="term", label="Result on the test prompts")


_OF_JACCARD = {"within": PALETTE[0], "between": PALETTE[1], "gap": PALETTE[6]}
_OF_JACCARD |= {"paired": PALETTE[2], "paired_gap": PALETTE[3]}


def plot_jaccard(estimates: Frame) -> p9.ggplot:
    """The result of `jaccard_gap`: overlap within and between conditions, beside their gap."""
    rows = estimated(require(estimates, ["term"], INTERVAL))
    groups = group_labels(rows, key_columns(rows)).to_list()
    few = len(set(groups)) <= 4
    gap_title = "Gap" if "paired_gap" in rows["term"] else "Gap: within minus between"
    panels = [gap_title if t.endswith("gap") else "Mean Jaccard index" for t in rows["term"]]
    data = rows.select(
        *INTERVAL,
        term=in_order(rows["term"].to_list()),
        group=in_order([name.replace(", ", "\n") for name in groups] if few else groups),
        panel=in_order(panels),
    )
    zero = data.filter(term="gap").select("panel", zero=0).unique()
    plot: p9.ggplot = p9.ggplot(
        data, p9.aes("group", "estimate", ymin="conf_low", ymax="conf_high", color="term")
    )
    if len(zero):
        plot += p9.geom_hline(p9.aes(yintercept="zero"), zero, linetype="dashed", color="grey")
    return (
        plot
        + p9.geom_pointrange(position=p9.position_dodge(0.4), fatten=3)
        + p9.facet_wrap("panel", scales="free_y")
        + p9.scale_color_manual(_OF_JACCARD)
        + p9.labs(x="", y="", color="")
        + theme(3.4, slanted=not few)
    )
