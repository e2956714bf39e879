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
    from tidycircuits.io.export_tables import save
    from tidycircuits.io.table_files import to_csv, to_latex, to_markdown

    if output:
        print_written(save(rows, output, store))
    elif format == "table":
        print_table(rows)
    elif format == "json":
        print(rows.write_json())
    else:
        print({"csv": to_csv, "markdown": to_markdown, "latex": to_latex}[format](rows), end="")


def print_written(paths: list[Path]) -> None:
    print("Wrote", *first_few(list(map(str, paths)), 1), file=sys.stderr)


def print_table(rows: "pl.DataFrame") -> None:
    """The main columns, aligned, with each distinct reason as a numbered note underneath.

    A result that would be too wide gives its columns of one value in a line of their own.
    """
    from tabulate import tabulate

    from tidycircuits.io.table_files import cell_text

    is_result = "term" in rows
    shown = rows.drop(*_DETAILS * is_result, "reason", strict=False)
    if "crossover" in rows:  # a verdict's reason names its pair
        shown = shown.drop("condition_a", "condition_b", strict=False)
    cells = {column.name: list(map(cell_text, column)) for column in shown}
    reasons = rows["reason"].to_list() if "reason" in rows.columns else []
    notes = {text: f"[{i}]" for i, text in enumerate(dict.fromkeys(filter(None, reasons)), start=1)}
    if notes:
        cells["reason"] = [notes.get(text, "") for text in reasons]
    below = [f"{mark} {text}" for text, mark in notes.items()]
    if is_result and sum(max([len(n) + 2, *map(len, v)]) + 2 for n, v in cells.items()) > _WIDTH:
        alike = [name for name in shown.columns if _is_constant(cells[name], cells["term"])]
        lifted = {name: max(cells.pop(name)) for name in alike if name not in _MAIN}
        if said := ", ".join(f"{name} {value}" for name, value in lifted.items() if value):
            below.insert(0, said)
    print(tabulate(cells, headers="keys", disable_numparse=True))
    for text in below:
        print("\n" + textwrap.fill(text, _WIDTH, subsequent_indent="    "))


def _is_constant(cells: list[str], terms: list[str]) -> bool:
    """Whether a column has at most one value, in every row of each term that has it."""
    return len({*cells} - {""}) < 2 and len({*zip(terms, cells, strict=True)}) == len({*terms})
