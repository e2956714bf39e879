"""The command that applies the null frontier to a plain table."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from tidycircuits_cli.flags import add_flags_of
from tidycircuits_cli.printing import print_rows
from tidycircuits_cli.registry import Commands
from tidycircuits_schemas.errors import prefixed


def frontier(
    file: Path, format: str, group_bits: Path | None = None, bins: bool = False, **options: Any
) -> None:
    """judge a table of candidates and nulls, made anywhere, by the published null frontier"""
    import polars as pl

    import tidycircuits as tc
    from tidycircuits_schemas.reading.reader import read_table
    from tidycircuits_schemas.tables.abstraction import GROUP_BITS, RECORDS

    records = pl.DataFrame(read_table(file, [RECORDS]).rows)
    groups = pl.DataFrame(read_table(group_bits, [GROUP_BITS]).rows) if group_bits else None
    if bins and "seed" in options:
        del options["seed"]
        print("tidycircuits: note: --seed does nothing with --bins", file=sys.stderr)
    with prefixed(f"{file}: "):
        if bins:
            print_rows(tc.null_frontier(records, **options), format)
        else:
            print_rows(tc.frontier_verdict(records, groups, **options), format)


def add(commands: Commands) -> None:
    commands.add(frontier, "records.csv --group-bits groups.csv", store=False, flags=_flags)


def _flags(sub: ArgumentParser) -> None:
    import tidycircuits as tc

    columns = "record_id, arm, l_struct, l_res_test, l_res_shift and n_test"
    sub.add_argument("file", metavar="FILE", type=Path, help=f"CSV or Parquet with {columns}")
    sub.add_argument(
        "--group-bits", metavar="FILE", type=Path, help="record_id, group_id and bits, to bootstrap"
    )
    sub.add_argument("--bins", action="store_true", help="print the frontier, not the verdicts")
    add_flags_of(sub, tc.frontier_verdict)
    sub.add_argument("--format", choices=["table", "csv", "json"], default="table")
