"""Large stores, through the command: ./run python benchmarks/scale.py conditions|scores [FOLDER]

`conditions` runs a study of 50 conditions in 3 draws on a tiny model. It fails if `status`, the
verdict or a second `extract` takes over 5 seconds beyond the same command on a study of two
conditions, or if the dry run's time is off by over a factor of 3.

`scores` imports 15 circuits with the 1.6 million scores of Llama-3.1-8B, from Parquet files or
with `--json` from EAP-IG's. It fails if that, any analysis of them or the report takes over 2 GB.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

MOST_SECONDS = 5
MOST_GB = 2
OF_SCORES = ["jaccard", "overlap-by-size", "score-correlation", "node-ranks", "circuit"]


class Run(NamedTuple):
    seconds: float
    gb: float
    printed: str


def run(*arguments):
    command = [sys.executable, "-m", "tidycircuits_cli", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=output).pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        printed = output.read()
    assert status == 0, printed[-3000:]
    return Run(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, printed)


def apart(function, *arguments):
    """In another process, since a child's peak memory counts its parent's."""
    process = get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def write_study(folder, n_conditions):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import polars as pl

    from plain_models import Obvious, save_tiny_model
    from random_models import random_pairs

    clean, corrupt, _, wrong = random_pairs(n_conditions * 3 * 100)
    answer = Obvious(save_tiny_model(folder / "toy")).plain(clean).argmax(1).numpy()
    rows = pl.DataFrame({"clean": clean, "corrupt": corrupt, "answer": answer, "wrong": wrong})
    rows = rows.with_columns(condition=pl.format("c{}", pl.int_range(pl.len()) % n_conditions))
    rows.write_parquet(folder / "prompts.parquet")
    (folder / "study.toml").write_text(
        "models = ['toy']\n[task]\nprompts = 'prompts.parquet'\nshares = { train = 1, test = 1 }\n"
        "[[discovery]]\nmethod = 'eap'\nsize = 20\n"
    )


def conditions(folder, _):
    seconds = {}
    for n in (2, 50):
        study, store = folder / f"{n}/study.toml", folder / f"{n}/store"
        if not store.exists():
            apart(write_study, study.parent, n)
            forecast = run("extract", study, "--store", store, "--dry-run")
            seconds[n, "whole"] = run("extract", study, "--store", store).seconds
        commands = {
            "status": ["status", store],
            "verdict": ["analyze", store, "verdict"],
            "extract": ["extract", study, "--store", store],
        }
        for name, command in commands.items():
            seconds[n, name] = min(run(*command).seconds for _ in range(2))

    missed = False
    print(f"{len(list(store.glob('jobs/*')))} folders")
    for name in commands:
        beyond = seconds[50, name] - seconds[2, name]
        print(f"{name}: {seconds[50, name]:.1f} s, {beyond:.1f} beyond a study of two conditions")
        missed |= beyond > MOST_SECONDS
    if (50, "whole") in seconds:
        n_jobs, minutes = re.search(r"(\d+) jobs, roughly (\d+)", forecast.printed).groups()
        ratio = 60 * int(minutes) / seconds[50, "whole"]
        print(f"{n_jobs} jobs took {seconds[50, 'whole']:.0f} s; the dry run said {minutes} min")
        missed |= not 1 / 3 <= ratio <= 3
    return missed


def write_scores(folder, as_json):
    import numpy as np
    import polars as pl

    from tidycircuits.core.shapes import every_edge
    from tidycircuits_schemas.graph import Graph

    edges = every_edge(Graph(32, 32, parallel=False), split=True).select("src", "dst", "port")
    random = np.random.default_rng(0)
    shared = random.normal(size=len(edges)) * 10 ** random.uniform(-7, -1, len(edges))
    shared *= np.where(edges["src"].eq("input") | edges["dst"].eq("logits"), 100, 1)
    for i in range(15):
        values = (shared * random.lognormal(size=len(edges))).astype(np.float32).astype(float)
        rows = edges.with_columns(score=values)
        stem = folder / f"c{i // 3}" / str(i % 3 + 1)
        stem.parent.mkdir(parents=True, exist_ok=True)
        if as_json:
            port = pl.format("<{}>", "port").replace("<joint>", "")
            entry = '"{}->{}{}": {{"score": {}, "in_graph": false}}'
            text = rows.select(pl.format(entry, "src", "dst", port, "score").str.join(", ")).item()
            config = '{"n_layers": 32, "n_heads": 32, "parallel_attn_mlp": false}'
            stem.with_suffix(".json").write_text(f'{{"cfg": {config}, "edges": {{{text}}}}}')
        else:
            rows.write_parquet(stem.with_suffix(".parquet"))


def scores(folder, options):
    files, store = folder / "files", folder / "store"
    commands = {f"analyze {name}": ["analyze", store, name] for name in OF_SCORES}
    commands |= {"report": ["report", store, "-o", folder / "report.html"]}
    commands |= {"validate": ["validate", store]}
    if not store.exists():
        apart(write_scores, files, options.json)
        flags = ["--model", "llama", "--shape", 32, 32, "serial", "--top-k", 5000]
        pattern = ["--pattern", "{condition}/{draw}.*"]
        commands = {"import": ["import", store, files, *flags, *pattern]} | commands
    missed = False
    for name, command in commands.items():
        done = run(*command)
        print(f"{name}: {done.seconds:.0f} s, {done.gb:.2f} GB", flush=True)
        missed |= done.gb > MOST_GB
    return missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["conditions", "scores"])
    parser.add_argument("folder", nargs="?", type=Path, help="keeps the stores for another run")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(globals()[given.part](given.folder or Path(scratch), given))
