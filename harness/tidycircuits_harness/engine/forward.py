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
#   attention  what they write together, [..., d]
#   mlp_input  the stream that the MLP reads, [..., d]
#   mlp        the MLP's output, [..., d]
BlockSite = Literal["head", "attention", "mlp_input", "mlp"]
Edit = Callable[[BlockSite, Tensor], Tensor]  # returns the value with which the block goes on


@dataclass(frozen=True)
class Context:
    """All that attention needs besides its input: where tokens stand, and what came before."""

    positions: Tensor  # [T, B]
    rotation: tuple[Tensor, Tensor] | None  # cos and signed sin, each [layers, B, T, rotated]
    masks: list[Tensor]  # per layer, [B, T, P + T]; 0 where a query may look and -inf elsewhere
    score_cap: float | None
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
    masks = [mask] * len(model.layers)
    architecture = model.architecture
    if architecture.window:
        windowed = mask.masked_fill(keys <= queries - architecture.window, -torch.inf)
        for index in architecture.windowed_layers:
            masks[index] = windowed
    rotation = None
    if model.inv_freq is not None:
        angles = positions.T[..., None] * model.inv_freq[:, None, None]
        cos, sin = angles.cos(), angles.sin()
        rotation = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)
    return Context(positions, rotation, masks, architecture.score_cap, prefix)


def embed(model: Model, tokens: Tensor, context: Context) -> Tensor:
    """The output of `input`: tokens [T, B] to [T, B, d]."""
    embedded = model.embed[tokens]
    return embedded if model.pos_embed is None else embedded + model.pos_embed[context.positions]


def inverse_scale(model: Model, x: Tensor) -> Tensor:
    """RMS norm, and LayerNorm on a centred stream: one factor per token, [..., 1]."""
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.rsqrt(norm.square() / x.shape[-1] + model.architecture.eps)


def normalise(model: Model, x: Tensor) -> Tensor:
    return x * inverse_scale(model, x)


def as_read(model: Model, x: Tensor) -> Tensor:
    """What a head or an MLP multiplies by its weights."""
    return normalise(model, x) if model.architecture.norms_inputs else x


def as_written(model: Model, x: Tensor, gain: Tensor | None) -> Tensor:
    """What a sublayer adds to the stream. It has a `gain` if a norm follows it."""
    return x if gain is None else normalise(model, x) * gain


def soft_cap(x: Tensor, cap: float | None) -> Tensor:
    return cap * torch.tanh(x / cap) if cap else x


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
    if ports == 1 and model.architecture.norms_inputs:
        qkv = torch.addcmul(bias, flat @ weight, inverse_scale(model, flat))
    else:
        qkv = bias + weigh(as_read(model, flat), weight, ports)
    qkv = torch.unflatten(qkv, 1, x.shape[1:3])
    if model.architecture.qk_norm == "layer":
        return with_qk_norm(model, layer, heads, qkv, _layer_wide_scales(model, layer, x, ports))
    return with_qk_norm(model, layer, heads, qkv)


def with_qk_norm(
    model: Model, layer: Layer, heads: Heads, qkv: Tensor, scales: Tensor | None = None
) -> Tensor:
    """With any norm on queries and keys. Without `scales`, each head has its own."""
    if layer.qk_gain is None:
        return qkv
    qk, v = qkv.unflatten(-1, (3, -1)).split([2, 1], -2)
    scales = inverse_scale(model, qk) if scales is None else scales
    return torch.cat([qk * scales * layer.qk_gain[heads][:, None, None], v], -2).flatten(-2)


def _layer_wide_scales(model: Model, layer: Layer, x: Tensor, ports: int) -> Tensor:
    """Of a norm over all heads' queries, and one over their keys: [n or 1, T, B, 2, 1].

    A head's is what the model would compute if the whole layer read that head's input. So nothing
    that one head reads can reach another, between which there is no edge.
    """
    by_port = as_read(model, x).unflatten(0, (-1, ports)).expand(-1, 3, -1, -1, -1)
    weights, biases = (tensor.chunk(3, -1) for tensor in (layer.w_qkv, layer.b_qkv))
    scales = []
    for port in range(2):
        of_all_heads = by_port[:, port] @ weights[port].transpose(0, 1).flatten(1)
        scales.append(inverse_scale(model, of_all_heads + biases[port].flatten()))
    return torch.stack(scales, -2)


def split_ports(qkv: Tensor, context: Context, index: int) -> tuple[Tensor, Tensor, Tensor]:
    """Rotated queries, rotated keys and values in layer `index`, each [n, B, T, dh]."""
    ports = qkv.unflatten(-1, (3, -1)).permute(3, 0, 2, 1, 4).contiguous()
    if context.rotation is not None:
        cos, sin = (of_layers[index] for of_layers in context.rotation)
        turning = ports[:2, ..., : cos.shape[-1]]
        turning.copy_(torch.addcmul(turning * cos, turning.roll(cos.shape[-1] // 2, -1), sin))
    return ports[0], ports[1], ports[2]


def attention_pattern(q: Tensor, k: Tensor, context: Context, index: int, heads: Heads) -> Tensor:
    """Where the queries of the last positions look, in layer `index`: [n, B, queries, P + T]."""
    scores = q @ k.mT
    if context.prefix:
        past_k, _ = context.prefix[index]
        scores = torch.cat([q @ past_k[heads].mT, scores], -1)
    scores = soft_cap(scores, context.score_cap) + context.masks[index][:, -q.shape[2] :]
    return scores.softmax(-1)


def attend(qkv: Tensor, context: Context, index: int, heads: Heads, n_last: int) -> Tensor:
    """Head outputs before W_O at the last `n_last` positions: [n, n_last, B, dh]."""
    q, k, v = split_ports(qkv, context, index)
    pattern = attention_pattern(q[:, :, -n_last:], k, context, index, heads)
    if not context.prefix:
        return (pattern @ v).transpose(1, 2)
    _, past_v = context.prefix[index]
    n_past = past_v.shape[2]
    return (pattern[..., :n_past] @ past_v[heads] + pattern[..., n_past:] @ v).transpose(1, 2)


def sum_of_heads(layer: Layer, heads: Tensor) -> Tensor:
    """Of a layer's heads [H, ..., dh], after W_O and its bias, and before any norm: [..., d]."""
    return heads.movedim(0, -2).flatten(-2) @ layer.w_o.flatten(0, 1) + layer.b_o


def attention_output(model: Model, layer: Layer, heads: Tensor) -> Tensor:
    return as_written(model, sum_of_heads(layer, heads), layer.attention_gain)


def preactivation(model: Model, layer: Layer, x: Tensor) -> Tensor:
    return F.linear(as_read(model, x), layer.w_in, layer.b_in)


def activate(model: Model, pre: Tensor) -> Tensor:
    activation = ACTIVATIONS[model.architecture.activation]
    if model.architecture.gated:
        gate, linear = pre.chunk(2, -1)
        return activation(gate) * linear
    return activation(pre)


def mlp(model: Model, layer: Layer, x: Tensor) -> Tensor:
    hidden = activate(model, preactivation(model, layer, x))
    return as_written(model, F.linear(hidden, layer.w_out, layer.b_out), layer.mlp_gain)


def logits_of(model: Model, h: Tensor) -> Tensor:
    """Logits [B, V] from the normalised final stream [B, d]."""
    if cap := model.architecture.logit_cap:
        return soft_cap(F.linear(h, model.w_u), cap) + model.b_u
    return F.linear(h, model.w_u, model.b_u)


def unembed(model: Model, final: Tensor) -> Tensor:
    """Logits [B, V] from the stream [B, d] that `logits` reads."""
    return logits_of(model, normalise(model, final))


def predict(model: Model, final: Tensor) -> Tensor:
    """Log-probabilities [B, V] from the same stream."""
    return unembed(model, final).log_softmax(-1)


def gradient_at(h: Tensor, values: Callable[[Tensor], Tensor]) -> Tensor:
    """Each prompt's gradient [B, d] of the sum of its `values`."""
    with torch.enable_grad():
        h = h.detach().requires_grad_()
        return torch.autograd.grad(values(h).sum(), h)[0]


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
    attended = stream + edit("attention", attention_output(model, layer, heads))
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
        _, k, v = split_ports(qkv, context, index)
        kept.append((k.clone(), v.clone()))
        if index < len(model.layers) - 1:
            heads = attend(qkv, context, index, ALL, len(tokens)).contiguous()
            stream = finish_block(model, layer, stream, heads)
    return kept
