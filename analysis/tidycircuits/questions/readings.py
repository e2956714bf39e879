"""Results in words: an answer to the question first, and then its figures.

A reading of rows that have no result raises `Undefined`, with the rows' reason.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from string import Formatter
from typing import Any, NamedTuple

import polars as pl

from tidycircuits.core.frames import key_columns
from tidycircuits.core.groups import REPLICATES, SETTINGS
from tidycircuits.core.result import Undefined, need
from tidycircuits.plots.labels import group_name
from tidycircuits.plots.words import with_names_in_words

_MOST_LISTED = 5


class Finding(NamedTuple):
    answer: str  # one sentence or two, without intervals or p-values
    figures: str = ""
    short: str = ""  # such as "Yes", where the question asks for that


class GroupReading(NamedTuple):
    group: str  # its name, or nothing if it is the whole result
    finding: Finding | None
    reason: str = ""  # why there is none


Reading = Callable[[pl.DataFrame], Finding]  # of the rows of one group


def setting_columns(rows: pl.DataFrame) -> list[str]:
    """The columns of a result that tell its models, settings and replicates apart."""
    keys = key_columns(rows) or ["model"]
    return [name for name in keys if name in (*SETTINGS, *REPLICATES) and name in rows]


def by_setting(rows: pl.DataFrame, read: Reading, across: Sequence[str] = ()) -> list[GroupReading]:
    keys = [name for name in setting_columns(rows) if name not in across]
    if not keys:
        return [read_group("", rows, read)]
    groups = rows.partition_by(keys, maintain_order=True)
    return [read_group(group_name(one.row(0, named=True), keys), one, read) for one in groups]


def read_group(name: str, rows: pl.DataFrame, read: Reading) -> GroupReading:
    try:
        return GroupReading(name, read(rows))
    except Undefined as undefined:
        return GroupReading(name, None, str(undefined))


def reading(answer: Reading, *figures: str) -> Reading:
    """The answer, followed by whichever of the `figures` can be filled in."""

    def read(rows: pl.DataFrame) -> Finding:
        finding = answer(rows)
        return finding._replace(figures=sentences(rows, *figures))

    return read


def says(template: str) -> Reading:
    """The answer to a question of how much."""
    return lambda rows: Finding(filled(rows, template))


def known(rows: pl.DataFrame, term: str = "any") -> pl.DataFrame:
    """The rows of a term that have an estimate."""
    of_term = rows if term == "any" else rows.filter(term=term)
    reasons = pl.concat([of_term["reason"], rows["reason"]]).drop_nulls()
    need(of_term["estimate"].count(), reasons[0] if len(reasons) else "it was not measured")
    return of_term.drop_nulls("estimate")


def filled(rows: pl.DataFrame, template: str) -> str:
    """A {term} becomes its `summary`, and a {term:.0%} its bare estimates. {any} is all rows."""
    text = ""
    for words, term, form, _ in Formatter().parse(template):
        text += words
        if term:
            text += span(known(rows, term)["estimate"], form) if form else summary(rows, term)
    return text


def sentences(rows: pl.DataFrame, *templates: str) -> str:
    """Those that can be `filled` in."""
    said = (read_group("", rows, says(template)).finding for template in templates)
    return " ".join(finding.answer for finding in said if finding)


def number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    return f"{value:z.3f}"


def span(values: pl.Series, form: str) -> str:
    """As in "74% to 89%"."""
    ends = (format(value, f"z{form}") for value in (values.min(), values.max()))
    return " to ".join(dict.fromkeys(ends))


def effect(row: Mapping[str, Any]) -> str:
    """An estimate with whatever is known of its uncertainty."""
    need(row["estimate"] is not None, row["reason"])
    details = []
    if row["conf_low"] is not None and row["conf_low"] != row["conf_high"]:
        bounds = f"{number(row['conf_low'])} to {number(row['conf_high'])}"
        details.append(f"{row['conf_level']:.0%} interval {bounds}")
    if row["p_value"] is not None:
        details.append(f"p = {row['p_value']:.2g}")
    if row["reason"]:
        details.append(with_names_in_words(row["reason"].replace("degenerate: ", "")))
    if not details:
        return number(row["estimate"])
    return f"{number(row['estimate'])} ({'; '.join(details)})"


def summary(rows: pl.DataFrame, term: str = "any") -> str:
    """One row's effect, or the lowest and highest of several with their names."""
    ordered = named(known(rows, term)).sort("estimate", maintain_order=True)
    low, high = ordered.row(0, named=True), ordered.row(-1, named=True)
    if len(ordered) == 1:
        return effect(low)
    if number(low["estimate"]) == number(high["estimate"]):
        return f"{number(low['estimate'])} throughout"
    start, end = (f"{number(row['estimate'])} ({row['name']})" for row in (low, high))
    return f"between {start} and {end}"


def varying_keys(rows: pl.DataFrame) -> list[str]:
    return [name for name in key_columns(rows) if rows[name].n_unique() > 1]


def named(rows: pl.DataFrame) -> pl.DataFrame:
    """With the `name` by which each row is told from the others."""
    keys = varying_keys(rows) or ["term"]
    if "head" in keys and "layer" not in keys:
        keys.append("layer")
    names = [group_name(row, keys) for row in rows.select(keys).to_dicts()]
    return rows.with_columns(name=pl.Series(names, dtype=pl.String))


def listed(names: Iterable[str], most: int = _MOST_LISTED) -> str:
    """As in "a, b and c". Names that are lists themselves get semicolons between them."""
    shown = list(names)
    if len(shown) > most + 1:
        shown = [*shown[:most], f"{len(shown) - most} more"]
    *first, last = shown
    if not first:
        return last
    if any(", " in name or " and " in name for name in shown):
        return f"{'; '.join(first)}; and {last}"
    return f"{', '.join(first)} and {last}"
