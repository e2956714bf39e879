"""What a row must say where its estimate, its interval and its p-value do not agree."""

from tidycircuits.core.frames import NOISE, Row

NO_WIDTH = "degenerate: nothing varies from which to estimate an error"


def noted(row: Row, note: str | None) -> Row:
    """The row with a note, if there is one, after any reason that it has."""
    return row | {"reason": "; ".join(filter(None, [row.get("reason"), note])) or None}


def holding_estimate(row: Row, cause: str) -> Row:
    """The row with an interval that reaches its estimate; if it had to grow, with the `cause`."""
    if row.get("conf_low") is None or row["conf_low"] <= row["estimate"] <= row["conf_high"]:
        return row
    low, high = min(row["conf_low"], row["estimate"]), max(row["conf_high"], row["estimate"])
    grown = row | {"conf_low": low, "conf_high": high}
    if (high - low) - (row["conf_high"] - row["conf_low"]) < NOISE:
        return grown
    return noted(grown, f"{cause}, so the interval is extended to the estimate")


def reconciled(row: Row, conf_level: float, null: float = 0.0) -> Row:
    """The row with a note if only one of its p-value and its interval rules out the `null`."""
    if row.get("p_value") is None or row.get("conf_low") is None:
        return row
    rejects = row["p_value"] <= 1 - conf_level
    excludes = row["conf_low"] > null + NOISE or row["conf_high"] < null - NOISE
    if rejects == excludes:
        return row
    told = "the test rejects, but the interval holds" if rejects else "only the interval rules out"
    return noted(row, f"{told} {null:.3g}: their methods differ, so go by the p-value")


def named(test: str, alternative: str, interval: str) -> str:
    """A row's `method`, where the test and the interval are separate procedures."""
    if alternative == "two-sided":
        return f"{test}; {interval}"
    return f"{test}, one-sided; two-sided {interval}"
