"""A transformer's weights, in the processed form that the engine computes with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_schemas.graph import Graph


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    gated: bool = False  # if so, it acts on a gate, which multiplies a second, linear projection


ACTIVATIONS = {
    "gelu": Activation(F.gelu),
    "gelu_tanh": Activation(partial(F.gelu, approximate="tanh")),
    "relu": Activation(torch.relu),
    "swiglu": Activation(F.silu, gated=True),
}


@dataclass(frozen=True)
class Layer:
    w_qkv: Tensor  # [H, d, 3 dh]; the queries carry the 1 / sqrt(dh)
    b_qkv: Tensor  # [H, 1, 3 dh]
    w_o: Tensor  # [H, dh, d]
    b_o: Tensor  # [d]; belongs to no source, so it is never ablated
    w_in: Tensor  # [d_mlp, d]; if gated, the gate's rows and then as many more
    b_in: Tensor  # [d_mlp]
    w_out: Tensor  # [d, d_mlp]
    b_out: Tensor  # [d]; belongs to the MLP


@dataclass(frozen=True)
class Model:
    """A norm's scale and shift are folded into whatever reads it. LayerNorm's centring is moved
    into the writes, which leaves what an RMS norm is: one factor per token.
    """

    graph: Graph
    embed: Tensor  # [V, d]
    pos_embed: Tensor | None  # [n_ctx, d], for learned positions
    inv_freq: Tensor | None  # [rotated dimensions / 2], for rotary positions
    layers: tuple[Layer, ...]
    w_u: Tensor  # [V, d]
    b_u: Tensor  # [V]
    eps: float
    activation: str  # a key of ACTIVATIONS


def fold(
    weights: Mapping[str, Tensor],
    graph: Graph,
    *,
    inv_freq: Tensor | None,
    eps: float,
    activation: str,
    device: torch.device | str = "cpu",
) -> Model:
    """Process weights named as in transformer-lens. Log-probabilities do not change.

    This is transformer-lens's own convention (LayerNorm folded, writes and unembedding centred,
    value biases moved into `b_o`), which decides who owns each bias under zero ablation.
    Norms without a shift are RMS norms, and nothing is centred for them. A missing bias is 0.
    """
    dtype = weights["embed.W_E"].dtype
    layer_norm = "ln_final.b" in weights

    def get(name: str) -> Tensor:
        return weights[name].detach().double()

    def bias_of(name: str, weight: Tensor) -> Tensor:
        return get(name) if name in weights else torch.zeros_like(weight[..., 0, :])

    def put(tensor: Tensor) -> Tensor:
        return tensor.to(device=device, dtype=dtype).contiguous()

    def centred(tensor: Tensor) -> Tensor:
        return put(tensor - tensor.mean(-1, keepdim=True) if layer_norm else tensor)

    def reader(norm: str, weight_name: str, bias_name: str) -> tuple[Tensor, Tensor]:
        """A linear map's weight and bias, with the norm before it folded in."""
        weight = get(weight_name)
        bias = bias_of(bias_name, weight)
        if layer_norm:
            bias = bias + get(f"{norm}.b") @ weight
        weight = weight * get(f"{norm}.w")[:, None]
        if layer_norm:
            weight.sub_(weight.mean(-2, keepdim=True))
        return weight, bias

    def layer(at: str) -> Layer:
        w_q, b_q = reader(f"{at}.ln1", f"{at}.attn.W_Q", f"{at}.attn.b_Q")
        w_k, b_k = reader(f"{at}.ln1", f"{at}.attn.W_K", f"{at}.attn.b_K")
        w_v, b_v = reader(f"{at}.ln1", f"{at}.attn.W_V", f"{at}.attn.b_V")
        scale = w_q.shape[-1] ** -0.5
        w_o = get(f"{at}.attn.W_O")
        w_in, b_in = reader(f"{at}.ln2", f"{at}.mlp.W_in", f"{at}.mlp.b_in")
        if ACTIVATIONS[activation].gated:
            w_gate, b_gate = reader(f"{at}.ln2", f"{at}.mlp.W_gate", f"{at}.mlp.b_gate")
            w_in = torch.cat([w_gate, w_in], -1)
            b_in = torch.cat([b_gate, b_in])
        w_out = get(f"{at}.mlp.W_out")
        return Layer(
            w_qkv=put(torch.cat([w_q * scale, w_k, w_v], -1)),
            b_qkv=put(torch.cat([b_q * scale, b_k, torch.zeros_like(b_v)], -1)[:, None]),
            w_o=centred(w_o),
            b_o=centred(bias_of(f"{at}.attn.b_O", w_o[0]) + b_v.flatten() @ w_o.flatten(0, 1)),
            w_in=put(w_in.T),
            b_in=put(b_in),
            w_out=put(centred(w_out).T),
            b_out=centred(bias_of(f"{at}.mlp.b_out", w_out)),
        )

    w_u, b_u = reader("ln_final", "unembed.W_U", "unembed.b_U")
    w_u = put(w_u.sub_(w_u.mean(-1, keepdim=True)).T)
    return Model(
        graph=graph,
        embed=centred(weights["embed.W_E"].detach()),
        pos_embed=centred(get("pos_embed.W_pos")) if inv_freq is None else None,
        inv_freq=None if inv_freq is None else put(inv_freq),
        layers=tuple(layer(f"blocks.{i}") for i in range(graph.n_layers)),
        w_u=w_u,
        b_u=put(b_u - b_u.mean()),
        eps=eps,
        activation=activation,
    )
