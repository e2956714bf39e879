"""The transformer's forward pass, in pieces that edge patching can call one node at a time."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.model import Layer, Model

Heads = Tensor | slice
ALL = slice(None)


@dataclass(frozen=True)
class Context:
    """All that attention needs besides its input: where tokens stand, and what came before."""

    positions: Tensor  # [T, B]
    rotation: tuple[Tensor, Tensor] | None  # cos and signed sin, each [B, T, rotated dimensions]
    mask: Tensor  # [B, T, P + T]; 0 where a query may look and -inf elsewhere
    prefix: list[tuple[Tensor, Tensor]]  # keys and values per layer, each [H, B, P, dh]


@dataclass(frozen=True)
class Trace:
    """An unpatched run. Each list has a layer's heads, then its MLP, for layer after layer."""

    embedded: Tensor  # [T, B, d]
    inputs: list[Tensor]  # the stream that was read, [1, T, B, d]; that of `logits` comes last
    outputs: list[Tensor]  # heads before W_O, [H, T, B, dh]; MLPs, [1, T, B, d]
    keys_values: list[tuple[Tensor, Tensor]]


def context_for(
    model: Model, padding: Tensor, start: int, stop: int, prefix: list[tuple[Tensor, Tensor]]
) -> Context:
    """The context of columns `start` to `stop` of prompts with `padding` [B] tokens on the left."""
    keys = torch.arange(stop, device=padding.device)
    queries = keys[start:, None]
    positions = (queries - padding).clamp(min=0)
    # Padding looks at itself, since a softmax over nothing would be NaN.
    visible = (keys <= queries) & ((keys >= padding[:, None, None]) | (keys == queries))
    mask = torch.zeros_like(visible, dtype=model.embed.dtype).masked_fill(~visible, -torch.inf)
    rotation = None
    if model.inv_freq is not None:
        angles = positions.T[..., None] * model.inv_freq
        cos, sin = angles.cos(), angles.sin()
        rotation = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)
    return Context(positions, rotation, mask, prefix)


def embed(model: Model, tokens: Tensor, context: Context) -> Tensor:
    """The output of `input`: tokens [T, B] to [T, B, d]."""
    embedded = model.embed[tokens]
    return embedded if model.pos_embed is None else embedded + model.pos_embed[context.positions]


def inverse_scale(model: Model, x: Tensor) -> Tensor:
    """RMS norm, and LayerNorm on a centred stream: one factor per token, [..., 1]."""
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.rsqrt(norm.square() / x.shape[-1] + model.eps)


def normalise(model: Model, x: Tensor) -> Tensor:
    return x * inverse_scale(model, x)


def weigh(x: Tensor, weight: Tensor, ports: int) -> Tensor:
    """Inputs [n ports, tokens, d] times [n, d, features]. Each port feeds its share of those."""
    if ports == 1:
        return x @ weight
    by_port = x.unflatten(0, (-1, ports)) @ weight.unflatten(-1, (ports, -1)).transpose(1, 2)
    product: Tensor = by_port.transpose(1, 2).flatten(2)
    return product


def project(model: Model, layer: Layer, heads: Heads, x: Tensor, ports: int = 1) -> Tensor:
    """Heads' queries, keys and values side by side: [n ports or 1, T, B, d] to [n, T, B, 3 dh]."""
    flat, weight, bias = x.flatten(1, 2), layer.w_qkv[heads], layer.b_qkv[heads]
    if ports == 1:
        qkv = torch.addcmul(bias, flat @ weight, inverse_scale(model, flat))
    else:
        qkv = bias + weigh(normalise(model, flat), weight, ports)
    return torch.unflatten(qkv, 1, x.shape[1:3])


def split_ports(qkv: Tensor, context: Context) -> tuple[Tensor, Tensor, Tensor]:
    """Rotated queries, rotated keys and values, each [n, B, T, dh]."""
    ports = qkv.unflatten(-1, (3, -1)).permute(3, 0, 2, 1, 4).contiguous()
    if context.rotation is not None:
        cos, sin = context.rotation
        turning = ports[:2, ..., : cos.shape[-1]]
        turning.copy_(torch.addcmul(turning * cos, turning.roll(cos.shape[-1] // 2, -1), sin))
    return ports[0], ports[1], ports[2]


def attend(qkv: Tensor, context: Context, layer: int, heads: Heads, n_last: int) -> Tensor:
    """Head outputs before W_O at the last `n_last` positions: [n, n_last, B, dh]."""
    q, k, v = split_ports(qkv, context)
    q, mask = q[:, :, -n_last:], context.mask[:, -n_last:]
    if not context.prefix:
        return ((q @ k.mT + mask).softmax(-1) @ v).transpose(1, 2)
    past_k, past_v = (part[heads] for part in context.prefix[layer])
    weights = (torch.cat([q @ past_k.mT, q @ k.mT], -1) + mask).softmax(-1)
    on_past, on_present = weights[..., : past_k.shape[2]], weights[..., past_k.shape[2] :]
    return (on_past @ past_v + on_present @ v).transpose(1, 2)


def activate(model: Model, pre: Tensor) -> Tensor:
    if model.activation == "swiglu":
        gate, linear = pre.chunk(2, -1)
        return F.silu(gate) * linear
    if model.activation == "relu":
        return pre.relu()
    return F.gelu(pre, approximate="tanh" if model.activation == "gelu_tanh" else "none")


def mlp(model: Model, layer: Layer, x: Tensor) -> Tensor:
    hidden = activate(model, F.linear(normalise(model, x), layer.w_in, layer.b_in))
    return F.linear(hidden, layer.w_out, layer.b_out)


def unembed(model: Model, final: Tensor) -> Tensor:
    """Logits [B, V] from the stream [B, d] that `logits` reads."""
    return F.linear(normalise(model, final), model.w_u, model.b_u)


def trace(model: Model, tokens: Tensor, context: Context, *, keys_only: bool = False) -> Trace:
    """Run the unpatched model on tokens [T, B]; with `keys_only`, record nothing else."""
    run = Trace(embed(model, tokens, context), [], [], [])
    stream = run.embedded[None]
    for i, layer in enumerate(model.layers):
        qkv = project(model, layer, ALL, stream)
        if keys_only:
            _, k, v = split_ports(qkv, context)
            run.keys_values.append((k.clone(), v.clone()))
            if layer is model.layers[-1]:
                return run
        z = attend(qkv, context, i, ALL, len(tokens)).contiguous()
        attended = stream + z.permute(1, 2, 0, 3).flatten(2) @ layer.w_o.flatten(0, 1) + layer.b_o
        mlp_input = stream if model.graph.parallel else attended
        mlp_output = mlp(model, layer, mlp_input)
        if not keys_only:
            run.inputs.extend([stream, mlp_input])
            run.outputs.extend([z, mlp_output])
        stream = attended + mlp_output
    run.inputs.append(stream)
    return run
