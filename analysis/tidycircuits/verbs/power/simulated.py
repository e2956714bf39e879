"""The verdict's rules on simulated studies: how often each finding is made."""

from collections import Counter

import numpy as np

from tidycircuits.stats.advantage import advantage_fit, least_margin, worst_bound
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.contrast import (
    MANY_PROMPTS,
    Contrast,
    PromptNoise,
    room_of,
    tilt_of,
    unseen_variance,
)
from tidycircuits.stats.resampling import t_interval
from tidycircuits.verbs.power.noise import Truth, simulate_results
from tidycircuits.verbs.verdict.criteria import Criteria
from tidycircuits.verbs.verdict.pairs import Bar

FINDINGS = ("equivalence", "genuine")


def count_findings(
    truth: Truth,
    criteria: Criteria,
    margin: float,
    *,
    k: int,
    n_draws: int,
    prompts: int | None,
    n_simulations: int,
    seed: int,
) -> Counter[str | None]:
    """With looks, a study stops at the first look that gives a finding, up to `n_draws`."""
    random = np.random.default_rng(seed)
    looks = [look for look in criteria.looks if look <= n_draws] or [n_draws]
    found: Counter[str | None] = Counter()
    for _ in range(n_simulations):
        values = simulate_results(truth, k, max([n_draws, *criteria.looks]), prompts, random)
        if criteria.rule == "mean":
            found[_by_mean(values[:n_draws], criteria, margin)] += 1
            continue
        findings = (_by_pairs(values[:look], truth, criteria, margin, prompts) for look in looks)
        found[next(filter(None, findings), None)] += 1
    return found


def _by_pairs(
    values: Floats, truth: Truth, criteria: Criteria, margin: float, prompts: int | None
) -> str | None:
    n_draws, k, _ = values.shape
    s, t = np.triu_indices(k, 1)
    by_draw = (values[:, t, t] - values[:, s, t] + values[:, s, s] - values[:, t, s]) / 2
    noise, tilt = PromptNoise(), 0.0
    per_set = prompts or truth.pilot_prompts
    if per_set:
        n, variances = n_draws * per_set, np.full((k, k), truth.noise["disagreement"])
        if truth.hold_spread and truth.disagreements is not None:
            variances = truth.disagreements
        total, unseen = (variances[s, t] + variances[t, s]) / 4 / n, unseen_variance(n, truth.span)
        noise = PromptNoise(total, unseen=unseen / 2, n_prompts=2 * n)
    if truth.hold_effects:  # otherwise the scores have no level, and so no distance from a limit
        means, n = values.mean(0), n_draws * (per_set or MANY_PROMPTS)
        rooms = [room_of(means[b, b], means[a, b], truth.limits, n) for a, b in ((s, t), (t, s))]
        tilt = tilt_of(rooms)
    crossovers = Contrast(by_draw.mean(0), n_draws, by_draw.var(0, ddof=1), noise, tilt)

    bar = Bar(margin, criteria.alpha, len(s))
    able = np.array([not reason for reason in truth.unable or [None] * k])
    judged = able[s] & able[t]
    if np.any(judged & bar.is_genuine(crossovers)):
        return "genuine"
    return "equivalence" if np.all(judged & bar.is_equivalent(crossovers)) else None


def _by_mean(values: Floats, criteria: Criteria, margin: float) -> str | None:
    interval = t_interval(*advantage_fit(values), criteria.conf_level)
    if interval["conf_low"] > margin:
        return "genuine"
    return "equivalence" if least_margin(interval, worst_bound(values)[1]) < margin else None
