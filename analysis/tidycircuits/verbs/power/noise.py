"""A model of a study's noise: simulating it, and estimating it from a pilot."""

from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
import polars as pl

from tidycircuits.core.groups import CELL
from tidycircuits.stats.advantage import advantages
from tidycircuits.stats.arrays import TIE, UNBOUNDED, Floats, Ints, Limits
from tidycircuits.stats.gap import pair_regression
from tidycircuits.verbs.structure.sets import overlaps
from tidycircuits.verbs.verdict.criteria import Case, inabilities
from tidycircuits.verbs.verdict.evidence import Evidence

Noise = dict[str, float]  # the parts that are known, by the names of `power`'s arguments

_PRIOR_DRAWS = 2  # the weight of the pooled noise against each pair's own, in a pilot's draws


@dataclass(frozen=True)
class Truth:
    """What simulated studies of function are drawn from."""

    noise: Noise
    pilot: Floats | None = None  # its results [draw, circuit, test], in which higher is better
    pilot_prompts: float | None = None  # in each of its test sets
    hold_effects: bool = False  # whether a circuit keeps the pilot's mean on each condition
    hold_spread: bool = False  # whether results vary as the pilot's did, and not all alike
    unable: list[str | None] = field(default_factory=list)  # why a condition can have no verdict
    span: float = 1.0  # what one prompt can lose
    limits: Limits = UNBOUNDED  # of the pilot's results
    disagreements: Floats | None = None  # the pilot's, [circuit, test]


def simulate_similarity(noise: Noise, k: int, n_draws: int, random: np.random.Generator) -> Floats:
    """Overlaps of circuits ordered by draw, then condition.

    Whatever is common to one circuit's pairs cancels in the test, so only the noise of single pairs
    is simulated.
    """
    condition = np.tile(np.arange(k), n_draws)
    errors = np.triu(random.normal(0, noise["pair_sd"], (len(condition), len(condition))), 1)
    return np.asarray(noise["gap"] * (condition[:, None] == condition) + errors + errors.T)


def simulate_results(
    truth: Truth, k: int, n_draws: int, prompts: int | None, random: np.random.Generator
) -> Floats:
    """Scores [draw, circuit, test]. The test sets' difficulty cancels, and is not simulated."""
    noise = truth.noise
    pilot = truth.pilot
    errors = random.normal(0, noise["circuit_sd"], (n_draws, k, 1))
    errors = errors + random.normal(0, _cell_sd(noise, prompts), (n_draws, k, k))
    if pilot is not None and truth.hold_spread:
        # Whole draws are resampled, which keeps their skew and what the pairs have in common.
        residuals = (pilot - pilot.mean(0))[random.integers(len(pilot), size=n_draws)]
        if pilot_sd := _cell_sd(noise, truth.pilot_prompts):
            residuals *= _cell_sd(noise, prompts) / pilot_sd
        # The pilot's variance and the pooled one, each weighted by its degrees of freedom.
        weighted = residuals * np.sqrt(len(pilot)) + errors * np.sqrt(_PRIOR_DRAWS)
        errors = weighted / np.sqrt(len(pilot) - 1 + _PRIOR_DRAWS)
    if pilot is not None and truth.hold_effects:
        shift = noise["advantage"] - advantages(pilot).mean()
        return np.asarray(pilot.mean(0) + np.eye(k) * shift + errors)
    spread = random.normal(0, noise["condition_sd"], k)
    return np.asarray(np.eye(k) * (noise["advantage"] + spread - spread.mean()) + errors)


def _cell_sd(noise: Noise, prompts: float | None) -> float:
    # Two circuits disagree on a prompt with twice the variance that each adds to its result.
    from_prompts = noise["disagreement"] / 2 / prompts if prompts else 0
    return float(np.sqrt(noise["cell_sd"] ** 2 + from_prompts))


def structure_noise(edges: pl.DataFrame) -> Noise:
    """`gap` and `pair_sd` of a pilot; nothing if it is too small."""
    overlap = overlaps(edges, list(CELL))
    condition = overlap.codes("condition")
    draw = overlap.codes("draw")
    first, second = np.nonzero(draw[:, None] < draw)
    values = overlap.jaccard()[first, second]
    same = condition[first] == condition[second]
    if same.all() or not same.any() or np.isnan(values).any():
        return {}
    fit = pair_regression(values, first, second, same.astype(float))
    if not fit.df:
        return {}
    # In a complete design, the gap's variance is the pairs' divided by this sum of squares.
    sum_of_squares = same.var() * len(same)
    return {"gap": fit.estimate, "pair_sd": fit.std_error * np.sqrt(sum_of_squares)}


def pilot_truth(case: Case) -> Truth:
    """A pilot's complete draws, and their noise. Without outcomes, prompts count as `cell_sd`."""
    evidence = case.evidence
    everyone = range(len(evidence.conditions))
    draws = evidence.complete_draws(everyone)
    values = evidence.values[draws]
    n_draws, k, _ = values.shape
    if min(n_draws, k) < 2:
        return Truth({})

    # Variance components by the method of moments. What varies over draws, less each test set's
    # difficulty, is split into each circuit's overall quality and the rest.
    varying = values - values.mean(0)
    varying -= varying.mean(1, keepdims=True)
    quality = varying.mean(2, keepdims=True)
    cell_variance = np.square(varying - quality).sum() / ((n_draws - 1) * (k - 1) ** 2)
    circuit_variance = np.square(quality).sum() / ((n_draws - 1) * (k - 1)) - cell_variance / k
    advantage = advantages(values)
    condition_variance = advantage.mean(0).var(ddof=1) - advantage.var(0, ddof=1).mean() / n_draws

    noise = {"advantage": float(advantage.mean())}
    counts = np.mean([c.counts[draws] for c in evidence.conditions])
    n_prompts = None if np.isnan(counts) else float(counts)
    if n_prompts is None and cell_variance < TIE:  # as for the verdict, that proves little
        return Truth({})
    disagreements = _disagreements(evidence, draws)
    if n_prompts and disagreements is not None:
        noise["disagreement"] = float(disagreements.sum() / (k * (k - 1)))
        cell_variance -= noise["disagreement"] / 2 / n_prompts
    variances = {
        "cell_sd": cell_variance,
        "circuit_sd": circuit_variance,
        "condition_sd": condition_variance,
    }
    noise |= {name: float(np.sqrt(max(variance, 0))) for name, variance in variances.items()}
    return Truth(
        noise,
        values,
        n_prompts,
        hold_effects=True,
        hold_spread=not evidence.shares_prompts,  # shared prompts hide their noise
        unable=inabilities(case),
        span=float(np.mean([evidence.span(t) for t in everyone])),
        limits=evidence.limits,
        disagreements=disagreements,
    )


def _disagreements(evidence: Evidence, draws: Ints) -> Floats | None:
    """How each circuit's loss on each other condition varies from prompt to prompt.

    A loss without outcomes gets the mean of the others.
    """
    k = len(evidence.conditions)
    variances = np.full((k, k), np.nan)
    for s, t in permutations(range(k), 2):
        losses = evidence.differences([s], t, draws)
        if losses is not None:
            variances[s, t] = np.nanvar(losses, axis=1).mean()
    if np.isnan(variances).all():
        return None
    filled: Floats = np.nan_to_num(variances, nan=np.nanmean(variances))
    np.fill_diagonal(filled, 0)
    return filled
