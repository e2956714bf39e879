"""Do two conditions use the edges differently? A test that permutes their prompts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl

from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, check_resamples
from tidycircuits.core.groups import Group, group_keys
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.stats.intervals import Interval
from tidycircuits.verbs.comparison.scores import (
    PAIR,
    USUAL_SIZE,
    ScoresByPrompt,
    ScoreTable,
    in_top,
    jaccard,
)
from tidycircuits.verbs.structure.selection import check_count
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.differences import (
    N_TESTED,
    TwoConditions,
    UnitScores,
    largest_pooled,
    overall_p_value,
)

N_PERMUTATIONS = 999
_N_FOR_OVERLAP = 399
_CANDIDATES = 8  # times the size: the edges that could be among a condition's best
_METHOD = "permutation test of the sum of t² over edges; interval from the spread of permutations"


def score_structure(
    prompt_scores: Frame,
    prompt_edges: Frame,
    *,
    size: int = USUAL_SIZE,
    top: int = N_TESTED,
    by: Names = None,
    n_permutations: int = N_PERMUTATIONS,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Whether two conditions use the edges differently: a row per group and pair of conditions.

    jaccard    the overlap of their `size` best edges
    noise      its mean when the labels are permuted, which is what noise alone would leave
    estimate   the `gap`: noise minus jaccard

    The p-value permutes the labels too. Its statistic is the mean t² over the `top` largest edges,
    on each prompt's scores as shares of its total. The unit is the prompt, or the group of prompts
    that `unit` names. For the overlap, the larger condition is cut to the smaller one's count.
    """
    check_count("size", size)
    check_count("top", top)
    check_resamples(n_permutations)
    table = ScoreTable(prompt_scores, prompt_edges)
    rows = table.rows

    def compute(group: Group) -> Iterator[Result]:
        scores = ScoresByPrompt(table, group.rows)
        tests = StructureTests(scores, seed, top, n_permutations)
        for pair in scores.pairs():
            row = attempt(tests.of_pair, *pair, size, conf_level)
            yield row.with_columns(**dict(zip(PAIR, pair, strict=True)))

    extra = {"jaccard": pl.Float64, "noise": pl.Float64, "top_k": pl.Int64}
    defaults = Result(term="gap", conf_level=conf_level)
    return per_group(rows, group_keys(by, rows), compute, defaults, inner=PAIR, extra=extra)


class StructureTests:
    """A pair's test is the same at every size, and is made once."""

    def __init__(
        self,
        scores: ScoresByPrompt,
        seed: int,
        top: int = N_TESTED,
        n_permutations: int | None = None,
    ) -> None:
        self.scores = scores
        self._seed = seed
        self._top = top
        n_pairs = len(list(combinations(scores.conditions, 2)))
        # There are enough for a p-value that is corrected for all pairs to pass.
        self._n_permutations = n_permutations or max(N_PERMUTATIONS, round(2 * n_pairs / ALPHA))
        self._tests: dict[tuple[str, str], Result] = {}

    def of_pair(self, a: str, b: str, size: int, conf_level: float) -> Result:
        size = min(size, max(1, len(self.scores.edges) // 2))
        random = np.random.default_rng([self._seed, 1])
        observed, *permuted = _overlaps(self.scores.raw(a), self.scores.raw(b), size, random)
        noise = float(np.mean(permuted))
        low, high = np.quantile(permuted, [(1 - conf_level) / 2, (1 + conf_level) / 2])
        interval = Interval(noise - observed, low - observed, high - observed)
        row = self._test(a, b).with_interval(interval).holding_estimate("the overlap hardly varies")
        return replace(row, conf_level=conf_level).with_columns(
            jaccard=float(observed), noise=noise, top_k=size
        )

    def of_any_pair(self, conditions: Sequence[str], size: int, conf_level: float) -> Result:
        """The pair with the most evidence, its p-value corrected for their number (Bonferroni)."""
        pairs = list(combinations(conditions, 2))
        need(pairs, "there is only one condition")

        def evidence(pair: tuple[str, str]) -> tuple[float, float]:
            test = self._test(*pair)
            return -(test.p_value or 0), test.statistic or 0

        a, b = max(pairs, key=evidence)
        row = self.of_pair(a, b, size, conf_level)
        if row.p_value is None or len(pairs) == 1:
            return row
        row = replace(row, p_value=min(1, row.p_value * len(pairs)))
        return row.with_columns(condition_a=a, condition_b=b)

    def _test(self, a: str, b: str) -> Result:
        if (a, b) not in self._tests:
            both, _ = tested_pair(self.scores.shares(a), self.scores.shares(b), self._top)
            random = np.random.default_rng(self._seed)
            t = both.moments(both.labellings(self._n_permutations, random)).t
            row = Result(n=both.n_units, unit=self.scores.unit, method=_METHOD)
            row = replace(row, statistic=float(np.square(t[0]).mean()))
            why_not = too_few_units(both)
            p_value = None if why_not else overall_p_value(t)
            self._tests[a, b] = replace(row, p_value=p_value).noted(why_not)
        return self._tests[a, b]


def tested_pair(a: UnitScores, b: UnitScores, top: int) -> tuple[TwoConditions, np.ndarray]:
    """On the `top` largest edges, with their places."""
    tested = largest_pooled(a, b, top)
    need(len(tested), "every score is 0")
    return TwoConditions(a.at(tested), b.at(tested)), tested


def too_few_units(both: TwoConditions) -> str | None:
    if both.least_p <= ALPHA:
        return None
    return (
        f"untestable: {both.n_units} units allow no p-value below {both.least_p:.2g}; it takes "
        "four a condition, or six that the conditions share"
    )


def _overlaps(a: UnitScores, b: UnitScores, size: int, random: np.random.Generator) -> np.ndarray:
    """The Jaccard index of the two conditions' best edges, and then under random labellings."""
    candidates = largest_pooled(a, b, max(_CANDIDATES * size, N_TESTED))
    both = TwoConditions(*_equally_many(a.at(candidates), b.at(candidates), random))
    in_a = both.labellings(_N_FOR_OVERLAP, random)
    size = min(size, len(candidates))
    return jaccard(in_top(in_a @ both.rows, size), in_top(~in_a @ both.rows, size))


def _equally_many(
    a: UnitScores, b: UnitScores, random: np.random.Generator
) -> tuple[UnitScores, UnitScores]:
    """The smaller sample would be the noisier. Units that both have are kept first."""
    n = min(len(a.units), len(b.units))

    def cut(scores: UnitScores, other: UnitScores) -> UnitScores:
        order = np.lexsort([random.random(len(scores.units)), ~np.isin(scores.units, other.units)])
        kept = np.sort(order[:n])
        return UnitScores(scores.units[kept], scores.values[kept])

    return cut(a, b), cut(b, a)
