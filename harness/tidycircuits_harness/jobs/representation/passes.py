"""Forward passes that are watched, inside a circuit or not, and passes that are overwritten."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from tidycircuits_harness.engine.ablation import walk
from tidycircuits_harness.engine.batch import Batch, Tokens, padded
from tidycircuits_harness.engine.forward import (
    ALL,
    BlockSite,
    Context,
    Trace,
    attention_output,
    attention_pattern,
    block,
    context_after,
    preactivation,
    project,
    split_ports,
    trace,
)
from tidycircuits_harness.engine.model import Model
from tidycircuits_schemas.graph import Mask

Index = tuple[Tensor, Tensor]  # of one position in each prompt, into a tensor [T, B, ...]


class Place(NamedTuple):
    """A site of the model, in one layer and at one position."""

    site: str
    layer: int
    position: int  # from 0 at a prompt's start, or from -1 at its end
    head: int | None = None


@dataclass(frozen=True)
class Watched:
    """A pass over the last T positions of B prompts."""

    model: Model
    context: Context
    trace: Trace
    residuals: list[Tensor]  # the stream after each layer, [T, B, d]

    @property
    def final(self) -> Tensor:
        """The stream [B, d] that the logits read."""
        return self.residuals[-1][-1]

    def heads(self, layer: int) -> Tensor:
        """The heads' outputs before W_O, [H, T, B, dh]."""
        return self.trace.outputs[2 * layer]

    def mlp(self, layer: int) -> Tensor:
        """The MLP's output, [T, B, d]."""
        return self.trace.outputs[2 * layer + 1][0]

    def last_pattern(self, layer: int) -> Tensor:
        """Where each head looks from the last position, [H, B, P + T]."""
        qkv = project(self.model, self.model.layers[layer], ALL, self.trace.inputs[2 * layer])
        q, k, _ = split_ports(qkv, self.context, layer)
        return attention_pattern(q[:, :, -1:], k, self.context, layer, ALL)[:, :, 0]

    def value(self, place: Place) -> Tensor:
        """The vectors [B, width] at a place; a head's are those before W_O."""
        positions, prompts = index_of(self.context, place.position)
        return _READERS[place.site](self, place, (positions.clamp(min=0), prompts))


def _read_attention(watched: Watched, place: Place, at: Index) -> Tensor:
    layer = watched.model.layers[place.layer]
    positions, prompts = at
    return attention_output(watched.model, layer, watched.heads(place.layer)[:, positions, prompts])


def _read_preactivation(watched: Watched, place: Place, at: Index) -> Tensor:
    mlp_input = watched.trace.inputs[2 * place.layer + 1][0]
    return preactivation(watched.model, watched.model.layers[place.layer], mlp_input[at])


_READERS: dict[str, Callable[[Watched, Place, Index], Tensor]] = {
    "embedding": lambda watched, place, at: watched.trace.embedded[at],
    "residual": lambda watched, place, at: watched.residuals[place.layer][at],
    "head": lambda watched, place, at: watched.heads(place.layer)[place.head][at],
    "attention": _read_attention,
    "mlp": lambda watched, place, at: watched.mlp(place.layer)[at],
    "mlp_pre": _read_preactivation,
}


def index_of(context: Context, position: int) -> Index:
    """Where each prompt has a position; below 0 if that is before the start of the pass."""
    last = context.positions[-1]
    steps_back = last - position if position >= 0 else torch.full_like(last, -position - 1)
    return len(context.positions) - 1 - steps_back, torch.arange(len(last), device=last.device)


def watch(model: Model, prompts: Tokens, n_last: int | None = None) -> Watched:
    """The plain pass. Of the positions before the `n_last`, only keys and values are kept."""
    tokens, padding = padded(model, prompts)
    n_prefix = len(tokens) - n_last if n_last else 0
    context = context_after(model, tokens, padding, n_prefix)
    plain = trace(model, tokens[n_prefix:], context)
    # The stream after a layer is what the next one's heads read, or the logits.
    return Watched(model, context, plain, [stream[0] for stream in plain.inputs[2::2]])


def watch_inside(model: Model, batch: Batch, keep: Mask) -> Watched:
    """A circuit's pass, at the positions where the twins may differ.

    Each node reads a sum of its own, so there is no one stream. What is called that here is live
    for each source that a later layer or the logits still read, and corrupt for the others. After
    the last layer, it is what the logits read.
    """
    graph = model.graph
    corrupt = batch.corrupt
    circuit, tapes = walk(model, batch, keep)
    inside = Trace(
        batch.clean.embedded, [tape.inputs for tape in tapes], [tape.outputs for tape in tapes]
    )
    residuals = []
    for i in range(graph.n_layers):
        n_sources = graph.index[f"m{i}"] + 1
        first_later_row = graph.rows(graph.nodes[n_sources]).start
        still_read = corrupt.embedded.new_tensor(keep[first_later_row:, :n_sources].any(0))
        residuals.append(circuit.with_changes(corrupt.inputs[2 * i + 2][0], still_read[None])[0])
    return Watched(model, batch.context, inside, residuals)


def values_inside(
    model: Model, batch: Batch, keep: Mask, prompts: Tokens, places: Sequence[Place]
) -> Iterator[Tensor]:
    """A circuit's vectors at each place. Before the twins differ, they are the model's own."""
    inside = watch_inside(model, batch, keep)
    plain = None
    for place in places:
        positions, _ = index_of(batch.context, place.position)
        in_prefix = positions < 0
        if not in_prefix.any():
            yield inside.value(place)
            continue
        if plain is None:
            plain = watch(model, prompts)
        yield plain.value(place).where(in_prefix[:, None], inside.value(place))


def overwrite(base: Watched, place: Place, change: Callable[[Tensor], Tensor]) -> Tensor:
    """The stream [B, d] that the logits read when `change` maps the vectors at one place."""
    model = base.model
    at: tuple[Tensor, ...] = index_of(base.context, place.position)
    if place.head is not None:
        at = (torch.full_like(at[0], place.head), *at)

    def edit(site: BlockSite, value: Tensor) -> Tensor:
        if site != place.site:
            return value
        return value.index_put(at, change(value[at]))

    if place.site == "residual":
        stream = base.residuals[place.layer]
        stream = stream.index_put(at, change(stream[at]))
    else:
        stream = base.trace.inputs[2 * place.layer][0]
        stream = block(model, place.layer, stream, base.context, edit)
    for index in range(place.layer + 1, len(model.layers)):
        stream = block(model, index, stream, base.context)
    return stream[-1]
