"""The commands that run a model."""

import sys
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from tidycircuits_cli.analyzing import analyze
from tidycircuits_cli.printing import print_table
from tidycircuits_cli.registry import Commands, replace_flag
from tidycircuits_cli.reporting import report
from tidycircuits_cli.studies import require_harness, study_path
from tidycircuits_schemas.errors import counted


def demo(store: Path, **options: Any) -> None:
    """extract the quick-start study and write its report"""
    _harness().extract(study_path("demo"), store, **options)
    analyze(store, "verdict", "table")
    report(store, store / "report.html")


def extract(
    study: str, store: Path, dry_run: bool = False, slurm: bool = False, **options: Any
) -> None:
    """find and evaluate the circuits of a study; only what the store lacks is done"""
    path = study_path(study)
    if not dry_run:
        _harness().extract(path, store, slurm=slurm, **options)
        print(f"Next: tidycircuits report {store} -o report.html", file=sys.stderr)
    elif jobs := _harness().dry_run(path, store, **options):
        import polars as pl

        print_table(pl.DataFrame(jobs))
        minutes = sum(job["minutes"] for job in jobs)
        time = counted(max(1, round(minutes)), "minute")
        print(f"\n{sum(job['jobs'] for job in jobs)} jobs, roughly {time} in all")
    else:
        print(f"Nothing to do: {store} has all the jobs")


def _harness() -> ModuleType:
    require_harness()
    return import_module("tidycircuits_harness")


def add(commands: Commands) -> None:
    sub = commands.add(demo, "--store runs/demo", store=False)
    sub.add_argument(
        "--store", metavar="DIR", type=Path, default=Path("runs/demo"), help="default: runs/demo"
    )
    _run_flags(sub)

    sub = commands.add(extract, "study.toml --store runs/mine", store=False)
    sub.add_argument("study", metavar="STUDY", help="a TOML file, or a built-in name")
    sub.add_argument("--store", metavar="DIR", type=Path, required=True, help="where to write")
    sub.add_argument("--dry-run", action="store_true", help="list jobs, memory and time only")
    sub.add_argument("--shard", metavar="I/N", help="do share I of N, for any scheduler")
    sub.add_argument("--slurm", action="store_true", help="run on Slurm, as [slurm] in STUDY says")
    _run_flags(sub)


def _run_flags(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--device",
        help="cpu, cuda, cuda:N, a list such as cuda:0,cuda:1, or all (default: a GPU if any)",
    )
    sub.add_argument("--chunk", metavar="N", type=int, help="most prompts computed at once")
    replace_flag(sub)
