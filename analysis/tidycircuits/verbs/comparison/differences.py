"""Which edges, and which nodes, do two conditions use differently?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy import special

from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, check_resamples
from tidycircuits.core.groups import Group, group_keys
from tidycircuits.core.result import Result, attempt_rows
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.intervals import t_interval
from tidycircuits.verbs.comparison.scores import PAIR, ScoresByPrompt, ScoreTable
from tidycircuits.verbs.comparison.structure import N_PERMUTATIONS, tested_pair, too_few_units
from tidycircuits.verbs.structure.selection import check_count
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.differences import (
    N_TESTED,
    Moments,
    UnitScores,
    benjamini_hochberg,
    edge_p_values,
)

# From a group's scores and a condition to the names of what is compared, and its shares.
Parts = Callable[[ScoresByPrompt, str], tuple[pl.DataFrame, UnitScores]]

_MARGIN = 0.05
_EXTRA = {
    "p_adjusted": pl.Float64,
    "call": pl.String,
    "larger_in": pl.String,
    **dict.fromkeys(["share_a", "share_b", "margin"], pl.Float64),
}
_METHOD = "permutations, pooled over all that is tested; Benjamini-Hochberg; t interval"


def edge_differences(
    prompt_scores: Frame,
    prompt_edges: Frame,
    *,
    top: int = N_TESTED,
    margin: float = _MARGIN,
    by: Names = None,
    n_permutations: int = N_PERMUTATIONS,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """A row per pair of conditions and each of the `top` largest edges, the most different first.

    The estimate is `share_a` minus `share_b`: the edge's mean score in each condition, as a signed
    share of a prompt's total. `larger_in` names the condition in which it is further from 0.

    different    the `call` if `p_adjusted`, which holds within the pair, is at most 0.05
    equivalent   if not, and the difference is shown to be within the margin, at the same rate
    undecided    otherwise

    `margin` is a fraction of the largest edge's share, and the column of that name is in shares.
    The unit is the prompt, or the group of prompts that `unit` names. Intervals are not adjusted,
    and scores only estimate an edge's effect: `swap_effects` checks the named edges by patching.
    """
    options = _Options(top, margin, n_permutations, conf_level, seed)
    return _differences(prompt_scores, prompt_edges, by, _edges, EDGE, options)


def node_differences(
    prompt_scores: Frame,
    prompt_edges: Frame,
    *,
    top: int = N_TESTED,
    margin: float = _MARGIN,
    by: Names = None,
    n_permutations: int = N_PERMUTATIONS,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """`edge_differences` of each head and MLP, whose score is the sum over its outgoing edges."""
    options = _Options(top, margin, n_permutations, conf_level, seed)
    return _differences(prompt_scores, prompt_edges, by, _nodes, ("node",), options)


def _edges(scores: ScoresByPrompt, condition: str) -> tuple[pl.DataFrame, UnitScores]:
    return scores.edges, scores.shares(condition)


def _nodes(scores: ScoresByPrompt, condition: str) -> tuple[pl.DataFrame, UnitScores]:
    """`input` is left out: all that a circuit does starts there."""
    sources = scores.edges["src"]
    nodes = sources.filter(sources != "input").unique(maintain_order=True)
    sends = np.column_stack([sources == node for node in nodes])
    shares = scores.shares(condition)
    return nodes.to_frame("node"), shares._replace(values=shares.values @ sends.astype(np.float32))


@dataclass(frozen=True)
class _Options:
    top: int
    margin: float
    n_permutations: int
    conf_level: float
    seed: int

    def __post_init__(self) -> None:
        check_count("top", self.top)
        check_resamples(self.n_permutations)
        if not 0 < self.margin < 1:
            raise InputError(f"{option('margin', self.margin)}: give a fraction such as {_MARGIN}")


def _differences(
    prompt_scores: Frame,
    prompt_edges: Frame,
    by: Names,
    parts: Parts,
    named_by: tuple[str, ...],
    options: _Options,
) -> pl.DataFrame:
    table = ScoreTable(prompt_scores, prompt_edges)
    rows = table.rows

    def compute(group: Group) -> Iterator[Result]:
        scores = ScoresByPrompt(table, group.rows)
        for a, b in scores.pairs():
            for row in attempt_rows([Result()], _pair_rows, scores, parts, a, b, options):
                yield row.with_columns(condition_a=a, condition_b=b)

    defaults = Result(term="difference", conf_level=options.conf_level, method=_METHOD)
    inner = PAIR | dict.fromkeys(named_by, pl.String)
    return per_group(rows, group_keys(by, rows), compute, defaults, inner=inner, extra=_EXTRA)


def _pair_rows(
    scores: ScoresByPrompt, parts: Parts, a: str, b: str, options: _Options
) -> Iterator[Result]:
    names, of_a = parts(scores, a)
    _, of_b = parts(scores, b)
    both, tested = tested_pair(of_a, of_b, options.top)
    labellings = both.labellings(options.n_permutations, np.random.default_rng(options.seed))
    every = both.moments(labellings)
    true = Moments._make(moment[0] for moment in every)
    estimate = true.mean_a - true.mean_b
    std_error = np.sqrt(true.variance)
    df = np.minimum(_welch_df(true, both.n_a, both.n_b), both.n_units - 1)

    why_not = too_few_units(both)
    p_values = edge_p_values(every.t)
    adjusted = benjamini_hochberg(p_values)
    margin = options.margin * np.abs(both.rows).mean(0).max()
    p_equivalent = special.stdtr(df, (np.abs(estimate) - margin) / std_error)
    calls = np.where(benjamini_hochberg(p_equivalent) <= ALPHA, "equivalent", "undecided")
    is_different = (adjusted <= ALPHA) & (why_not is None)

    labels = names[tested].to_dicts()
    for i in np.lexsort([-np.abs(estimate), ~is_different]):
        row = Result(n=both.n_units, unit=scores.unit, statistic=true.t[i], reason=why_not)
        row = row.with_interval(t_interval(estimate[i], std_error[i], df[i], options.conf_level))
        if why_not is None:
            row = replace(row, p_value=p_values[i]).with_columns(p_adjusted=adjusted[i])
        yield row.with_columns(
            **labels[i],
            call="different" if is_different[i] else str(calls[i]),
            larger_in=a if abs(true.mean_a[i]) > abs(true.mean_b[i]) else b,
            share_a=true.mean_a[i],
            share_b=true.mean_b[i],
            margin=margin,
        )


def _welch_df(moments: Moments, n_a: int, n_b: int) -> Floats:
    """Where neither condition varies, the smaller one's."""
    a, b = moments.variance_a, moments.variance_b
    df = (a + b) ** 2 / (a**2 / (n_a - 1) + b**2 / (n_b - 1))
    return np.fmax(df, min(n_a, n_b) - 1)
