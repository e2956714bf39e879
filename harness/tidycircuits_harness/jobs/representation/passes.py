"""Forward passes that are watched, inside a circuit or not, and passes that are overwritten."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.ablation import walk
from tidycircuits_harness.engine.batch import Batch, Tokens, padded
from tidycircuits_harness.engine.forward import (
    ALL,
    Context,
    Trace,
    attend,
    context_for,
    mlp,
    normalise,
    project,
    trace,
)
from tidycircuits_harness.engine.model import Layer, Model
from tidycircuits_schemas.graph import Mask


class Place(NamedTuple):
    site: str
    layer: int
    position: int  # from 0 at a prompt's start, or from -1 at its end
    head: int | None = None


@dataclass(frozen=True)
class Watched:
    """A run over the last T positions of B prompts."""

    model: Model
    context: Context
    run: Trace
    residuals: list[Tensor]  # the stream after each layer, [T, B, d]

    def value(self, place: Place) -> Tensor:
        """The vectors [B, width] at a place; a head's are those before W_O."""
        site, i = place.site, place.layer
        when, prompts = index_of(self.context, place.position)
        layer, at = self.model.layers[i], (when.clamp(min=0), prompts)
        if site == "head":
            return self.run.outputs[2 * i][place.head][at]
        if site == "attention":
            return written(layer, self.run.outputs[2 * i][:, at[0], at[1]])
        if site == "mlp":
            return self.run.outputs[2 * i + 1][0][at]
        if site == "mlp_pre":
            x = normalise(self.model, self.run.inputs[2 * i + 1][0][at])
            return F.linear(x, layer.w_in, layer.b_in)
        return self.run.embedded[at] if site == "embedding" else self.residuals[i][at]


def index_of(context: Context, position: int) -> tuple[Tensor, Tensor]:
    """Each prompt's index in a tensor [T, B, ...]; below 0 if that is before the run's start."""
    last = context.positions[-1]
    back = last - position if position >= 0 else torch.full_like(last, -position - 1)
    return len(context.positions) - 1 - back, torch.arange(len(last), device=last.device)


def written(layer: Layer, z: Tensor) -> Tensor:
    """A layer's attention output [..., d] from its heads' [H, ..., dh]."""
    return z.movedim(0, -2).flatten(-2) @ layer.w_o.flatten(0, 1) + layer.b_o


def watch(model: Model, prompts: Tokens, n_last: int | None = None) -> Watched:
    """The plain run. Of the positions before the `n_last`, only keys and values are kept."""
    tokens, padding = padded(model, prompts)
    start, prefix = len(tokens) - (n_last or len(tokens)), []
    if start:
        before = context_for(model, padding, 0, start, [])
        prefix = trace(model, tokens[:start], before, keys_only=True).keys_values
    context = context_for(model, padding, start, len(tokens), prefix)
    run = trace(model, tokens[start:], context)
    return Watched(model, context, run, [stream[0] for stream in run.inputs[2::2]])


def watch_inside(model: Model, batch: Batch, keep: Mask) -> Watched:
    """A circuit's run, at the positions where the twins may differ.

    Each node reads a sum of its own, so there is no one stream. What is called that here is live
    for each source that a later layer or the logits still read, and corrupt for the others. After
    the last layer, it is what the logits read.
    """
    graph, corrupt, tapes = model.graph, batch.corrupt, list(walk(model, batch, keep))
    changes, residuals = [(batch.clean.embedded - corrupt.embedded)[None]], []
    for i, layer in enumerate(model.layers):
        heads, own_mlp = (tapes[j].outputs - corrupt.outputs[j] for j in (2 * i, 2 * i + 1))
        changes += [heads @ layer.w_o[:, None], own_mlp]
        n_sources = graph.index[f"m{i}"] + 1
        read = keep[graph.rows(graph.nodes[n_sources]).start :, :n_sources].any(0)
        shares = corrupt.embedded.new_tensor(read).split([len(change) for change in changes])
        live = (torch.tensordot(*pair, dims=1) for pair in zip(shares, changes, strict=True))
        residuals.append(sum(live, corrupt.inputs[2 * i + 2][0]))
    run = Trace(batch.clean.embedded, [t.inputs for t in tapes], [t.outputs for t in tapes], [])
    return Watched(model, batch.context, run, residuals)


def values_inside(
    model: Model, batch: Batch, keep: Mask, prompts: Tokens, places: Sequence[Place]
) -> Iterator[Tensor]:
    """A circuit's vectors at each place. Before the twins differ, they are the model's own."""
    inside, plain = watch_inside(model, batch, keep), None
    for place in places:
        early = index_of(batch.context, place.position)[0] < 0
        if not early.any():
            yield inside.value(place)
            continue
        plain = plain or watch(model, prompts)
        yield plain.value(place).where(early[:, None], inside.value(place))


def overwrite(base: Watched, place: Place, change: Callable[[Tensor], Tensor]) -> Tensor:
    """The stream [B, d] that the logits read when `change` maps the vectors at one place."""
    model, context, at = base.model, base.context, index_of(base.context, place.position)

    def edited(site: str, i: int, value: Tensor) -> Tensor:
        if (site, i) != place[:2]:
            return value
        index = at if place.head is None else (torch.full_like(at[0], place.head), *at)
        return value.index_put(index, change(value[index]))

    if place.site == "residual":
        start, stream = (
            place.layer + 1,
            edited("residual", place.layer, base.residuals[place.layer]),
        )
    else:
        start, stream = place.layer, base.run.inputs[2 * place.layer][0]
    for i, layer in enumerate(model.layers[start:], start):
        z = attend(project(model, layer, ALL, stream[None]), context, i, ALL, len(stream))
        attended = stream + edited("attention", i, written(layer, edited("head", i, z)))
        stream = attended + edited(
            "mlp", i, mlp(model, layer, stream if model.graph.parallel else attended)
        )
    return stream[-1]
