"""A circuit's pass with gradients at every destination, pulled back one sublayer at a time.

The backward pass mirrors the forward one: a destination reads a weighted sum of changes, and a
source's gradient is the same weighted sum of its readers' gradients. Autograd only ever sees a
single sublayer, so several directions can be carried along, and paused between sublayers.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.engine.batch import Batch
from tidycircuits_harness.engine.forward import ALL, Heads, normalise
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.normed_heads import NormedHeads
from tidycircuits_harness.engine.patching import (
    Sublayer,
    positions_needed,
    source_change,
    sublayers_of,
)
from tidycircuits_schemas.graph import Mask


class Span(NamedTuple):
    """The nodes of a sublayer that are computed, and at how many final positions."""

    sublayer: Sublayer
    slots: Heads
    rows: Heads  # among the sublayer's
    n_read: int  # at which they read
    n_last: int  # at which they put out


class Tape(NamedTuple):
    """A computed span, as a backward pass needs it."""

    span: Span
    inputs: Tensor  # [n ports, n_read, B, d]
    outputs: Tensor  # heads before W_O, with the graph that leads to them


class Linearised:
    """`weights`, shaped like a mask, say how much of each edge is kept, from 0 to 1."""

    def __init__(self, model: Model, batch: Batch, weights: Tensor, n_directions: int) -> None:
        self.model = model
        self.batch = batch
        self.weights = weights
        graph = model.graph
        embedded = batch.corrupt.embedded
        self._needed = positions_needed(graph, graph.full(), len(embedded))
        # Each source's output minus its corrupt output, and the gradients at each node's input.
        self.changes = embedded.new_zeros(len(graph.nodes) - 1, *embedded.shape)
        self.grads = embedded.new_zeros(n_directions, len(weights), *embedded.shape)
        self.changes[0] = source_change(model, batch, 0, len(embedded))
        self.head_changes: dict[int, Tensor] = {}  # per layer, before W_O: [H, T, B, dh]
        self._normed = NormedHeads(model, batch) if model.architecture.norms_outputs else None

    def span(self, sublayer: Sublayer, alive: Mask) -> Span:
        """The nodes of a sublayer that `alive` [nodes] marks."""
        slots = np.flatnonzero(alive[sublayer.nodes])
        n_last = int(self._needed[sublayer.nodes.start])
        n_read = n_last if sublayer.is_mlp else self.changes.shape[1]
        if alive[sublayer.nodes].all():
            return Span(sublayer, ALL, ALL, n_read, n_last)
        upload = partial(torch.tensor, device=self.changes.device)
        return Span(sublayer, upload(slots), upload(sublayer.rows_of(slots)), n_read, n_last)

    def whole_spans(self) -> list[Span]:
        """Of all nodes, in their order."""
        graph = self.model.graph
        every_node = np.ones(len(graph.nodes), bool)
        return [self.span(sublayer, every_node) for sublayer in sublayers_of(graph)]

    def forward_and_back(self, slope: Callable[[Tensor], Tensor]) -> None:
        """Fill in all changes and gradients. `slope` gives the seed from the final stream."""
        tapes = [self.advance(span, record=True) for span in self.whole_spans()]
        self.seed(slope(self.final())[None])
        while tapes:  # each is freed as soon as it is used
            self.pull_back(tapes.pop(), range(1))

    def edge_gradients(self, changes: Tensor) -> Tensor:
        """Each edge's change times its destination's gradient, over the batch: [rows, sources]."""
        if self._normed:
            return self.edge_gradients_by_prompt(changes).sum(0)
        return self.grads[0].flatten(1) @ changes.flatten(1).T

    def edge_gradients_by_prompt(self, changes: Tensor) -> Tensor:
        """The same for each prompt: [B, rows, sources]."""
        at_positions = (
            grads.transpose(0, 1) @ sources.permute(1, 2, 0)
            for grads, sources in zip(self.grads[0].unbind(1), changes.unbind(1), strict=True)
        )
        total = reduce(Tensor.add_, at_positions)
        if self._normed:
            for heads in sublayers_of(self.model.graph)[::2]:
                total[:, heads.rows.stop :, heads.nodes] = self._normed.edge_gradients(
                    heads.layer, *self._between(heads, direction=0), along=changes[heads.nodes]
                )
        return total

    def read(self, span: Span) -> Tensor:
        """What the nodes of a span read: [n ports, n_read, B, d]."""
        fan_in = self.model.graph.fan_in[span.sublayer.nodes.start]
        weights = self.weights[span.sublayer.rows, :fan_in][span.rows]
        stream = self.batch.corrupt.inputs[span.sublayer.number][0, -span.n_read :]
        return self.with_changes(stream, weights)

    def final(self) -> Tensor:
        """What `logits` reads: [B, d]."""
        return self.with_changes(self.batch.empty_final[None], self.weights[-1:, :-1])[0, 0]

    def with_changes(self, stream: Tensor, weights: Tensor) -> Tensor:
        """The last positions [n, B, d] of a corrupt stream, once for each row of `weights`.

        Those say how much of the first sources' changes is added.
        """
        step = 1 + self.model.graph.n_heads if self._normed else 1  # which skips the heads
        linear = slice(0, weights.shape[1], step)
        changes = self.changes[linear, -len(stream) :]
        x = torch.addmm(stream.flatten()[None], weights[:, linear], changes.flatten(1))
        x = torch.unflatten(x, 1, stream.shape)
        return x.add_(self._normed.read(weights, len(stream))) if self._normed else x

    def advance(self, span: Span, *, record: bool) -> Tape:
        """Compute a sublayer from the changes before it. Nodes outside the span stay corrupt."""
        sublayer = span.sublayer
        x = self.read(span).requires_grad_(record)
        with torch.set_grad_enabled(record):
            y = sublayer.outputs(self.model, self.batch.context, x, span.slots, span.n_last)
        corrupt = self.batch.corrupt.outputs[sublayer.number][:, -span.n_last :]
        change = torch.zeros_like(corrupt, memory_format=torch.contiguous_format)
        change[span.slots] = y.detach() - corrupt[span.slots]
        target = self.changes[sublayer.nodes, -span.n_last :]
        if sublayer.is_mlp:
            target.copy_(change)
        else:
            w_o = self.model.layers[sublayer.layer].w_o
            torch.bmm(change.flatten(1, 2), w_o, out=target.flatten(1, 2))
            self.head_changes[sublayer.layer] = change
            if self._normed:
                self._normed.update(sublayer.layer, self.changes[sublayer.nodes])
        return Tape(span, x, y)

    def seed(self, directions: Tensor) -> None:
        """Start backward passes from gradients [k, B, d] in the normalised final stream."""
        with torch.enable_grad():
            x = self.final().requires_grad_()
            h = normalise(self.model, x)
        for k, direction in enumerate(directions):
            self.grads[k, -1, -1] = torch.autograd.grad(h, x, direction, retain_graph=True)[0]

    def output_grad(self, span: Span, direction: int) -> Tensor:
        """The gradient at a span's outputs (for heads, before W_O): [n, n_last, B, d or dh]."""
        sublayer = span.sublayer
        changes, weights, readers = self._between(sublayer, direction)
        if self._normed and not sublayer.is_mlp:
            grad = self._normed.output_grad(sublayer.layer, changes, weights, readers)
            grad = grad[span.slots, -span.n_last :].flatten(1, 2)
        else:
            grad = weights.T[span.slots] @ readers[:, -span.n_last :].flatten(1)
            grad = grad.unflatten(1, (-1, readers.shape[-1]))
        if not sublayer.is_mlp:
            grad = grad @ self.model.layers[sublayer.layer].w_o[span.slots].mT
        return torch.unflatten(grad, 1, (span.n_last, -1))

    def _between(self, sublayer: Sublayer, direction: int) -> tuple[Tensor, Tensor, Tensor]:
        """A sublayer's changes, the weights of its edges to later rows, and their gradients."""
        later = slice(sublayer.rows.stop, None)
        weights = self.weights[later, sublayer.nodes]
        return self.changes[sublayer.nodes], weights, self.grads[direction, later]

    def pull_back(self, tape: Tape, directions: range) -> None:
        """Carry these backward passes through a span, once all later ones have been."""
        span = tape.span
        for k in directions:
            (grad,) = torch.autograd.grad(
                tape.outputs,
                tape.inputs,
                self.output_grad(span, k),
                retain_graph=k < directions[-1],
            )
            self.grads[k, span.sublayer.rows, -span.n_read :][span.rows] = grad
