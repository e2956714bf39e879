"""The command that runs a study."""

import sys
from pathlib import Path
from typing import Any

from tidycircuits_cli.printing import print_table
from tidycircuits_cli.registry import Commands, run_flags
from tidycircuits_cli.studies import harness, study_path
from tidycircuits_schemas.errors import counted


def extract(
    study: str, store: Path, dry_run: bool = False, slurm: bool = False, **options: Any
) -> None:
    """find and evaluate the circuits of a study; only what the store lacks is done"""
    path = study_path(study)
    if not dry_run:
        harness().extract(path, store, slurm=slurm, **options)
        print(f"Next: tidycircuits report {store} -o report.html", file=sys.stderr)
    elif jobs := harness().dry_run(path, store, **options):
        import polars as pl

        print_table(pl.DataFrame(jobs))
        minutes = sum(job["minutes"] for job in jobs)
        time = counted(max(1, round(minutes)), "minute")
        print(f"\n{sum(job['jobs'] for job in jobs)} jobs, roughly {time} in all")
    else:
        print(f"Nothing to do: {store} has all the jobs")


def add(commands: Commands) -> None:
    sub = commands.add(extract, "study.toml --store runs/mine", store=False)
    sub.add_argument("study", metavar="STUDY", help="a TOML file, or a built-in name")
    sub.add_argument("--store", metavar="DIR", type=Path, required=True, help="where to write")
    sub.add_argument("--dry-run", action="store_true", help="list jobs, memory and time only")
    sub.add_argument("--shard", metavar="I/N", help="do share I of N, for any scheduler")
    sub.add_argument("--slurm", action="store_true", help="run on Slurm, as [slurm] in STUDY says")
    run_flags(sub)
