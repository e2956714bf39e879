"""Results in words: what the readings of several kinds of question share."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any, NamedTuple

import polars as pl

from tidycircuits.core.frames import key_columns
from tidycircuits.core.groups import REPLICATES, SETTINGS
from tidycircuits.plots.labels import group_name
from tidycircuits_schemas.kinds.design_limits import ALPHA

Reading = Callable[[pl.DataFrame], str]  # of the rows of one group


class GroupReading(NamedTuple):
    group: str  # the names of the groups that it is of, or nothing if it is of the whole result
    text: str


def setting_columns(rows: pl.DataFrame) -> list[str]:
    """The columns of a result that tell its models, settings and replicates apart."""
    keys = key_columns(rows) or ["model"]
    return [name for name in keys if name in (*SETTINGS, *REPLICATES) and name in rows]


def by_setting(rows: pl.DataFrame, read: Reading) -> list[GroupReading]:
    """A reading for each setting. Those that read alike share one."""
    keys = setting_columns(rows)
    if not keys:
        return [GroupReading("", read(rows))]
    names_by_text = defaultdict(list)
    for group in rows.partition_by(keys, maintain_order=True):
        names_by_text[read(group)].append(group_name(group.row(0, named=True), keys))
    return [GroupReading("; ".join(names), text) for text, names in names_by_text.items()]


def number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    return f"{value:z.3f}"


def effect(row: Mapping[str, Any]) -> str:
    """An estimate with whatever is known of its uncertainty."""
    if row["estimate"] is None:
        return f"not available ({row['reason']})"
    details = []
    if row["conf_low"] is not None and row["conf_high"] is not None:
        bounds = f"{number(row['conf_low'])} to {number(row['conf_high'])}"
        details.append(f"{row['conf_level']:.0%} interval {bounds}")
    if row["p_value"] is not None:
        details.append(f"p = {row['p_value']:.2g}")
    if row["reason"]:
        details.append(row["reason"])
    if not details:
        return number(row["estimate"])
    return f"{number(row['estimate'])} ({'; '.join(details)})"


def summary(rows: pl.DataFrame) -> str:
    """One row's effect, or the range of several with the rows at its ends."""
    known = rows.drop_nulls("estimate").sort("estimate", maintain_order=True)
    if len(rows) == 1 or known.is_empty():
        return effect(rows.row(0, named=True))
    low = known.row(0, named=True)
    high = known.row(-1, named=True)
    if low["estimate"] == high["estimate"]:
        return number(low["estimate"])
    keys = [name for name in key_columns(rows) if rows[name].n_unique() > 1] or ["term"]
    start, end = (f"{number(row['estimate'])} ({group_name(row, keys)})" for row in (low, high))
    return f"from {start} to {end}"


def sentences(*templates: str) -> Reading:
    """Each {term} is filled in by `summary`, and {any} stands for all rows.

    After the first, a sentence with nothing to say is left out.
    """

    def read(rows: pl.DataFrame) -> str:
        said: list[str] = []
        for template in templates:
            terms = [term for _, term, _, _ in Formatter().parse(template) if term]
            rows_of = {term: rows if term == "any" else rows.filter(term=term) for term in terms}
            if any(some.is_empty() for some in rows_of.values()):
                continue
            has_estimate = any(some["estimate"].count() for some in rows_of.values())
            if has_estimate or not said:
                summaries = {term: summary(some) for term, some in rows_of.items()}
                said.append(template.format_map(summaries))
        return " ".join(said) or f"The result is {summary(rows)}."

    return read


def read_discoveries(rows: pl.DataFrame) -> str:
    """What is left after the false discovery rate is controlled."""
    n_tests = rows["p_adjusted"].count()
    if not n_tests:
        return f"No test can be run: {rows['reason'][0]}."
    rejected = rows.filter(pl.col("p_adjusted") <= ALPHA)
    text = f"{len(rejected)} of {n_tests} tests reject at a false discovery rate of {ALPHA}"
    if "measure" not in rows or rejected.is_empty():
        return f"{text}."
    by_term = rejected.group_by("term", maintain_order=True).agg(pl.col("measure").str.join(", "))
    return f"{text}: {'; '.join(f'a {term} in {measures}' for term, measures in by_term.rows())}."


def read_simpson(rows: pl.DataFrame) -> str:
    flags = rows["flag"]
    if not flags.count():
        return f"There is nothing to scan: {rows['reason'][0]}."
    return (
        f"Of {flags.count()} pairs of measures, pooling over models reverses "
        f"{(flags == 'reversal').sum()}, and more than doubles "
        f"{(flags == 'attenuation').sum()} others."
    )
