"""The families of models that the engine computes, and how their configurations are read.

A family is a row of `FAMILIES`. A setting of its configuration class that the row does not list
must have its usual value, so that none is ignored, even if a later transformers adds it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tidycircuits_harness.engine.model import Architecture
from tidycircuits_harness.models.layouts import Layout
from tidycircuits_schemas.errors import InputError

# From Hugging Face's names to those of the engine's ACTIVATIONS.
_ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu"}
_ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")
_FIXED_ROTATIONS = ("default", "linear", "llama3")  # the others depend on length, or scale scores
_WITH_IMAGES = ("gemma3",)  # their language model is one of the families

# They change no float32 pass over text alone, outside training.
INERT = {
    *("attention_dropout", "attn_pdrop", "classifier_dropout", "embd_pdrop", "embed_dropout"),
    *("hidden_dropout", "resid_dropout", "resid_pdrop", "initializer_range", "pretraining_tp"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "use_cache", "is_decoder"),
    *("summary_activation", "summary_first_dropout", "summary_proj_to_labels", "summary_type"),
    *("summary_use_proj", "add_cross_attention", "reorder_and_upcast_attn"),
}
# transformers heeds these in any family, though no configuration class has them.
_GENERAL = {"is_causal": True, "quantization_config": None, "per_layer_config": None}


class Design(NamedTuple):
    """What each family's configuration says in words of its own."""

    architecture: Architecture
    d_mlp: int
    n_parameters: int
    parallel: bool = False  # whether a block's MLP reads the same stream as its heads


class Family(NamedTuple):
    name: str
    design: Callable[[Any], Design]
    layout: Layout
    settings: set[str]  # those that are computed, at any value that `design` does not refuse
    window: str | None = None  # the one of them that holds the width of its window


def _gpt2(config: Any) -> Design:
    scale = _head_width(config) ** -0.5 if config.scale_attn_weights else 1.0
    by_depth = config.scale_attn_by_inverse_layer_idx
    architecture = Architecture(
        activation_of(config.activation_function),
        config.layer_norm_epsilon,
        score_scales=tuple(scale / (i + 1) if by_depth else scale for i in range(config.n_layer)),
    )
    d_mlp = config.n_inner or 4 * config.hidden_size
    return Design(architecture, d_mlp, _count_gpt(config, d_mlp, n_biases=4) + _positions(config))


def _gpt_neo(config: Any) -> Design:
    architecture = Architecture(
        activation_of(config.activation_function),
        config.layer_norm_epsilon,
        score_scales=(1.0,) * config.num_layers,
        window=config.window_size,
        windowed_layers=_windowed(config, "attention_layers", "global", "local"),
    )
    d_mlp = config.intermediate_size or 4 * config.hidden_size
    return Design(architecture, d_mlp, _count_gpt(config, d_mlp, n_biases=1) + _positions(config))


def _gpt_neox(config: Any) -> Design:
    _check_rotation(config, may_be_partial=True)
    d_mlp = config.intermediate_size
    return Design(
        Architecture(activation_of(config.hidden_act), config.layer_norm_eps),
        d_mlp,
        _count_gpt(config, d_mlp, n_biases=4 if config.attention_bias else 0),
        parallel=config.use_parallel_residual,
    )


def _llama(config: Any) -> Design:
    design = _like_llama(config, config.hidden_act, biased=config.attention_bias)
    mlp_biases = 2 * config.intermediate_size + config.hidden_size if config.mlp_bias else 0
    return _with(design, config, more_in_each_layer=mlp_biases)


def _qwen2(config: Any) -> Design:
    """A bias on the queries, keys and values."""
    design = _like_llama(config, config.hidden_act, biased=False)
    return _with(design, config, _qkv_width(config), **_windows(config))


def _qwen3(config: Any) -> Design:
    design = _like_llama(config, config.hidden_act, biased=config.attention_bias)
    return _with(design, config, 2 * config.head_dim, qk_norm="head", **_windows(config))


def _gemma2(config: Any) -> Design:
    return _with(
        _like_llama(config, config.hidden_activation, biased=config.attention_bias),
        config,
        more_in_each_layer=2 * config.hidden_size,
        embed_scale=config.hidden_size**0.5,
        score_scales=(config.query_pre_attn_scalar**-0.5,) * config.num_hidden_layers,
        score_cap=config.attn_logit_softcapping,
        logit_cap=config.final_logit_softcapping,
        norms_outputs=True,
        **_windows(config),
    )


def _gemma3(config: Any) -> Design:
    return _with(_gemma2(config), config, 2 * config.head_dim, qk_norm="head")


def _olmo2(config: Any) -> Design:
    """Its norms come after the sublayers, and not before."""
    design = _like_llama(config, config.hidden_act, biased=config.attention_bias)
    qk_norms = (config.num_attention_heads + config.num_key_value_heads) * _head_width(config)
    return _with(design, config, qk_norms, qk_norm="layer", norms_inputs=False, norms_outputs=True)


_GPT2 = Layout(
    blocks="h",
    final_norm="ln_f",
    positions="wpe",
    norms={"ln1": "ln_1", "ln2": "ln_2"},
    attention=dict.fromkeys("QKV", "attn.c_attn") | {"O": "attn.c_proj"},
    fused="by port",
    mlp={"in": "mlp.c_fc", "out": "mlp.c_proj"},
)
_GPT_NEO = _GPT2._replace(
    attention={port: f"attn.attention.{port.lower()}_proj" for port in "QKV"}
    | {"O": "attn.attention.out_proj"},
    fused=None,
)
_LLAMA = Layout(
    blocks="layers",
    final_norm="norm",
    norms={"ln1": "input_layernorm", "ln2": "post_attention_layernorm"},
    attention={port: f"self_attn.{port.lower()}_proj" for port in "QKVO"},
    mlp={"gate": "mlp.gate_proj", "in": "mlp.up_proj", "out": "mlp.down_proj"},
)
_GPT_NEOX = _LLAMA._replace(
    final_norm="final_layer_norm",
    attention=dict.fromkeys("QKV", "attention.query_key_value") | {"O": "attention.dense"},
    fused="by head",
    mlp={"in": "mlp.dense_h_to_4h", "out": "mlp.dense_4h_to_h"},
)
_QK_NORMS = {"attn.q_norm": "self_attn.q_norm", "attn.k_norm": "self_attn.k_norm"}
_NORMS_AFTER = {"ln1_post": "post_attention_layernorm", "ln2_post": "post_feedforward_layernorm"}
_GEMMA2 = _LLAMA._replace(
    norms={"ln1": "input_layernorm", "ln2": "pre_feedforward_layernorm", **_NORMS_AFTER},
    norms_from_zero=True,
)

_OF_ALL = {"vocab_size", "tie_word_embeddings"}
_OF_GPT = _OF_ALL | {"activation_function", "layer_norm_epsilon"}
_SIZES = _OF_ALL | {"hidden_size", "intermediate_size", "max_position_embeddings"}
_ROTARY = _SIZES | {"num_hidden_layers", "num_attention_heads", "rope_parameters"}
_OF_LLAMA = _ROTARY | {"num_key_value_heads", "head_dim", "rms_norm_eps", "attention_bias"}
_SLIDING = {"sliding_window", "layer_types"}
_OF_QWEN = _OF_LLAMA | _SLIDING | {"hidden_act", "use_sliding_window", "max_window_layers"}
# Gemma 3 has a cap on its scores too, which transformers does not apply.
_OF_GEMMA3 = _OF_LLAMA | _SLIDING
_OF_GEMMA3 |= {"hidden_activation", "query_pre_attn_scalar", "final_logit_softcapping"}

# By the configuration's `model_type`.
FAMILIES = {
    "gpt2": Family(
        "GPT-2",
        _gpt2,
        _GPT2,
        _OF_GPT
        | {"n_embd", "n_head", "n_inner", "n_layer", "n_positions"}
        | {"scale_attn_weights", "scale_attn_by_inverse_layer_idx"},
    ),
    "gpt_neo": Family(
        "GPT-Neo",
        _gpt_neo,
        _GPT_NEO,
        _OF_GPT
        | _SIZES
        | {"num_heads", "num_layers", "attention_layers", "attention_types", "window_size"},
        window="window_size",
    ),
    "gpt_neox": Family(
        "GPT-NeoX",
        _gpt_neox,
        _GPT_NEOX,
        _ROTARY | {"hidden_act", "layer_norm_eps", "use_parallel_residual", "attention_bias"},
    ),
    "llama": Family("Llama", _llama, _LLAMA, _OF_LLAMA | {"hidden_act", "mlp_bias"}),
    "qwen2": Family("Qwen2", _qwen2, _LLAMA, _OF_QWEN, window="sliding_window"),
    "qwen3": Family(
        "Qwen3",
        _qwen3,
        _LLAMA._replace(norms={**_LLAMA.norms, **_QK_NORMS}),
        _OF_QWEN,
        window="sliding_window",
    ),
    "gemma2": Family(
        "Gemma 2",
        _gemma2,
        _GEMMA2,
        _OF_GEMMA3 | {"attn_logit_softcapping"},
        window="sliding_window",
    ),
    "gemma3_text": Family(
        "Gemma 3",
        _gemma3,
        _GEMMA2._replace(norms={**_GEMMA2.norms, **_QK_NORMS}),
        _OF_GEMMA3,
        window="sliding_window",
    ),
    "olmo2": Family(
        "OLMo 2",
        _olmo2,
        _LLAMA._replace(norms=_NORMS_AFTER | _QK_NORMS),
        _OF_LLAMA | {"hidden_act"},
    ),
}


def refuse_unknown(model_type: str | None) -> None:
    """Others would load without complaint, and give wrong results."""
    if not isinstance(model_type, str) or model_type not in (*FAMILIES, *_WITH_IMAGES):
        names = ", ".join(family.name for family in FAMILIES.values())
        raise InputError(f"its architecture is {model_type}; those supported are {names}")


def language_model_config(config: Any) -> Any:
    """Without the part that reads images. Settings that the engine does not compute are refused."""
    from transformers import PreTrainedConfig

    refuse_unknown(config.model_type)
    _refuse_unusual(config, _GENERAL)
    config = config.get_text_config()
    skipped = {*FAMILIES[config.model_type].settings, *INERT, *PreTrainedConfig().to_dict()}
    usual = type(config)().to_dict()
    others = {name: usual[name] for name in usual if name not in skipped and name[0] != "_"}
    _refuse_unusual(config, _GENERAL | others)
    return config


def activation_of(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise InputError(f"its activation {name} is not supported")
    return _ACTIVATIONS[name]


def n_repeated(config: Any) -> int:
    """How many more weights the engine holds: it ties no embedding, and heads share no keys."""
    n_heads = config.num_attention_heads
    n_sharing = n_heads - getattr(config, "num_key_value_heads", n_heads)
    n_vectors = 2 * config.num_hidden_layers * n_sharing * _head_width(config)
    n_vectors += config.vocab_size if config.tie_word_embeddings else 0
    return int(n_vectors * config.hidden_size)


def _refuse_unusual(config: Any, usual: dict[str, Any]) -> None:
    given = config.to_dict()
    for name, expected in usual.items():
        value = given.get(name, expected)
        if value != expected and (value or expected):  # None and False say the same
            raise InputError(f"its setting {name} = {value!r:.60} is not supported")


def _check_rotation(config: Any, *, may_be_partial: bool = False) -> None:
    for rotation in _rotations(config.rope_parameters):
        kind = rotation.get("rope_type", "default")
        if kind not in _FIXED_ROTATIONS:
            raise InputError(f"its rotary scaling {kind} is not supported")
        if rotation.get("partial_rotary_factor", 1) not in (1, None) and not may_be_partial:
            raise InputError("its setting partial_rotary_factor is not supported")


def _rotations(parameters: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The model's, and those of each type of layer if it has them."""
    yield parameters
    yield from (value for value in parameters.values() if isinstance(value, dict))


def _windows(config: Any) -> dict[str, Any]:
    layers = _windowed(config, "layer_types", "full_attention", "sliding_attention")
    if layers and not config.sliding_window:
        raise InputError("its layer_types have sliding windows, and it has no sliding_window")
    return {"window": config.sliding_window if layers else None, "windowed_layers": layers}


def _windowed(config: Any, setting: str, full: str, windowed: str) -> tuple[int, ...]:
    kinds = getattr(config, setting)
    if unknown := set(kinds) - {full, windowed}:
        raise InputError(f"its {setting} include {min(unknown)}, which is not supported")
    return tuple(i for i, kind in enumerate(kinds) if kind == windowed)


def _like_llama(config: Any, activation: str, *, biased: bool) -> Design:
    """RMS norms, rotary positions, grouped queries and a gated MLP."""
    _check_rotation(config)
    d = config.hidden_size
    attention = d * (_qkv_width(config) + config.num_attention_heads * _head_width(config))
    if biased:
        attention += _qkv_width(config) + d
    return Design(
        Architecture(activation_of(activation), config.rms_norm_eps, gated=True),
        config.intermediate_size,
        _count(config, d, attention, mlp=3 * d * config.intermediate_size),
    )


def _with(design: Design, config: Any, more_in_each_layer: int, **changes: Any) -> Design:
    """With more parameters, and changes to its architecture."""
    return design._replace(
        architecture=replace(design.architecture, **changes),
        n_parameters=design.n_parameters + config.num_hidden_layers * more_in_each_layer,
    )


def _count_gpt(config: Any, d_mlp: int, n_biases: int) -> int:
    """With LayerNorm, biases in the MLP, and `n_biases` on attention's four maps."""
    d = config.hidden_size
    return _count(config, 2 * d, attention=4 * d * d + n_biases * d, mlp=2 * d * d_mlp + d_mlp + d)


def _count(config: Any, norm: int, attention: int, mlp: int) -> int:
    """The parameters of a model, from those of one norm, one layer's attention and one MLP."""
    embedding = config.vocab_size * config.hidden_size
    unembedding = 0 if config.tie_word_embeddings else embedding
    blocks = config.num_hidden_layers * (2 * norm + attention + mlp)
    return int(embedding + blocks + norm + unembedding)


def _positions(config: Any) -> int:
    return int(config.max_position_embeddings * config.hidden_size)


def _head_width(config: Any) -> int:
    stated = getattr(config, "head_dim", None)
    return int(stated or config.hidden_size // config.num_attention_heads)


def _qkv_width(config: Any) -> int:
    return int(config.num_attention_heads + 2 * config.num_key_value_heads) * _head_width(config)
