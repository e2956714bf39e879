"""Tiny Hugging Face models, and edge patching on them done the slow and obvious way, with hooks."""

from contextlib import ExitStack
from functools import partial

import torch
from transformers import AutoModelForCausalLM, GPT2Config, GPTNeoXConfig, LlamaConfig, Qwen2Config

N_TOKENS = 400
_SMALL = {
    "num_hidden_layers": 3,
    "hidden_size": 32,
    "intermediate_size": 48,
    "max_position_embeddings": 32,
}
_NEOX = _SMALL | {"num_attention_heads": 2}
_GROUPED = _SMALL | {"num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 500.0}
CONFIGURATIONS = {
    "neox-parallel": partial(GPTNeoXConfig, **_NEOX, use_parallel_residual=True),
    "neox-serial": partial(GPTNeoXConfig, **_NEOX, use_parallel_residual=False),
    "gpt2": partial(GPT2Config, n_layer=3, n_head=2, n_embd=32, n_positions=32),
    "llama": partial(LlamaConfig, **_GROUPED, tie_word_embeddings=False),
    "qwen2": partial(Qwen2Config, **_GROUPED, tie_word_embeddings=True),
}
ARCHITECTURES = list(CONFIGURATIONS)


def save_tiny_model(folder, architecture="neox-parallel", n_tokens=N_TOKENS, seed=0):
    config = CONFIGURATIONS[architecture](vocab_size=n_tokens, bos_token_id=0, eos_token_id=0)
    model = AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():  # biases and LayerNorms too, so that a dropped one shows
        for name, weight in model.named_parameters():
            weight.copy_(torch.randn(weight.shape, generator=generator) * 0.2)
            if weight.ndim == 1 and name.endswith("weight"):  # a norm's scale
                weight += 1
    model.save_pretrained(folder)
    return folder


def lens_of(folder, processed=False):
    """As transformer-lens loads it; `processed` folds its norms and biases."""
    from transformer_lens.model_bridge import TransformerBridge

    from tidycircuits_harness.models.loading import _blank_tokenizer

    bridge = TransformerBridge.boot_transformers(
        str(folder), tokenizer=_blank_tokenizer(), device="cpu"
    )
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


class Obvious:
    """Every destination reads an explicit sum over all sources, at every position."""

    def __init__(self, folder, split=False):
        self.split = split
        self.model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        self.model.double().requires_grad_(False)
        config = self.model.config
        body = self.model.base_model
        self.n_heads = config.num_attention_heads
        self.parallel = getattr(config, "use_parallel_residual", False)
        width = config.hidden_size
        # Per attention module: its linear maps, each with the port that feeds each of its features.
        if config.model_type == "gpt2":
            self.final_norm = body.ln_f
            self.layers = [(b.ln_1, b.attn, b.attn.c_proj, b.ln_2, b.mlp) for b in body.h]
            self.maps = lambda a: [(a.c_attn, torch.arange(3 * width) // width)]
            return
        if config.model_type == "gpt_neox":
            self.final_norm = body.final_layer_norm
            attention, out = "attention", "dense"
            ports = torch.arange(3 * width) // (width // self.n_heads) % 3
            self.maps = lambda a: [(a.query_key_value, ports)]
        else:  # the names that Llama and most later families use
            self.final_norm = body.norm
            attention, out = "self_attn", "o_proj"
            self.maps = lambda a: [(a.q_proj, 0), (a.k_proj, 1), (a.v_proj, 2)]
        parts = (
            "input_layernorm",
            attention,
            f"{attention}.{out}",
            "post_attention_layernorm",
            "mlp",
        )
        self.layers = [tuple(map(b.get_submodule, parts)) for b in body.layers]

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

    def run(self, tokens, weight=None, ablated=None, embedding=None, blind=False):
        """Log-probabilities, each source's output and each destination's input."""
        outputs, inputs = {}, {}

        def bias(linear):
            return 0 if linear.bias is None else linear.bias

        def read(dst, n_biases, hidden=()):
            total = sum(bias(layer[2]) for layer in self.layers[:n_biases])
            for src, live in outputs.items():
                if src not in hidden:
                    kept = weight(src, dst) if weight else 1
                    total = total + kept * live + ((1 - kept) * ablated[src] if weight else 0)
            inputs[dst] = total
            return total

        def heads(i):
            return [f"a{i}.h{h}" for h in range(self.n_heads)]

        def on_input(module, args):
            outputs["input"] = args[0] if embedding is None else embedding

        def on_attention(i):
            norm, attention, projection = self.layers[i][:3]

            def hook(module, args, kwargs, output):
                for h, name in enumerate(heads(i)):
                    seen = []
                    ports = [f"{name}<{port}>" for port in "qkv"] if self.split else [name]
                    x = [norm.forward(read(port, i, heads(i))) for port in ports] * 3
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
            add(self.layers[0][0].register_forward_pre_hook(on_input))
            for i, (_, attention, _, norm, mlp) in enumerate(self.layers):
                add(attention.register_forward_hook(on_attention(i), with_kwargs=True))
                reads = (f"m{i}", i, heads(i)) if self.parallel else (f"m{i}", i + 1)
                add(norm.register_forward_pre_hook(lambda *_, reads=reads: read(*reads)))
                add(mlp.register_forward_hook(lambda _, x, y, i=i: outputs.update({f"m{i}": y})))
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
