"""The commands that write a store's report, or a copy of it."""

import sys
from pathlib import Path
from typing import Any

from tidycircuits_cli.registry import Commands, title_flags
from tidycircuits_data import examples as example_stores
from tidycircuits_schemas.errors import InputError


def report(store: Path | None, output: Path, examples: bool = False, **options: Any) -> None:
    """write a store's report as one HTML file"""
    import tidycircuits as tc

    if examples == bool(store):
        raise InputError(f"name either a STORE or --examples ({', '.join(example_stores())})")
    if store:
        tc.write_report(tc.open(store), output, **options)
        print(f"Wrote {output}", file=sys.stderr)
        return
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file; with --examples, -o names a folder")
    for name, path in example_stores().items():
        of_example = dict(options)
        if "figures" in options:
            of_example["figures"] = options["figures"] / name
        report(path, output / f"{name}.html", **of_example)


def copy(store: Path, folder: Path, **options: Any) -> None:
    """copy a store to a new folder, leaving its activations behind"""
    import tidycircuits as tc

    tc.copy_store(tc.open(store), folder, **options)
    print(f"Wrote {folder}", file=sys.stderr)


def add(commands: Commands) -> None:
    sub = commands.add(report, "lsc -o report.html", store=False)
    sub.add_argument(
        "store",
        metavar="STORE",
        type=Path,
        nargs="?",
        default=None,
        help="a folder, or an example's name",
    )
    sub.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help=".html")
    sub.add_argument(
        "--examples", action="store_true", help="every example store, into the folder -o"
    )
    sub.add_argument(
        "--margin", type=float, help="of equivalence (default: 0.05; in faithfulness, 0.1)"
    )
    title_flags(sub)
    sub.add_argument("--figures", metavar="DIR", type=Path, help="also save each figure here")
    sub.add_argument("--figure-format", choices=["svg", "pdf"], help="default: svg")

    sub = commands.add(copy, "runs/mine runs/light")
    sub.add_argument("folder", metavar="DIR", type=Path, help="a new folder")
    sub.add_argument("--with-activations", action="store_true", help="copy those too")
