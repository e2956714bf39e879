"""The engine's speed on any device. Needs only torch and NumPy, and no network:

    PYTHONPATH=harness:schemas:tests python benchmarks/engine.py --device cuda

Weights are random, in the shape of `--model`, unless `--weights` names a file that
`--save FILE` wrote on a machine with the whole harness. Random weights keep other edges than
trained ones, so only saved weights give times that compare with the other benchmarks.
"""

import argparse
import resource
import time
from dataclasses import asdict
from pathlib import Path

import torch

from random_models import random_model, random_pairs
from tidycircuits_harness.discovery.acdc import acdc
from tidycircuits_harness.discovery.attribution import attribute
from tidycircuits_harness.discovery.fast import acdc_fast
from tidycircuits_harness.discovery.nested import nested
from tidycircuits_harness.discovery.search import Problem, edge_order
from tidycircuits_harness.discovery.stream import Pairs
from tidycircuits_harness.engine.batch import prepare_chunks
from tidycircuits_harness.engine.cuda import full_precision
from tidycircuits_harness.engine.model import Architecture, Layer, Model
from tidycircuits_harness.engine.outcomes import measure_outcomes
from tidycircuits_schemas.graph import Graph, known_graph

WIDTHS = {"pythia-14m": 128, "pythia-70m": 512, "pythia-160m": 768, "pythia-410m": 1024}


def build(options):
    if options.weights is None:
        graph = known_graph(options.model)
        width = WIDTHS[options.model]
        return random_model(graph, width, 50_304, dtype=torch.float32, device=options.device)
    saved = torch.load(options.weights, map_location=options.device, weights_only=True)
    layers = tuple(Layer(**layer) for layer in saved["layers"])
    parts = {
        "graph": Graph(**saved["graph"]),
        "architecture": Architecture(**saved["architecture"]),
    }
    return Model(**saved | parts | {"layers": layers})


def copying_pairs(n):
    """Prompts shaped like the copying task, on arbitrary tokens."""
    context, corrupt, _, wrong = random_pairs(n, 22, 5, n_tokens=50_000)
    return [p[:17] + p[1:6] for p in context], corrupt, [p[6] for p in context], wrong


@full_precision()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda", type=torch.device)
    parser.add_argument("--model", default="pythia-70m", choices=WIDTHS)
    parser.add_argument("--prompts", type=int, default=256)
    parser.add_argument("--threshold", type=float, default=1.58e-3)
    parser.add_argument("--skip", nargs="*", default=[], metavar="JOB", help="such as acdc")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--save", type=Path, help="write the real model's weights, and stop")
    options = parser.parse_args()
    if options.save:
        from tidycircuits_harness.models.loading import load_model
        from tidycircuits_harness.models.sources import find_model

        model = load_model(find_model(options.model, Path()), torch.device("cpu"))[0]
        return torch.save(asdict(model), options.save)

    model = build(options)
    pairs = copying_pairs(options.prompts)
    on_gpu = options.device.type == "cuda"
    problem = Problem(model, list(prepare_chunks(model, *pairs[:2])))
    threshold = options.threshold
    order = edge_order(model.graph, 0)
    circuits = [model.graph.full()] * 20
    jobs = {
        "evaluate 20": lambda: measure_outcomes(model, problem.batches, circuits, *pairs[2:]),
        "eap-ig": lambda: attribute(model, problem.batches, *pairs[2:], integrate="inputs"),
        "nested": lambda: nested(model, Pairs(*pairs)),
        "acdc-fast": lambda: acdc_fast(problem, threshold=threshold, seed=0),
        "acdc": lambda: acdc(problem, threshold=threshold, order=order, screen=False),
        "acdc-screened": lambda: acdc(problem, threshold=threshold, order=order, screen=True),
    }
    print(
        torch.cuda.get_device_name(options.device) if on_gpu else "cpu", f"chunks {problem.sizes}"
    )
    if on_gpu:  # a kernel is loaded when it is first used
        jobs["evaluate 20"]()
        attribute(model, problem.batches, *pairs[2:])
    results = {}
    for name, job in jobs.items():
        if name in options.skip:
            continue
        started = time.perf_counter()
        results[name] = job()  # every job ends by copying its result to the host
        seconds = time.perf_counter() - started
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1e3
        peak = torch.cuda.max_memory_allocated(options.device) if on_gpu else host
        size = f", {results[name].sum()} edges" if name.startswith("acdc") else ""
        print(f"{name:<15}{seconds:8.2f} s, peak so far {peak / 1e9:.1f} GB{size}", flush=True)
    if {"acdc", "acdc-screened"} <= results.keys():
        differing = (results["acdc"] != results["acdc-screened"]).sum()
        print(f"screening changed {differing} of {len(order)} decisions")


if __name__ == "__main__":
    main()
