"""Time and peak memory of `tidycircuits import` for 75 circuits of over 80,000 scored edges.

    python benchmarks/importing.py [FORMAT ...] [--circuits N]

Each format is imported by one command in a process of its own, start-up included. The run fails
if one takes over 30 CPU seconds or 1 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

FORMATS = ["eap-ig-json", "auto-circuit", "csv-files", "one-parquet", "one-csv"]
TOP_K = 2000
MAX_CPU_SECONDS = 30
MAX_PEAK_MB = 1000


class Measured(NamedTuple):
    n_scores: int
    input_mb: float
    cpu_seconds: float
    wall_seconds: float
    peak_mb: float


def write(format, folder, n_circuits):
    """Scores spread over six orders of magnitude, as real ones are, in float32."""
    import numpy as np
    import polars as pl

    import tidycircuits as tc
    from tidycircuits.core.shapes import every_edge
    from tidycircuits_schemas.graph import Graph, known_graph

    split = format == "eap-ig-json"  # 83,430 edges; the others have Pythia-410m's 80,581
    edges = every_edge(Graph(19, 12, False) if split else known_graph("pythia-410m"), split)
    random = np.random.default_rng(0)
    parts = []
    for i in range(n_circuits):
        values = random.normal(size=len(edges)) * 10 ** random.uniform(-7, -1, len(edges))
        cell = {"condition": pl.lit(f"c{i // 5}"), "draw": i % 5}
        rows = edges.select("src", "dst", "port", score=values.astype(np.float32).astype(float))
        stem = folder / f"c{i // 5}" / str(i % 5)
        stem.parent.mkdir(exist_ok=True)
        if split:
            port = pl.format("<{}>", "port").replace("<joint>", "")
            entry = '"{}->{}{}": {{"score": {}, "in_graph": false}}'
            text = rows.select(pl.format(entry, "src", "dst", port, "score").str.join(", ")).item()
            config = json.dumps({"n_layers": 19, "n_heads": 12, "parallel_attn_mlp": False})
            stem.with_suffix(".json").write_text(f'{{"cfg": {config}, "edges": {{{text}}}}}')
        elif format == "auto-circuit":
            tc.export_circuits(rows.with_columns(**cell, model=pl.lit("pythia-410m")), f"{stem}.pt")
        elif format == "csv-files":
            rows.write_csv(f"{stem}.csv")
        else:
            parts.append(rows.with_columns(**cell))
    if format == "one-parquet":
        pl.concat(parts).write_parquet(folder / "scores.parquet")
    elif format == "one-csv":
        pl.concat(parts).write_csv(folder / "scores.csv")


def measure(format, n_circuits):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "circuits")
        folder.mkdir()
        # In another process, since a child's peak memory counts its parent's.
        writer = get_context("spawn").Process(target=write, args=(format, folder, n_circuits))
        writer.start()
        writer.join()
        size = sum(path.stat().st_size for path in folder.rglob("*.*"))
        model = "19x12" if format == "eap-ig-json" else "pythia-410m"
        command = [sys.executable, "-m", "tidycircuits_cli", "import", f"{name}/store", folder]
        command += ["--model", model, "--top-k", str(TOP_K)]
        if not format.startswith("one"):
            command += ["--pattern", "{condition}/{draw}.*"]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds = time.perf_counter() - started
        assert status == 0
        (record,) = Path(name).glob("store/jobs/*/job.json")
        n_scores = json.loads(record.read_text())["n_rows"]["scores"]
        assert n_scores > 80_000 * n_circuits
    peak = usage.ru_maxrss if sys.platform == "darwin" else usage.ru_maxrss * 1024  # in bytes
    return Measured(n_scores, size / 1e6, usage.ru_utime + usage.ru_stime, seconds, peak / 1e6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--circuits", type=int, default=75)
    arguments = parser.parse_args()
    missed = False
    print("| Format | Scores | Input, MB | CPU seconds | Wall seconds | Peak memory, MB |")
    print("|---|---|---|---|---|---|")
    for format in arguments.formats:
        row = measure(format, arguments.circuits)
        print("| {} | {:,} | {:.0f} | {:.1f} | {:.1f} | {:.0f} |".format(format, *row), flush=True)
        missed |= row.cpu_seconds > MAX_CPU_SECONDS or row.peak_mb > MAX_PEAK_MB
    sys.exit(missed)
