"""A small transformer on whole words, and its training for the setting `mini_ioi`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tidycircuits_harness.engine.folding import fold
from tidycircuits_harness.engine.model import Architecture, Model
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.kinds.abstractions import Ints

N_BLOCKS = 2
WIDTH = 128
_HEADS = 4
_EPOCHS = 200
_BATCH = 16
_LEARNING_RATE = 3e-3


class Mini(nn.Module):
    """It is trained in torch's own layers, and patched as the engine's copy."""

    def __init__(self, n_words: int, length: int, n_blocks: int, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(n_words, width)
        self.places = nn.Embedding(length, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, _HEADS, 4 * width, dropout=0, batch_first=True, norm_first=True
            )
            for _ in range(n_blocks)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, n_words, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.logits(self.streams(self.embedded(tokens))[-1])

    def embedded(self, tokens: Tensor) -> Tensor:
        stream: Tensor = self.words(tokens) + self.places.weight
        return stream

    def streams(self, stream: Tensor, layer: int = 0) -> list[Tensor]:
        """The stream [B, T, d] at `layer`, and at each later one."""
        mask = nn.Transformer.generate_square_subsequent_mask(stream.shape[1])
        streams = [stream]
        for block in self.blocks[layer:]:
            streams.append(block(streams[-1], mask, is_causal=True))
        return streams

    def logits(self, final: Tensor) -> Tensor:
        logits: Tensor = self.head(self.norm(final[:, -1]))
        return logits

    def for_engine(self, device: torch.device) -> Model:
        weights = {
            "embed.W_E": self.words.weight,
            "pos_embed.W_pos": self.places.weight,
            "ln_final.w": self.norm.weight,
            "ln_final.b": self.norm.bias,
            "unembed.W_U": self.head.weight.T,
            "unembed.b_U": torch.zeros(self.head.out_features),
        }
        for i, block in enumerate(self.blocks):
            for name, tensor in _block_weights(block.state_dict()).items():
                weights[f"blocks.{i}.{name}"] = tensor
        graph = Graph(len(self.blocks), _HEADS, parallel=False)
        architecture = Architecture("relu", self.norm.eps)
        return fold(weights, graph, architecture, inv_freq=None, device=device)


def _block_weights(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A torch layer's weights, under transformer-lens's names and in its shapes."""
    width = len(state["norm1.weight"])
    w_q, w_k, w_v = state["self_attn.in_proj_weight"].view(3, _HEADS, -1, width).mT
    b_q, b_k, b_v = state["self_attn.in_proj_bias"].view(3, _HEADS, -1)
    return {
        "ln1.w": state["norm1.weight"],
        "ln1.b": state["norm1.bias"],
        "attn.W_Q": w_q,
        "attn.W_K": w_k,
        "attn.W_V": w_v,
        "attn.b_Q": b_q,
        "attn.b_K": b_k,
        "attn.b_V": b_v,
        "attn.W_O": state["self_attn.out_proj.weight"].T.reshape(_HEADS, -1, width),
        "attn.b_O": state["self_attn.out_proj.bias"],
        "ln2.w": state["norm2.weight"],
        "ln2.b": state["norm2.bias"],
        "mlp.W_in": state["linear1.weight"].T,
        "mlp.b_in": state["linear1.bias"],
        "mlp.W_out": state["linear2.weight"].T,
        "mlp.b_out": state["linear2.bias"],
    }


def word_tokens(task: Task) -> Ints:
    """The prompts, split on spaces. The answers are the first words of the vocabulary."""
    index = {answer: i for i, answer in enumerate(task.answers)}
    words = [prompt.text.split() for prompt in task.prompts]
    return np.array([[index.setdefault(word, len(index)) for word in row] for row in words])


@contextmanager
def repeatably(seed: int) -> Iterator[None]:
    """For building and training: with gradients, one thread and a random stream of its own."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def build_mini(task: Task, seed: int, *, trained: bool) -> Mini:
    tokens = torch.tensor(word_tokens(task))
    with repeatably(seed):
        model = Mini(int(tokens.max()) + 1, tokens.shape[1], N_BLOCKS, WIDTH)
        if trained:
            _train(model, task, tokens)
    return model


def _train(model: Mini, task: Task, tokens: Tensor) -> None:
    """Training sees only the canonical prompts."""
    answers = torch.tensor(task.hypotheses["H_true_other"][task.strides @ task.values])
    canonical = torch.tensor(np.flatnonzero(~task.shift))
    optimiser = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, weight_decay=0, fused=True)
    for _ in range(_EPOCHS):
        for rows in canonical[torch.randperm(len(canonical))].split(_BATCH):
            optimiser.zero_grad()
            F.cross_entropy(model(tokens[rows]), answers[rows]).backward()
            optimiser.step()
