"""Prompt pairs made ready for patching: everything that no circuit can change, computed once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from tidycircuits_harness.engine.cuda import free_bytes
from tidycircuits_harness.engine.forward import Context, Trace, context_after, predict, trace
from tidycircuits_harness.engine.model import Model

Tokens = Sequence[Sequence[int]]

_CPU_WORKING_BYTES = 2 << 30


@dataclass(frozen=True)
class Batch:
    """The clean and the corrupt pass, from the first position at which any pair differs."""

    context: Context
    clean: Trace
    corrupt: Trace
    resampled: bool = True  # if not, `corrupt` holds other ablated values, from no pass
    _memo: dict[str, Tensor] = field(default_factory=dict)

    def log_probs(self, model: Model) -> Tensor:
        """The unpatched model's prediction, [B, V]."""
        if not self._memo:
            self._memo["log_probs"] = predict(model, self.model_final)
        return self._memo["log_probs"]

    @property
    def model_final(self) -> Tensor:
        """The stream [B, d] from which the unpatched model predicts."""
        return self.clean.inputs[-1][0, -1]

    @property
    def empty_final(self) -> Tensor:
        """The stream [B, d] from which the empty circuit predicts."""
        return self.corrupt.inputs[-1][0, -1]

    @property
    def n_prompts(self) -> int:
        return len(self.model_final)

    @cached_property
    def n_bytes(self) -> int:
        """About: a stream that two sublayers read counts twice."""
        tensors = [tensor for pair in self.context.prefix for tensor in pair]
        for recorded in (self.clean, self.corrupt):
            tensors += [*recorded.inputs, *recorded.outputs]
        return sum(tensor.nbytes for tensor in tensors)


def with_parts(batches: Iterable[Batch]) -> Iterator[tuple[Batch, slice]]:
    """Each batch, and which of all the prompts it holds."""
    start = 0
    for batch in batches:
        yield batch, slice(start, start + batch.n_prompts)
        start += batch.n_prompts


def padded(model: Model, prompts: Tokens) -> tuple[Tensor, Tensor]:
    """Tokens [T, B] that end together, and how many before each prompt are padding."""
    device = model.embed.device
    width = max(map(len, prompts))
    tokens = torch.tensor([[0] * (width - len(p)) + list(p) for p in prompts], device=device)
    # The stream takes the tokens' layout, and a transposed one is multiplied a position at a time.
    return tokens.T.contiguous(), torch.tensor([width - len(p) for p in prompts], device=device)


def prepare(model: Model, clean: Tokens, corrupt: Tokens) -> Batch:
    """Run both twins of each pair. Twins have equal lengths; pairs need not.

    Under resample ablation nothing can change before the twins first differ, so of that prefix
    only the keys and values are kept.
    """
    clean_ids, padding = padded(model, clean)
    corrupt_ids, _ = padded(model, corrupt)
    shared = len(clean_ids) - patched_length(clean, corrupt)
    context = context_after(model, clean_ids, padding, shared)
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
    """How many prompts fit in the working memory at once."""
    graph = model.graph
    n_tokens, width = model.embed.shape
    # For each node and patched position, a pass holds two vectors, two more per port, and one for
    # each norm that heads share.
    per_node = 2 + 2 * graph.ports
    per_node += model.architecture.norms_outputs + 2 * (model.architecture.qk_norm == "layer")
    node_vectors = per_node * len(graph.nodes) * n_patched
    # For each position, a key and a value per layer, and about 16 while a block is computed.
    prefix_vectors = (2 * graph.n_layers + 16) * longest
    numbers_per_prompt = (node_vectors + prefix_vectors) * width + 4 * n_tokens
    return max(1, working_bytes(model) // (numbers_per_prompt * model.embed.element_size()))
