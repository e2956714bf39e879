"""A small model at three points of its training, on a task that it learns in seconds.

A prompt lists three tokens and then a cue. The answer is a fixed function of the first token.
"""

from copy import deepcopy

import polars as pl
import torch
from transformers import AutoModelForCausalLM, GPTNeoXConfig

N_WORDS = 40
STEPS = {"untrained": 0, "learned": 150, "later": 200}


def _batch(n, generator):
    words = torch.randint(2, N_WORDS, (n, 3), generator=generator)
    tokens = torch.cat([torch.zeros(n, 1), words, torch.ones(n, 1)], 1).long()
    return tokens, (7 * words[:, 0] + 3) % N_WORDS


def trained_checkpoints(seed=0):
    shape = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 32}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        config = GPTNeoXConfig(**shape, intermediate_size=64, vocab_size=N_WORDS, eos_token_id=0)
        model = AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(seed)
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    checkpoints = {}
    for step in range(max(STEPS.values()) + 1):
        checkpoints |= {name: deepcopy(model) for name in STEPS if STEPS[name] == step}
        tokens, answers = _batch(64, generator)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(tokens).logits[:, -1], answers).backward()
        optimiser.step()
    return checkpoints


def pairs(n=150):
    """The twin has another first token."""
    generator = torch.Generator().manual_seed(99)
    (clean, answers), (others, wrong) = _batch(2 * n, generator), _batch(2 * n, generator)
    corrupt = clean.clone()
    corrupt[:, 1] = others[:, 1]
    columns = {"clean": clean, "corrupt": corrupt, "answer": answers, "wrong": wrong}
    rows = pl.DataFrame({name: values.tolist() for name, values in columns.items()})
    return rows.filter(pl.col("answer") != pl.col("wrong")).head(n)
