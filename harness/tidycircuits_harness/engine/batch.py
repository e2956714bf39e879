"""Prompt pairs made ready for patching: everything that no circuit can change, computed once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tidycircuits_harness.engine.forward import Context, Trace, context_for, trace
from tidycircuits_harness.engine.model import Model

Tokens = Sequence[Sequence[int]]

_CPU_WORKING_BYTES = 2 << 30


@dataclass(frozen=True)
class Batch:
    """The clean and the corrupt run, from the first position at which any pair differs."""

    context: Context
    clean: Trace
    corrupt: Trace

    @property
    def model_final(self) -> Tensor:
        """The stream [B, d] from which the unpatched model predicts."""
        return self.clean.inputs[-1][0, -1]


def prepare(model: Model, clean: Tokens, corrupt: Tokens) -> Batch:
    """Run both twins of each pair. Twins have equal lengths; pairs need not.

    Under resample ablation nothing can change before the twins first differ, so of that prefix
    only the keys and values are kept.
    """
    device, width = model.embed.device, max(map(len, clean))
    padding = torch.tensor([width - len(prompt) for prompt in clean], device=device)
    clean_ids, corrupt_ids = (
        torch.tensor([[0] * (width - len(p)) + list(p) for p in twin], device=device).T
        for twin in (clean, corrupt)
    )
    shared = width - patched_length(clean, corrupt)
    prefix: list[tuple[Tensor, Tensor]] = []
    if shared:
        context = context_for(model, padding, 0, shared, [])
        prefix = trace(model, clean_ids[:shared], context, keys_only=True).keys_values
    context = context_for(model, padding, shared, width, prefix)
    return Batch(
        context,
        clean=trace(model, clean_ids[shared:], context),
        corrupt=trace(model, corrupt_ids[shared:], context),
    )


def prepare_chunks(
    model: Model, clean: Tokens, corrupt: Tokens, chunk: int | None = None
) -> Iterator[Batch]:
    """Batches of at most `chunk` prompts; by default, as many as the working memory allows."""
    size = math.ceil(
        len(clean) / math.ceil(len(clean) / (chunk or _fitting(model, clean, corrupt)))
    )
    for i in range(0, len(clean), size):
        yield prepare(model, clean[i : i + size], corrupt[i : i + size])


def patched_length(clean: Tokens, corrupt: Tokens) -> int:
    """The number of final positions in which any pair can differ."""
    return max(
        next((len(a) - i for i in range(len(a)) if a[i] != b[i]), 1)
        for a, b in zip(clean, corrupt, strict=True)
    )


def _fitting(model: Model, clean: Tokens, corrupt: Tokens) -> int:
    budget = _CPU_WORKING_BYTES
    if model.embed.is_cuda:
        budget = torch.cuda.mem_get_info(model.embed.device)[0] // 4
    # A pass holds about four vectors per node and patched position, and the prefix's activations.
    vectors = 4 * len(model.graph.nodes) * patched_length(clean, corrupt)
    vectors += (2 * model.graph.n_layers + 16) * max(map(len, clean))
    n_tokens, width = model.embed.shape
    return max(1, budget // ((vectors * width + 4 * n_tokens) * model.embed.element_size()))
