"""Result rows from estimates over circuits, with an interval where one would say something."""

from tidycircuits.core.result import Result
from tidycircuits.stats.arrays import TIE, Limits
from tidycircuits.stats.intervals import Fit, t_interval

FEW_CIRCUITS = "too few circuits for an interval"
FEW_DRAWS = "an interval needs three draws"
NO_VARIATION = "degenerate: nothing varies, so there is no interval"
TWO_EMPTY = "two circuits are empty, so their Jaccard index is undefined"


def interval_row(fit: Fit, conf_level: float, limits: Limits, too_few: str) -> Result:
    """The estimate with a t interval within `limits`, or with a note on why it has none.

    `too_few` is that note where there are no degrees of freedom.
    """
    estimate = 0.0 if abs(fit.estimate) < TIE else fit.estimate
    if not fit.df:
        return Result(estimate=estimate).noted(too_few)
    if fit.std_error < TIE:
        return Result(estimate=estimate).noted(NO_VARIATION)
    interval = t_interval(estimate, fit.std_error, fit.df, conf_level)
    return Result().with_interval(interval).within(limits)
