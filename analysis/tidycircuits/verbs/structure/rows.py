"""Result rows whose interval is possible and says something."""

from tidycircuits.core.frames import Row
from tidycircuits.stats.arrays import TIE, Limits
from tidycircuits.stats.intervals import Fit
from tidycircuits.stats.resampling import bounded, t_interval

FEW_DRAWS = "an interval needs three draws"
NO_VARIATION = "degenerate: nothing varies, so there is no interval"
TWO_EMPTY = "two circuits are empty, so their Jaccard index is undefined"


def interval_row(fit: Fit, conf_level: float, limits: Limits, too_few: str) -> Row:
    """The estimate with a t interval within `limits`, or with the reason why it has none."""
    estimate = 0.0 if abs(fit.estimate) < TIE else fit.estimate
    if not fit.df:
        return {"estimate": estimate, "reason": too_few}
    if fit.std_error < TIE:
        return {"estimate": estimate, "reason": NO_VARIATION}
    interval = t_interval(estimate, fit.std_error, fit.df, conf_level)
    return {**bounded(interval, *limits), "reason": None}
