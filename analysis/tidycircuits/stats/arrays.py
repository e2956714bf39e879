"""The types of arrays, the ranges of measures, and when two numbers count as equal."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Limits = tuple[float, float]  # the least and the most that a measure can be

UNBOUNDED = (-math.inf, math.inf)
SHARE = (0.0, 1.0)
SIGNED_SHARE = (-1.0, 1.0)  # a correlation, or one share minus another
NOT_NEGATIVE = (0.0, math.inf)

TIE = 1e-12  # of a measure whose size is about 1, less than this is left over from rounding
ROUNDING = 64 * float(np.finfo(float).eps)  # how far, relatively, equal sums of floats may differ


def tied(values: Floats, scale: float | None = None) -> Floats:
    """Values that differ only by rounding, as 0.1 + 0.2 and 0.3 do, made equal. NaN stays.

    Differences carry the rounding of what was subtracted, so they need its size as `scale`.
    """
    order = np.argsort(values)
    ordered = values[order]
    tolerance = ROUNDING * (np.abs(ordered) if scale is None else scale)
    starts = ~(np.diff(ordered, prepend=-np.inf) <= tolerance)
    found = np.empty_like(ordered)
    found[order] = np.where(np.abs(ordered) <= tolerance, 0, ordered[starts][starts.cumsum() - 1])
    return found


def difference_limits(limits: Limits) -> Limits:
    """The range of one value minus another."""
    low, high = limits
    return low - high, high - low
