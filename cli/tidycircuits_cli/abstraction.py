"""The null frontier of a plain table, and the flags of `analyze` for abstractions."""

from argparse import Action, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from tidycircuits_cli.printing import print_rows
from tidycircuits_cli.registry import Commands
from tidycircuits_schemas.errors import prefixed

_RULE = (
    ("--bin-width", float, "BITS", "of structural bits (default: 2)"),
    ("--quantile", float, "Q", "of a bin's nulls (default: 0.05)"),
    ("--min-count", int, "K", "of each null family in a valid bin (default: 5)"),
)


def frontier(
    file: Path, format: str, group_bits: Path | None = None, bins: bool = False, **options: Any
) -> None:
    """judge a table of candidates and nulls, made anywhere, by the published null frontier"""
    import polars as pl

    import tidycircuits as tc
    from tidycircuits_schemas.reading.files import read_table
    from tidycircuits_schemas.tables.abstraction import GROUP_BITS, RECORDS

    records = pl.DataFrame(read_table(file, [RECORDS]).rows)
    groups = pl.DataFrame(read_table(group_bits, [GROUP_BITS]).rows) if group_bits else None
    with prefixed(f"{file}: "):
        if bins:
            options.pop("seed", None)
            print_rows(tc.null_frontier(records, **options), format)
        else:
            print_rows(tc.frontier_verdict(records, groups, **options), format)


def add(commands: Commands) -> None:
    sub = commands.add(frontier, "records.csv --group-bits groups.csv", store=False)
    columns = "record_id, arm, l_struct, l_res_test, l_res_shift and n_test"
    sub.add_argument("file", metavar="FILE", type=Path, help=f"CSV or Parquet with {columns}")
    sub.add_argument(
        "--group-bits", metavar="FILE", type=Path, help="record_id, group_id and bits, to bootstrap"
    )
    sub.add_argument("--bins", action="store_true", help="print the frontier, not the verdicts")
    for flag, kind, metavar, text in _RULE:
        sub.add_argument(flag, type=kind, metavar=metavar, help=text)
    sub.add_argument("--seed", type=int, help="of the bootstrap (default: 0)")
    sub.add_argument("--format", choices=["table", "csv", "json"], default="table")


class _OneOrSeveral(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, *_: Any) -> None:
        setattr(namespace, self.dest, values if values[1:] else values[0])


def analyze_flags(sub: ArgumentParser) -> None:
    group = sub.add_argument_group("mdl analyses", "mdl-sensitivity takes several values of each.")
    codebook = ("--codebook", str, "NAME", "primary (default) or quantized")
    for flag, kind, metavar, text in (*_RULE, codebook):
        group.add_argument(
            flag, type=kind, nargs="+", action=_OneOrSeveral, metavar=metavar, help=text
        )
    group.add_argument("--run-id", metavar="NAME", help="only this run")
