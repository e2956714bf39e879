"""What a destination would put out if one of its edges were dropped or restored, exactly.

A norm only rescales, so a destination is a function of two things: its input times its
weights, and its input's squared norm. Both follow a flipped edge cheaply. A head's change has rank
dh, which shrinks the product; and the norm needs only inner products between sources.

`Destinations._evaluate` therefore takes the norm apart from the product, and cannot call the
engine's `project` or `mlp`. It shares the steps after them, such as `attend` and `activate`.
"""

import torch
from torch import Tensor

from tidycircuits_harness.engine.forward import ALL, Heads, activate, attend, weigh, with_qk_norm
from tidycircuits_harness.engine.gradients import Linearised, Span
from tidycircuits_harness.engine.patching import address_of


class Sources:
    """The changes of all sources on one batch, as they stand when a round starts."""

    def __init__(self, circuit: Linearised) -> None:
        self.circuit = circuit
        by_token = circuit.changes.flatten(1, 2).transpose(0, 1)
        # [src, T, B, src]
        self.gram = (
            (by_token @ by_token.mT).transpose(0, 1).unflatten(1, circuit.changes.shape[1:3])
        )

    def factors(self, src: int) -> tuple[Tensor, Tensor | None]:
        """A source's change as [T, B, rank] times [rank, d]; None stands for the identity."""
        circuit = self.circuit
        if src == 0:
            return circuit.changes[src], None
        _, layer, is_mlp, slot = address_of(circuit.model.graph, src)
        if is_mlp:
            return circuit.changes[src], None
        return circuit.head_changes[layer][slot], circuit.model.layers[layer].w_o[slot]


def _among(slots: Heads, members: Heads) -> Heads:
    """Some of a span's heads, as heads of the layer. A slice means all, and indexes for free."""
    return members if isinstance(slots, slice) else slots[members]


class Destinations:
    """The alive nodes of one sublayer on one batch, or with no `span` the node `logits`."""

    def __init__(self, sources: Sources, span: Span | None, n_directions: int) -> None:
        circuit = sources.circuit
        self._sources = sources
        self._circuit = circuit
        self._span = span
        self._weight: Tensor | None = None  # [n, d, features]
        if span is None:
            x = circuit.final()[None, None]
            self._corrupt_stream = circuit.batch.corrupt.inputs[-1][0, -1:]
            self._ports = 1
        else:
            sublayer = span.sublayer
            layer = circuit.model.layers[sublayer.layer]
            x = circuit.read(span)
            self._corrupt_stream = circuit.batch.corrupt.inputs[sublayer.number][0, -span.n_read :]
            self._ports = sublayer.ports
            self._weight = layer.w_in.T[None] if sublayer.is_mlp else layer.w_qkv[span.slots]
        self._n_read = x.shape[1]
        self._port_masks = torch.eye(self._ports, dtype=x.dtype, device=x.device)

        # The inputs' squared norms [n, T, B, ports], and the inputs times the weights.
        self._square = x.square().sum(-1).unflatten(0, (-1, self._ports)).movedim(1, -1)
        self._linear = x
        if self._weight is not None:
            product = weigh(x.flatten(1, 2), self._weight, self._ports)
            self._linear = torch.unflatten(product, 1, x.shape[1:3])
        self._output = self._evaluate(self._linear, self._square, ALL)
        self._grads = x.new_empty(*self._output.shape[:2], n_directions, self._output.shape[-1])

    def point(self, direction: int, seed: Tensor) -> None:
        """Take up a gradient from the pass; `logits` takes `seed` [B, d] itself."""
        grad = seed[None, None]
        if self._span is not None:
            grad = self._circuit.output_grad(self._span, direction)
            if self._span.sublayer.is_mlp:
                grad = grad @ self._circuit.model.layers[self._span.sublayer.layer].w_out
        self._grads[:, :, direction] = grad.transpose(1, 2).flatten(2)

    def propose(self, src: int, members: Heads, kept: Tensor, port: int = 0) -> Tensor:
        """Each direction's change [n, B, directions] if `members` flip their edge from `src`.

        `kept` [n, sources] is 1 for the edges that those members have at that `port` now.
        """
        last = slice(-self._n_read, None)
        sign = (1 - 2 * kept[:, src])[:, None, None]  # -1 drops the edge, and 1 restores it

        # For the input x and the source's change c, |x + sign c|^2 = |x|^2 + 2 sign x . c + |c|^2.
        gram = self._sources.gram[src, last]
        overlap = (gram[..., : kept.shape[1]] @ kept.T).permute(2, 0, 1)
        overlap = overlap + torch.linalg.vecdot(
            self._corrupt_stream, self._circuit.changes[src, last]
        )
        this_port = self._port_masks[port]
        square = self._square[members] + (2 * sign * overlap)[..., None] * this_port
        square += gram[..., src, None] * this_port

        narrow, widen = self._sources.factors(src)
        linear = self._linear[members]
        if self._weight is None:
            linear = linear + sign[..., None] * self._circuit.changes[src, last]
        else:
            weight = self._weight[members] if widen is None else widen @ self._weight[members]
            if self._ports > 1:
                weight = weight * this_port.repeat_interleave(weight.shape[-1] // self._ports)
            change = narrow[last].flatten(0, 1).expand(len(sign), -1, -1)
            linear = torch.baddbmm(linear.flatten(1, 2), change, weight * sign).view_as(linear)
        output = self._evaluate(linear, square, members)
        self._proposal = members, (linear, square, output)
        change = (output - self._output[members])[:, :, None]
        return (change @ self._grads[members].mT)[:, :, 0]

    def settle(self, flipped: Tensor) -> None:
        """Adopt the last proposal for those of its members that `flipped` [n] marks."""
        members, proposal = self._proposal
        for held, new in zip((self._linear, self._square, self._output), proposal, strict=True):
            gate = flipped.view(-1, *[1] * (new.ndim - 1))  # to broadcast over a member's values
            if isinstance(members, slice):
                torch.where(gate, new, held[members], out=held[members])
            else:
                held[members] = new.where(gate, held[members])

    def _evaluate(self, linear: Tensor, square: Tensor, members: Heads) -> Tensor:
        """Outputs [n, B, positions × features]: before W_O, before W_out, or the final h."""
        model = self._circuit.model
        span = self._span
        scale = torch.rsqrt(square.clamp(min=0) / model.embed.shape[1] + model.architecture.eps)
        if self._ports > 1:
            scale = scale.repeat_interleave(linear.shape[-1] // self._ports, -1)
        if span is None:
            output = linear * scale
        elif span.sublayer.is_mlp:
            bias = model.layers[span.sublayer.layer].b_in
            output = activate(model, torch.addcmul(bias, linear, scale))
        else:
            heads = _among(span.slots, members)
            layer = span.sublayer.layer
            qkv = torch.addcmul(model.layers[layer].b_qkv[heads][:, None], linear, scale)
            qkv = with_qk_norm(model, model.layers[layer], heads, qkv)
            output = attend(qkv, self._circuit.batch.context, layer, heads, span.n_last)
        return output.transpose(1, 2).flatten(2)
