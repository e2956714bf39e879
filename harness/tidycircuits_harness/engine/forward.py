"""The transformer's forward pass: its steps, the block that orders them, and the plain pass.

Every pass with a single residual stream goes through `block`, or through `finish_block` if it has
the heads' outputs already. Only there is it said what is added to the stream, and in which order.

Inside a circuit there is no single stream, since each node reads a sum of its own. So `patching`
and `gradients` call the steps one sublayer at a time, and take the order from the graph's edges.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.model import ACTIVATIONS, Layer, Model

Heads = Tensor | slice
ALL = slice(None)

KeysAndValues = list[tuple[Tensor, Tensor]]  # per layer, each [H, B, P, dh]

# Where a block shows its values to an edit:
#   head       the heads' outputs before W_O, [H, ..., dh]
#   attention  their sum after W_O, without the bias `b_o`, [..., d]
#   mlp_input  the stream that the MLP reads, [..., d]
#   mlp        the MLP's output, [..., d]
BlockSite = Literal["head", "attention", "mlp_input", "mlp"]
Edit = Callable[[BlockSite, Tensor], Tensor]  # returns the value with which the block goes on


@dataclass(frozen=True)
class Context:
    """All that attention needs besides its input: where tokens stand, and what came before."""

    positions: Tensor  # [T, B]
    rotation: tuple[Tensor, Tensor] | None  # cos and signed sin, each [B, T, rotated dimensions]
    mask: Tensor  # [B, T, P + T]; 0 where a query may look and -inf elsewhere
    prefix: KeysAndValues


@dataclass(frozen=True)
class Trace:
    """An unpatched pass. Each list has a layer's heads, then its MLP, for layer after layer."""

    embedded: Tensor  # [T, B, d]
    inputs: list[Tensor]  # the stream that was read, [1, T, B, d]; that of `logits` comes last
    outputs: list[Tensor]  # heads before W_O, [H, T, B, dh]; MLPs, [1, T, B, d]


def context_for(
    model: Model, padding: Tensor, start: int, stop: int, prefix: KeysAndValues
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
    flat = x.flatten(1, 2)
    weight, bias = layer.w_qkv[heads], layer.b_qkv[heads]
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


def attention_pattern(q: Tensor, k: Tensor, context: Context, index: int, heads: Heads) -> Tensor:
    """Where the queries of the last positions look, in layer `index`: [n, B, queries, P + T]."""
    scores = q @ k.mT
    if context.prefix:
        past_k, _ = context.prefix[index]
        scores = torch.cat([q @ past_k[heads].mT, scores], -1)
    scores = scores + context.mask[:, -q.shape[2] :]
    return scores.softmax(-1)


def attend(qkv: Tensor, context: Context, index: int, heads: Heads, n_last: int) -> Tensor:
    """Head outputs before W_O at the last `n_last` positions: [n, n_last, B, dh]."""
    q, k, v = split_ports(qkv, context)
    pattern = attention_pattern(q[:, :, -n_last:], k, context, index, heads)
    if not context.prefix:
        return (pattern @ v).transpose(1, 2)
    _, past_v = context.prefix[index]
    n_past = past_v.shape[2]
    return (pattern[..., :n_past] @ past_v[heads] + pattern[..., n_past:] @ v).transpose(1, 2)


def sum_of_heads(layer: Layer, heads: Tensor) -> Tensor:
    """What a layer's heads [H, ..., dh] write together, without the bias: [..., d]."""
    return heads.movedim(0, -2).flatten(-2) @ layer.w_o.flatten(0, 1)


def preactivation(model: Model, layer: Layer, x: Tensor) -> Tensor:
    return F.linear(normalise(model, x), layer.w_in, layer.b_in)


def activate(model: Model, pre: Tensor) -> Tensor:
    activation = ACTIVATIONS[model.activation]
    if activation.gated:
        gate, linear = pre.chunk(2, -1)
        return activation.function(gate) * linear
    return activation.function(pre)


def mlp(model: Model, layer: Layer, x: Tensor) -> Tensor:
    hidden = activate(model, preactivation(model, layer, x))
    return F.linear(hidden, layer.w_out, layer.b_out)


def unembed(model: Model, final: Tensor) -> Tensor:
    """Logits [B, V] from the stream [B, d] that `logits` reads."""
    return F.linear(normalise(model, final), model.w_u, model.b_u)


def predict(model: Model, final: Tensor) -> Tensor:
    """Log-probabilities [B, V] from the same stream."""
    return unembed(model, final).log_softmax(-1)


def unedited(site: BlockSite, value: Tensor) -> Tensor:
    return value


def block(
    model: Model, index: int, stream: Tensor, context: Context, edit: Edit = unedited
) -> Tensor:
    """The stream [T, B, d] after layer `index`, from the stream before it."""
    layer = model.layers[index]
    heads = attend(project(model, layer, ALL, stream[None]), context, index, ALL, len(stream))
    return finish_block(model, layer, stream, heads, edit)


def finish_block(
    model: Model,
    layer: Layer,
    stream: Tensor,
    heads: Tensor,
    edit: Edit = unedited,
    mlp_output: Tensor | None = None,
) -> Tensor:
    """A block from its heads' outputs [H, ..., dh] on. Given `mlp_output`, no MLP is computed.

    No step here mixes positions, so `stream` [..., d] may hold any selection of them.
    """
    heads = edit("head", heads)
    attended = stream + edit("attention", sum_of_heads(layer, heads)) + layer.b_o
    mlp_input = edit("mlp_input", stream if model.graph.parallel else attended)
    if mlp_output is None:
        mlp_output = mlp(model, layer, mlp_input)
    return attended + edit("mlp", mlp_output)


def trace(model: Model, tokens: Tensor, context: Context) -> Trace:
    """The unpatched pass over tokens [T, B]."""
    stream = embed(model, tokens, context)
    recorded = Trace(stream, [stream[None]], [])
    for index in range(len(model.layers)):
        stream = block(model, index, stream, context, _recorder(recorded))
        recorded.inputs.append(stream[None])
    return recorded


def trace_of_outputs(model: Model, embedded: Tensor, outputs: Sequence[Tensor]) -> Trace:
    """The streams that would be read if `input` and the sublayers put out these values."""
    stream = embedded
    recorded = Trace(stream, [stream[None]], [])
    for layer, heads, mlp_output in zip(model.layers, outputs[::2], outputs[1::2], strict=True):
        stream = finish_block(model, layer, stream, heads, _recorder(recorded), mlp_output[0])
        recorded.inputs.append(stream[None])
    return recorded


def _recorder(recorded: Trace) -> Edit:
    """An edit that changes nothing, and adds what happens inside a block to a trace."""

    def record(site: BlockSite, value: Tensor) -> Tensor:
        if site == "head":
            value = value.contiguous()
            recorded.outputs.append(value)
        elif site == "mlp_input":
            recorded.inputs.append(value[None])
        elif site == "mlp":
            recorded.outputs.append(value[None])
        return value

    return record


def context_after(model: Model, tokens: Tensor, padding: Tensor, n_prefix: int) -> Context:
    """The context of the tokens [P + T, B] that follow the first `n_prefix`, which are run here."""
    prefix: KeysAndValues = []
    if n_prefix:
        context = context_for(model, padding, 0, n_prefix, [])
        prefix = _keys_and_values(model, tokens[:n_prefix], context)
    return context_for(model, padding, n_prefix, len(tokens), prefix)


def _keys_and_values(model: Model, tokens: Tensor, context: Context) -> KeysAndValues:
    """All that later positions need of a pass, which can stop at the last layer's projection."""
    stream = embed(model, tokens, context)
    kept = []
    for index, layer in enumerate(model.layers):
        qkv = project(model, layer, ALL, stream[None])
        _, k, v = split_ports(qkv, context)
        kept.append((k.clone(), v.clone()))
        if index < len(model.layers) - 1:
            heads = attend(qkv, context, index, ALL, len(tokens)).contiguous()
            stream = finish_block(model, layer, stream, heads)
    return kept
