"""Discovery time and memory, beside auto-circuit in its fastest setting, in one run.

    ./run --auto-circuit python benchmarks/speed.py PROMPTS.parquet --model pythia-70m

Each side runs in a process of its own, with the same threads and prompts. Times include preparing
the prompts but not loading the model; peak memory includes everything.

auto-circuit's whole run takes hours, but its cost per edge depends only on the destination's
layer. So a few edges are timed in each layer and scaled up; `--whole` checks that estimate. Much of
its time can be page faults, so it is timed again with glibc told never to give memory back.
"""

import argparse
import multiprocessing
import os
import resource
import time
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import torch
from tabulate import tabulate

from tidycircuits_harness.discovery.acdc import acdc
from tidycircuits_harness.discovery.attribution import attribute
from tidycircuits_harness.discovery.fast import acdc_fast
from tidycircuits_harness.discovery.search import Checkpoint, Problem, Watcher, edge_order
from tidycircuits_harness.engine.batch import prepare_chunks
from tidycircuits_harness.models.auto_circuit import AutoCircuit
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import find_model
from tidycircuits_schemas.graph import reaches_logits

NO_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
IG_STEPS = 10
IG_BATCH = 64  # auto-circuit keeps every source's gradient, so it is timed on one batch and scaled


def load(options):
    model = load_model(find_model(options.model, Path()), torch.device("cpu"))[0]
    rows = pl.read_parquet(options.file).filter(condition="control", draw=1, split="train")
    columns = rows.head(options.prompts).select("clean", "corrupt", "answer", "wrong")
    return model, [column.to_list() for column in columns]


def stages(graph):
    order = edge_order(graph, 0)
    return np.split(order, np.flatnonzero(np.diff(graph.fan_in[order[:, 0]])) + 1)


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def theirs(options):
    model, pairs = load(options)
    peer, setup = timed(lambda: AutoCircuit(model, *pairs))
    layers = stages(model.graph)
    n = options.sample
    ticks = []
    peer.model.wrapped_model.unembed.register_forward_hook(
        lambda *_: ticks.append(time.perf_counter())
    )
    peer.acdc(options.threshold, np.concatenate([edges[:n] for edges in layers]))
    per_edge = np.median(np.diff(ticks)[-n * len(layers) :].reshape(-1, n), axis=1)
    seconds = {"acdc": setup + per_edge @ [len(edges) for edges in layers]}
    if options.whole:
        whole = timed(lambda: peer.acdc(options.threshold, np.concatenate(layers)))[1]
        seconds["acdc, whole run"] = setup + whole
    peer = None
    few = [column[:IG_BATCH] for column in pairs]
    one_batch = timed(lambda: AutoCircuit(model, *few).mask_gradients(IG_STEPS))[1]
    return seconds | {"eap-ig": one_batch * len(pairs[0]) / len(few[0])}


def ours(options, method, circuit=None):
    model, pairs = load(options)
    problem, setup = timed(lambda: Problem(model, list(prepare_chunks(model, *pairs[:2]))))
    keep = None
    if method == "eap-ig":
        seconds = timed(
            lambda: attribute(model, problem.batches, *pairs[2:], integrate="masks", steps=IG_STEPS)
        )[1]
    elif method == "acdc-fast":
        threshold = options.fast_threshold or options.threshold
        keep, seconds = timed(lambda: acdc_fast(problem, threshold=threshold, seed=0))
    elif options.sample_ours:
        seconds = sampled_acdc(problem, options, circuit)
    else:
        order = edge_order(model.graph, 0)
        keep, seconds = timed(lambda: acdc(problem, threshold=options.threshold, order=order))
    row = {"method": method, "seconds": setup + seconds}
    if keep is not None:
        row |= {"edges": int(keep.sum()), "train KL": problem.kl(keep)}
    return row | {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}, keep


def sampled_acdc(problem, options, circuit):
    """Our cost per edge depends on what is kept downstream, for which `circuit` stands in."""
    graph = problem.model.graph
    total = 0.0
    for edges in stages(graph):
        later = graph.fan_in > graph.fan_in[edges[0, 0]]
        keep = np.where(later[:, None], circuit, graph.full())
        edges = edges[reaches_logits(keep)[edges[:, 0]]]
        ticks = [time.perf_counter()]
        acdc(
            problem,
            threshold=options.threshold,
            order=edges[: options.sample_ours],
            start=Checkpoint(keep, 0),
            watcher=Watcher(lambda _, ticks=ticks: ticks.append(time.perf_counter())),
        )
        first, *rest = np.diff(ticks)  # the first includes the set-up that each checkpoint repeats
        total += first * np.ceil(len(edges) / 512) + np.mean(rest) * len(edges)
    return total


def in_fresh_process(function, *arguments, environment=None):
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment or {}), context.Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="prompts; the train split of control, draw 1 is used")
    parser.add_argument("--model", default="pythia-70m")
    parser.add_argument("--prompts", type=int, default=256)
    parser.add_argument("--threshold", type=float, default=1.58e-3)
    parser.add_argument("--fast-threshold", type=float, help="one that gives ACDC's size")
    parser.add_argument("--sample", type=int, default=3, help="auto-circuit's edges per layer")
    parser.add_argument("--sample-ours", type=int, help="our edges per layer (default: all)")
    parser.add_argument("--whole", action="store_true", help="also time its whole run")
    options = parser.parse_args()

    fast, circuit = in_fresh_process(ours, options, "acdc-fast")
    exact = in_fresh_process(ours, options, "acdc", circuit)[0]
    rows = [exact, fast, in_fresh_process(ours, options, "eap-ig")[0]]
    print(f"{options.model}, {options.prompts} prompts, {torch.get_num_threads()} threads")
    for name, environment in (("default", None), ("no page faults", NO_PAGE_FAULTS)):
        seconds = in_fresh_process(theirs, options, environment=environment)
        print(f"auto-circuit, {name}:", {method: round(s) for method, s in seconds.items()})
        for row in rows:
            row[f"ratio, {name}"] = seconds[row["method"].removesuffix("-fast")] / row["seconds"]
    print(tabulate(rows, headers="keys", floatfmt=".3g"))


if __name__ == "__main__":
    main()
