"""Our `eap` beside transformer-lens's own edge attribution: their times and their scores.

    ./run python benchmarks/lens_eap.py REFERENCE/prompts.parquet

Both have split ports. transformer-lens scores one prompt at a time, and each position apart, so it
is timed on a few prompts and scaled. Its gradient is taken on the second prompt of a pair, so it is
given the twins in the other order, and its signs are reversed.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import polars as pl
import torch
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.attribution_patching import (
    EdgeAttributionConfig,
    attribution_patch,
)

from tidycircuits_harness.discovery.attribution import attribute
from tidycircuits_harness.engine.batch import prepare_chunks
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import find_model

PORTS = {"q_input": "q", "k_input": "k", "v_input": "v"}


def name_of(node):
    if node.kind in ("embed", "logits"):
        return {"embed": "input", "logits": "logits"}[node.kind]
    return f"m{node.layer}" if node.head is None else f"a{node.layer}.h{node.head}"


def theirs(source, rows):
    """The scores, and the seconds of the quickest prompt."""
    bridge = TransformerBridge.boot_transformers(source.location, device="cpu", dtype=torch.float32)
    bridge.eval()
    graph = source.graph
    scores = np.zeros(graph.full().shape)
    seconds = []
    for clean, corrupt, answer, wrong in rows.iter_rows():

        def difference(logits, answer=answer, wrong=wrong):
            return logits[0, -1, answer] - logits[0, -1, wrong]

        twins = torch.tensor([corrupt]), torch.tensor([clean])
        started = time.perf_counter()
        result = attribution_patch(bridge, *twins, difference, EdgeAttributionConfig("edge"))
        seconds.append(time.perf_counter() - started)
        for (writer, reader), score in result.edge_scores.items():
            row = graph.rows(name_of(reader), PORTS.get(reader.kind, "joint"))
            scores[row, graph.index[name_of(writer)]] -= score / len(rows)
    return scores, min(seconds)


def ours(model, rows):
    clean, corrupt, answers, wrong = (column.to_list() for column in rows)
    started = time.perf_counter()
    scores = attribute(model, prepare_chunks(model, clean, corrupt), answers, wrong)
    return scores, time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="prompts; the train split of control, draw 1 is used")
    parser.add_argument("--model", default="pythia-70m")
    parser.add_argument("--sample", type=int, default=4, help="prompts for transformer-lens")
    options = parser.parse_args()
    rows = pl.read_parquet(options.file).filter(condition="control", draw=1, split="train")
    rows = rows.select("clean", "corrupt", "answer", "wrong")
    source = find_model(options.model, Path(), split=True)
    model = load_model(source, torch.device("cpu"))[0]

    their_scores, per_prompt = theirs(source, rows.head(options.sample))
    our_scores = ours(model, rows.head(options.sample))[0]
    seconds = ours(model, rows)[1]

    gap = np.abs(our_scores - their_scores)[source.graph.full()].max() / np.abs(our_scores).max()
    estimate = per_prompt * len(rows)
    print(f"{len(rows)} prompts: ours {seconds:.1f} s, theirs about {estimate:.0f} s")
    print(f"ratio {estimate / seconds:.0f}; largest gap in a score, over the largest: {gap:.1e}")


if __name__ == "__main__":
    main()
