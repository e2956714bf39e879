"""Which edges do conditions share, and which come back in every draw?"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names, Row, per_group, reasons
from tidycircuits.core.groups import CELL, group_keys
from tidycircuits.core.nodes import component
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE
from tidycircuits.stats.intervals import jackknife
from tidycircuits.verbs.general.mean import draw_means, over_draws
from tidycircuits.verbs.structure.rows import interval_row
from tidycircuits.verbs.structure.sets import EDGE, overlaps

# Each term's range, and why it may be undefined.
_CORE_TERMS = {
    "core_edges": (NOT_NEGATIVE, None),
    "core_fraction": (SHARE, "a draw has one circuit, or empty ones"),
    "majority_jaccard": (SHARE, "a draw has fewer than three circuits, or empty ones"),
}


def with_sharing(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Edges with their `_level`, the number of their draw's circuits that hold them, of `_k`."""
    level = pl.col("src").count().over(*keys, "draw", *EDGE)
    return rows.with_columns(_level=level, _k=pl.col("condition").n_unique().over(*keys, "draw"))


def sharing_levels(
    edges: Frame, *, by: Names = None, circuits: Frame | None = None, conf_level: float = 0.95
) -> pl.DataFrame:
    """Per `level`, the `edges` held by exactly that many of a draw's circuits: means over draws.

    `edges_at_least` is the k-sweep's size, and `into_heads` the share that ends in a head.
    """
    rows = edge_rows(edges, circuits, "discovered")
    keys = group_keys(by, rows)
    distinct = with_sharing(rows, keys).unique([*keys, "draw", *EDGE])
    counts = distinct.group_by(*keys, "draw", "_k", "_level").agg(
        n=pl.col("src").count(), heads=(component("dst") == "head").sum()
    )
    levels = counts.with_columns(level=pl.int_ranges(1, pl.col("_k") + 1)).explode("level")
    here, above = pl.col("_level") == pl.col("level"), pl.col("_level") >= pl.col("level")
    terms = {
        "edges": pl.col("n").filter(here).sum(),
        "edges_at_least": pl.col("n").filter(above).sum(),
        "into_heads": pl.col("heads").filter(here).sum() / pl.col("n").filter(here).sum(),
    }
    limits = {"edges": NOT_NEGATIVE, "edges_at_least": NOT_NEGATIVE, "into_heads": SHARE}
    lacking = "a draw has no such edges"
    return draw_means(levels, [*keys, "level"], terms, conf_level, lacking, limits)


def core_summary(
    edges: Frame, *, by: Names = None, circuits: Frame | None = None, conf_level: float = 0.95
) -> pl.DataFrame:
    """The core, the edges that all of a draw's circuits hold. The unit is the draw.

    core_edges, core_fraction   its size, and that over the draw's mean circuit size
    majority_jaccard            overlap between conditions of the edges that most circuits hold
    common_fraction             edges in every circuit of every draw, over the mean size; it
                                shrinks as draws are added, and has no interval
    """
    rows = edge_rows(edges, circuits, "discovered")
    keys = group_keys(by, rows)

    def each(part: pl.DataFrame) -> Iterator[Row]:
        per_draw = [_core_of(draw) for draw in part.partition_by("draw")]
        for term, (limits, lacking) in _CORE_TERMS.items():
            values = np.array([core.get(term, np.nan) for core in per_draw])
            if np.isfinite(values).all():
                yield {"term": term} | over_draws(values, conf_level, limits)
            else:
                yield {"term": term, "reason": lacking}
        n, kept = part.n_unique(CELL), part.drop_nulls("src")
        common = (kept.group_by(EDGE).len()["len"] == n).sum()
        row = {
            "term": "common_fraction",
            "n": n,
            "unit": "circuit",
            "reason": "it describes these draws only",
        }
        if n > 1 and len(kept):
            yield row | {"estimate": common * n / len(kept)}
        else:
            yield row | {"reason": "there is one circuit, or only empty ones"}

    return per_group(with_sharing(rows, keys), keys, each, conf_level)


def _core_of(draw: pl.DataFrame) -> dict[str, float]:
    """One draw's terms, without those that could only be 1."""
    k, kept = draw["_k"][0], draw.drop_nulls("src")
    terms = {"core_edges": (kept["_level"] == k).sum() / k}
    if k > 1 and len(kept):
        terms["core_fraction"] = terms["core_edges"] * k / len(kept)
    if k > 2:  # a majority of two is both
        majority = draw.with_columns(pl.when(pl.col("_level") > k / 2).then("src"))
        index = overlaps(majority, ["condition"]).jaccard()
        terms["majority_jaccard"] = index[np.triu_indices(k, 1)].mean()
    return terms


def draw_stability(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    conf_level: float = 0.95,
    as_published: bool = False,
) -> pl.DataFrame:
    """Of the edges that a condition has in any draw, the share that it has `in_draws` of them.

    `scope` is `all` edges, the `universal` ones (mean sharing level within 0.5 of the most) or the
    `specific` ones (below 1.5). `as_published` adds the paper's other scopes, `one condition` and
    `every condition`, which count conditions in any draw. `cramers_v` is the association of an
    edge's draws with its sharing level in the first draw. Both come from the same circuits, so
    this is partly circular. Intervals are jackknifed over conditions.
    """
    rows = edge_rows(edges, circuits, "discovered")
    keys = group_keys(by, rows)

    def each(part: pl.DataFrame) -> Iterator[Row]:
        n_draws, k = part["draw"].n_unique(), part["condition"].n_unique()
        n_cells = part.n_unique(CELL)
        if n_cells == k:
            reason = "each condition has one draw, so no edge could come back"
            yield {"scope": "all", "in_draws": 1, "term": "share", "reason": reason}
            yield {"scope": "all", "term": "cramers_v", "reason": reason}
            return
        notes = {"cells are missing, so some edges had fewer draws": n_cells < k * n_draws}
        first = pl.col("draw") == part["draw"].min()
        kept = part.drop_nulls("src")
        levels = (
            kept.unique(["draw", *EDGE])
            .group_by(EDGE)
            .agg(mean=pl.col("_level").mean(), first=pl.col("_level").filter(first).first())
        )
        seen = kept.group_by("condition", *EDGE).agg(draws=pl.len()).join(levels, EDGE)
        scopes = {
            "all": pl.lit(True),
            "universal": pl.col("mean") >= k - 0.5,
            "specific": pl.col("mean") < 1.5,
        }
        if as_published:
            scopes |= {
                "one condition": pl.len().over(EDGE) == 1,
                "every condition": pl.len().over(EDGE) == k,
            }
        conditions = seen["condition"].unique().sort().to_list()

        def jackknifed(values: list[float]) -> Row:
            fit = jackknife(values[0], np.array(values[1:]))
            row = interval_row(fit, conf_level, SHARE, "too few conditions for an interval")
            reason = "no such edges" if np.isnan(values[0]) else reasons(notes, row["reason"])
            return row | {"n": k, "unit": "condition", "method": "jackknife", "reason": reason}

        def subsets(rows: pl.DataFrame) -> list[pl.DataFrame]:
            return [rows, *(rows.filter(pl.col("condition") != c) for c in conditions)]

        for scope, chosen in scopes.items():
            samples = [some["draws"].to_numpy() for some in subsets(seen.filter(chosen))]
            for n in range(1, n_draws + 1):
                shares = [np.mean(x == n) if len(x) else np.nan for x in samples]
                yield {"scope": scope, "in_draws": n, "term": "share"} | jackknifed(shares)
        yield {"scope": "all", "term": "cramers_v"} | jackknifed(
            [_cramers_v(s) for s in subsets(seen.drop_nulls("first"))]
        )

    return per_group(
        with_sharing(rows, keys), keys, each, conf_level, {"scope": pl.String, "in_draws": pl.Int64}
    )


def _cramers_v(seen: pl.DataFrame) -> float:
    if min(seen["draws"].n_unique(), seen["first"].n_unique()) < 2:
        return np.nan
    table = stats.contingency.crosstab(seen["draws"].to_numpy(), seen["first"].to_numpy()).count
    return float(stats.contingency.association(table))
