"""The command that writes reports."""

import sys
from pathlib import Path
from typing import Any

from tidycircuits_cli.registry import Commands


def report(store: Path, output: Path, **options: Any) -> None:
    """write a store's report as one HTML file"""
    import tidycircuits as tc

    tc.write_report(tc.open(store), output, **options)
    print(f"Wrote {output}", file=sys.stderr)


def add(commands: Commands) -> None:
    sub = commands.add(report, "runs/demo -o report.html")
    sub.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help=".html")
    sub.add_argument("--figures", metavar="DIR", type=Path, help="also save each figure here")
    sub.add_argument("--figure-format", choices=["svg", "pdf"], help="default: svg")
