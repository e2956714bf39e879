"""Where a model of transformers keeps its weights, which are named here as `fold` takes them."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn


class Layout(NamedTuple):
    """Paths of modules, from the model's body or from a block."""

    blocks: str
    final_norm: str
    norms: Mapping[str, str]  # a block's, by their names in transformer-lens
    attention: Mapping[str, str]  # its linear maps Q, K, V and O
    mlp: Mapping[str, str]  # its linear maps in and out, and perhaps gate
    positions: str | None = None  # if they are learned
    # If one map gives Q, K and V: whether its outputs run port after port, or head after head.
    fused: Literal["by port", "by head"] | None = None
    norms_from_zero: bool = False  # if so, a norm's scale is 1 plus its weight


def named_weights(plain: Any, layout: Layout) -> dict[str, Tensor]:
    """Views of the model's own tensors, so that none of the large ones is copied."""
    body = plain.base_model
    weights = {
        "embed.W_E": plain.get_input_embeddings().weight,
        "unembed.W_U": plain.get_output_embeddings().weight.T,
    }
    if layout.positions:
        weights["pos_embed.W_pos"] = body.get_submodule(layout.positions).weight
    weights.update(norm_weights("ln_final", body.get_submodule(layout.final_norm), layout))
    for i, block in enumerate(body.get_submodule(layout.blocks)):
        for name, path in layout.norms.items():
            weights.update(norm_weights(f"blocks.{i}.{name}", block.get_submodule(path), layout))
        of_block = _block_maps(block, layout, plain.config.num_attention_heads)
        weights.update((f"blocks.{i}.{name}", tensor) for name, tensor in of_block)
    return weights


def norm_weights(name: str, norm: Any, layout: Layout) -> Iterator[tuple[str, Tensor]]:
    yield f"{name}.w", norm.weight.float() + 1 if layout.norms_from_zero else norm.weight
    if getattr(norm, "bias", None) is not None:
        yield f"{name}.b", norm.bias


def rotary_frequencies(plain: Any) -> Tensor | None:
    """[layers, pairs]. A model may have one set for each type of layer."""
    buffers = {name.rpartition(".")[2]: buffer for name, buffer in plain.named_buffers()}
    if "inv_freq" in buffers:
        return torch.stack([buffers["inv_freq"]] * plain.config.num_hidden_layers)
    kinds = getattr(plain.config, "layer_types", None) or []
    of_layers = [buffers[name] for kind in kinds if (name := f"{kind}_inv_freq") in buffers]
    return torch.stack(of_layers) if of_layers else None


def _block_maps(block: nn.Module, layout: Layout, n_heads: int) -> Iterator[tuple[str, Tensor]]:
    for name, path in layout.mlp.items():
        for letter, tensor in _linear(block.get_submodule(path)).items():
            yield f"mlp.{letter}_{name}", tensor

    out = _linear(block.get_submodule(layout.attention["O"]))
    out["W"] = out["W"].unflatten(0, (n_heads, -1))
    yield from ((f"attn.{letter}_O", tensor) for letter, tensor in out.items())
    head_width = out["W"].shape[1]

    for place, port in enumerate("QKV"):
        for letter, tensor in _linear(block.get_submodule(layout.attention[port])).items():
            if layout.fused == "by port":
                tensor = tensor.chunk(3, -1)[place]
            if layout.fused == "by head":
                by_head = tensor.unflatten(-1, (n_heads, 3, head_width))[..., place, :]
            else:
                by_head = tensor.unflatten(-1, (-1, head_width))
            yield f"attn.{letter}_{port}", by_head.movedim(-2, 0)


def _linear(module: Any) -> dict[str, Tensor]:
    """W [inputs, outputs], as GPT-2's own kind of linear map holds it, and any bias b."""
    weight = module.weight.T if isinstance(module, nn.Linear) else module.weight
    return {"W": weight} if module.bias is None else {"W": weight, "b": module.bias}
