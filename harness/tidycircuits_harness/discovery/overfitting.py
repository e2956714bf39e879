"""Whether a circuit fits the prompts that it was learned from better than it fits others."""

import math

import numpy as np
from numpy.typing import NDArray

from tidycircuits_harness.discovery.search import Problem
from tidycircuits_schemas.graph import Mask

PROMPTS_COMPARED = 128  # of each kind, at most
_LEAST_PROMPTS = 16  # below this, a mean of skewed losses is too far from normal
_TOLERATED_RATIO = 1.25  # ACDC's own circuits come near this
_NEGLIGIBLE = 0.01  # a gap in loss, as a share of the empty circuit's loss
_Z_95 = 1.96


def overfitting(seen: Problem, unseen: Problem, keep: Mask) -> str | None:
    """The rest of a sentence about the circuit, if its loss is clearly higher on `unseen`."""
    on_seen, on_unseen = seen.losses(keep), unseen.losses(keep)
    if min(len(on_seen), len(on_unseen)) < _LEAST_PROMPTS or on_seen.mean() <= 0:
        return None
    if on_unseen.mean() - on_seen.mean() <= _NEGLIGIBLE * unseen.loss(np.zeros_like(keep)):
        return None
    ratio, low, high = ratio_of_means(on_unseen, on_seen)
    if low <= _TOLERATED_RATIO:
        return None
    return (
        f"has overfitted: its loss is {on_unseen.mean():.3g} on {len(on_unseen)} held-out prompts "
        f"and {on_seen.mean():.3g} on {len(on_seen)} of those that it was learned from, "
        f"{ratio:.1f} times as much (95% interval over prompts, {low:.1f} to {high:.1f}). Its test "
        "results still hold; more discovery prompts may give a better circuit, and take no more "
        "memory"
    )


def ratio_of_means(
    above: NDArray[np.float64], below: NDArray[np.float64]
) -> tuple[float, float, float]:
    """With a 95% interval for independent samples, by the delta method on its logarithm."""
    ratio = float(above.mean() / below.mean())
    variance = sum(x.var(ddof=1) / len(x) / x.mean() ** 2 for x in (above, below))
    reach = math.exp(_Z_95 * math.sqrt(variance))
    return ratio, ratio / reach, ratio * reach
