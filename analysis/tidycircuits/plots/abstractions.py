"""Abstractions against their nulls."""

import math

import plotnine as p9
import polars as pl

from tidycircuits.core.frames import Frame, require
from tidycircuits.plots.labels import in_order
from tidycircuits.plots.style import INTERVAL, PALETTE, colours, estimated, theme
from tidycircuits_schemas.kinds.abstractions import FIDELITY, OWN_ARMS

_COLOURS = {
    "supported": PALETTE[2],
    "null gap": PALETTE[1],
    "eligibility": PALETTE[0],
    "fidelity": PALETTE[3],
    "copy": PALETTE[4],
}


def plot_frontier(records: Frame) -> p9.ggplot:
    """The result of `mdl_records`: residual against structural bits, and the frontier's dashes."""
    rows = require(records, ["arm"], ["l_struct", "l_res_test", "frontier_test"])
    is_candidate = pl.col("arm").is_in(OWN_ARMS)
    data = rows.select("arm", "l_struct", "l_res_test", "frontier_test", panel=_panels(rows))
    data = data.sort(~is_candidate, "arm")
    data = data.with_columns(arm=in_order(data["arm"].to_list()))
    frontier = data.drop_nulls("frontier_test").unique(["panel", "l_struct"], maintain_order=True)
    shapes = {arm: "o" if arm in OWN_ARMS else "x" for arm in data["arm"].unique().sort()}
    plot: p9.ggplot = p9.ggplot(data, p9.aes("l_struct", "l_res_test"))
    if len(frontier):
        plot += p9.geom_point(p9.aes(y="frontier_test"), frontier, shape="_", size=11, stroke=0.7)
    return (
        plot
        + p9.geom_point(p9.aes(color="arm", shape="arm", size="arm"), fill="none", stroke=0.5)
        + p9.scale_shape_manual(shapes)
        + p9.scale_size_manual({arm: 3.5 if arm in OWN_ARMS else 1.6 for arm in shapes})
        + p9.scale_x_log10()
        + p9.scale_y_log10()
        + p9.facet_wrap("panel", ncol=1, scales="free_y")
        + colours(data["arm"])
        + p9.labs(x="Structural bits", y="Residual bits on the test tuples")
        + theme(1.2 + 2.2 * data["panel"].n_unique())
    )


def plot_gaps(verdicts: Frame) -> p9.ggplot:
    """The result of `mdl_verdict`, `mdl_summary` or `frontier_verdict`: gaps with their bounds."""
    rows = estimated(require(verdicts, ["kind"], INTERVAL))
    kind = pl.col("kind").fill_null("supported").str.replace("_", " ")
    by_gap = pl.col("estimate").rank("ordinal", descending=True).over("panel")
    data = rows.with_columns(panel=_panels(rows)).select(
        "panel", *INTERVAL, kind=kind, place="role" if "role" in rows else by_gap
    )
    plot: p9.ggplot = (
        p9.ggplot(data, p9.aes("place", "estimate", color="kind"))
        + p9.geom_hline(yintercept=0, linetype="dashed", color="grey")
        + p9.geom_pointrange(p9.aes(ymin="conf_low", ymax="conf_high"), fatten=3)
        + p9.scale_color_manual(_COLOURS)
        + p9.facet_wrap("panel", ncol=3, scales="free")
        + p9.labs(x="", y="Frontier minus candidate, bits", color="")
        + theme(1.2 + 2.2 * math.ceil(data["panel"].n_unique() / 3))
    )
    if "role" in rows:
        return plot
    unnamed = p9.theme(axis_text_x=p9.element_blank(), axis_ticks_major_x=p9.element_blank())
    return plot + p9.labs(x="Candidates, by gap") + unnamed


def plot_fidelity(strata: Frame) -> p9.ggplot:
    """The result of `mdl_fidelity`: each stratum's hit rate, against the least that passes."""
    rows = estimated(require(strata, ["term", "split"], INTERVAL))
    labels = {name: in_order(rows[name].to_list()) for name in ("term", "split")}
    data = rows.select(*INTERVAL, **labels, panel=_panels(rows))
    mapping = p9.aes("term", "estimate", ymin="conf_low", ymax="conf_high", color="split")
    return (
        p9.ggplot(data, mapping)
        + p9.geom_hline(yintercept=FIDELITY, linetype="dashed", color="grey")
        + p9.geom_pointrange(position=p9.position_dodge(0.5), fatten=2.5)
        + p9.facet_wrap("panel", ncol=1)
        + colours(data["split"])
        + p9.labs(x="", y="Hit rate", color="")
        + theme(1.2 + 1.8 * data["panel"].n_unique(), slanted=len(set(data["term"])) > 7)
    )


def plot_accounting(cells: Frame) -> p9.ggplot:
    """The result of `mdl_accounting`: what became of each arm's configured grid cells."""
    fates = ["recorded", "unevaluable", "not_run"]
    rows = require(cells, ["arm"], fates)
    data = (
        rows.with_columns(panel=_panels(rows))
        .unpivot(fates, index=["panel", "arm"], variable_name="fate")
        .group_by("panel", "arm", "fate", maintain_order=True)
        .agg(pl.col("value").sum())
        .cast({"fate": pl.Enum(fates)})
    )
    return (
        p9.ggplot(data, p9.aes("arm", "value", fill="fate"))
        + p9.geom_col(position=p9.position_stack(reverse=True), width=0.7)
        + p9.scale_fill_manual([PALETTE[0], PALETTE[1], "#999999"])
        + p9.facet_wrap("panel", ncol=3, scales="free_x")
        + p9.labs(x="", y="Cells", fill="")
        + theme(1.6 + 2 * math.ceil(data["panel"].n_unique() / 3), slanted=True)
    )


def _panels(rows: pl.DataFrame) -> pl.Series:
    return in_order(rows["run_id"].to_list() if "run_id" in rows else ["records"] * len(rows))
