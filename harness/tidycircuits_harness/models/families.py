"""The families of models that the engine computes, and how their configurations are read."""

from typing import Any

from tidycircuits_harness.engine.model import Activation
from tidycircuits_schemas.errors import InputError

_FAMILIES = ("gpt2", "gpt_neox", "llama", "qwen2")
_PLAIN: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_GATED: dict[str, Activation] = {"silu": "swiglu", "swish": "swiglu"}
_FIXED_ROTATIONS = ("default", "linear", "llama3")  # the others depend on a prompt's length


def refuse_unknown(model_type: str | None) -> None:
    """Others would load without complaint, and give wrong results."""
    if model_type not in _FAMILIES:
        raise InputError(
            f"its architecture is {model_type}; those supported are {', '.join(_FAMILIES)}"
        )


def describe_blocks(config: Any) -> tuple[bool, Activation, float, int]:
    """Whether blocks are parallel, the activation, the norms' epsilon and the MLP's width."""
    if config.model_type == "gpt2":
        parallel, known, name = False, _PLAIN, config.activation_function
        eps, d_mlp = config.layer_norm_epsilon, config.n_inner or 4 * config.hidden_size
    elif config.model_type == "gpt_neox":
        parallel, known, name = config.use_parallel_residual, _PLAIN, config.hidden_act
        eps, d_mlp = config.layer_norm_eps, config.intermediate_size
    else:
        parallel, known, name = False, _GATED, config.hidden_act
        eps, d_mlp = config.rms_norm_eps, config.intermediate_size
    if name not in known:
        raise InputError(f"its activation {name} is not supported")
    if getattr(config, "use_sliding_window", False):
        raise InputError("its sliding-window attention is not supported")
    rotation = (getattr(config, "rope_scaling", None) or {}).get("rope_type", "default")
    if rotation not in _FIXED_ROTATIONS:
        raise InputError(f"its rotary scaling {rotation} is not supported")
    return parallel, known[name], eps, d_mlp


def count_parameters(config: Any, d_mlp: int) -> int:
    d, heads = config.hidden_size, config.num_attention_heads
    outside = config.vocab_size * (1 if config.tie_word_embeddings else 2) + 1
    if config.model_type in ("gpt2", "gpt_neox"):
        outside += 1 + config.max_position_embeddings * (config.model_type == "gpt2")
        layer = 4 * d * d + 2 * d * d_mlp + 9 * d + d_mlp
    else:
        d_head = getattr(config, "head_dim", None) or d // heads
        qkv = (heads + 2 * config.num_key_value_heads) * d_head
        layer = d * (qkv + heads * d_head + 3 * d_mlp + 2) + qkv * (config.model_type == "qwen2")
        layer += (qkv + d) * getattr(config, "attention_bias", False)
        layer += (2 * d_mlp + d) * getattr(config, "mlp_bias", False)
    return int(outside * d + config.num_hidden_layers * layer)
