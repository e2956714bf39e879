"""Our own tests on simulated studies: how often each finding is made."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tidycircuits.stats.advantage import advantage_fit, least_margin, t_bounds, worst_bound
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.contrast import (
    MANY_PROMPTS,
    Contrast,
    PromptNoise,
    room_of,
    tilt_of,
    unseen_variance,
)
from tidycircuits.stats.gap import within_draw_test
from tidycircuits.verbs.power.noise import Noise, Truth, simulate_results, simulate_similarity
from tidycircuits.verbs.verdict.criteria import Criteria
from tidycircuits.verbs.verdict.pairs import Bar
from tidycircuits_schemas.kinds.design_limits import ALPHA

FINDINGS = ("equivalence", "genuine")


@dataclass(frozen=True)
class Simulations:
    """So many studies of one design."""

    n: int
    seed: int
    n_conditions: int
    n_draws: int
    n_prompts: int | None = None  # in each test set, where that matters


def count_gaps(noise: Noise, studies: Simulations) -> tuple[int, bool]:
    """In how many studies the gap is detected, and whether it can be tested at all."""
    k = studies.n_conditions
    random = np.random.default_rng(studies.seed)
    draw, condition = np.divmod(np.arange(k * studies.n_draws), k)
    n_detected = 0
    for i in range(studies.n):
        similarity = simulate_similarity(noise, k, studies.n_draws, random)
        p_value, least = within_draw_test(similarity, condition, draw, studies.seed + i, quick=True)
        testable = least <= ALPHA  # the same in every study
        if testable and p_value <= ALPHA:
            n_detected += 1
    return n_detected, testable


def count_findings(
    truth: Truth, criteria: Criteria, margin: float, studies: Simulations
) -> Counter[str | None]:
    """With looks, a study stops at the first look that gives a finding, up to its `n_draws`."""
    random = np.random.default_rng(studies.seed)
    looks = [look for look in criteria.looks if look <= studies.n_draws] or [studies.n_draws]
    most_draws = max([studies.n_draws, *criteria.looks])  # so that all looks see the same studies
    finding_in = _BY_RULE[criteria.rule]
    counts: Counter[str | None] = Counter()
    for _ in range(studies.n):
        values = simulate_results(
            truth, studies.n_conditions, most_draws, studies.n_prompts, random
        )
        finding = None
        for look in looks:
            finding = finding_in(values[:look], truth, criteria, margin, studies.n_prompts)
            if finding:
                break
        counts[finding] += 1
    return counts


def _by_pairs(
    values: Floats, truth: Truth, criteria: Criteria, margin: float, n_prompts: int | None
) -> str | None:
    """The rule of `verdict.pairs`, on all pairs at once."""
    n_draws, k, _ = values.shape
    s, t = np.triu_indices(k, 1)
    by_draw = (values[:, t, t] - values[:, s, t] + values[:, s, s] - values[:, t, s]) / 2
    per_set = n_prompts or truth.pilot_prompts

    noise = PromptNoise()
    if per_set:
        per_loss = n_draws * per_set
        variances = np.full((k, k), truth.noise["disagreement"])
        if truth.hold_spread and truth.disagreements is not None:
            variances = truth.disagreements
        # A crossover is the mean of two losses, so its variance is a quarter of their sum.
        total = (variances[s, t] + variances[t, s]) / 4 / per_loss
        unseen = unseen_variance(per_loss, truth.span) / 2
        noise = PromptNoise(total, unseen=unseen, n_prompts=2 * per_loss)

    tilt = 0.0
    if truth.hold_effects:  # otherwise the scores have no level, and so no distance from a limit
        means = values.mean(0)
        per_loss = n_draws * (per_set or MANY_PROMPTS)
        on_t = room_of(means[t, t], means[s, t], truth.limits, per_loss)
        on_s = room_of(means[s, s], means[t, s], truth.limits, per_loss)
        tilt = tilt_of([on_t, on_s])
    crossovers = Contrast(by_draw.mean(0), n_draws, by_draw.var(0, ddof=1), noise, tilt)

    bar = Bar(margin, criteria.alpha, n_pairs=len(s))
    able = np.array([not reason for reason in truth.unable or [None] * k])
    judged = able[s] & able[t]
    if np.any(judged & bar.is_genuine(crossovers)):
        return "genuine"
    return "equivalence" if np.all(judged & bar.is_equivalent(crossovers)) else None


def _by_mean(
    values: Floats, truth: Truth, criteria: Criteria, margin: float, n_prompts: int | None
) -> str | None:
    bounds = t_bounds(advantage_fit(values), criteria.conf_level)
    if bounds.low > margin:
        return "genuine"
    _, worst_reach = worst_bound(values)
    return "equivalence" if least_margin(bounds, worst_reach) < margin else None


_BY_RULE = {"pairwise": _by_pairs, "mean": _by_mean}
