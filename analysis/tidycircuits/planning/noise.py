"""A model of a study's noise: simulating it, and estimating it from a pilot."""

import numpy as np
import polars as pl

from tidycircuits.design import CELL, OWN_DRAW
from tidycircuits.frames import groups
from tidycircuits.function.advantage import own_and_cross
from tidycircuits.function.prompts import answer_matrix
from tidycircuits.function.results import TEST
from tidycircuits.inference.resampling import Floats
from tidycircuits.structure.gap import pair_regression
from tidycircuits.structure.sets import overlaps

Noise = dict[str, float]


def simulate_similarity(noise: Noise, k: int, n_draws: int, random: np.random.Generator) -> Floats:
    """Overlaps of circuits ordered by draw, then condition. Whatever is common to one circuit's
    pairs cancels in the test, so only the noise of single pairs is simulated."""
    condition = np.tile(np.arange(k), n_draws)
    errors = np.triu(random.normal(0, noise["pair_sd"], (k * n_draws,) * 2), 1)
    return np.asarray(noise["gap"] * (condition[:, None] == condition) + errors + errors.T)


def simulate_results(
    noise: Noise, k: int, n_draws: int, prompts: int | None, random: np.random.Generator
) -> Floats:
    """Accuracy [draw, circuit, test], less the test sets' difficulty, which cancels."""
    # Two circuits disagree on a prompt with twice the variance that each adds to its result.
    variance = noise["cell_sd"] ** 2 + (noise["disagreement"] / 2 / prompts if prompts else 0)
    spread = random.normal(0, noise["condition_sd"], k)
    values = np.eye(k) * (noise["advantage"] + spread - spread.mean())
    values = values + random.normal(0, noise["circuit_sd"], (n_draws, k, 1))
    return np.asarray(values + random.normal(0, np.sqrt(variance), (n_draws, k, k)))


def structure_noise(edges: pl.DataFrame) -> Noise:
    """`gap` and `pair_sd` of a pilot; nothing if it is too small."""
    found = overlaps(edges, list(CELL))
    condition, draw = (found.codes(name) for name in CELL)
    first, second = np.nonzero(draw[:, None] < draw)
    values, same = found.jaccard()[first, second], condition[first] == condition[second]
    if same.all() or not same.any() or np.isnan(values).any():
        return {}
    fit = pair_regression(values, first, second, same.astype(float))
    # In a complete design, the gap's variance is the pairs' divided by this sum of squares.
    return (
        {"gap": fit.estimate, "pair_sd": fit.std_error * np.sqrt(same.var() * len(same))}
        if fit.df
        else {}
    )


def function_noise(values: Floats, outcomes: pl.DataFrame | None) -> Noise:
    """The rest, from a pilot's complete draws. Without outcomes, prompts count as `cell_sd`."""
    n_draws, k, _ = values.shape
    if min(n_draws, k) < 2:
        return {}
    varying = values - values.mean(0)
    varying -= varying.mean(1, keepdims=True)
    quality = varying.mean(2, keepdims=True)
    cell = np.square(varying - quality).sum() / ((n_draws - 1) * (k - 1) ** 2)
    circuit = np.square(quality).sum() / ((n_draws - 1) * (k - 1)) - cell / k
    advantage = np.subtract(*own_and_cross(values))
    condition = advantage.mean(0).var(ddof=1) - advantage.var(0, ddof=1).mean() / n_draws
    noise = {"advantage": float(advantage.mean())}
    sets = (
        []
        if outcomes is None
        else [answer_matrix(t) for _, t in groups(outcomes.filter(OWN_DRAW), TEST)]
    )
    if sets := [answers for answers in sets if min(answers.shape) > 1]:
        per_prompt = np.array([(a - a.mean(1, keepdims=True)).var(0, ddof=1).mean() for a in sets])
        noise["disagreement"] = 2 * per_prompt.mean()
        cell -= np.mean(per_prompt / [answers.shape[1] for answers in sets])
    variances = {"cell_sd": cell, "circuit_sd": circuit, "condition_sd": condition}
    return noise | {name: float(np.sqrt(max(v, 0))) for name, v in variances.items()}
