"""Time and memory of the analysis.

    ./run python benchmarks/analysis.py REFERENCE

Each measurement runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from itertools import combinations, islice
from pathlib import Path

import numpy as np
import polars as pl

from tidycircuits_schemas.graph import known_graph


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def random_edges(n_models, k, n_draws, n_edges):
    """Circuits on the graph of Pythia-410m, which together use all of its 80,581 edges."""
    graph = known_graph("pythia-410m")
    random = np.random.default_rng(0)
    every = pl.DataFrame(graph.edges(graph.full()), ["src", "dst"], orient="row")
    cells = np.indices((n_models, k, n_draws)).reshape(3, -1)
    picks = np.concatenate([random.choice(len(every), n_edges, replace=False) for _ in cells.T])
    labels = pl.DataFrame(dict(zip(["model", "condition", "draw"], cells, strict=True)))
    labels = labels.with_columns(pl.col("model", "condition").cast(pl.String))
    return every[picks].hstack(labels[np.repeat(np.arange(len(labels)), n_edges)])


def report(store):
    started = time.perf_counter()
    import tidycircuits as tc

    tc.write_report(tc.open(store), store / "report.html")
    return (
        f"report on the reference tables: {time.perf_counter() - started:.1f} s, {peak_gb():.2f} GB"
    )


def all_pairs():
    import tidycircuits as tc

    edges = random_edges(1, 200, 10, 4000)
    tc.pairwise_overlap(edges.head(1))  # so that its imports are not timed
    started = time.perf_counter()
    pairs = tc.pairwise_overlap(edges)
    ours = time.perf_counter() - started

    started = time.perf_counter()
    parts = edges.sort("condition", "draw").partition_by("condition", "draw")
    sets = [set(part.select("src", "dst").rows()) for part in parts]
    building = time.perf_counter() - started

    started = time.perf_counter()
    sample = []
    for a, b in islice(combinations(sets, 2), 10_000):
        shared = len(a & b)
        sample.append(shared / (len(a) + len(b) - shared))
    theirs = building + (time.perf_counter() - started) * len(pairs) / len(sample)
    assert np.allclose(sample, pairs["jaccard"][: len(sample)])
    return (
        f"all {len(pairs):,} pairs of 2,000 circuits: {ours:.1f} s; Python sets {theirs:.0f} s "
        f"(scaled from {len(sample):,} pairs); ratio {theirs / ours:.0f}"
    )


def many_models(n_models):
    import tidycircuits as tc

    edges = random_edges(n_models, 5, 3, 4000)
    tc.jaccard_gap(edges.head(1))  # so that its imports are not timed
    started = time.perf_counter()
    tc.jaccard_gap(edges)
    return len(edges), time.perf_counter() - started, peak_gb()


def scores_of_prompts(n_prompts, n_edges):
    """Two conditions on the first edges of GPT-2's graph, with heavy-tailed sizes."""
    from tidycircuits.core.shapes import every_edge

    edges = every_edge(known_graph("gpt2"), True).head(n_edges).with_row_index("position")
    random = np.random.default_rng(0)
    vectors = random.standard_normal((2 * n_prompts, n_edges), dtype=np.float32)
    vectors += 1
    vectors *= random.lognormal(0, 2, n_edges).astype(np.float32)
    rows = pl.DataFrame({"total": [np.abs(vector).sum() for vector in vectors], "vector": vectors})
    rows = rows.with_row_index("prompt").with_columns(
        pl.col("vector").arr.to_list(),
        condition=(pl.col("prompt") % 2).cast(pl.String),
        unit=pl.col("prompt").cast(pl.String),
        draw=1,
    )
    return rows, edges.select("position", "src", "dst", "port")


def comparison(n_edges):
    import tidycircuits as tc

    tables = scores_of_prompts(1000, n_edges)
    started = time.perf_counter()
    for verb in (tc.score_structure, tc.edge_differences, tc.node_differences):
        assert verb(*tables, n_permutations=999)["p_value"].count()
    assert "torch" not in sys.modules
    seconds = time.perf_counter() - started
    return f"2 x 1,000 prompts on {n_edges:,} edges: {seconds:.1f} s, {peak_gb():.2f} GB"


def in_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def make_store(store, reference):
    import tidycircuits as tc

    names = ["conditions", "edges", "outcomes", "metrics", "prompts"]
    tc.import_files(store, [reference / f"{name}.parquet" for name in names])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path, help="the folder of published tables")
    reference = parser.parse_args().reference

    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(make_store, Path(folder), reference)
        print(in_fresh_process(report, Path(folder)), flush=True)
    print(in_fresh_process(all_pairs), flush=True)
    for n_edges in (16_384, 32_491):  # as a study keeps by default, and all
        print(in_fresh_process(comparison, n_edges), flush=True)
    small, large = (in_fresh_process(many_models, n) for n in (20, 200))
    for n, (rows, seconds, memory) in ((20, small), (200, large)):
        print(
            f"jaccard on {n} models of 15 circuits, {rows:,} rows: {seconds:.1f} s, {memory:.2f} GB"
        )
    _, time_ratio, memory_ratio = np.divide(large, small)
    print(
        f"ten times the rows: {time_ratio:.1f} times the time, {memory_ratio:.1f} times the memory"
    )


if __name__ == "__main__":
    main()
