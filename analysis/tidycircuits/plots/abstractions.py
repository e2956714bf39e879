"""Abstractions against their nulls."""

import math
from collections.abc import Sequence
from typing import Any

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, require
from tidycircuits.plots.labels import in_order, run_names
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
from tidycircuits.plots.words import words
from tidycircuits_schemas.kinds.abstractions import FIDELITY, OWN_ARMS

_KINDS = {  # of failure, each with its label and its colour
    "supported": ("supported", PALETTE[2]),
    "null_gap": ("does not beat its nulls", PALETTE[1]),
    "eligibility": ("ruled out before its gap counts", PALETTE[0]),
    "fidelity": ("too few hits", PALETTE[3]),
    "copy": ("a copy", PALETTE[4]),
}
_ROLES = {
    "best": "fewest bits",
    "claim": "simplest faithful candidate",
    "closest": "closest candidate",
    "declared": "declared candidate",
}
_FATES = {"recorded": "measured", "unevaluable": "no separate sites", "not_run": "not run"}


def plot_frontier(records: Frame) -> p9.ggplot:
    """The result of `mdl_records`: residual against structural bits, and the frontier's dashes."""
    rows = require(records, ["arm"], ["l_struct", "l_res_test", "frontier_test"])
    is_own = pl.col("arm").is_in(OWN_ARMS)
    data = rows.select("arm", "l_struct", "l_res_test", "frontier_test", panel=run_names(rows))
    data = data.sort(~is_own, "arm")
    data = data.with_columns(arm=in_order([_arm_name(arm) for arm in data["arm"]]))
    frontier = data.drop_nulls("frontier_test").unique(["panel", "l_struct"], maintain_order=True)
    own = [_arm_name(arm) for arm in OWN_ARMS]
    shapes = {arm: "o" if arm in own else "x" for arm in data["arm"].unique().sort()}
    plot: p9.ggplot = p9.ggplot(data, p9.aes("l_struct", "l_res_test"))
    if len(frontier):
        plot += p9.geom_point(p9.aes(y="frontier_test"), frontier, shape="_", size=11, stroke=0.7)
        plot += p9.labs(caption="Black dashes mark the frontier.")
    plot = (
        plot
        + p9.geom_point(p9.aes(color="arm", shape="arm", size="arm"), fill="none", stroke=0.5)
        + p9.scale_shape_manual(shapes)
        + p9.scale_size_manual({arm: 3.5 if arm in own else 1.6 for arm in shapes})
        + p9.scale_x_log10(breaks=_powers_of_ten, labels=_whole_numbers)
        + p9.scale_y_log10(labels=_whole_numbers)
        + facets(data["panel"])
        + colours(data["arm"])
        + p9.labs(x="Bits to state it", y="Bits for its errors on the test swaps")
        + p9.labs(color="", shape="", size="")
    )
    return plot + theme(1.6 + 2.4 * panel_rows(data["panel"]))


def _arm_name(arm: str) -> str:
    if arm in OWN_ARMS:
        return "declared candidate" if arm == "declared" else arm
    return f"null: {words(arm)}"


def _powers_of_ten(limits: tuple[float, float]) -> list[float]:
    """Or the two ends, where there are none between them."""
    low, high = limits
    powers = [10.0**n for n in range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)]
    return powers or [low, high]


def _whole_numbers(breaks: Sequence[Any]) -> list[str]:
    return [f"{value:,.0f}" if value >= 1 else f"{value:g}" for value in breaks]


def plot_gaps(verdicts: Frame) -> p9.ggplot:
    """The result of `mdl_verdict`, `mdl_summary` or `frontier_verdict`: gaps with their bounds."""
    rows = require(verdicts, ["kind"], INTERVAL)
    rows = estimated(rows.with_columns(run=run_names(rows).cast(pl.String)))
    places = rows["run"]
    if "role" in rows:
        places += ": " + rows["role"].replace(_ROLES)
    labels = {kind: label for kind, (label, _) in _KINDS.items()}
    data = rows.select(
        *INTERVAL,
        place=in_order(places.to_list(), reverse=True),
        kind=pl.col("kind").fill_null("supported").replace(labels),
        order=pl.col("estimate").rank("ordinal"),
    )
    most_in_a_row = places.value_counts()["count"].to_numpy().max()
    mapping = p9.aes("place", "estimate", ymin="conf_low", ymax="conf_high", color="kind")
    return (
        p9.ggplot(data, mapping)
        + p9.geom_hline(yintercept=0, linetype="dashed", color="grey")
        + p9.geom_pointrange(p9.aes(group="order"), position=p9.position_dodge(0.85), fatten=3)
        + p9.scale_color_manual(dict(_KINDS.values()))
        + p9.scale_x_discrete(labels=wrapped_labels)
        + p9.coord_flip()
        + p9.labs(x="", y="Test gap: the frontier's bits minus the candidate's", color="")
        + theme(1.3 + data["place"].n_unique() * min(0.5 + 0.03 * most_in_a_row, 1.6))
    )


def plot_fidelity(strata: Frame) -> p9.ggplot:
    """The result of `mdl_fidelity`: each stratum's hit rate, against the least that passes."""
    rows = estimated(require(strata, ["term", "split"], INTERVAL))
    data = rows.select(
        *INTERVAL,
        term=in_order(rows["term"].to_list(), reverse=True),
        split=in_order([f"{words(split)} prompts" for split in rows["split"]]),
        panel=run_names(rows),
    ).with_columns(order=dodge_order("split", lies_flat=True))
    return (
        p9.ggplot(data, by_colour("term", "split"))
        + p9.geom_hline(yintercept=FIDELITY, linetype="dashed", color="grey")
        + p9.geom_pointrange(position=p9.position_dodge(0.6), fatten=2.5)
        + p9.scale_x_discrete(labels=wrapped_labels)
        + p9.coord_flip()
        + facets(data["panel"])
        + colours(data["split"])
        + p9.labs(x="", y="Share of hits", color="")
        + theme(1.4 + 0.35 * data["term"].n_unique() * panel_rows(data["panel"]))
    )


def plot_accounting(cells: Frame) -> p9.ggplot:
    """The result of `mdl_accounting`: what became of each arm's configured grid cells."""
    rows = require(cells, ["arm"], list(_FATES))
    arms = in_order([_arm_name(arm) for arm in rows["arm"]], reverse=True)
    data = (
        rows.with_columns(panel=run_names(rows), arm=arms)
        .unpivot(list(_FATES), index=["panel", "arm"], variable_name="fate")
        .group_by("panel", "arm", "fate", maintain_order=True)
        .agg(pl.col("value").sum())
        .filter(pl.col("value") > 0)
    )
    data = data.with_columns(fate=in_order(data["fate"].replace(_FATES).to_list()))
    fills = dict(zip(_FATES.values(), [PALETTE[0], PALETTE[1], "#999999"], strict=True))
    return (
        p9.ggplot(data, p9.aes("arm", "value", fill="fate"))
        + p9.geom_col(position=p9.position_stack(reverse=True), width=0.7)
        + p9.scale_fill_manual(fills)
        + p9.coord_flip()
        + facets(data["panel"])
        + p9.labs(x="", y="Combinations of hypothesis, readout and number of sites", fill="")
        + theme(1.5 + 0.3 * data["arm"].n_unique() * panel_rows(data["panel"]))
    )
