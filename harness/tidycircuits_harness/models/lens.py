"""What we read of transformer-lens's models: a `TransformerBridge`, or a `HookedTransformer`."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from tidycircuits_harness.engine.model import Architecture
from tidycircuits_harness.models.families import FAMILIES, activation_of
from tidycircuits_harness.models.layouts import norm_weights, rotary_frequencies
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph

_PARTS = {
    "attn": ("W_Q", "W_K", "W_V", "W_O", "b_Q", "b_K", "b_V", "b_O"),
    "mlp": ("W_in", "W_gate", "W_out", "b_in", "b_out"),
}
# Settings of a HookedTransformer that the engine does not compute, unless they are false.
_UNSUPPORTED = (
    "attn_only",
    "use_local_attn",
    "scale_attn_by_inverse_layer_idx",
    "rotary_adjacent_pairs",
    "use_qk_norm",
    "use_normalization_before_and_after",
    "post_embedding_ln",
    "num_experts",
)


def is_lens_model(model: object) -> bool:
    return all(hasattr(model, name) for name in ("cfg", "blocks", "run_with_hooks"))


def is_bridge(model: object) -> bool:
    return hasattr(model, "tl_parameters")


def lens_source(model: Any, label: str) -> ModelSource:
    """Without a revision, or a way to load it."""
    if is_bridge(model):
        return ModelSource.of(model.original_model.config, label=label, location="", revision="")
    cfg = model.cfg
    for setting in _UNSUPPORTED:
        if getattr(cfg, setting, None):
            raise InputError(f"its setting {setting} is not supported")
    if cfg.normalization_type is None:
        raise InputError("a model without norms is not supported")
    return ModelSource(
        label,
        location="",
        revision="",
        config=SimpleNamespace(
            hidden_size=cfg.d_model, vocab_size=cfg.d_vocab, max_position_embeddings=cfg.n_ctx
        ),
        graph=Graph(cfg.n_layers, cfg.n_heads, cfg.parallel_attn_mlp),
        architecture=Architecture(
            activation_of(cfg.act_fn),
            cfg.eps,
            gated=cfg.gated_mlp,
            score_scales=(1 / float(cfg.attn_scale) if cfg.use_attn_scale else 1.0,) * cfg.n_layers,
            score_cap=max(cfg.attn_scores_soft_cap, 0) or None,  # it writes -1 for none
            logit_cap=max(cfg.output_logits_soft_cap, 0) or None,
        ),
        d_mlp=cfg.d_mlp,
        n_parameters=sum(weight.numel() for weight in model.parameters()),
    )


def lens_weights(model: Any) -> dict[str, Tensor]:
    """The model's own tensors, as `fold` names them. Each head has its own keys and values."""
    if is_bridge(model):
        return _bridge_weights(model)
    weights = {"embed.W_E": model.W_E, "unembed.W_U": model.W_U, "unembed.b_U": model.b_U}
    if model.cfg.positional_embedding_type != "rotary":
        weights["pos_embed.W_pos"] = model.W_pos
    norms = {"ln_final": model.ln_final}
    for i, block in enumerate(model.blocks):
        norms |= {f"blocks.{i}.ln1": block.ln1, f"blocks.{i}.ln2": block.ln2}
        for part, names in _PARTS.items():
            for name in names:
                if hasattr(getattr(block, part), name):
                    weights[f"blocks.{i}.{part}.{name}"] = getattr(getattr(block, part), name)
    ones = torch.ones_like(model.W_E[0])
    for name, norm in norms.items():  # one that is folded already has no weights
        weights[f"{name}.w"] = getattr(norm, "w", ones)
        if model.cfg.normalization_type.startswith("LN"):
            weights[f"{name}.b"] = getattr(norm, "b", 0 * ones)
    return weights


def _bridge_weights(model: Any) -> dict[str, Tensor]:
    """It lists only the norms that every family has, and Gemma's as they are stored."""
    layout = FAMILIES[model.original_model.config.get_text_config().model_type].layout
    weights = dict(model.tl_parameters())
    names = [f"blocks.{i}.{name}" for i in range(model.cfg.n_layers) for name in layout.norms]
    for name in ("ln_final", *names):
        weights.update(norm_weights(name, model.get_submodule(name), layout))
    return weights


def lens_frequencies(model: Any) -> Tensor | None:
    """A HookedTransformer keeps only the sines and cosines. The angles at position 1 are these."""
    if is_bridge(model):
        return rotary_frequencies(model.original_model)
    if model.cfg.positional_embedding_type != "rotary":
        return None
    attention = model.blocks[0].attn
    angles = torch.atan2(attention.rotary_sin[1], attention.rotary_cos[1])
    return angles[: len(angles) // 2]
