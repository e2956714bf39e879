"""The commands that prepare a task."""

import sys
from pathlib import Path
from typing import Any

from tidycircuits_cli.registry import Commands, reading_flags
from tidycircuits_cli.studies import require_harness, study_path
from tidycircuits_schemas.errors import InputError


def check(study: str, **options: Any) -> None:
    """show a task's tokens, unusable rows and obstacles to a verdict; needs no weights"""
    path = study_path(study)
    require_harness()
    from tidycircuits_harness.running.task_checks import check_task

    if "columns" in options:
        options["columns"] = dict(options["columns"])
    for line in check_task(path, **options):
        print(line)


def count(corpus: list[Path], output: Path, **options: Any) -> None:
    """count a model's tokens in a corpus, for a study's token_counts"""
    require_harness()
    import polars as pl

    from tidycircuits.io.exporting import check_table_file, write_table
    from tidycircuits_harness.tasks.token_counts import count_tokens

    check_table_file(output)
    if any(output.resolve().is_relative_to(path.resolve()) for path in corpus):
        raise InputError(f"{output} would be part of the corpus; write it elsewhere")
    counts = pl.DataFrame(count_tokens(corpus, **options))
    write_table(counts, output)
    total = counts["count"].sum()
    print(f"Wrote {output}: {total:,} tokens, {len(counts):,} of them distinct", file=sys.stderr)


def add(commands: Commands) -> None:
    sub = commands.add(check, "prompts.csv --model gpt2", store=False)
    sub.add_argument("study", metavar="FILE", help="a study, a built-in name, or a task file")
    sub.add_argument("--model", help="whose tokenizer to use; needed for a task file")
    sub.add_argument("--rows", metavar="N", type=int, help="shown per condition (default: 2)")
    sub.add_argument("--as-compare", action="store_true", help="deal the rows as compare does")
    sub.add_argument("--condition", metavar="COLUMN", action="append", help="default: condition")
    sub.add_argument("--group", metavar="COLUMN", help="of templates or matched sets")
    reading_flags(sub)

    sub = commands.add(count, "corpus/ --model pythia-70m -o counts.csv", store=False)
    sub.add_argument(
        "corpus", metavar="FILE", nargs="+", type=Path, help="text, a table of texts, or a folder"
    )
    sub.add_argument("--model", required=True, help="whose tokenizer to use")
    sub.add_argument("--column", metavar="NAME", help="that holds a table's texts (default: text)")
    sub.add_argument(
        "-o", "--output", metavar="FILE", type=Path, required=True, help=".csv or .parquet"
    )
