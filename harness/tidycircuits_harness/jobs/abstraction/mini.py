"""The two-block transformer of the `mini_ioi` setting, and its training."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tidycircuits_harness.engine.model import Model, fold
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.kinds.abstractions import Ints

N_BLOCKS, WIDTH, _HEADS, _EPOCHS, _BATCH = 2, 128, 4, 200, 16


class Mini(nn.Module):
    def __init__(self, n_words: int, length: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(n_words, WIDTH), nn.Embedding(length, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, _HEADS, 4 * WIDTH, 0, batch_first=True, norm_first=True
            )
            for _ in range(N_BLOCKS)
        )
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, n_words, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        stream = self.words(tokens) + self.places.weight
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        for block in self.blocks:
            stream = block(stream, mask, is_causal=True)
        logits: Tensor = self.head(self.norm(stream[:, -1]))
        return logits

    def for_engine(self, device: torch.device) -> Model:
        own = self.state_dict()
        weights = {"embed.W_E": own["words.weight"], "pos_embed.W_pos": own["places.weight"]}
        weights |= {"ln_final.w": own["norm.weight"], "ln_final.b": own["norm.bias"]}
        weights["unembed.W_U"] = own["head.weight"].T
        weights["unembed.b_U"] = torch.zeros(self.head.out_features)
        for i, block in enumerate(self.blocks):
            own = block.state_dict()
            w_qkv = own["self_attn.in_proj_weight"].view(3, _HEADS, -1, WIDTH).mT
            b_qkv = own["self_attn.in_proj_bias"].view(3, _HEADS, -1)
            named = {f"attn.W_{port}": w for port, w in zip("QKV", w_qkv, strict=True)}
            named |= {f"attn.b_{port}": b for port, b in zip("QKV", b_qkv, strict=True)}
            named["attn.W_O"] = own["self_attn.out_proj.weight"].T.reshape(_HEADS, -1, WIDTH)
            named["attn.b_O"] = own["self_attn.out_proj.bias"]
            for n, side in ((1, "in"), (2, "out")):
                named[f"ln{n}.w"], named[f"ln{n}.b"] = own[f"norm{n}.weight"], own[f"norm{n}.bias"]
                named[f"mlp.W_{side}"] = own[f"linear{n}.weight"].T
                named[f"mlp.b_{side}"] = own[f"linear{n}.bias"]
            weights |= {f"blocks.{i}.{name}": tensor for name, tensor in named.items()}
        graph = Graph(N_BLOCKS, _HEADS, False)
        return fold(weights, graph, inv_freq=None, eps=1e-5, activation="relu", device=device)


def word_tokens(task: Task) -> Ints:
    """The prompts, split on spaces. The answers are the first words of the vocabulary."""
    index = {answer: i for i, answer in enumerate(task.answers)}
    words = [prompt.text.split() for prompt in task.prompts]
    return np.array([[index.setdefault(word, len(index)) for word in row] for row in words])


def build_mini(task: Task, seed: int, *, trained: bool) -> Mini:
    """Training sees only the canonical prompts. It runs on one thread, so as to repeat exactly."""
    tokens, threads = torch.tensor(word_tokens(task)), torch.get_num_threads()
    answers = torch.tensor(task.hypotheses["H_true_other"][task.strides @ task.values])
    canonical = torch.tensor(np.flatnonzero(~task.shift))
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        model = Mini(int(tokens.max()) + 1, tokens.shape[1])
        optimiser = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0, fused=True)
        torch.set_num_threads(1)
        try:
            for _ in range(_EPOCHS * trained):
                for rows in canonical[torch.randperm(len(canonical))].split(_BATCH):
                    optimiser.zero_grad()
                    F.cross_entropy(model(tokens[rows]), answers[rows]).backward()
                    optimiser.step()
        finally:
            torch.set_num_threads(threads)
    return model
