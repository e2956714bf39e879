"""Engine models with random weights, from torch and NumPy alone."""

import numpy as np
import torch

from tidycircuits_harness.engine.folding import fold
from tidycircuits_harness.engine.model import Architecture
from tidycircuits_schemas.graph import Graph


def random_model(graph: Graph, d=32, n_tokens=400, *, dtype=torch.float64, device="cpu", seed=0):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape, scale=1.0):
        return torch.randn(shape, generator=generator, dtype=dtype) * scale

    heads = graph.n_heads
    dh = d // heads
    unit = d**-0.5
    weights = {"embed.W_E": normal(n_tokens, d), "unembed.b_U": normal(n_tokens, scale=0.1)}
    weights["unembed.W_U"] = normal(d, n_tokens, scale=2 * unit)
    norms = ["ln_final"]
    for at in (f"blocks.{i}" for i in range(graph.n_layers)):
        norms += [f"{at}.ln1", f"{at}.ln2"]
        shapes = {f"attn.W_{port}": (heads, d, dh) for port in "QKV"}
        shapes |= {f"attn.b_{port}": (heads, dh) for port in "QKV"}
        shapes |= {"attn.W_O": (heads, dh, d), "attn.b_O": (d,), "mlp.W_in": (d, 4 * d)}
        shapes |= {"mlp.b_in": (4 * d,), "mlp.W_out": (4 * d, d), "mlp.b_out": (d,)}
        weights |= {f"{at}.{name}": normal(*shape, scale=unit) for name, shape in shapes.items()}
    for norm in norms:
        weights |= {f"{norm}.w": 1 + normal(d, scale=0.1), f"{norm}.b": normal(d, scale=0.1)}
    inv_freq = 10_000 ** -torch.linspace(0, 1, dh // 4 + 1, dtype=dtype)[:-1]
    return fold(
        weights, graph, Architecture("gelu", 1e-5), inv_freq=inv_freq, device=device, dtype=dtype
    )


def random_pairs(n, length=7, differing=3, n_tokens=400, seed=0):
    """Clean prompts, corrupt twins that differ in the last tokens, answers and wrong answers."""
    random = np.random.default_rng(seed)
    clean, corrupt = random.integers(1, n_tokens, (2, n, length))
    corrupt[:, : length - differing] = clean[:, : length - differing]
    return clean.tolist(), corrupt.tolist(), *random.integers(1, n_tokens, (2, n)).tolist()
