"""Edges from heads whose sum is normalised before it is written, as in Gemma and OLMo.

An edge from such a head carries its output from before the norm. Each destination has a copy of the
norm to itself: it sums the heads that it keeps as they are in this pass and the others as they are
ablated, and reads the norm of that sum. So a head reaches a destination through its edge alone.

The sum is `shares` @ terms. The J = 1 + H terms are the ablated sum, whose share is 1, and each
head's change, whose share is its edge's weight. A norm multiplies the sum by one factor a token,
which follows from the terms' inner products. So no destination's sum is ever formed.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.batch import Batch
from tidycircuits_harness.engine.forward import sum_of_heads
from tidycircuits_harness.engine.model import Model


class _Backward(NamedTuple):
    """The gradient at a destination's sum is `scales` gain `grads` - `radial` @ `terms`."""

    grads: Tensor  # [T, B, rows, d], at what the destinations read
    scales: Tensor  # [T, B, rows, 1]
    radial: Tensor  # [T, B, rows, J]; a sum that only grows gives the same norm
    terms: Tensor  # [T, B, J, d]
    gain: Tensor


class NormedHeads:
    """The heads' part in one circuit's pass. Tokens come first here, since each has its factors."""

    def __init__(self, model: Model, batch: Batch) -> None:
        self._model = model
        self._batch = batch
        embedded = batch.corrupt.embedded
        *tokens, self._width = embedded.shape
        self._n_terms = 1 + model.graph.n_heads
        shape = (*tokens, len(model.layers), self._n_terms)
        self._products = embedded.new_zeros(*shape, self._n_terms)
        self._written = embedded.new_zeros(*shape, self._width)  # the terms times the gain
        self._ablated_sums: dict[int, Tensor] = {}

    def update(self, layer: int, changes: Tensor) -> None:
        """Take up the `changes` [H, T, B, d] of a layer's heads."""
        terms = self._terms(layer, changes)
        self._products[:, :, layer] = terms @ terms.mT
        self._written[:, :, layer] = terms * self._gain(layer)

    def read(self, weights: Tensor, n_last: int) -> Tensor:
        """The change [rows, n_last, B, d] in what is read with `weights` [rows, fan-in]."""
        # A layer's heads follow one other source, whose place the ablated sum takes.
        n_layers = weights.shape[1] // self._n_terms
        by_layer = weights[:, : n_layers * self._n_terms].unflatten(1, (n_layers, self._n_terms))
        shares = _shares(by_layer[..., 1:])
        products = self._products[-n_last:, :, :n_layers]
        squares = torch.einsum("rlj,tbljk,rlk->tbrl", shares, products, shares)
        factors = self._scales(squares)[..., None] * shares
        factors[..., 0] -= self._scales(products[:, :, None, :, 0, 0])  # the stream has that
        written = self._written[-n_last:, :, :n_layers]
        return (factors.flatten(-2) @ written.flatten(2, 3)).movedim(2, 0)

    def output_grad(self, layer: int, changes: Tensor, weights: Tensor, grads: Tensor) -> Tensor:
        """The gradient [H, T, B, d] at the heads' outputs, from `grads` [rows, T, B, d] at readers.

        `weights` [rows, H] are of the edges between them.
        """
        back = self._backward(layer, changes, weights, grads)
        direct = (back.scales * weights).mT @ back.grads * back.gain
        return (direct - weights.T @ back.radial @ back.terms).movedim(2, 0)

    def edge_gradients(
        self, layer: int, changes: Tensor, weights: Tensor, grads: Tensor, along: Tensor
    ) -> Tensor:
        """For each prompt, the gradient at what each edge carries, times `along`: [B, rows, H]."""
        back = self._backward(layer, changes, weights, grads)
        along = along.movedim(0, 2)
        direct = back.scales * (back.grads @ (along * back.gain).mT)
        return (direct - back.radial @ (back.terms @ along.mT)).sum(0)

    def _backward(self, layer: int, changes: Tensor, weights: Tensor, grads: Tensor) -> _Backward:
        shares = _shares(weights)
        grads = grads.movedim(0, 2)
        scales = self._scales((shares @ self._products[:, :, layer] * shares).sum(-1, keepdim=True))
        overlap = (grads @ self._written[:, :, layer].mT * shares).sum(-1, keepdim=True)
        radial = scales**3 * overlap / self._width * shares
        return _Backward(grads, scales, radial, self._terms(layer, changes), self._gain(layer))

    def _terms(self, layer: int, changes: Tensor) -> Tensor:
        if layer not in self._ablated_sums:
            ablated = self._batch.corrupt.outputs[2 * layer]
            self._ablated_sums[layer] = sum_of_heads(self._model.layers[layer], ablated)
        return torch.cat([self._ablated_sums[layer][:, :, None], changes.movedim(0, 2)], 2)

    def _gain(self, layer: int) -> Tensor:
        gain = self._model.layers[layer].attention_gain
        assert gain is not None
        return gain

    def _scales(self, squares: Tensor) -> Tensor:
        return torch.rsqrt(squares.clamp(min=0) / self._width + self._model.architecture.eps)


def _shares(weights: Tensor) -> Tensor:
    return F.pad(weights, (1, 0), value=1.0)
