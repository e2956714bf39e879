"""All that a store's tables say about one group's function, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tidycircuits.core.result import Undefined
from tidycircuits.stats.arrays import TIE, Floats, Ints, Limits
from tidycircuits.stats.contrast import (
    MANY_PROMPTS,
    Contrast,
    Loss,
    PromptNoise,
    Room,
    mean_of,
    noise_of_prompts,
    room_of,
    terms_of_units,
    unseen_variance,
)
from tidycircuits.verbs.function.cube import Cube
from tidycircuits.verbs.verdict.answers import Answers, distinct_share
from tidycircuits_schemas.kinds.metrics import Metric
from tidycircuits_schemas.tables import FLAG, OUTCOMES

_NOTABLY_SHARED = 0.25  # of the prompts' variance
_STANDARD_ERRORS = 2.5  # by which a shared variance must exceed what chance gives


@dataclass(frozen=True)
class Condition:
    """A condition's test prompts, and how the model does on them, in the metric's own units."""

    name: str
    model: float  # NaN if it was not evaluated
    chance: float  # NaN if it is not known
    counts: Floats  # [draw]: its test prompts; NaN if that is not known
    prompt_sets: list[Ints]  # [draw]: the same prompt has the same number
    answers: Answers | None
    undefined: str | None  # why results on it have no value in this metric


@dataclass(frozen=True)
class Evidence:
    """Methods take conditions by their places: `t` is that of the test prompts."""

    metric: Metric
    cube: Cube
    conditions: list[Condition]
    in_folds: bool = False  # whether the draws are folds of one data set

    @property
    def values(self) -> Floats:
        """[draw, circuit's condition, test condition], turned so that higher is better."""
        return self.metric.sign * self.cube.values

    @property
    def limits(self) -> Limits:
        """The range of `values`."""
        low, high = sorted(self.metric.sign * limit for limit in self.metric.limits)
        return low, high

    @cached_property
    def mean_crossover(self) -> Contrast | None:
        """The advantage, on the draws that are complete for all conditions, if there are two."""
        everyone = range(len(self.conditions))
        draws = self.complete_draws(everyone)
        if len(draws) < 2:
            return None
        losses = []
        for t in everyone:
            others = [s for s in everyone if s != t]
            losses.append(self.loss(others, t, draws))
        return mean_of(losses)

    @property
    def shares_prompts(self) -> bool:
        """Whether the prompts or the outcomes show that the draws share noise that matters."""
        if self.mean_crossover is None:
            return False
        if self.in_folds:
            return True
        total, shared, _, n_prompts = self.mean_crossover.noise
        n_draws = self.mean_crossover.n_draws
        notable = _NOTABLY_SHARED
        if all(distinct_share(c.prompt_sets) == 1 for c in self.conditions):
            # Only the outcomes speak of it, and those of unrelated prompts show some by chance:
            # this is the standard error of shared / total when no prompt is shared.
            by_chance = n_draws * np.sqrt(2 / (n_draws - 1) / n_prompts)
            notable = max(notable, _STANDARD_ERRORS * by_chance)
        return bool(np.isnan(shared) or shared > notable * total + TIE)

    def own_score(self, t: int) -> float:
        """The mean score of a condition's own circuits, in the metric's own units."""
        return known_mean(self.cube.values[:, t, t])

    def complete_draws(self, among: Sequence[int]) -> Ints:
        """The draws in which each of these conditions' circuits has a score on each of them."""
        block = self.cube.values[:, among][:, :, among]
        return np.flatnonzero(~np.isnan(block).any((1, 2)))

    def loss(self, others: Sequence[int], t: int, draws: Ints) -> Loss:
        """What the circuits of `others` lose on average against condition t's own, on t."""
        scores = self.values[draws, :, t]
        own = scores[:, t]
        other = scores[:, others].mean(1)
        by_prompt = self.differences(others, t, draws)
        loss = self._with_noise(own - other, by_prompt, others, t, draws)
        n_prompts = loss.noise.n_prompts if loss.counted else MANY_PROMPTS
        return loss._replace(room=room_of(own.mean(), other.mean(), self.limits, n_prompts))

    def score(self, s: int, t: int, draws: Ints) -> Contrast:
        """That of condition s's circuits on t, in the metric's own units."""
        answers = self.conditions[t].answers
        by_prompt = None if answers is None else answers.scores[draws, s]
        if by_prompt is None or np.isnan(by_prompt).all(1).any():
            raise Undefined("needs the circuits' outcomes")
        return mean_of([self._with_noise(self.cube.values[draws, s, t], by_prompt, [], t, draws)])

    def _with_noise(
        self, by_draw: Floats, by_prompt: Floats | None, others: Sequence[int], t: int, draws: Ints
    ) -> Loss:
        condition = self.conditions[t]
        answers = condition.answers
        counts = condition.counts[draws]
        distinct = distinct_share([condition.prompt_sets[draw] for draw in draws])
        by_unit = None
        if by_prompt is not None and answers is not None:
            counts = np.count_nonzero(~np.isnan(by_prompt), axis=1)
            total, shared = noise_of_prompts(by_prompt, answers.prompts[draws])
            if answers.units is not None:
                by_unit = terms_of_units(by_prompt, answers.units[draws], answers.n_units)
        else:
            total, shared = self._bounded_noise(others, t, draws, distinct)
        n_prompts = max(np.nan_to_num(counts, nan=1).sum() * distinct, 1)
        noise = PromptNoise(total, shared, unseen_variance(n_prompts, self.span(t)), n_prompts)
        return Loss(by_draw, noise, Room(), not np.isnan(counts).any(), by_unit, self.in_folds)

    def differences(self, others: Sequence[int], t: int, draws: Ints) -> Floats | None:
        """That loss on each prompt [draw, place], if every one of the draws has outcomes."""
        answers = self.conditions[t].answers
        if answers is None:
            return None
        scores = self.metric.sign * answers.scores[draws]
        differences: Floats = scores[:, t] - scores[:, others].mean(1)
        return None if np.isnan(differences).all(1).any() else differences

    def span(self, t: int) -> float:
        """What one prompt can plausibly lose: all of a fraction, or else a typical score."""
        if self.metric.margin is not None:
            return 1.0
        return float(np.nanmax(np.abs([self.own_score(t), self.conditions[t].model, 0])))

    def _bounded_noise(
        self, others: Sequence[int], t: int, draws: Ints, distinct: float
    ) -> tuple[float, float]:
        """Without outcomes: the least that the total variance can be, and the most the shared."""
        metric = self.metric
        means = self.cube.values[draws, :, t].mean(0)
        own = means[t]
        other = means[others].mean()
        n_prompts = np.nan_to_num(self.conditions[t].counts[draws], nan=1).sum()
        total = 0.0
        if metric.column and OUTCOMES.schema.field(metric.column).type == FLAG:
            least_disagreement = abs(own - other)
            total = least_disagreement * (1 - least_disagreement) / n_prompts
        if distinct == 1:
            return total, 0.0
        if not metric.is_bounded:
            return total, np.nan
        # A bounded score with the mean m has a variance of at most (high - m)(m - low).
        most_sd = sum(np.sqrt(max((metric.high - m) * (m - metric.low), 0)) for m in (own, other))
        # There are at most D / 2 pairs of draws for each repeat of a prompt, and each pair adds
        # its covariance twice.
        repeated = 1 - distinct
        n_draws = len(draws)
        return total, most_sd**2 * repeated * n_draws**2 / (n_draws - 1) / n_prompts


def known_mean(values: Floats) -> float:
    """The mean of the values that are not NaN, or NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan
