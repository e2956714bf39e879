"""Tiny Hugging Face models, and edge patching on them done the slow and obvious way, with hooks."""

from contextlib import ExitStack

import torch
from transformers import AutoModelForCausalLM, GPT2Config, GPTNeoXConfig

N_TOKENS = 400
ARCHITECTURES = ["neox-parallel", "neox-serial", "gpt2"]


def save_tiny_model(folder, architecture="neox-parallel", n_tokens=N_TOKENS, seed=0):
    shape = {"vocab_size": n_tokens, "bos_token_id": 0, "eos_token_id": 0}
    if architecture == "gpt2":
        config = GPT2Config(n_layer=3, n_head=2, n_embd=32, n_positions=32, **shape)
    else:
        config = GPTNeoXConfig(
            num_hidden_layers=3,
            num_attention_heads=2,
            hidden_size=32,
            intermediate_size=48,
            max_position_embeddings=32,
            use_parallel_residual=architecture == "neox-parallel",
            **shape,
        )
    model, generator = AutoModelForCausalLM.from_config(config), torch.Generator().manual_seed(seed)
    with torch.no_grad():  # biases and LayerNorms too, so that a dropped one shows
        for name, weight in model.named_parameters():
            is_scale = weight.ndim == 1 and name.endswith("weight")
            weight.copy_(torch.randn(weight.shape, generator=generator) * 0.2 + is_scale)
    model.save_pretrained(folder)
    return folder


class Obvious:
    """Every destination reads an explicit sum over all sources, at every position."""

    def __init__(self, folder):
        self.model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        self.model.double().requires_grad_(False)
        config, body = self.model.config, self.model.base_model
        self.n_heads, self.parallel = (
            config.num_attention_heads,
            getattr(config, "use_parallel_residual", False),
        )
        if config.model_type == "gpt2":
            self.final_norm = body.ln_f
            self.layers = [(b.ln_1, b.attn, b.attn.c_proj, b.ln_2, b.mlp) for b in body.h]
        else:
            self.final_norm = body.final_layer_norm
            self.layers = [
                (
                    b.input_layernorm,
                    b.attention,
                    b.attention.dense,
                    b.post_attention_layernorm,
                    b.mlp,
                )
                for b in body.layers
            ]

    def plain(self, tokens):
        return self.model(torch.tensor(tokens)).logits[:, -1].log_softmax(-1)

    def patched(self, clean, corrupt, edges):
        """Last-position log-probabilities when only the (src, dst) `edges` carry clean values."""
        edges = set(edges)
        return self.run(clean, lambda *edge: float(edge in edges), self.run(corrupt)[1])[0]

    def run(self, tokens, weight=None, ablated=None, embedding=None):
        """Log-probabilities, each source's output and each destination's input."""
        outputs, inputs = {}, {}

        def read(dst, n_biases, hidden=()):
            total = sum(layer[2].bias for layer in self.layers[:n_biases])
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
                    with projection.register_forward_pre_hook(lambda _, z: seen.append(z[0])):  # noqa: B023
                        attention.forward(
                            norm.forward(read(name, i, heads(i))), *args[1:], **kwargs
                        )
                    own = torch.arange(seen[0].shape[-1]).chunk(self.n_heads)[h]
                    alone = seen[0] * torch.isin(torch.arange(seen[0].shape[-1]), own)
                    outputs[name] = projection.forward(alone) - projection.bias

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

    def acdc(self, clean, corrupt, order, threshold):
        log_p, kept, current = self.plain(clean), set(order), 0.0
        for edge in order:
            log_q = self.patched(clean, corrupt, kept - {edge})
            kl = float((log_p.exp() * (log_p - log_q)).sum(-1).mean())
            if kl - current < threshold:
                kept, current = kept - {edge}, kl
        return kept
