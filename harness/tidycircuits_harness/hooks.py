"""Running a circuit inside a transformer-lens model.

Each destination reads the stream as it is, plus how far each source outside its edges is from that
source's ablated output. A norm after attention is applied again for each destination.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.cuda import full_precision
from tidycircuits_harness.engine.model import Architecture
from tidycircuits_harness.models.lens import is_bridge, is_lens_model, lens_source, lens_weights
from tidycircuits_harness.study.given_circuits import given_circuits
from tidycircuits_harness.verbs import check_choice
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.graph import PORTS, Graph
from tidycircuits_schemas.tables import ABLATIONS

Hook = tuple[str, Callable[..., Tensor | None]]
Outputs = dict[str, Tensor]  # by hook: [batch, position, ...]; for heads, before W_O

_INPUT = "blocks.0.hook_resid_pre"
_FLAGS = {"use_attn_in": False, "use_split_qkv_input": True, "use_hook_mlp_in": True}


@contextmanager
def circuit_hooks(
    model: Any,
    circuit: Any,
    *,
    corrupt: Tensor | None = None,
    clean: Tensor | None = None,
    ablation: str = "resample",
    attention_mask: Tensor | None = None,
) -> Iterator[None]:
    """Within this block, a transformer-lens model runs only the circuit.

        with circuit_hooks(model, circuit, corrupt=corrupt_tokens):
            logits, cache = model.run_with_cache(clean_tokens)

    circuit          one table of edges or nodes, as in `evaluate`
    corrupt, clean   tokens [batch, position]. `resample` and `mean_corrupt` need the first,
                     `mean_clean` the second, and `zero` neither
    attention_mask   of both, if they are padded; pass it to the model too

    The log-probabilities are those that `evaluate` measures. The hooks, and the flags that give
    each head its own inputs, are taken off again at the end.
    """
    if not is_lens_model(model):
        raise InputError(f"hooks need a model of transformer-lens, not {type(model).__name__}")
    check_choice("ablation", ablation, ABLATIONS)
    source = lens_source(model, "the model")
    graph = source.graph
    one, *others = given_circuits(circuit, graph)
    if others:
        raise InputError(f"the table holds {1 + len(others)} circuits; filter it to one")

    weights = lens_weights(model)
    sources = _source_hooks(graph.n_layers, source.architecture)
    with full_precision(), torch.no_grad():
        ablated = _ablated(model, sources, weights, ablation, clean, corrupt, attention_mask)
    by_port = one.keep.reshape(len(graph.nodes), one.graph.ports, -1)
    cut = torch.tensor(~by_port).expand(-1, len(PORTS), -1).to(weights["embed.W_E"])
    patcher = _Patcher(graph, source.architecture, cut, ablated, weights)
    with ExitStack() as undo:
        _separate_inputs(model, source.family, patcher, undo)
        undo.enter_context(model.hooks(fwd_hooks=list(patcher.hooks())))
        yield


def _source_hooks(n_layers: int, architecture: Architecture) -> list[str]:
    """In the order of the nodes."""
    parts = ("attn.hook_z", _mlp_hook(architecture))
    return [_INPUT, *(f"blocks.{i}.{part}" for i in range(n_layers) for part in parts)]


def _mlp_hook(architecture: Architecture) -> str:
    return "ln2_post.hook_out" if architecture.norms_outputs else "hook_mlp_out"


def _ablated(
    model: Any,
    sources: list[str],
    weights: dict[str, Tensor],
    ablation: str,
    clean: Tensor | None,
    corrupt: Tensor | None,
    mask: Tensor | None,
) -> Outputs:
    if ablation == "zero":
        return _zeros(sources, weights, model.cfg.n_layers)
    name, tokens = ("clean", clean) if ablation == "mean_clean" else ("corrupt", corrupt)
    if not isinstance(tokens, Tensor) or tokens.ndim != 2:
        raise InputError(f"{option('ablation', ablation)} needs `{name}`: tokens [batch, position]")
    outputs: Outputs = {}

    def note(name: str, value: Tensor, hook: object) -> None:
        outputs[name] = value.clone()

    hooks = [(name, partial(note, name)) for name in sources]
    model.run_with_hooks(tokens, attention_mask=mask, fwd_hooks=hooks)
    if ablation == "resample":
        return outputs
    is_token = torch.ones_like(tokens) if mask is None else mask
    return {name: _mean(values, is_token.to(values.device)) for name, values in outputs.items()}


def _zeros(sources: list[str], weights: dict[str, Tensor], n_layers: int) -> Outputs:
    """A head keeps the bias of its values, with its norm's, as when those are folded away."""
    zero = weights["embed.W_E"].new_zeros(1, 1, 1)
    outputs = dict.fromkeys(sources, zero)
    for i in range(n_layers):
        bias = weights[f"blocks.{i}.attn.b_V"]
        if f"blocks.{i}.ln1.b" in weights:
            bias = bias + weights[f"blocks.{i}.ln1.b"] @ weights[f"blocks.{i}.attn.W_V"]
        outputs[f"blocks.{i}.attn.hook_z"] = bias[None, None]
    return outputs


def _mean(values: Tensor, is_token: Tensor) -> Tensor:
    """At each place, the mean over the tokens that are as far from the ends of their prompts."""
    from_end = is_token.long().flip(1).cumsum(1).flip(1) * is_token  # 0 for padding
    totals = values.new_zeros(is_token.shape[1] + 1, *values.shape[2:])
    totals.index_add_(0, from_end.flatten(), values.flatten(0, 1))
    counts = from_end.flatten().bincount(minlength=len(totals)).clamp(min=1)
    return (totals / counts.view(-1, *[1] * (totals.ndim - 1)))[from_end]


class _Patcher:
    """`cut` [destination, port, source] is 1 for the edges outside the circuit."""

    def __init__(
        self,
        graph: Graph,
        architecture: Architecture,
        cut: Tensor,
        ablated: Outputs,
        weights: dict[str, Tensor],
    ) -> None:
        self._graph = graph
        self._architecture = architecture
        self._mlp_hook = _mlp_hook(architecture)
        self._cut = cut
        self._ablated = ablated
        self._weights = weights
        self._changes: dict[str, Tensor] = {}  # [batch, position, source, d], in running order
        # Where a norm follows: a layer's heads together, live and ablated, [batch, position, 1, d].
        self._head_sums: dict[int, list[Tensor]] = {}
        # Where heads share keys and values, or a norm on them: which head of each group they are
        # computed for, and the outputs of those that have had their turn.
        self._member = 0
        self._of_members: dict[int, Tensor] = {}

    def hooks(self) -> Iterator[Hook]:
        yield _INPUT, self._on_input
        for i in range(self._graph.n_layers):
            for port, letter in enumerate(PORTS):
                yield f"blocks.{i}.hook_{letter}_input", partial(self._into_heads, i, port)
            yield f"blocks.{i}.attn.hook_z", partial(self._on_heads, i)
            yield f"blocks.{i}.hook_mlp_in", partial(self._into, f"m{i}")
            yield f"blocks.{i}.{self._mlp_hook}", partial(self._on_mlp, i)
        yield f"blocks.{self._graph.n_layers - 1}.hook_resid_post", partial(self._into, "logits")

    def group_size(self, n_inputs: int) -> int:
        """How many heads take turns at a port that has so many inputs."""
        return self._graph.n_heads // (1 if self._architecture.qk_norm == "layer" else n_inputs)

    def run_other_members(self, n_members: int, attention: Any, args: Any, kwargs: Any) -> None:
        """A bridge has one key and value input a group, so attention runs once for each member."""
        self._of_members = {}
        try:
            for self._member in range(1, n_members):
                attention.forward(*args, **(kwargs | {"past_key_values": None}))
        finally:
            self._member = 0

    def _on_input(self, value: Tensor, hook: object) -> None:
        expected = self._ablated[_INPUT].shape[:2]
        if expected not in ((1, 1), value.shape[:2]):
            raise InputError(
                f"the hooks were made for tokens of shape {list(expected)}, and the model is run "
                f"on {list(value.shape[:2])}"
            )
        self._changes = {"input": (self._ablated[_INPUT] - value)[:, :, None]}

    def _on_heads(self, layer: int, value: Tensor, hook: object) -> Tensor:
        if self._member:
            self._of_members[self._member] = value
            return value
        n_members = len(self._of_members) + 1
        value = value.clone()
        for member, outputs in self._of_members.items():
            value[:, :, member::n_members] = outputs[:, :, member::n_members]
        ablated = self._ablated[f"blocks.{layer}.attn.hook_z"]
        w_o = self._weights[f"blocks.{layer}.attn.W_O"]
        self._changes[f"a{layer}"] = torch.einsum("bthe,hed->bthd", ablated - value, w_o)
        if self._architecture.norms_outputs:
            b_o = self._weights[f"blocks.{layer}.attn.b_O"]
            self._head_sums[layer] = [
                torch.einsum("bthe,hed->btd", z, w_o)[:, :, None] + b_o for z in (value, ablated)
            ]
        return value

    def _on_mlp(self, layer: int, value: Tensor, hook: object) -> None:
        change = self._ablated[f"blocks.{layer}.{self._mlp_hook}"] - value
        self._changes[f"m{layer}"] = change[:, :, None]

    def _into_heads(self, layer: int, port: int, value: Tensor, hook: object) -> Tensor:
        first = self._graph.index[f"a{layer}.h0"]
        heads = self._cut[first : first + self._graph.n_heads, port, :first]
        n_members = self.group_size(value.shape[2])
        return value + self._sum(heads[self._member % n_members :: n_members])

    def _into(self, node: str, value: Tensor, hook: object) -> Tensor:
        place = self._graph.index[node]
        return value + self._sum(self._cut[place, -1:, : self._graph.fan_in[place]])[:, :, 0]

    def _sum(self, cut: Tensor) -> Tensor:
        """[batch, position, destination, d], from `cut` [destination, the first sources]."""
        changes = torch.cat(list(self._changes.values()), 2)[:, :, : cut.shape[1]]
        if not self._architecture.norms_outputs:
            return _weighted(cut, changes)
        step = 1 + self._graph.n_heads  # from `input` to an MLP, and on to the next
        total = _weighted(cut[:, ::step], changes[:, :, ::step])
        for layer in range(cut.shape[1] // step):
            heads = slice(layer * step + 1, (layer + 1) * step)
            live, ablated = self._head_sums[layer]
            # Built up from the ablated sum, since the norm would magnify what rounding left of a 0.
            patched = ablated - _weighted(1 - cut[:, heads], changes[:, :, heads])
            total = total + self._after_heads(layer, patched) - self._after_heads(layer, live)
        return total

    def _after_heads(self, layer: int, x: Tensor) -> Tensor:
        gain = self._weights[f"blocks.{layer}.ln1_post.w"]
        return F.rms_norm(x, gain.shape, gain, self._architecture.eps)


def _weighted(cut: Tensor, changes: Tensor) -> Tensor:
    return torch.einsum("ns,btsd->btnd", cut, changes)


def _separate_inputs(model: Any, family: str, patcher: _Patcher, undo: ExitStack) -> None:
    """Give each head its own query, key and value input, and each MLP its own."""
    cfg = model.cfg
    for flag, wanted in _FLAGS.items():
        if getattr(cfg, flag, False) != wanted:
            set_flag = getattr(model, f"set_{flag}")
            try:
                set_flag(wanted)
            except NotImplementedError:
                raise InputError(
                    f"transformer-lens cannot give the heads of {family} inputs of their own, "
                    "which hooks need; `evaluate` runs the circuit"
                ) from None
            undo.callback(set_flag, not wanted)
    n_members = patcher.group_size(cfg.n_key_value_heads or cfg.n_heads)
    if n_members > 1 and is_bridge(model):
        run_others = partial(patcher.run_other_members, n_members)
        for block in model.blocks:
            undo.enter_context(block.attn.register_forward_pre_hook(run_others, with_kwargs=True))
    elif n_members > 1:
        undo.callback(
            model.set_ungroup_grouped_query_attention, cfg.ungroup_grouped_query_attention
        )
        model.set_ungroup_grouped_query_attention(True)
