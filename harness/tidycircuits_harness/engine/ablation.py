"""Zero and mean ablation, and a circuit's run with every node computed.

Zeros and means are no run of the model, so a node that reads only ablated edges does not put out
its ablated value. Every node with a path to `logits` is computed, and no prefix can be shared.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.batch import Batch, Tokens, chunks, padded, prepare_chunks
from tidycircuits_harness.engine.forward import Context, Trace, context_for, trace
from tidycircuits_harness.engine.gradients import Linearised, Tape
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.patching import blocks_of, circuit_final
from tidycircuits_schemas.graph import Mask, reaches_logits


def prepare_ablated(
    model: Model, clean: Tokens, corrupt: Tokens, ablation: str, chunk: int | None = None
) -> Iterator[Batch]:
    """Batches in which edges outside a circuit carry what `ablation` names.

    A mean is taken per position, counted from the end, over all prompts that are long enough.
    """
    if ablation == "resample":
        yield from prepare_chunks(model, clean, corrupt, chunk)
        return
    parts = chunks(model, clean, max(map(len, clean)), chunk)
    if ablation == "zero":
        longest = max(clean, key=len)
        sources = [torch.zeros_like(mean) for mean in _means(model, [longest], [slice(1)])]
    else:
        sources = _means(model, clean if ablation == "mean_clean" else corrupt, parts)
    embedded, *outputs = sources
    streams = _streams(model, embedded, outputs)
    for part in parts:
        context, run, _ = _run(model, clean[part])
        shape = run.embedded.shape[:2]
        ablated = Trace(
            _spread(embedded, shape)[0],
            [_spread(stream, shape) for stream in streams],
            [_spread(output, shape) for output in outputs],
            [],
        )
        ends = Trace(run.embedded, [run.inputs[-1][:, -1:].clone()], [], [])
        yield Batch(context, ends, ablated, resampled=False)


def final_stream(model: Model, batch: Batch, keep: Mask) -> Tensor:
    """The stream [B, d] from which a circuit predicts, under the batch's ablation."""
    if batch.resampled:
        return circuit_final(model, batch, keep)
    run, alive = _linearised(model, batch, keep), reaches_logits(keep)
    for block in blocks_of(model.graph):
        if alive[block.nodes].any():
            run.advance(run.span(block, alive), record=False)
    return run.final()


def walk(model: Model, batch: Batch, keep: Mask) -> Iterator[Tape]:
    """What each block reads and writes inside a circuit, at all the batch's positions."""
    run, n = _linearised(model, batch, keep), len(batch.clean.embedded)
    for block in blocks_of(model.graph):
        span = run.span(block, np.ones(keep.shape[1], dtype=bool))
        yield run.advance(span._replace(n_read=n, n_last=n), record=False)


def _linearised(model: Model, batch: Batch, keep: Mask) -> Linearised:
    return Linearised(model, batch, torch.tensor(keep).to(model.embed), 0)


def _run(model: Model, prompts: Tokens) -> tuple[Context, Trace, Tensor]:
    """The context, the plain run, and which of its tokens [T, B] are no padding."""
    tokens, padding = padded(model, prompts)
    context = context_for(model, padding, 0, len(tokens), [])
    real = torch.arange(len(tokens), device=tokens.device)[:, None] >= padding
    return context, trace(model, tokens, context), real


def _means(model: Model, prompts: Tokens, parts: list[slice]) -> list[Tensor]:
    """The mean output [n, T, 1, d or dh] of `input` and of each block."""
    width, totals = max(map(len, prompts)), None
    for part in parts:
        _, run, real = _run(model, prompts[part])
        real = real[None, ..., None]
        sums = [
            F.pad(y.where(real, 0).sum(2, keepdim=True), (0, 0, 0, 0, width - y.shape[1], 0))
            for y in (real.to(model.embed), run.embedded[None], *run.outputs)
        ]
        totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
    count, *outputs = totals or []
    return [total / count for total in outputs]


def _streams(model: Model, embedded: Tensor, outputs: list[Tensor]) -> list[Tensor]:
    """What each block, and then `logits`, reads when the sources put out these values."""
    stream, read = embedded, []
    for layer, z, mlp_output in zip(model.layers, outputs[::2], outputs[1::2], strict=True):
        attended = stream + torch.einsum("htbk,hkd->tbd", z, layer.w_o) + layer.b_o
        read += [stream, stream if model.graph.parallel else attended]
        stream = attended + mlp_output
    return [*read, stream]


def _spread(values: Tensor, shape: torch.Size) -> Tensor:
    return values[:, -shape[0] :].expand(-1, *shape, -1)
