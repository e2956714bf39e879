"""The commands that move tables into and out of a store, and check it."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from tidycircuits_cli.registry import Commands, replace_flag
from tidycircuits_schemas.errors import InputError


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


def validate(store: Path) -> None:
    """read a whole store, and list its faults"""
    import tidycircuits as tc

    if faults := tc.validate(store):
        more = [f"and {len(faults) - 20} more"] if faults[20:] else []
        raise InputError("\n  ".join([f"{store} is not valid:", *faults[:20], *more]))
    print(f"{store} is valid")


def add(commands: Commands) -> None:
    sub = commands.add(import_, "runs/mine edges.csv --model pythia-70m")
    sub.add_argument("files", metavar="FILE", nargs="+", type=Path, help="CSV or Parquet")
    sub.add_argument("--table", metavar="NAME", help="default: told from the columns")
    for name in ("model", "condition", "draw"):
        sub.add_argument(f"--{name}", help=f"for files without a {name} column")
    replace_flag(sub)

    sub = commands.add(export, "runs/demo edges -o edges.csv")
    sub.add_argument("table", metavar="TABLE", help="such as edges, outcomes or metrics")
    sub.add_argument(
        "-o", "--output", metavar="FILE", type=Path, required=True, help=".csv or .parquet"
    )
    commands.add(validate, "runs/demo")


def analyze_flags(sub: ArgumentParser) -> None:
    """The flags of `analyze` for circuits from other tools."""
