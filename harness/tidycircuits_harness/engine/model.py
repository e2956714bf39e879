"""A transformer's weights, in the processed form that the engine computes with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_schemas.graph import Graph

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": torch.relu,
    "silu": F.silu,
}


@dataclass(frozen=True)
class Architecture:
    """All that decides a forward pass, besides the graph and the weights."""

    activation: str  # a key of ACTIVATIONS
    eps: float  # of the norms
    gated: bool = False  # if so, the activation is of a gate, which multiplies a second projection
    embed_scale: float = 1
    score_scales: tuple[float, ...] | None = None  # per layer, in place of 1 / sqrt(dh)
    window: int | None = None  # how many tokens a query sees in `windowed_layers`, with its own
    windowed_layers: tuple[int, ...] = ()
    score_cap: float | None = None  # a soft cap c turns x into c tanh(x / c)
    logit_cap: float | None = None
    qk_norm: Literal["head", "layer"] | None = None  # whose queries, and keys, share a norm
    norms_inputs: bool = True  # of heads and MLPs
    norms_outputs: bool = False  # of an MLP, and of a layer's heads together


@dataclass(frozen=True)
class Layer:
    w_qkv: Tensor  # [H, d, 3 dh]; the queries, or their norm, carry the scale of the scores
    b_qkv: Tensor  # [H, 1, 3 dh]
    w_o: Tensor  # [H, dh, d]
    b_o: Tensor  # [d]; belongs to no source, so it is never ablated
    w_in: Tensor  # [d_mlp, d]; if gated, the gate's rows and then as many more
    b_in: Tensor  # [d_mlp]
    w_out: Tensor  # [d, d_mlp]
    b_out: Tensor  # [d]; belongs to the MLP
    # The weights of norms that no linear map follows, where the architecture has them.
    qk_gain: Tensor | None = None  # [H, 2, dh]
    attention_gain: Tensor | None = None  # [d]
    mlp_gain: Tensor | None = None  # [d]


@dataclass(frozen=True)
class Model:
    """A norm's scale and shift are folded into whatever reads it. LayerNorm's centring is moved
    into the writes, which leaves what an RMS norm is: one factor per token.
    """

    graph: Graph
    architecture: Architecture
    embed: Tensor  # [V, d]
    pos_embed: Tensor | None  # [n_ctx, d], for learned positions
    inv_freq: Tensor | None  # [layers, rotated dimensions / 2], for rotary positions
    layers: tuple[Layer, ...]
    w_u: Tensor  # [V, d]
    b_u: Tensor  # [V]; it is added after any cap
