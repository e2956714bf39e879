"""What differs between conditions within one data set, and how stable a circuit is."""

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, key_columns, require
from tidycircuits.plots.labels import MOST_PAIRS, edge_name, group_labels, in_order
from tidycircuits.plots.style import (
    INTERVAL,
    PALETTE,
    by_colour,
    colours,
    dodge_order,
    estimated,
    facets,
    panel_rows,
    theme,
    wrapped_labels,
)

_PAIR = ["condition_a", "condition_b"]
_CALLS = {"different": PALETTE[3], "equivalent": PALETTE[2], "undecided": "#666666"}
_SWAPS = {
    "before": "as found",
    "after_named": "differing edges swapped",
    "after_random": "as many random ones",
}
_MOST_PANELS = 6


def plot_differences(differences: Frame, *, top: int = 12) -> p9.ggplot:
    """The result of `edge_differences`, `node_differences` or `presence_differences`.

    It has the first rows of the six pairs that have the most differences.
    """
    rows = estimated(require(differences, [*_PAIR, "call"], INTERVAL))
    keys = [
        name for name in key_columns(rows) if name not in (*_PAIR, "src", "dst", "port", "node")
    ]
    title = pl.format("{} minus {}", *_PAIR)
    if rows.n_unique(keys or _PAIR[:1]) > 1 and keys:
        title = pl.concat_str(group_labels(rows, keys), title, separator=": ")
    rows = rows.with_columns(panel=title, name="node" if "node" in rows else edge_name())
    n_different = (pl.col("call") == "different").sum().over("panel")
    rows = rows.sort(n_different, descending=True, maintain_order=True)
    rows = rows.filter(pl.col("panel").rle_id() < _MOST_PANELS)
    rows = rows.filter(pl.int_range(pl.len()).over("panel") < top)

    is_one_pair = rows.n_unique(_PAIR) == 1
    first, second = rows.select(_PAIR).row(0) if is_one_pair else ("the first", "the second")
    sides = {f"larger in {first}": PALETTE[0], f"larger in {second}": PALETTE[1]}
    if "larger_in" in rows:
        in_first, in_second = map(pl.lit, sides)
        side = pl.when(larger_in=pl.col("condition_a")).then(in_first).otherwise(in_second)
        rows = rows.with_columns(call=pl.when(call="different").then(side).otherwise("call"))

    # A name may be in several panels, at another place in each.
    places = [str(i) for i in range(len(rows))]
    name_at = dict(zip(places, rows["name"], strict=True))
    data = rows.select(
        *INTERVAL,
        "call",
        place=in_order(places, reverse=True),
        panel=in_order(rows["panel"].to_list()),
    )
    n_panels = data["panel"].n_unique()
    is_of_draws = "term" in rows and rows["term"][0] == "presence"
    of_what = "draws that have the edge" if is_of_draws else "a prompt's total score"
    return (
        p9.ggplot(data, p9.aes("estimate", "place", color="call"))
        + p9.geom_vline(xintercept=0, linetype="dashed", color="grey")
        + p9.geom_segment(p9.aes("conf_low", xend="conf_high", yend="place"), size=0.8)
        + p9.geom_point(size=2)
        + p9.scale_y_discrete(labels=lambda shown: [name_at[str(place)] for place in shown])
        + p9.scale_color_manual(sides | _CALLS, labels=wrapped_labels)
        + facets(data["panel"], "free_y", min(n_panels, 2))
        + p9.labs(x=f"Difference in the share of {of_what}", y="", color="")
        + theme(1 + (0.4 + 0.17 * top) * ((n_panels + 1) // 2))
    )


def plot_swaps(effects: Frame) -> p9.ggplot:
    """The result of `swap_effects`: each pair's crossover before and after, for up to 21 pairs."""
    rows = estimated(require(effects, ["term", *_PAIR], INTERVAL))
    rows = rows.filter(pl.col("term").is_in(list(_SWAPS)))
    keys = [name for name in key_columns(rows) if name not in _PAIR and rows[name].n_unique() > 1]
    rows = rows.with_columns(condition=pl.format("{} and {}", *_PAIR))
    rows = rows.with_columns(pair=group_labels(rows, [*keys, "condition"]).cast(pl.String))
    rows = rows.filter(pl.col("pair").rle_id() < MOST_PAIRS)
    data = rows.select(
        *INTERVAL,
        pair=in_order(rows["pair"].to_list(), reverse=True),
        swap=in_order(rows["term"].replace_strict(_SWAPS).to_list()),
    )
    data = data.with_columns(order=dodge_order("swap", lies_flat=True))
    return (
        p9.ggplot(data, by_colour("pair", "swap"))
        + p9.geom_hline(yintercept=0, linetype="dashed", color="grey")
        + p9.geom_pointrange(position=p9.position_dodge(0.6), fatten=2.5)
        + p9.coord_flip()
        + p9.scale_x_discrete(labels=wrapped_labels)
        + colours(data["swap"])
        + p9.labs(x="", y="Crossover in faithfulness", color="")
        + theme(1.3 + 0.55 * data["pair"].n_unique())
    )


def plot_stability(stability: Frame) -> p9.ggplot:
    """The result of `edge_stability`: how often each edge is selected, the most stable first."""
    rows = estimated(require(stability, ["in_circuit"], INTERVAL))
    keys = [name for name in key_columns(rows) if name not in ("src", "dst", "port", "model")]
    data = rows.select("estimate", "in_circuit", panel=group_labels(rows, keys))
    data = data.with_columns(rank=pl.int_range(1, pl.len() + 1).over("panel"))
    sizes = data.group_by("panel", maintain_order=True).agg(size=pl.sum("in_circuit"))
    return (
        p9.ggplot(data, p9.aes("rank", "estimate"))
        + p9.geom_vline(p9.aes(xintercept="size"), sizes, linetype="dashed", color="grey")
        + p9.geom_line(color=PALETTE[0], size=0.9)
        + facets(data["panel"])
        + p9.coord_cartesian(ylim=(0, 1))
        + p9.labs(x="Edges, the most stable first", y="Share of resamples")
        + p9.labs(caption="The dashed line is at the number of edges in the circuit.")
        + theme(1.2 + 1.8 * panel_rows(data["panel"]))
    )
