"""Prompt pairs made ready for patching: everything that no circuit can change, computed once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tidycircuits_harness.engine.cuda import free_bytes
from tidycircuits_harness.engine.forward import Context, Trace, context_for, trace, unembed
from tidycircuits_harness.engine.model import Model

Tokens = Sequence[Sequence[int]]

_CPU_WORKING_BYTES = 2 << 30


@dataclass(frozen=True)
class Batch:
    """The clean and the corrupt run, from the first position at which any pair differs."""

    context: Context
    clean: Trace
    corrupt: Trace
    resampled: bool = True  # if not, `corrupt` holds other ablated values, and is no run
    _memo: dict[str, Tensor] = field(default_factory=dict)

    def log_probs(self, model: Model) -> Tensor:
        """The unpatched model's prediction, [B, V]."""
        if not self._memo:
            self._memo["log_probs"] = unembed(model, self.model_final).log_softmax(-1)
        return self._memo["log_probs"]

    @property
    def model_final(self) -> Tensor:
        """The stream [B, d] from which the unpatched model predicts."""
        return self.clean.inputs[-1][0, -1]


def padded(model: Model, prompts: Tokens) -> tuple[Tensor, Tensor]:
    """Tokens [T, B] that end together, and how many before each prompt are padding."""
    device, width = model.embed.device, max(map(len, prompts))
    tokens = torch.tensor([[0] * (width - len(p)) + list(p) for p in prompts], device=device)
    return tokens.T, torch.tensor([width - len(p) for p in prompts], device=device)


def prepare(model: Model, clean: Tokens, corrupt: Tokens) -> Batch:
    """Run both twins of each pair. Twins have equal lengths; pairs need not.

    Under resample ablation nothing can change before the twins first differ, so of that prefix
    only the keys and values are kept.
    """
    (clean_ids, padding), (corrupt_ids, _) = padded(model, clean), padded(model, corrupt)
    width = len(clean_ids)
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
    for part in chunks(model, clean, patched_length(clean, corrupt), chunk):
        yield prepare(model, clean[part], corrupt[part])


def chunks(model: Model, prompts: Tokens, n_patched: int, chunk: int | None) -> list[slice]:
    """Nearly equal parts of the prompts."""
    most = chunk or _fitting(model, n_patched, max(map(len, prompts)))
    size = math.ceil(len(prompts) / math.ceil(len(prompts) / most))
    return [slice(i, i + size) for i in range(0, len(prompts), size)]


def patched_length(clean: Tokens, corrupt: Tokens) -> int:
    """The number of final positions in which any pair can differ."""
    return max(
        next((len(a) - i for i in range(len(a)) if a[i] != b[i]), 1)
        for a, b in zip(clean, corrupt, strict=True)
    )


def working_bytes(model: Model) -> int:
    if model.embed.is_cuda:
        return free_bytes(model.embed.device) // 4
    return _CPU_WORKING_BYTES


def _fitting(model: Model, n_patched: int, longest: int) -> int:
    # A pass holds two vectors per node and patched position, two more per port, and the prefix.
    graph, budget = model.graph, working_bytes(model)
    vectors = (2 + 2 * graph.ports) * len(graph.nodes) * n_patched
    vectors += (2 * graph.n_layers + 16) * longest
    n_tokens, width = model.embed.shape
    return max(1, budget // ((vectors * width + 4 * n_tokens) * model.embed.element_size()))
