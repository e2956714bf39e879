"""Tiny Hugging Face models, and edge patching on them done the slow and obvious way, with hooks."""

from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from transformers import AutoModelForCausalLM

N_TOKENS = 400
_SMALL = {
    "num_hidden_layers": 3,
    "hidden_size": 32,
    "intermediate_size": 48,
    "max_position_embeddings": 32,
}
_NEOX = _SMALL | {"num_attention_heads": 2}
_GROUPED = _SMALL | {"num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 500.0}
WINDOW = 4  # shorter than the prompts of `random_pairs`
# Gemma's heads have a width of their own, and its scores a scale of their own.
_GEMMA = _SMALL | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 12}
_GEMMA |= {"query_pre_attn_scalar": 14, "sliding_window": WINDOW}
# Those of the published models, but for the sizes.
SETTINGS = {
    "neox-parallel": ("GPTNeoX", _NEOX | {"use_parallel_residual": True}),
    "neox-serial": ("GPTNeoX", _NEOX | {"use_parallel_residual": False}),
    "gpt2": ("GPT2", {"n_layer": 3, "n_head": 2, "n_embd": 32, "n_positions": 32}),
    "llama": ("Llama", _GROUPED | {"tie_word_embeddings": False}),
    "qwen2": ("Qwen2", _GROUPED | {"tie_word_embeddings": True}),
    "neo": (
        "GPTNeo",
        {"num_layers": 3, "num_heads": 2, "hidden_size": 32, "max_position_embeddings": 32}
        | {"attention_types": [[["global", "local", "global"], 1]], "window_size": WINDOW},
    ),
    "qwen3": ("Qwen3", _GROUPED | {"head_dim": 12, "rope_theta": 1e6, "tie_word_embeddings": True}),
    "gemma2": (
        "Gemma2",
        _GEMMA | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
    ),
    "gemma3": (
        "Gemma3Text",
        _GEMMA
        | {"sliding_window_pattern": 2, "rope_theta": 1e6, "rope_local_base_freq": 1e4}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "olmo2": ("Olmo2", _GROUPED | {"rope_theta": 5e5, "rms_norm_eps": 1e-6}),
}
ARCHITECTURES = list(SETTINGS)


def configuration(architecture, **changes):
    kind, settings = SETTINGS[architecture]
    tokens = {"vocab_size": N_TOKENS, "bos_token_id": 0, "eos_token_id": 0}
    return getattr(transformers, f"{kind}Config")(**deepcopy(settings | tokens | changes))


def tiny_model(config, seed=0):
    """Biases and norms are random too, so that a dropped one shows."""
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.copy_(torch.randn(weight.shape, generator=generator) * 0.2)
            is_scale = weight.ndim == 1 and name.endswith("weight")
            if is_scale and "gemma" not in config.model_type:  # which adds 1 itself
                weight += 1
    return model.eval()


def save_tiny_model(folder, architecture="neox-parallel", n_tokens=N_TOKENS, seed=0, **changes):
    tiny_model(configuration(architecture, vocab_size=n_tokens, **changes), seed).save_pretrained(
        folder
    )
    return folder


def lens_of(folder, processed=False):
    """As transformer-lens loads it; `processed` folds its norms and biases."""
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel
    from transformer_lens.model_bridge import TransformerBridge

    words = Tokenizer(WordLevel({"<s>": 0}, unk_token="<s>"))  # the bridge insists on a tokenizer
    blank = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, bos_token="<s>", eos_token="<s>"
    )
    blank.init_kwargs |= {"name_or_path": "", "add_bos_token": True}  # or version 3 reloads it
    bridge = TransformerBridge.boot_transformers(str(folder), tokenizer=blank, device="cpu")
    if processed:
        bridge.enable_compatibility_mode(disable_warnings=True)
    return bridge


def names_of(graph, places):
    """Places (row, src) of a mask as `Obvious` names them: a split port is like a0.h1<q>."""
    return [
        (
            graph.nodes[src],
            graph.nodes[row // graph.ports] + f"<{graph.row_ports[row]}>".replace("<joint>", ""),
        )
        for row, src in places
    ]


def kl(log_p, log_q):
    return (log_p.exp() * (log_p - log_q)).sum(-1).mean()


def _note(seen, module, arguments):
    seen.append(arguments[0])


def _feed(inputs, fed_by, linear, *_):
    return sum(linear.forward(inputs[port]) * (fed_by == port) for port in range(3))


class Block(NamedTuple):
    """A block's modules in their order. A norm that it lacks is an identity that is never run."""

    whole: Any
    before_attention: Any
    attention: Any
    projection: Any
    after_attention: Any
    before_mlp: Any
    mlp: Any
    after_mlp: Any


_LLAMA = "input_layernorm self_attn self_attn.o_proj - post_attention_layernorm mlp -"
_GEMMA_PARTS = (
    "input_layernorm self_attn self_attn.o_proj post_attention_layernorm "
    "pre_feedforward_layernorm mlp post_feedforward_layernorm"
)
_PARTS = {
    "gpt2": "ln_1 attn attn.c_proj - ln_2 mlp -",
    "gpt_neo": "ln_1 attn.attention attn.attention.out_proj - ln_2 mlp -",
    "gpt_neox": "input_layernorm attention attention.dense - post_attention_layernorm mlp -",
    "olmo2": "- self_attn self_attn.o_proj post_attention_layernorm - mlp "
    "post_feedforward_layernorm",
    **dict.fromkeys(["llama", "qwen2", "qwen3"], _LLAMA),
    **dict.fromkeys(["gemma2", "gemma3_text"], _GEMMA_PARTS),
}


def blocks_of(model):
    body, paths = model.base_model, _PARTS[model.config.model_type].split()
    return [
        Block(b, *(torch.nn.Identity() if path == "-" else b.get_submodule(path) for path in paths))
        for b in (body.h if hasattr(body, "h") else body.layers)
    ]


def present(norm, otherwise):
    return otherwise if isinstance(norm, torch.nn.Identity) else norm


class Obvious:
    """Every destination reads an explicit sum over all sources, at every position.

    Each head is computed by running the whole attention on that head's inputs. A norm after
    attention is run for each destination, on the sum of what its edges from those heads carry.
    """

    def __init__(self, folder, split=False):
        self.split = split
        self.model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        self.model.double().requires_grad_(False)
        config = self.model.config
        body = self.model.base_model
        self.n_heads = config.num_attention_heads
        self.parallel = getattr(config, "use_parallel_residual", False)
        self.layers = blocks_of(self.model)
        names = ("ln_f", "final_layer_norm", "norm")
        self.final_norm = next(getattr(body, name) for name in names if hasattr(body, name))
        # Per attention module: its linear maps, each with the port that feeds each of its features.
        width = config.hidden_size
        if config.model_type == "gpt2":
            self.maps = lambda a: [(a.c_attn, torch.arange(3 * width) // width)]
        elif config.model_type == "gpt_neox":
            ports = torch.arange(3 * width) // (width // self.n_heads) % 3
            self.maps = lambda a: [(a.query_key_value, ports)]
        else:
            self.maps = lambda a: [(a.q_proj, 0), (a.k_proj, 1), (a.v_proj, 2)]

    def plain(self, tokens):
        return self.model(torch.tensor(tokens)).logits[:, -1].log_softmax(-1)

    def patched(self, clean, corrupt, edges, ablated=None):
        """Last-position log-probabilities when only the (src, dst) `edges` carry clean values."""
        edges = set(edges)
        ablated = ablated or self.run(corrupt)[1]
        return self.run(clean, lambda *edge: float(edge in edges), ablated)[0]

    def zeros(self, tokens):
        """Zero ablation as in transformer-lens, where a head's value bias is no part of it."""
        outputs = self.run(tokens, blind=True)[1]
        return {
            name: y[0] if name.startswith("a") else torch.zeros_like(y[0])
            for name, y in outputs.items()
        }

    def run(self, tokens, weight=None, ablated=None, embedding=None, blind=False, nudge=None):
        """Log-probabilities, each source's output and each destination's input.

        `nudge(src, dst)` is added to what an edge carries.
        """
        outputs, inputs = {}, {}

        def bias(linear):
            return 0 if linear.bias is None else linear.bias

        def carried(src, dst):
            value = outputs[src]
            if weight:
                value = weight(src, dst) * value + (1 - weight(src, dst)) * ablated[src]
            return value + nudge(src, dst) if nudge else value

        def read(dst, n_attentions):
            total = sum(carried(src, dst) for src in outputs if not src.startswith("a"))
            for i, layer in enumerate(self.layers[:n_attentions]):
                of_heads = sum(carried(src, dst) for src in heads(i)) + bias(layer.projection)
                total = total + layer.after_attention.forward(of_heads)
            inputs[dst] = total
            return total

        def heads(i):
            return [f"a{i}.h{h}" for h in range(self.n_heads)]

        def on_input(module, args):
            outputs["input"] = args[0] if embedding is None else embedding

        def on_attention(i):
            norm, attention, projection = self.layers[i][1:4]

            def hook(module, args, kwargs, output):
                for h, name in enumerate(heads(i)):
                    seen = []
                    ports = [f"{name}<{port}>" for port in "qkv"] if self.split else [name]
                    x = [norm.forward(read(port, i)) for port in ports] * 3
                    x = [norm.forward(0 * x[0])] * 3 if blind else x
                    with ExitStack() as inner:
                        inner.enter_context(
                            projection.register_forward_pre_hook(partial(_note, seen))
                        )
                        for linear, fed_by in self.maps(attention):
                            inner.enter_context(
                                linear.register_forward_hook(partial(_feed, x, fed_by))
                            )
                        attention.forward(*args, **kwargs)
                    own = torch.arange(seen[0].shape[-1]).chunk(self.n_heads)[h]
                    alone = seen[0] * torch.isin(torch.arange(seen[0].shape[-1]), own)
                    outputs[name] = projection.forward(alone) - bias(projection)

            return hook

        with ExitStack() as hooks:
            add = hooks.enter_context
            add(self.layers[0].whole.register_forward_pre_hook(on_input))
            for i, layer in enumerate(self.layers):
                add(layer.attention.register_forward_hook(on_attention(i), with_kwargs=True))
                reads = f"m{i}", i if self.parallel else i + 1
                first, last = (present(n, layer.mlp) for n in (layer.before_mlp, layer.after_mlp))
                add(first.register_forward_pre_hook(lambda *_, reads=reads: read(*reads)))
                add(last.register_forward_hook(lambda _, x, y, i=i: outputs.update({f"m{i}": y})))
            add(
                self.final_norm.register_forward_pre_hook(
                    lambda *_: read("logits", len(self.layers))
                )
            )
            logits = self.model(torch.tensor(tokens), use_cache=False).logits
        return logits[:, -1].log_softmax(-1), outputs, inputs

    def acdc(self, clean, corrupt, order, threshold, loss=kl):
        log_p = self.plain(clean)
        kept = set(order)
        current = 0.0
        ablated = self.run(corrupt)[1]
        for edge in order:
            value = float(loss(log_p, self.patched(clean, corrupt, kept - {edge}, ablated)))
            if value - current < threshold:
                kept.remove(edge)
                current = value
        return kept
