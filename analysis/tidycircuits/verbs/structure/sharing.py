"""Which edges do conditions share, and which come back in every draw?"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from tidycircuits.core.design import edge_rows
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import CELL, Group, group_keys
from tidycircuits.core.means import Term, draw_means, over_draws
from tidycircuits.core.nodes import component
from tidycircuits.core.result import Result, attempt, attempt_rows, need
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, Limits
from tidycircuits.stats.gap import all_pairs
from tidycircuits.stats.intervals import jackknife
from tidycircuits.verbs.structure.estimates import interval_row
from tidycircuits.verbs.structure.sets import EDGE, overlaps

Statistic = Callable[[pl.DataFrame], float]

# The columns that `with_sharing` adds.
LEVEL = pl.col("_level")
N_CONDITIONS = pl.col("_k")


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
    levels = counts.with_columns(level=pl.int_ranges(1, N_CONDITIONS + 1)).explode("level")
    exactly = pl.col("level") == LEVEL
    at_least = pl.col("level") <= LEVEL
    n_edges = pl.col("n").filter(exactly).sum()
    lacking = "a draw has no such edges"
    terms = {
        "edges": Term(n_edges, NOT_NEGATIVE, lacking),
        "edges_at_least": Term(pl.col("n").filter(at_least).sum(), NOT_NEGATIVE, lacking),
        "into_heads": Term(pl.col("heads").filter(exactly).sum() / n_edges, SHARE, lacking),
    }
    return draw_means(levels, [*keys, "level"], terms, conf_level)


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

    def mean_row(draws: list[pl.DataFrame], statistic: Statistic, limits: Limits) -> Result:
        return over_draws(np.array([statistic(draw) for draw in draws]), conf_level, limits)

    def compute(group: Group) -> Iterator[Result]:
        draws = group.rows.partition_by("draw")
        for term, (statistic, limits) in _CORE_TERMS.items():
            yield replace(attempt(mean_row, draws, statistic, limits), term=term)
        yield replace(attempt(_common_fraction, group.rows), term="common_fraction", unit="circuit")

    return per_group(with_sharing(rows, keys), keys, compute, Result(conf_level=conf_level))


def _core_edges(draw: pl.DataFrame) -> float:
    n_circuits: int = draw["_k"][0]
    return len(draw.drop_nulls("src").filter(LEVEL == N_CONDITIONS)) / n_circuits


def _core_fraction(draw: pl.DataFrame) -> float:
    n_circuits: int = draw["_k"][0]
    n_edges = draw["src"].count()
    need(n_circuits > 1 and n_edges, "a draw has one circuit, or empty ones")
    return _core_edges(draw) * n_circuits / n_edges


def _majority_jaccard(draw: pl.DataFrame) -> float:
    lacking = "a draw has fewer than three circuits, or empty ones"
    n_circuits: int = draw["_k"][0]
    need(n_circuits > 2, lacking)  # a majority of two is both, whose index could only be 1
    majority = draw.with_columns(pl.when(LEVEL > N_CONDITIONS / 2).then("src"))
    indices = overlaps(majority, ["condition"]).jaccard()[all_pairs(n_circuits)]
    need(np.isfinite(indices).all(), lacking)
    return float(indices.mean())


# Each term's value in one draw, and its range.
_CORE_TERMS: dict[str, tuple[Statistic, Limits]] = {
    "core_edges": (_core_edges, NOT_NEGATIVE),
    "core_fraction": (_core_fraction, SHARE),
    "majority_jaccard": (_majority_jaccard, SHARE),
}


def _common_fraction(rows: pl.DataFrame) -> Result:
    n = rows.n_unique(CELL)
    edges = rows.drop_nulls("src")
    need(n > 1 and len(edges), "there is one circuit, or only empty ones", n=n)
    n_common = len(edges.group_by(EDGE).len().filter(len=n))
    return Result(n=n, estimate=n_common * n / len(edges)).noted("it describes these draws only")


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

    def compute(group: Group) -> list[Result]:
        blanks = [
            Result(term="share").with_columns(scope="all", in_draws=1),
            Result(term="cramers_v").with_columns(scope="all"),
        ]
        return attempt_rows(blanks, _stability_rows, group.rows, conf_level, as_published)

    return per_group(
        with_sharing(rows, keys),
        keys,
        compute,
        Result(conf_level=conf_level),
        inner={"scope": pl.String, "in_draws": pl.Int64},
    )


def _stability_rows(rows: pl.DataFrame, conf_level: float, as_published: bool) -> Iterator[Result]:
    n_draws = rows["draw"].n_unique()
    n_conditions = rows["condition"].n_unique()
    n_cells = rows.n_unique(CELL)
    need(n_cells > n_conditions, "each condition has one draw, so no edge could come back")
    seen = _edges_seen(rows)
    conditions = seen["condition"].unique().sort().to_list()

    def estimate(statistic: Statistic, samples: list[pl.DataFrame]) -> Result:
        whole, *left_out = (statistic(sample) for sample in samples)
        need(not np.isnan(whole), "no such edges")
        fit = jackknife(whole, np.array(left_out))
        row = interval_row(fit, conf_level, SHARE, "too few conditions for an interval")
        if n_cells < n_conditions * n_draws:
            return row.noted("cells are missing, so some edges had fewer draws")
        return row

    def labelled(row: Result, term: str, **columns: object) -> Result:
        row = replace(row, term=term, n=n_conditions, unit="condition", method="jackknife")
        return row.with_columns(**columns)

    for scope, chosen in _scopes(n_conditions, as_published).items():
        samples = _whole_and_left_out(seen.filter(chosen), conditions)
        for in_draws in range(1, n_draws + 1):
            row = attempt(estimate, partial(_share, in_draws=in_draws), samples)
            yield labelled(row, "share", scope=scope, in_draws=in_draws)
    samples = _whole_and_left_out(seen.drop_nulls("first_level"), conditions)
    yield labelled(attempt(estimate, _cramers_v, samples), "cramers_v", scope="all")


def _edges_seen(rows: pl.DataFrame) -> pl.DataFrame:
    """A row per condition and edge: in how many `draws` it has it, and how widely it is shared."""
    in_first_draw = pl.col("draw") == rows["draw"].min()
    edges = rows.drop_nulls("src")
    levels = (
        edges.unique(["draw", *EDGE])
        .group_by(EDGE)
        .agg(mean_level=LEVEL.mean(), first_level=LEVEL.filter(in_first_draw).first())
    )
    return edges.group_by("condition", *EDGE).agg(draws=pl.len()).join(levels, EDGE)


def _scopes(n_conditions: int, as_published: bool) -> dict[str, pl.Expr]:
    """Which rows of `_edges_seen` each scope holds."""
    scopes = {
        "all": pl.lit(True),
        "universal": pl.col("mean_level") >= n_conditions - 0.5,
        "specific": pl.col("mean_level") < 1.5,
    }
    if as_published:
        scopes["one condition"] = pl.len().over(EDGE) == 1
        scopes["every condition"] = pl.len().over(EDGE) == n_conditions
    return scopes


def _whole_and_left_out(seen: pl.DataFrame, conditions: list[str]) -> list[pl.DataFrame]:
    return [seen, *(seen.filter(pl.col("condition") != name) for name in conditions)]


def _share(seen: pl.DataFrame, in_draws: int) -> float:
    if seen.is_empty():
        return np.nan
    return float(np.mean(seen["draws"].to_numpy() == in_draws))


def _cramers_v(seen: pl.DataFrame) -> float:
    from scipy.stats import contingency

    if min(seen["draws"].n_unique(), seen["first_level"].n_unique()) < 2:
        return np.nan
    table = contingency.crosstab(seen["draws"].to_numpy(), seen["first_level"].to_numpy()).count
    return float(contingency.association(table))
