"""What a user waits for: the time and peak memory of the whole `extract` command.

    ./run python benchmarks/command.py REFERENCE/prompts.parquet --model pythia-70m

Each run finds and evaluates circuits in one cell, from the start of Python to its end. The training
prompts are pooled from all published cells, so that there can be 2,560.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from tabulate import tabulate

NESTED = "method = 'nested'\nsize = [0.05, 0.1, 0.2, 0.3]\nprompts = {}"
RUNS = {
    "nested, four sizes, 256 prompts": NESTED.format(256),
    "nested, four sizes, 2,560 prompts": NESTED.format(2560),
    "acdc-fast, one size, 256 prompts": "method = 'acdc-fast'\nthreshold = 1.3e-3\nprompts = 256",
}


def write_prompts(published, file):
    rows = pl.read_parquet(published)
    test = rows.filter(split="test", condition="control", draw=1)
    pooled = pl.concat([rows.filter(split="train").sample(2560, shuffle=True, seed=0), test])
    pooled.drop("prompt").with_columns(condition=pl.lit("all"), draw=1).write_parquet(file)


def measure(study, store):
    command = [sys.executable, "-m", "tidycircuits_cli", "extract", study, "--store", store]
    started = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{study.read_text()}\nfailed")
    return {"seconds": time.perf_counter() - started, "peak GB": usage.ru_maxrss / 1e6}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--model", default="pythia-70m")
    options = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_prompts(options.prompts, folder / "prompts.parquet")
        head = f"models = ['{options.model}']\n[task]\nprompts = 'prompts.parquet'\n"
        for number, (run, block) in enumerate(RUNS.items()):
            (folder / "study.toml").write_text(f"{head}[[discovery]]\n{block}")
            rows.append({"run": run} | measure(folder / "study.toml", folder / f"store-{number}"))
    print(tabulate(rows, headers="keys", floatfmt=".3g"))


if __name__ == "__main__":
    main()
