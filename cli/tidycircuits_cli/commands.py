"""Each command calls the library and prints what it returns. The docstrings are the help."""

import os
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidycircuits_data import studies
from tidycircuits_schemas.errors import InputError

if TYPE_CHECKING:
    import polars as pl


def demo(store: Path, **options: Any) -> None:
    """extract the quick-start study and write its report"""
    extract(str(studies()["demo"]), store, **options)
    analyze(store, "verdict", "table")
    report(store, store / "report.html")


def extract(study: str, store: Path, dry_run: bool = False, **options: Any) -> None:
    """find and evaluate the circuits of a study; only what the store lacks is done"""
    path = Path(study) if Path(study).is_file() else studies().get(study)
    if path is None:
        raise InputError(f"{study}: no such file; the built-in studies are {', '.join(studies())}")
    if not all(map(find_spec, ("torch", "transformer_lens", "pydantic"))):
        raise InputError('this needs the harness; in a clone, run: pip install ".[harness]"')
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    import tidycircuits_harness

    if not dry_run:
        tidycircuits_harness.extract(path, store, **options)
    elif jobs := tidycircuits_harness.dry_run(path, store, **options):
        import polars as pl

        _print_table(pl.DataFrame(jobs))
        minutes = sum(job["minutes"] for job in jobs)
        print(f"\n{sum(job['jobs'] for job in jobs)} jobs, roughly {minutes:,.0f} minutes in all")
    else:
        print(f"Nothing to do: {store} has all the jobs")


def import_(store: Path, files: list[Path], **options: Any) -> None:
    """add flat tables to a store, which is created if need be"""
    import tidycircuits as tc

    read = tc.import_files(store, files, **options)
    for file, table, rows, ignored, _ in read.rows():
        print(f"{file}: {rows:,} rows of {table}" + (f"; ignored: {ignored}" if ignored else ""))
    if not read["store_changed"].any():
        print(f"Nothing new: {store} is unchanged")


def export(store: Path, table: str, output: Path) -> None:
    """write a table in flat form"""
    import tidycircuits as tc

    tc.export_table(tc.open(store), table, output)
    print(f"Wrote {output}", file=sys.stderr)


def analyze(store: Path, analysis: str, format: str, **options: Any) -> None:
    """print one analysis of a store"""
    import tidycircuits as tc
    from tidycircuits.catalogue import catalogue

    rows = catalogue() if analysis == "list" else tc.analyze(tc.open(store), analysis, **options)
    _print(rows, format)


def power(format: str, **options: Any) -> None:
    """plan a study from stated noise; `analyze STORE power` takes it from a pilot"""
    import tidycircuits as tc

    _print(tc.power(**options), format)


def report(store: Path, output: Path, **options: Any) -> None:
    """write a store's report as one HTML file"""
    import tidycircuits as tc

    tc.write_report(tc.open(store), output, **options)
    print(f"Wrote {output}", file=sys.stderr)


def status(store: Path) -> None:
    """show what a store holds, and what is missing"""
    import tidycircuits as tc

    print(tc.status(tc.open(store)))


def validate(store: Path) -> None:
    """read a whole store, and list its faults"""
    import tidycircuits as tc

    if faults := tc.validate(store):
        more = [f"and {len(faults) - 20} more"] if faults[20:] else []
        raise InputError("\n  ".join([f"{store} is not valid:", *faults[:20], *more]))
    print(f"{store} is valid")


def _print(rows: "pl.DataFrame", format: str) -> None:
    from tidycircuits.export import to_csv

    if format == "table":
        _print_table(rows)
    else:
        print(to_csv(rows) if format == "csv" else rows.write_json() + "\n", end="")


def _print_table(rows: "pl.DataFrame") -> None:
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
