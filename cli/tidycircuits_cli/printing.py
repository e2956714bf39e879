"""Results on standard output."""

import textwrap
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


def print_rows(rows: "pl.DataFrame", format: str) -> None:
    from tidycircuits.export import to_csv

    if format == "table":
        print_table(rows)
    else:
        print(to_csv(rows) if format == "csv" else rows.write_json() + "\n", end="")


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
