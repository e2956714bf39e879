"""`compare` on GPT-2: IOI against greater-than, and IOI's two orders of names against each other.

    ./run python benchmarks/comparison_gpt2.py REFERENCE WORK_FOLDER

Each takes 150 prompts a condition of Hanna, Pezzelle and Belinkov (2024). A stopped run resumes.
It fails unless the two tasks are `genuine`.
"""

import argparse
import sys
from pathlib import Path

import polars as pl

import tidycircuits as tc
from tidycircuits_cli import main as tidycircuits


def with_orders(ioi):
    """In ABBA, the second name comes again, and the first is the answer."""
    names = pl.col("clean").str.slice(1).str.extract_all(r"\b[A-Z][a-z]+")
    is_abba = names.list.get(1) == names.list.get(2)
    return ioi.with_columns(order=pl.when(is_abba).then(pl.lit("abba")).otherwise(pl.lit("baba")))


def compare(store, *arguments):
    options = ["--model", "gpt2", "--prompts", 150, "--store", store]
    if tidycircuits(["compare", *map(str, [*arguments, *options])]):
        sys.exit(2)
    return tc.analyze(tc.open(store), "verdict")["verdict"].item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    work = options.work
    work.mkdir(parents=True, exist_ok=True)
    ioi, years = (options.reference / f"{name}-gpt2.csv" for name in ("ioi", "greater-than"))

    of_tasks = compare(work / "tasks", ioi, years)
    with_orders(pl.read_csv(ioi)).write_csv(work / "orders.csv")
    compare(work / "orders", work / "orders.csv", "--condition", "order")
    if of_tasks != "genuine":
        sys.exit(f"IOI against greater-than is {of_tasks}")


if __name__ == "__main__":
    main()
