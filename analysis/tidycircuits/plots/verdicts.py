"""Verdicts: an effect with its interval, over the band of equivalence."""

import math

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, key_columns, require
from tidycircuits.plots.labels import EQUIVALENCE_SHOWN, MOST_PAIRS, group_labels, in_order
from tidycircuits.plots.style import (
    INTERVAL,
    PALETTE,
    estimated,
    facets,
    theme,
    wrapped,
    wrapped_labels,
)
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

_UNTESTED = "within the margin, with no test of the edges"
_COLOURS = {
    "phantom": PALETTE[0],
    "genuine": PALETTE[1],
    "no_difference": PALETTE[2],
    "inconclusive": "#666666",
    _UNTESTED: PALETTE[5],
}
_PAIR = ["condition_a", "condition_b"]


def plot_verdict(verdicts: Frame) -> p9.ggplot:
    """The result of `verdict`: what each verdict rests on, over the band of equivalence.

    That is the crossover of the pair that decides, or under the mean rule the advantage.
    """
    rows = require(verdicts, ["verdict", "margin"], INTERVAL)
    rows = rows.with_columns(row=group_labels(rows, key_columns(rows), reverse=True))
    data, effect = _deciding(rows)
    plot = _over_the_band(data, f"{effect} in {_scale(rows)}")
    if undrawn := [name for name in rows["row"] if name not in data["row"].to_list()]:
        plot += p9.labs(caption=wrapped(f"Without a result: {'; '.join(undrawn)}.", 110))
    return plot + theme(1.5 + 0.3 * len(data))


def plot_metric_verdicts(verdicts: Frame) -> p9.ggplot:
    """The result of `metric_verdicts`: each metric's deciding crossover, over its own margin."""
    rows = require(verdicts, ["verdict", "margin", "metric", "scale"], INTERVAL)
    if rows["margin"].count():
        rows = rows.drop_nulls("margin")
    rows, effect = _deciding(rows)
    labels = [METRIC_NAMED[name].label for name in rows["scale"]]
    data = rows.with_columns(
        row=in_order(labels, reverse=True),
        panel=group_labels(rows, [name for name in key_columns(rows) if name != "metric"]),
    )
    return _in_panels(_over_the_band(data, effect), data)


def plot_pair_verdicts(verdicts: Frame) -> p9.ggplot:
    """The result of `pair_verdicts`: each crossover with its interval, between its two losses.

    Of more than 21 pairs, those whose intervals reach furthest from 0 are drawn.
    """
    labelling = ["verdict", "equivalent", "margin", *_PAIR]
    rows = estimated(require(verdicts, labelling, [*INTERVAL, "a_on_b", "b_on_a"]))
    untested = pl.col("equivalent") & (pl.col("verdict") == "inconclusive")
    rows = rows.with_columns(
        row=pl.format("{} and {}", *_PAIR),
        verdict=pl.when(untested).then(pl.lit(_UNTESTED)).otherwise("verdict"),
    )
    sizes = rows.group_by("row", maintain_order=True).agg(
        mean=pl.mean("estimate"), furthest=pl.max_horizontal(-pl.col("conf_low"), "conf_high").max()
    )
    shown = sizes.sort("furthest", maintain_order=True).tail(MOST_PAIRS)
    levels = shown.sort("mean", maintain_order=True)["row"]
    rows = rows.filter(pl.col("row").is_in(levels.to_list()))
    data = rows.with_columns(
        pl.col("row").cast(pl.Enum(levels)),
        panel=group_labels(rows, [name for name in key_columns(rows) if name not in _PAIR]),
    )
    losses = data.unpivot(["a_on_b", "b_on_a"], index=["row", "panel"], value_name="loss")
    plot = _over_the_band(data, f"Crossover (dot) and its two losses (crosses) in {_scale(rows)}")
    plot += p9.geom_point(p9.aes("loss", "row"), losses, inherit_aes=False, shape="x", size=1.8)
    if len(sizes) > MOST_PAIRS:
        plot += p9.labs(caption=f"Of {len(sizes):,} pairs, the {MOST_PAIRS} that reach furthest.")
    return _in_panels(plot, data)


def _deciding(rows: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """The rows with what decides their verdicts as the estimate, and its name."""
    if "reason" in rows:
        is_shown = pl.col("reason").str.contains(EQUIVALENCE_SHOWN)
        untested = pl.when(is_shown, verdict="inconclusive").then(pl.lit(_UNTESTED))
        rows = rows.with_columns(verdict=untested.otherwise("verdict"))
    if "crossover" not in rows or not rows["crossover"].count():
        return estimated(rows), "Own-condition advantage"
    rows = rows.with_columns(
        estimate="crossover", conf_low="crossover_low", conf_high="crossover_high"
    )
    return estimated(rows), "Crossover of the deciding pair"


def _scale(rows: pl.DataFrame) -> str:
    is_ours = "scale" in rows and "scale" not in key_columns(rows)
    names = rows["scale"].unique(maintain_order=True) if is_ours else ["accuracy"]
    return " or ".join(METRIC_NAMED[name].label for name in names)


def _over_the_band(rows: pl.DataFrame, effect: str) -> p9.ggplot:
    """A dot and interval in each `row`, which is an ordered label."""
    data = rows.select(*INTERVAL, "verdict", "row", "margin", pl.col("^panel$"))
    plot: p9.ggplot = p9.ggplot(data, p9.aes("estimate", "row", color="verdict")) + p9.geom_blank()
    bands = data.drop_nulls("margin")
    if len(bands):
        plot += p9.geom_tile(
            p9.aes(x=0, y="row", width="2 * margin"), bands, inherit_aes=False, fill="#e6e6e6"
        )
        margins = " or ".join(f"±{margin:g}" for margin in bands["margin"].unique().sort())
        effect += f"\nShaded: within the margin of {margins}"
    plot = (
        plot
        + p9.geom_vline(xintercept=0, linetype="dashed", color="grey")
        + p9.geom_segment(p9.aes("conf_low", xend="conf_high", yend="row"), size=0.8)
        + p9.geom_point(size=2.6)
        + p9.scale_color_manual(
            _COLOURS, labels=lambda names: [str(n).replace("_", " ") for n in names]
        )
        + p9.scale_y_discrete(labels=wrapped_labels)
        + p9.labs(x=effect, y="", color="")
    )
    return plot


def _in_panels(plot: p9.ggplot, data: pl.DataFrame) -> p9.ggplot:
    n_panels = data["panel"].n_unique()
    n_columns = 3 if n_panels > 4 else min(n_panels, 2)
    labels = data["row"].unique()
    n_lines = max(wrapped(label).count("\n") + 1 for label in labels)
    panel_height = 0.4 + (0.06 + 0.14 * n_lines) * len(labels)
    height = 1.4 + panel_height * math.ceil(n_panels / n_columns)
    return plot + facets(data["panel"], n_columns=n_columns) + theme(height)
