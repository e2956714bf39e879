"""Means whose unit of replication is stated."""

import numpy as np

from tidycircuits.frames import Row
from tidycircuits.inference.resampling import Floats, mean_interval


def over_draws(values: Floats, conf_level: float, unit: str = "draw") -> Row:
    """A result row for the mean of one value per unit."""
    values = np.sort(values).astype(float)
    reason = None
    if len(values) == 1:
        reason = f"one {unit} gives no interval"
    elif np.ptp(values) == 0:
        reason = f"degenerate: every {unit} gives the same value"
    labels = {"conf_level": conf_level, "method": "t interval", "unit": unit, "reason": reason}
    return mean_interval(values, conf_level) | labels
