"""Results on standard output."""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from tidycircuits_schemas.errors import first_few

if TYPE_CHECKING:
    import polars as pl

    from tidycircuits import Store

FORMATS = ["table", "csv", "json", "markdown", "latex"]
_WIDTH = 100
# Columns of a result that always stay in its table, and those that the table leaves out.
_MAIN = ("model", "verdict", "term", "estimate", "conf_low", "conf_high", "p_value")
_DETAILS = (
    "std_error",
    "statistic",
    "method",
    "worst_condition",
    "worst_bound",
    "gap_low",
    "gap_high",
    "crossover_low",
    "crossover_high",
    "n_pairs",
    "n_decided",
    "a_on_b_low",
    "a_on_b_high",
    "b_on_a_low",
    "b_on_a_high",
)


def print_rows(
    rows: "pl.DataFrame", format: str, output: Path | None = None, store: "Store | None" = None
) -> None:
    """To `output` if there is one, whose ending then chooses the format."""
    from tidycircuits.io.formats.flat_tables import to_csv, to_markdown
    from tidycircuits.io.formats.latex import to_latex

    if output:
        from tidycircuits.io.exporting import save

        print_written(save(rows, output, store))
    elif format == "table":
        print_table(rows)
    elif format == "json":
        print(rows.write_json())
    else:
        to_text = {"csv": to_csv, "markdown": to_markdown, "latex": to_latex}[format]
        print(to_text(rows), end="")


def print_written(paths: list[Path]) -> None:
    print("Wrote", *first_few(list(map(str, paths)), 1), file=sys.stderr)


def print_table(rows: "pl.DataFrame") -> None:
    """The main columns, aligned, with each distinct reason as a numbered note underneath.

    A result that would be too wide gives its columns of one value in a line of their own.
    """
    from tabulate import tabulate

    from tidycircuits.io.formats.flat_tables import cell_text

    is_result = "term" in rows
    shown = rows.drop("reason", strict=False)
    if is_result:
        shown = shown.drop(_DETAILS, strict=False)
    if "crossover" in rows:  # a verdict's reason names its pair
        shown = shown.drop("condition_a", "condition_b", strict=False)
    columns = {column.name: [cell_text(value) for value in column] for column in shown}

    reasons = rows["reason"].to_list() if "reason" in rows else []
    distinct = dict.fromkeys(reason for reason in reasons if reason)
    marks = {reason: f"[{i}]" for i, reason in enumerate(distinct, start=1)}
    if marks:
        columns["reason"] = [marks.get(reason, "") for reason in reasons]
    notes = [f"{mark} {reason}" for reason, mark in marks.items()]

    if is_result and _width(columns) > _WIDTH:
        constants = _constants(columns)
        columns = {name: texts for name, texts in columns.items() if name not in constants}
        line = ", ".join(f"{name} {value}" for name, value in constants.items() if value)
        if line:
            notes.insert(0, line)
    print(tabulate(columns, headers="keys", disable_numparse=True))
    for note in notes:
        print("\n" + textwrap.fill(note, _WIDTH, subsequent_indent="    "))


def _width(columns: dict[str, list[str]]) -> int:
    """Of the table as `tabulate` prints it: headers get two more spaces, and two part columns."""
    widths = [max([len(name) + 2, *map(len, texts)]) for name, texts in columns.items()]
    return sum(widths) + 2 * len(widths)


def _constants(columns: dict[str, list[str]]) -> dict[str, str]:
    """The value of each column that has at most one, in every row of each term that has it."""
    terms = columns["term"]
    constants = {}
    for name, texts in columns.items():
        values = set(texts) - {""}
        follows_term = len(set(zip(terms, texts, strict=True))) == len(set(terms))
        if name not in (*_MAIN, "reason") and len(values) <= 1 and follows_term:
            constants[name] = values.pop() if values else ""
    return constants
