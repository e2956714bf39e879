"""The families of models that the engine computes, and how their configurations are read.

A family is a function from its Hugging Face configuration to an `Architecture`, and a row of
`FAMILIES`. Its weights need no code here, since transformer-lens names them alike for all.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tidycircuits_schemas.errors import InputError

# From Hugging Face's names to those of the engine's ACTIVATIONS, for plain and for gated MLPs.
_PLAIN = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_GATED = {"silu": "swiglu", "swish": "swiglu"}
_FIXED_ROTATIONS = ("default", "linear", "llama3")  # the others depend on a prompt's length


class Architecture(NamedTuple):
    """What each family's configuration says in words of its own."""

    parallel: bool  # whether a block's MLP reads the same stream as its heads
    activation: str
    eps: float  # of the norms
    d_mlp: int
    n_parameters: int


def _gpt2(config: Any) -> Architecture:
    d_mlp = config.n_inner or 4 * config.hidden_size
    learned_positions = config.max_position_embeddings * config.hidden_size
    return Architecture(
        parallel=False,
        activation=activation_of(config.activation_function, gated=False),
        eps=config.layer_norm_epsilon,
        d_mlp=d_mlp,
        n_parameters=_count_gpt(config, d_mlp) + learned_positions,
    )


def _gpt_neox(config: Any) -> Architecture:
    return Architecture(
        parallel=config.use_parallel_residual,
        activation=activation_of(config.hidden_act, gated=False),
        eps=config.layer_norm_eps,
        d_mlp=config.intermediate_size,
        n_parameters=_count_gpt(config, config.intermediate_size),
    )


def _llama(config: Any) -> Architecture:
    return Architecture(
        parallel=False,
        activation=activation_of(config.hidden_act, gated=True),
        eps=config.rms_norm_eps,
        d_mlp=config.intermediate_size,
        n_parameters=_count_llama(config),
    )


def _qwen2(config: Any) -> Architecture:
    """Llama, with a bias on the queries, keys and values."""
    llama = _llama(config)
    biases = config.num_hidden_layers * _qkv_width(config)
    return llama._replace(n_parameters=llama.n_parameters + biases)


# By the configuration's `model_type`.
FAMILIES: dict[str, Callable[[Any], Architecture]] = {
    "gpt2": _gpt2,
    "gpt_neox": _gpt_neox,
    "llama": _llama,
    "qwen2": _qwen2,
}


def refuse_unknown(model_type: str | None) -> None:
    """Others would load without complaint, and give wrong results."""
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(
            f"its architecture is {model_type}; those supported are {', '.join(FAMILIES)}"
        )


def architecture_of(config: Any) -> Architecture:
    """Settings that the engine does not compute are refused."""
    architecture = FAMILIES[config.model_type](config)
    if getattr(config, "use_sliding_window", False):
        raise InputError("its sliding-window attention is not supported")
    rope_scaling = getattr(config, "rope_scaling", None) or {}
    rotation = rope_scaling.get("rope_type", "default")
    if rotation not in _FIXED_ROTATIONS:
        raise InputError(f"its rotary scaling {rotation} is not supported")
    return architecture


def activation_of(name: str, *, gated: bool) -> str:
    known = _GATED if gated else _PLAIN
    if name not in known:
        raise InputError(f"its activation {name} is not supported")
    return known[name]


def _count_gpt(config: Any, d_mlp: int) -> int:
    """With LayerNorm, and a bias on every linear map."""
    d = config.hidden_size
    norm = 2 * d
    attention = 4 * (d * d + d)
    mlp = 2 * d * d_mlp + d_mlp + d
    return _count(config, norm, attention, mlp)


def _count_llama(config: Any) -> int:
    """With RMS norms, grouped queries and a gated MLP."""
    d = config.hidden_size
    d_mlp = config.intermediate_size
    attention = d * (_qkv_width(config) + config.num_attention_heads * _head_width(config))
    if getattr(config, "attention_bias", False):
        attention += _qkv_width(config) + d
    mlp = 3 * d * d_mlp
    if getattr(config, "mlp_bias", False):
        mlp += 2 * d_mlp + d
    return _count(config, d, attention, mlp)


def _count(config: Any, norm: int, attention: int, mlp: int) -> int:
    """The parameters of a model, from those of one norm, one layer's attention and one MLP."""
    embedding = config.vocab_size * config.hidden_size
    unembedding = 0 if config.tie_word_embeddings else embedding
    blocks = config.num_hidden_layers * (2 * norm + attention + mlp)
    return int(embedding + blocks + norm + unembedding)


def _head_width(config: Any) -> int:
    stated = getattr(config, "head_dim", None)
    return int(stated or config.hidden_size // config.num_attention_heads)


def _qkv_width(config: Any) -> int:
    return int(config.num_attention_heads + 2 * config.num_key_value_heads) * _head_width(config)
