"""The row that every estimate comes in, and the one way to say that there is none."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ParamSpec

import numpy as np
import polars as pl

from tidycircuits.stats.arrays import TIE, Limits
from tidycircuits.stats.intervals import Interval

Arguments = ParamSpec("Arguments")

NO_WIDTH = "degenerate: nothing varies from which to estimate an error"


@dataclass(frozen=True, kw_only=True)
class Result:
    """One row of a verb's result. Change it with `dataclasses.replace`, or with these methods."""

    term: str | None = None
    n: int | None = None
    estimate: float | None = None
    std_error: float | None = None
    conf_low: float | None = None
    conf_high: float | None = None
    conf_level: float | None = None
    statistic: float | None = None
    p_value: float | None = None
    method: str | None = None
    unit: str | None = None
    reason: str | None = None
    # The verb's own columns. The driver refuses any that the verb has not declared.
    columns: Mapping[str, object] = field(default_factory=dict)

    def with_interval(self, interval: Interval) -> "Result":
        return replace(
            self,
            estimate=interval.estimate,
            std_error=interval.std_error,
            conf_low=interval.low,
            conf_high=interval.high,
        )

    def with_columns(self, **columns: object) -> "Result":
        return replace(self, columns={**self.columns, **columns})

    def noted(self, *notes: str | None) -> "Result":
        """With each note that is not None, after any reason that it has."""
        return replace(self, reason=joined(self.reason, *notes))

    def within(self, limits: Limits) -> "Result":
        """With the interval cut to the values that the measure can take.

        An estimate beyond them by more than rounding shows that they do not hold: nothing is cut.
        """
        low, high = limits
        if self.estimate is not None and (self.estimate < low - TIE or self.estimate > high + TIE):
            return self

        def cut(value: float | None) -> float | None:
            return None if value is None else float(np.clip(value, low, high))

        return replace(
            self,
            estimate=cut(self.estimate),
            conf_low=cut(self.conf_low),
            conf_high=cut(self.conf_high),
        )

    def holding_estimate(self, cause: str) -> "Result":
        """With an interval that reaches the estimate and, if it had to grow, with the `cause`."""
        if self.estimate is None or self.conf_low is None or self.conf_high is None:
            return self
        low, high = min(self.conf_low, self.estimate), max(self.conf_high, self.estimate)
        grown = replace(self, conf_low=low, conf_high=high)
        if (high - low) - (self.conf_high - self.conf_low) < TIE:
            return grown
        return grown.noted(f"{cause}, so the interval is extended to the estimate")

    def reconciled(self, conf_level: float, null: float = 0.0) -> "Result":
        """With a note if only one of the p-value and the interval rules out the `null`."""
        if self.p_value is None or self.conf_low is None or self.conf_high is None:
            return self
        rejects = self.p_value <= 1 - conf_level
        excludes = self.conf_low > null + TIE or self.conf_high < null - TIE
        if rejects == excludes:
            return self
        if rejects:
            conflict = "the test rejects, but the interval holds"
        else:
            conflict = "only the interval rules out"
        return self.noted(f"{conflict} {null:.3g}: their methods differ, so go by the p-value")


VOCABULARY = pl.Schema(
    {
        "term": pl.String,
        "n": pl.Int64,
        "estimate": pl.Float64,
        "std_error": pl.Float64,
        "conf_low": pl.Float64,
        "conf_high": pl.Float64,
        "conf_level": pl.Float64,
        "statistic": pl.Float64,
        "p_value": pl.Float64,
        "method": pl.String,
        "unit": pl.String,
        "reason": pl.String,
    }
)


class Undefined(Exception):
    """A statistic cannot be computed. It becomes a row of nulls with this `reason`.

    `n` is the number of units that there were, where that helps to explain it.
    """

    def __init__(self, reason: str, *, n: int | None = None) -> None:
        super().__init__(reason)
        self.row = Result(reason=reason, n=n)


def need(holds: object, reason: str, *, n: int | None = None) -> None:
    if not holds:
        raise Undefined(reason, n=n)


def attempt(
    compute: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """The row of `compute` or, if that is `Undefined`, the row that says why.

    The driver does this for a whole group. Call it where a group's other rows can still be made.
    """
    try:
        with np.errstate(all="ignore"):
            return compute(*args, **kwargs)
    except Undefined as undefined:
        return undefined.row


def attempt_rows(
    blanks: Sequence[Result],
    compute: Callable[Arguments, Iterable[Result]],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> list[Result]:
    """`attempt` for several rows: those of `compute`, or each of `blanks` with the reason."""
    try:
        with np.errstate(all="ignore"):
            return list(compute(*args, **kwargs))
    except Undefined as undefined:
        why = undefined.row
        return [replace(blank, n=why.n, reason=why.reason) for blank in blanks]


def joined(*notes: str | None) -> str | None:
    """The notes that are not None, as one reason."""
    return "; ".join(note for note in notes if note) or None
