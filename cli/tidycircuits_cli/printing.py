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


def print_rows(
    rows: "pl.DataFrame", format: str, output: Path | None = None, store: "Store | None" = None
) -> None:
    """To `output` if there is one, whose ending then chooses the format."""
    from tidycircuits.exporters.saving import save
    from tidycircuits.exporters.tables import to_csv, to_latex, to_markdown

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
    """The main columns, aligned, with each distinct reason as a numbered note underneath."""
    from tabulate import tabulate

    details = [
        "std_error",
        "statistic",
        "method",
        "worst_condition",
        "worst_bound",
        "gap_low",
        "gap_high",
    ]
    shown = rows.drop(*details * ("term" in rows), "reason", strict=False).to_dict(as_series=False)
    reasons = rows["reason"].to_list() if "reason" in rows.columns else []
    notes = {text: f"[{i}]" for i, text in enumerate(dict.fromkeys(filter(None, reasons)), start=1)}
    if notes:
        shown["reason"] = [notes.get(text) for text in reasons]
    cells = {
        name: [f"{v:.4g}" if isinstance(v, float) else v for v in values]
        for name, values in shown.items()
    }
    print(tabulate(cells, headers="keys", disable_numparse=True))
    for text, mark in notes.items():
        print("\n" + textwrap.fill(f"{mark} {text}", 100, subsequent_indent="    "))
