"""Zero and mean ablation, and a circuit's pass with every node computed.

Zeros and means come from no pass of the model, so a node that reads only ablated edges does not put
out its ablated value. Every node with a path to `logits` is computed, and no prefix can be shared.
"""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.batch import Batch, Tokens, chunks, padded, prepare_chunks
from tidycircuits_harness.engine.forward import Context, Trace, context_for, trace, trace_of_outputs
from tidycircuits_harness.engine.gradients import Linearised, Tape
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.patching import circuit_final, sublayers_of
from tidycircuits_schemas.graph import Mask, reaches_logits


def _means(model: Model, prompts: Tokens, parts: list[slice]) -> list[Tensor]:
    """The mean output [n, T, 1, d or dh] of `input` and of each sublayer.

    It is taken per position, counted from the end, over all prompts that are long enough.
    """
    longest = max(map(len, prompts))
    totals: list[Tensor] = []
    for part in parts:
        _, plain, is_token = _plain_pass(model, prompts[part])
        is_token = is_token[None, ..., None]
        left_padding = (0, 0, 0, 0, longest - len(plain.embedded), 0)
        sums = [
            F.pad(values.where(is_token, 0).sum(2, keepdim=True), left_padding)
            for values in (is_token.to(model.embed), plain.embedded[None], *plain.outputs)
        ]
        totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
    n_prompts, *outputs = totals
    return [total / n_prompts for total in outputs]


def _zeros(model: Model, clean: Tokens, corrupt: Tokens, parts: list[slice]) -> list[Tensor]:
    longest = max(clean, key=len)
    return [torch.zeros_like(mean) for mean in _means(model, [longest], [slice(1)])]


# The ablations but `resample`: what `input` and each sublayer put out, the same for every prompt.
_FIXED_OUTPUTS: dict[str, Callable[[Model, Tokens, Tokens, list[slice]], list[Tensor]]] = {
    "zero": _zeros,
    "mean_clean": lambda model, clean, corrupt, parts: _means(model, clean, parts),
    "mean_corrupt": lambda model, clean, corrupt, parts: _means(model, corrupt, parts),
}


def prepare_ablated(
    model: Model, clean: Tokens, corrupt: Tokens, ablation: str, chunk: int | None = None
) -> Iterator[Batch]:
    """Batches in which edges outside a circuit carry what `ablation` names."""
    if ablation == "resample":
        yield from prepare_chunks(model, clean, corrupt, chunk)
        return
    parts = chunks(model, clean, max(map(len, clean)), chunk)
    embedded, *outputs = _FIXED_OUTPUTS[ablation](model, clean, corrupt, parts)
    ablated = trace_of_outputs(model, embedded[0], outputs)
    for part in parts:
        context, plain, _ = _plain_pass(model, clean[part])
        # Of the clean pass, a circuit needs only its two ends.
        ends = Trace(plain.embedded, [plain.inputs[-1][:, -1:].clone()], [])
        n_positions, n_prompts, _ = plain.embedded.shape
        yield Batch(context, ends, _repeated(ablated, n_positions, n_prompts), resampled=False)


def final_stream(model: Model, batch: Batch, keep: Mask) -> Tensor:
    """The stream [B, d] from which a circuit predicts, under the batch's ablation."""
    if batch.resampled and not model.architecture.norms_outputs:
        return circuit_final(model, batch, keep)
    circuit = _linearised(model, batch, keep)
    alive = reaches_logits(keep)
    for sublayer in sublayers_of(model.graph):
        if alive[sublayer.nodes].any():
            circuit.advance(circuit.span(sublayer, alive), record=False)
    return circuit.final()


def walk(model: Model, batch: Batch, keep: Mask) -> tuple[Linearised, list[Tape]]:
    """A circuit's pass at all the batch's positions, and what each sublayer reads and writes."""
    circuit = _linearised(model, batch, keep)
    n_positions = len(batch.clean.embedded)
    spans = [
        span._replace(n_read=n_positions, n_last=n_positions) for span in circuit.whole_spans()
    ]
    return circuit, [circuit.advance(span, record=False) for span in spans]


def _linearised(model: Model, batch: Batch, keep: Mask) -> Linearised:
    return Linearised(model, batch, torch.tensor(keep).to(model.embed), n_directions=0)


def _plain_pass(model: Model, prompts: Tokens) -> tuple[Context, Trace, Tensor]:
    """The context, the pass, and which of its places [T, B] hold a token and not padding."""
    tokens, padding = padded(model, prompts)
    context = context_for(model, padding, 0, len(tokens), [])
    is_token = torch.arange(len(tokens), device=tokens.device)[:, None] >= padding
    return context, trace(model, tokens, context), is_token


def _repeated(single: Trace, n_positions: int, n_prompts: int) -> Trace:
    """The last positions of one prompt's trace, viewed as those of many prompts."""

    def repeat(values: Tensor) -> Tensor:
        return values[:, -n_positions:].expand(-1, n_positions, n_prompts, -1)

    return Trace(
        repeat(single.embedded[None])[0],
        [repeat(stream) for stream in single.inputs],
        [repeat(output) for output in single.outputs],
    )
