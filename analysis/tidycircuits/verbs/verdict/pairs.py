"""The pairwise rule. With A[s, t] the score of condition s's circuit on t's prompts,

    loss(s → t) = A[t, t] − A[s, t]        crossover(s, t) = (loss(s → t) + loss(t → s)) / 2

A circuit that is merely better everywhere cancels in the crossover. So the crossover measures
specialisation, and the losses measure whether circuits can stand in for each other.
"""

from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from tidycircuits.core.result import Result
from tidycircuits.stats.contrast import Contrast, mean_of
from tidycircuits.stats.intervals import Interval
from tidycircuits.verbs.verdict.criteria import Case, Criteria, inabilities
from tidycircuits_schemas.kinds.metrics import Metric

MOST_DRAWS = 100  # that are still worth advising
MORE_PROMPTS = (1.5, 2, 3, 4, 6, 10, 20)  # the factors that are advised, where draws are folds
SHARED_WITHOUT_OUTCOMES = (
    "The draws share test prompts, and in this metric their noise cannot be told without outcomes."
)
_UNCOUNTED = (
    "Every draw gives the same crossover, which proves little unless there were many test prompts; "
    "give their number (n), or the outcomes."
)


class Swap(NamedTuple):
    """One condition's circuit in the place of another's."""

    found_on: str
    tested_on: str
    loss: Contrast


@dataclass(frozen=True)
class Bar:
    """What every pair of a study has to clear."""

    margin: float
    alpha: float
    n_pairs: int

    @property
    def corrected_alpha(self) -> float:
        """One pair makes a study genuine, so the pairs share the level (Bonferroni)."""
        return self.alpha / self.n_pairs

    def is_genuine(self, crossover: Contrast) -> bool:
        return crossover.lower(self.corrected_alpha) > self.margin

    def is_equivalent(self, crossover: Contrast) -> bool:
        """A study is equivalent only if all its pairs are, which needs no correction."""
        return crossover.furthest(self.alpha) < self.margin

    def is_lost(self, loss: Contrast) -> bool:
        """Whether a loss is shown to exceed the margin. Each pair has two."""
        return loss.lower(self.corrected_alpha / 2) > self.margin

    def is_small(self, loss: Contrast) -> bool:
        return loss.upper(self.alpha) < self.margin

    def draws_needed(self, crossover: Contrast) -> int | None:
        """How many draws would decide a pair, if its estimate and spread stayed as they are."""
        for n_draws in range(crossover.n_draws + 1, MOST_DRAWS + 1):
            larger = crossover.with_draws(n_draws)
            if self.is_genuine(larger) or self.is_equivalent(larger):
                return n_draws
        return None

    def prompts_needed(self, crossover: Contrast) -> float | None:
        """The same for folds: how many times as many prompts."""
        for factor in MORE_PROMPTS:
            larger = crossover.with_prompts(factor)
            if self.is_genuine(larger) or self.is_equivalent(larger):
                return factor
        return None


@dataclass(frozen=True, eq=False)
class JudgedPair:
    """Two conditions, and what is shown of their crossover."""

    a: str
    b: str
    obstacles: tuple[str, ...]  # why there can be no verdict on it, whatever its crossover
    crossover: Contrast | None = None
    swaps: tuple[Swap, ...] = ()  # a's circuit on b, and b's on a
    genuine: bool = False
    equivalent: bool = False

    @property
    def is_open(self) -> bool:
        """Whether more data could still show it to be equivalent."""
        return not (self.obstacles or self.equivalent)


def bar_of(case: Case, criteria: Criteria) -> Bar:
    """Without a margin, no comparison with it holds."""
    margin = np.nan if case.margin is None else case.margin
    n_conditions = len(case.evidence.conditions) + len(case.unevaluated)
    return Bar(margin, criteria.alpha, n_pairs=comb(n_conditions, 2))


def judge_pairs(case: Case, criteria: Criteria) -> list[JudgedPair]:
    """Every pair of conditions. Other conditions enter only through their number."""
    names = case.evidence.cube.conditions
    bar = bar_of(case, criteria)
    unable = inabilities(case)
    pairs = []
    for a, b in combinations(sorted([*names, *case.unevaluated]), 2):
        if lacking := [name for name in (a, b) if name in case.unevaluated]:
            obstacles = [f"The circuits of {name} have not been evaluated." for name in lacking]
            pairs.append(JudgedPair(a, b, tuple(obstacles)))
        else:
            pairs.append(_judge(case, names.index(a), names.index(b), bar, unable, criteria.looks))
    return pairs


def _judge(
    case: Case, s: int, t: int, bar: Bar, unable: list[str | None], looks: tuple[int, ...]
) -> JudgedPair:
    evidence = case.evidence
    a = evidence.conditions[s].name
    b = evidence.conditions[t].name
    draws = evidence.complete_draws([s, t])
    if len(draws) < 2:
        return JudgedPair(a, b, (_too_few_draws(case, s, t, len(draws)),))
    on_b = evidence.loss([s], t, draws)
    on_a = evidence.loss([t], s, draws)
    crossover = mean_of([on_b, on_a])
    if np.isnan(crossover.std_error):
        return JudgedPair(a, b, (SHARED_WITHOUT_OUTCOMES,))
    swaps = Swap(a, b, mean_of([on_b])), Swap(b, a, mean_of([on_a]))

    reasons: list[str | None] = [case.no_margin] if case.no_margin else [unable[s], unable[t]]
    reasons.append(_between_looks(len(draws), looks))
    obstacles = tuple(reason for reason in reasons if reason)
    if obstacles:
        return JudgedPair(a, b, obstacles, crossover, swaps)
    genuine = bool(bar.is_genuine(crossover))
    equivalent = bool(bar.is_equivalent(crossover))
    is_guess = crossover.noise.unseen and not (on_b.counted and on_a.counted)
    if is_guess and not (genuine or equivalent):
        return JudgedPair(a, b, (_UNCOUNTED,), crossover, swaps)
    return JudgedPair(a, b, (), crossover, swaps, genuine, equivalent)


def interchangeable(pairs: list[JudgedPair], bar: Bar) -> bool | None:
    """True if every loss is shown to be below the margin, and False if one is shown above it."""
    losses = [swap.loss for pair in pairs if not pair.obstacles for swap in pair.swaps]
    if any(map(bar.is_lost, losses)):
        return False
    if all(map(bar.is_small, losses)) and all(pair.equivalent for pair in pairs):
        return True
    return None


def contrast_row(contrast: Contrast, alpha: float, metric: Metric) -> Result:
    """A loss or a crossover, between its two one-sided bounds at level `alpha`."""
    interval = Interval(
        contrast.estimate, contrast.lower(alpha), contrast.upper(alpha), contrast.std_error
    )
    return Result(conf_level=1 - 2 * alpha).with_interval(interval).within(metric.difference_limits)


def _too_few_draws(case: Case, s: int, t: int, n_complete: int) -> str:
    a = case.evidence.conditions[s]
    b = case.evidence.conditions[t]
    if undefined := a.undefined or b.undefined:
        return f"There is no verdict in this metric, since {undefined}."
    draws = "only one draw has" if n_complete else "no draw has"
    return (
        f"The design is incomplete: {draws} results of the circuits of {a.name} and {b.name} on "
        "both conditions, and two are needed."
    )


def _between_looks(n_draws: int, looks: tuple[int, ...]) -> str | None:
    if not looks or n_draws in looks:
        return None
    stated = ", ".join(map(str, looks))
    return f"There are {n_draws} draws, and a verdict is given only at the looks ({stated})."
