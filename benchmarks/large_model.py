"""The memory that `nested` needs on Llama-3.1-8B with split ports, counted on meta tensors.

    ./run python benchmarks/large_model.py

Meta tensors have shapes and no values, so this runs the real code without weights. It counts every
tensor that is alive at one time, temporaries included, and not a GPU's own overhead.
"""

import argparse
from unittest import mock

import torch
from torch.distributed._tools.mem_tracker import MemTracker

from tidycircuits_harness.discovery import stream
from tidycircuits_harness.discovery.nested import loss_gradient
from tidycircuits_harness.discovery.stream import PROMPTS_HELD, Pairs, PromptStream
from tidycircuits_harness.engine import batch
from tidycircuits_harness.engine.model import Architecture, Layer, Model
from tidycircuits_schemas.graph import Graph

GRAPH = Graph(32, 32, parallel=False, split=True)
WIDTH, HEAD_WIDTH, MLP_WIDTH, N_TOKENS = 4096, 128, 14336, 128256
N_STEPS = 1000


def meta(*shape):
    return torch.empty(shape, device="meta")


def llama():
    """The engine gives each head its own copy of the keys' and values' weights."""
    heads = GRAPH.n_heads
    layers = [
        Layer(
            w_qkv=meta(heads, WIDTH, 3 * HEAD_WIDTH),
            b_qkv=meta(heads, 1, 3 * HEAD_WIDTH),
            w_o=meta(heads, HEAD_WIDTH, WIDTH),
            b_o=meta(WIDTH),
            w_in=meta(2 * MLP_WIDTH, WIDTH),
            b_in=meta(2 * MLP_WIDTH),
            w_out=meta(WIDTH, MLP_WIDTH),
            b_out=meta(WIDTH),
        )
        for _ in range(GRAPH.n_layers)
    ]
    return Model(
        GRAPH,
        Architecture("silu", 1e-5, gated=True),
        embed=meta(N_TOKENS, WIDTH),
        pos_embed=None,
        inv_freq=meta(GRAPH.n_layers, HEAD_WIDTH // 2),
        layers=tuple(layers),
        w_u=meta(N_TOKENS, WIDTH),
        b_u=meta(N_TOKENS),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--card", type=float, default=80, help="the GPU's memory, in GB")
    parser.add_argument("--patched", type=int, default=14, help="positions")
    parser.add_argument("--length", type=int, default=22, help="tokens in a prompt")
    options = parser.parse_args()
    clean = [1] * options.length
    corrupt = clean[: -options.patched] + [2] * options.patched
    pairs = Pairs(*([tokens] * PROMPTS_HELD for tokens in (clean, corrupt, [1], [2])))

    with MemTracker() as tracker, torch.no_grad():

        def gigabytes(when):
            return tracker.get_tracker_snapshot(when)[torch.device("meta")]["Total"] / 1e9

        def working_bytes(model):
            """As on a GPU: a quarter of what is free."""
            return int((options.card - gigabytes("current")) * 1e9 / 4)

        model = llama()
        print(f"{GRAPH.n_edges():,} edges; weights {gigabytes('current'):.1f} GB")
        with (
            mock.patch.object(stream, "working_bytes", working_bytes),
            mock.patch.object(batch, "working_bytes", working_bytes),
        ):
            prompts = PromptStream(model, pairs, N_STEPS, seed=0, chunk=None)
            groups = (prompts.at(step) for step in range(PROMPTS_HELD // stream.PROMPTS_PER_STEP))
            largest = max(groups, key=lambda group: group.batches[0].n_prompts)
            loss_gradient(model, largest, meta(*GRAPH.full().shape), "kl", jitter=0.5)
        print(f"peak {gigabytes('peak'):.1f} GB, with a full window of prompts")


if __name__ == "__main__":
    main()
