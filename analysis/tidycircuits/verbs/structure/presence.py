"""Which edges do one condition's circuits hold more often than another's?"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import polars as pl

from tidycircuits.core.design import edge_rows, refuse_repeats
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, check_resamples
from tidycircuits.core.groups import CELL, Group, group_keys
from tidycircuits.core.result import Result, attempt_rows, need
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.intervals import Interval, wilson_interval
from tidycircuits.verbs.structure.confounds import find_confounds
from tidycircuits.verbs.structure.sets import EDGE, distinct_rows
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.differences import benjamini_hochberg, edge_p_values

Held = dict[int, np.ndarray]  # of one condition: by draw, whether its circuit has each edge

_LEAST_DRAWS = 6  # with n, no two-sided p-value is below 2 / 2ⁿ
_TOO_FEW = f"testing single edges takes two conditions with circuits in {_LEAST_DRAWS} draws"
_INNER = dict.fromkeys(["condition_a", "condition_b", *EDGE], pl.String)
_EXTRA = {"p_adjusted": pl.Float64, "call": pl.String, "larger_in": pl.String}
_EXTRA |= {"share_a": pl.Float64, "share_b": pl.Float64}
_METHOD = "permutations within draws, pooled over edges; Benjamini-Hochberg; Newcombe interval"


def presence_differences(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    prompts: Frame | None = None,
    n_permutations: int = 1024,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """A row per pair of conditions and edge in which they ever differ, the most different first.

    The estimate is `share_a` minus `share_b`, the shares of the draws in which each condition's
    circuit has the edge. Its `call` is `different` if `p_adjusted`, which holds within the pair, is
    at most 0.05, and otherwise `undecided`. The unit is the draw, and it takes six. Intervals are
    not adjusted. A condition with larger circuits has more edges for that reason alone.

    With `circuits` and `prompts`, there is no result where `jaccard_gap` has no p-value.

    >>> rows = tc.presence_differences(tc.open("two-route").edges).filter(call="different")
    >>> rows.filter(dst="a2.h0")["larger_in"].unique().to_list()
    ['recall']
    """
    check_resamples(n_permutations)
    rows = edge_rows(edges, circuits, "discovered")

    def compute(group: Group) -> Iterator[Result]:
        n_draws = group.rows["draw"].n_unique()
        need(group.rows["condition"].n_unique() > 1 and n_draws >= _LEAST_DRAWS, _TOO_FEW)
        confounds = find_confounds(group.rows, circuits, prompts)
        need(not confounds.forbid_test, confounds.noted_in(Result()).reason or "")
        names, held = _held(group.rows)
        for a, b in combinations(held, 2):
            random = np.random.default_rng(seed)
            pair = held[a], held[b], names, n_permutations, conf_level, random
            for row in attempt_rows([Result()], _pair_rows, *pair):
                larger_in = None if not row.estimate else a if row.estimate > 0 else b
                row = row.with_columns(condition_a=a, condition_b=b, larger_in=larger_in)
                yield confounds.noted_in(row)

    defaults = Result(term="presence", conf_level=conf_level, method=_METHOD, unit="draw")
    return per_group(rows, group_keys(by, rows), compute, defaults, inner=_INNER, extra=_EXTRA)


def _held(rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, Held]]:
    """All edges that occur, and which of them each condition has in each draw."""
    refuse_repeats(rows, [*CELL, *EDGE])
    cells, cell = distinct_rows(rows, CELL)
    is_edge = rows["src"].is_not_null()  # an empty circuit has one row, without an edge
    names, edge = distinct_rows(rows.filter(is_edge), EDGE)
    flags = np.zeros((len(cells), len(names)), dtype=int)
    flags[cell[is_edge.to_numpy()], edge] = 1
    held: dict[str, Held] = {}
    for (condition, draw), one in zip(cells.rows(), flags, strict=True):
        held.setdefault(str(condition), {})[draw] = one
    return names, held


def _pair_rows(
    of_a: Held,
    of_b: Held,
    names: pl.DataFrame,
    n_permutations: int,
    conf_level: float,
    random: np.random.Generator,
) -> Iterator[Result]:
    draws = [draw for draw in of_a if draw in of_b]
    n = len(draws)
    need(n >= _LEAST_DRAWS, _TOO_FEW, n=n)
    a, b = (np.array([held[draw] for draw in draws]) for held in (of_a, of_b))
    places = np.flatnonzero((a != b).any(0))
    need(len(places), "the two conditions have the same circuit in every draw", n=n)
    a, b = a[:, places], b[:, places]

    z = _signs(n, n_permutations, random) @ (a - b) / np.sqrt((a != b).sum(0))  # McNemar's
    p_values = edge_p_values(z)
    adjusted = benjamini_hochberg(p_values)
    shares = [wilson_interval(hits, n, conf_level) for hits in range(n + 1)]
    labels = names[places].to_dicts()
    for i in np.argsort(-np.abs(z[0]), kind="stable"):
        in_a, in_b = shares[a[:, i].sum()], shares[b[:, i].sum()]
        row = Result(n=n).with_interval(_difference(in_a, in_b))
        yield replace(row, statistic=z[0, i], p_value=p_values[i]).with_columns(
            **labels[i],
            p_adjusted=adjusted[i],
            call="different" if adjusted[i] <= ALPHA else "undecided",
            share_a=in_a.estimate,
            share_b=in_b.estimate,
        )


def _signs(n_draws: int, most: int, random: np.random.Generator) -> Floats:
    """[labellings, draws]: -1 where the two conditions trade places. The true one is first."""
    if 2**n_draws <= most:
        return np.array(list(product([1.0, -1.0], repeat=n_draws)))
    return np.vstack([np.ones(n_draws), random.choice([1.0, -1.0], (most, n_draws))])


def _difference(a: Interval, b: Interval) -> Interval:
    """Newcombe's interval for two shares, from each one's own."""
    assert a.low is not None and a.high is not None and b.low is not None and b.high is not None
    estimate = a.estimate - b.estimate
    down = np.hypot(a.estimate - a.low, b.high - b.estimate)
    up = np.hypot(a.high - a.estimate, b.estimate - b.low)
    return Interval(estimate, estimate - down, estimate + up)
