"""The interval of a loss, or of a mean of losses. Takes arrays, and knows no column names.

A loss is a test set's own circuit's score minus another circuit's. Its interval is a t interval
over draws, which is widened in three ways and never narrowed:

- It is at least as wide as the prompts' noise alone would make it. A few draws can agree by
  luck, and at the ceiling they always do.
- A prompt that several draws share moves them all together, which their spread cannot show.
- Near a limit of its range, a score varies less the closer it is. Draws that happen to lie close
  to the limit then understate both the loss and its spread, so that side reaches further.

Where the draws are folds of one data set, each prompt both finds a circuit and tests the others.
The two errors can then move together, and a few folds cannot tell how far. So their reaches add.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from tidycircuits.stats.arrays import TIE, Floats, Ints, Limits

MANY_PROMPTS = 1_000  # stands for an unknown number in `room_of`, where few would be the bold guess


class PromptNoise(NamedTuple):
    """What the test prompts add to the variance of a mean over all draws."""

    total: float = 0.0
    shared: float = 0.0  # the part that is common to the draws; NaN if it cannot be known
    unseen: float = 0.0  # of `unseen_variance`, on top of the total
    n_prompts: float = np.inf  # distinct ones


class Room(NamedTuple):
    """How far the two scores of a loss are from the limits of their range, as Bernoulli moments."""

    second: float = 1.0
    third: float = 0.0  # positive if a larger loss would take the scores away from their limits


class Loss(NamedTuple):
    by_draw: Floats
    noise: PromptNoise
    room: Room
    counted: bool = True  # if not, `noise` is what one prompt a set would give
    by_unit: Floats | None = None  # of `terms_of_units`, if the prompts come in groups
    in_folds: bool = False


@dataclass(frozen=True)
class Contrast:
    """A mean over draws. Power simulations put arrays in the fields, one element for each pair."""

    estimate: float
    n_draws: int
    draw_variance: float  # of one draw's value
    noise: PromptNoise
    tilt: float = 0.0  # by what share the variance would grow for each unit that the mean rose
    in_folds: bool = False

    @property
    def std_error(self) -> float:
        over_draws = self._together(self.draw_variance / self.n_draws, self.noise.shared)
        return float(np.sqrt(np.maximum(over_draws, self.noise.total + self.noise.unseen)))

    def lower(self, alpha: float) -> float:
        """The one-sided bound at level `alpha`."""
        return self.estimate - self._reach(alpha, -self.tilt)

    def upper(self, alpha: float) -> float:
        return self.estimate + self._reach(alpha, self.tilt)

    def furthest(self, alpha: float) -> float:
        """How far from 0 the interval goes: the least margin that it lies within."""
        furthest: float = np.maximum(-self.lower(alpha), self.upper(alpha))
        return furthest

    def _reach(self, alpha: float, tilt: float) -> float:
        t_draws = special.stdtrit(self.n_draws - 1, 1 - alpha)
        t_prompts = special.stdtrit(np.maximum(self.noise.n_prompts - 1, 1), 1 - alpha)
        # Each variance keeps its own t, after Cochran and Cox: pooled degrees of freedom are too
        # many when there are two or three draws.
        from_draws = t_draws**2 * self.draw_variance / self.n_draws
        from_draws = self._together(from_draws, t_prompts**2 * self.noise.shared)
        squared = np.maximum(from_draws, t_prompts**2 * (self.noise.total + self.noise.unseen))
        # As in Wilson's interval, the variance is taken at the bound: x² = squared (1 + tilt x).
        half = squared * np.maximum(tilt, 0) / 2
        reach: float = half + np.sqrt(half**2 + squared)
        return reach

    def _together(self, one: float, other: float) -> float:
        """The variance of a sum: of independent terms, or the most that it can be."""
        covariance: float = np.sqrt(one * other) if self.in_folds else 0
        return one + other + 2 * covariance

    def with_draws(self, n_draws: int) -> "Contrast":
        """A crossover with the same estimate and spread, after adding draws of new prompts."""
        total, shared, unseen, n_prompts = self.noise
        old = self.n_draws / n_draws  # the share of the draws that are there already
        if unseen:
            per_loss = n_prompts / 2  # a crossover is the mean of two
            unseen *= unseen_variance(per_loss / old, span=1) / unseen_variance(per_loss, span=1)
        noise = PromptNoise(total * old, shared * old**2, unseen, n_prompts / old)
        return replace(self, n_draws=n_draws, noise=noise)

    def with_prompts(self, factor: float) -> "Contrast":
        """A crossover over folds with the same estimate, if each had so many times the prompts."""
        total, shared, unseen, n_prompts = self.noise
        noise = PromptNoise(total / factor, shared / factor, unseen / factor**2, n_prompts * factor)
        return replace(self, draw_variance=self.draw_variance / factor, noise=noise)


def mean_of(losses: Sequence[Loss]) -> Contrast:
    """The mean of losses on different conditions' prompts, over the same two or more draws."""
    by_draw = np.mean([loss.by_draw for loss in losses], axis=0)
    total, shared, unseen, n_prompts = np.sum([loss.noise for loss in losses], axis=0)
    weight = 1 / len(losses) ** 2
    noise = PromptNoise(weight * total, weight * shared, weight * unseen, n_prompts)
    by_unit = [loss.by_unit for loss in losses if loss.by_unit is not None]
    if len(by_unit) == len(losses):  # a unit's terms are added up first, as they move together
        terms = np.nansum(by_unit, axis=0) / len(losses)
        total, shared = _total_and_shared(terms.sum(0), terms, len(terms))
        noise = PromptNoise(total, shared, noise.unseen, np.isfinite(by_unit).any((0, 1)).sum())
    if np.ptp(by_draw) > TIE and not all(loss.counted for loss in losses):
        noise = PromptNoise(shared=noise.shared)  # the draws do vary, so they can speak
    estimate = round(float(by_draw.mean()), 12) + 0.0  # adding 0 turns -0 into 0
    tilt = tilt_of([loss.room for loss in losses])
    draw_variance = float(by_draw.var(ddof=1))
    return Contrast(estimate, len(by_draw), draw_variance, noise, tilt, losses[0].in_folds)


def room_of(own: float, other: float, limits: Limits, n_prompts: float) -> Room:
    """The room of two mean scores, each of which is taken to be half a prompt inside `limits`."""
    low, high = limits
    if np.isinf(high - low):
        return Room()
    inside = (high - low) / 2 / (n_prompts + 1)
    means = np.clip([own, other], low + inside, high - inside)
    second = (high - means) * (means - low)
    third = second * (high + low - 2 * means)
    return Room(second[0] + second[1], third[0] - third[1])


def tilt_of(rooms: Sequence[Room]) -> float:
    """The tilt of a mean of losses: twice that of a score interval for proportions.

    Circuits vary more like a logit than like a count, with an SD in proportion to their room.
    """
    second, third = np.sum(rooms, axis=0)
    tilt: float = 2 * len(rooms) * third / second**2
    return tilt


def noise_of_prompts(differences: Floats, prompts: Ints) -> tuple[float, float]:
    """The total and the shared variance that prompts give the mean of `differences`.

    Both arrays are [draw, place]. NaN pads the first, and the second numbers the distinct prompts.
    """
    n_draws = len(differences)
    known = ~np.isnan(differences)
    counts = known.sum(1, keepdims=True)
    residuals = differences - np.nanmean(differences, axis=1, keepdims=True)
    terms = (residuals / np.sqrt(counts * np.maximum(counts - 1, 1)) / n_draws)[known]
    prompt = prompts[known]
    draw, _ = np.nonzero(known)
    across_draws = np.bincount(prompt, terms).astype(float)
    within_draws = np.bincount(prompt * n_draws + draw, terms).astype(float)
    return _total_and_shared(across_draws, within_draws, n_draws)


def terms_of_units(differences: Floats, units: Ints, n_units: int) -> Floats:
    """[draw, unit]: what each unit adds to the error of the mean; NaN where a draw lacks it.

    `differences` are as for `noise_of_prompts`, and `units` number each place's unit.
    """
    terms = np.full((len(differences), n_units), np.nan)
    for of_draw, values, all_members in zip(terms, differences, units, strict=True):
        known = ~np.isnan(values)
        present, members = np.unique(all_members[known], return_inverse=True)
        sums = np.bincount(members, values[known] - values[known].mean())
        unbiased = np.sqrt(len(present) / max(len(present) - 1, 1))
        of_draw[present] = unbiased * sums / known.sum() / len(differences)
    return terms


def _total_and_shared(
    across_draws: Floats, within_draws: Floats, n_draws: int
) -> tuple[float, float]:
    """A sandwich estimate, from the clusters' sums over all draws and within each."""
    total = np.square(across_draws).sum()
    # What the products across draws add is (D - 1) / D of the covariance of two draws.
    shared = max(total - np.square(within_draws).sum(), 0) * n_draws / (n_draws - 1)
    return float(total), float(shared)


def unseen_variance(n_prompts: float, span: float) -> float:
    """What two more prompts would add to a mean's variance: one lost by `span`, and one won.

    As in Agresti and Min's interval for paired proportions, this keeps prompts that all agree from
    proving that no others would disagree.
    """
    return 2 * span**2 / (n_prompts + 2) / n_prompts
