"""The 26 heads that Wang et al. (2023) give for IOI: scored on GPT-2, and beside our circuit's.

    ./run python benchmarks/ioi_heads.py REFERENCE WORK_FOLDER

The prompts are those of Hanna, Pezzelle and Belinkov (2024). All goes through the command. Random
sets of 26 heads from the same layers show what the list's faithfulness is worth.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import polars as pl
from tabulate import tabulate

import tidycircuits as tc
from tidycircuits_cli import main as command

HEADS = Path(__file__).with_name("ioi-heads.csv")
STUDY = """models = ["gpt2"]
[task]
prompts = "ioi.csv"
columns = { corrupt = "corrupted_hard" }
"""


def tidycircuits(*arguments):
    if command(list(map(str, arguments))):
        sys.exit(2)


def random_heads(n_sets):
    layers = pl.read_csv(HEADS).group_by("layer").len().sort("layer").rows()
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {"method": "random", "seed": seed, "layer": layer, "head": int(head)}
        for seed in range(n_sets)
        for layer, n in layers
        for head in random.choice(12, n, replace=False)
    )


def run(reference, work, discovery, *, n_train, n_test, n_random):
    work.mkdir(parents=True, exist_ok=True)
    store = work / "store"
    rows = pl.read_csv(reference / "ioi-gpt2.csv").unique("clean", maintain_order=True)
    splits = {"train": rows.head(n_train), "test": rows.tail(n_test)}
    parts = [part.with_columns(split=pl.lit(split)) for split, part in splits.items()]
    pl.concat(parts).with_columns(condition=pl.lit("ioi"), draw=1).write_csv(work / "ioi.csv")
    random_heads(n_random).write_csv(work / "random.csv")
    (work / "discover.toml").write_text(STUDY + discovery)
    (work / "evaluate.toml").write_text(STUDY)

    cell = ["--model", "gpt2", "--condition", "ioi", "--draw", 1]
    tidycircuits("import", store, HEADS, *cell, "--method", "Wang et al.")
    tidycircuits("import", store, work / "random.csv", *cell)
    for study in ("discover.toml", "evaluate.toml"):
        tidycircuits("extract", work / study, "--store", store)
    return tc.open(store)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    discovery = '[[discovery]]\nmethod = "eap-ig"\nintegrate = "inputs-mib"\nsize = [100, 300]\n'
    store = run(options.reference, options.work, discovery, n_train=128, n_test=100, n_random=10)

    results = tc.analyze(store, "circuit-results")
    columns = ["estimate", "conf_low", "conf_high"]
    of_wang = pl.col("circuit").str.starts_with("Wang") & ~pl.col("other").str.starts_with("random")
    counts = ["other", "against", "other_n_heads", "shared", "chance", "p_value"]
    for table in (
        results.select("discovery", "size", "seed", *columns),
        tc.analyze(store, "node-overlap").filter(of_wang).select(counts),
    ):
        print(tabulate(table.to_dicts(), headers="keys", floatfmt=".3g"))


if __name__ == "__main__":
    main()
