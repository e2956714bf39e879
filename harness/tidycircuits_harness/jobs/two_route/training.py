"""Training the model so that each cue has a mechanism of its own, and certifying that it has.

Left alone, so small a model takes minutes to find the recall mechanism, and often shares parts
between the cues. So the mechanisms are planted. Early on, one head is taught to look at the
previous token and another at the answer. Throughout, half the prompts are run without the other
cue's route: `recall` without the later MLPs, and `lookup` without the later attention.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.tasks.two_route import BOS, CUES, FIRST_WORD, N_SHOWN, N_TOKENS, examples

PREVIOUS_TOKEN_HEAD, INDUCTION_HEAD = (0, 0), (2, 0)
ROUTES = {"recall": "attention", "lookup": "mlp"}  # in all layers but the first
OWN_COST, OTHER_COST, ACCURACY = 0.5, 0.1, 0.9  # at least, at most, and at least

_BATCH, _QUERIES, _RATE, _WARM_UP, _TAUGHT = 48, 5, 3e-3, 30, 0.7
_CHECKED = 1000


def configuration() -> Any:
    from transformers import GPT2Config

    shape = {"n_layer": 4, "n_head": 4, "n_embd": 64, "n_inner": 128, "n_positions": 16}
    tokens = {"vocab_size": N_TOKENS, "bos_token_id": BOS, "eos_token_id": BOS}
    plain = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    rest = {"activation_function": "gelu", "initializer_range": 0.08, "tie_word_embeddings": False}
    settings: dict[str, Any] = {**shape, **tokens, **plain, **rest}
    return GPT2Config(**settings, use_cache=False)


def untrained(seed: int) -> Any:
    from transformers import AutoModelForCausalLM

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return AutoModelForCausalLM.from_config(configuration(), attn_implementation="eager")


class Network:
    """The model, with parts that can be replaced by their mean over the batch for some prompts."""

    def __init__(self, seed: int) -> None:
        self.model = untrained(seed)
        self._ablated: dict[str, Tensor] = {}
        first, *later = self.model.transformer.h
        parts = [("first_mlp", first.mlp), *(("mlp", block.mlp) for block in later)]
        for name, module in [*parts, *(("attention", block.attn.c_proj) for block in later)]:
            module.register_forward_hook(partial(self._ablate, name))

    def __call__(self, tokens: Any, **ablated: Any) -> Any:
        self._ablated = {name: torch.tensor(prompts) for name, prompts in ablated.items()}
        return self.model(torch.tensor(tokens), output_attentions=True)

    def _ablate(self, name: str, module: object, inputs: object, output: Tensor) -> Tensor:
        if name not in self._ablated:
            return output
        return output.mean(0).detach().where(self._ablated[name][:, None, None], output)


def train(seed: int, steps: int, progress: Callable[[float], None]) -> Network:
    network, random, cues = Network(seed), np.random.RandomState([seed, 0]), np.arange(_BATCH) % 2
    weights, recall = list(network.model.parameters()), cues == 0
    optimiser = torch.optim.AdamW(weights, _RATE, betas=(0.9, 0.98), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / _WARM_UP, 1, 3 * (1 - step / steps))
    )
    for step in range(steps):
        batch, (alone, bare) = examples(random, cues, _QUERIES), random.rand(2, _BATCH) < 0.5
        # Without the first MLP, since it too could hold the table.
        run = network(batch.tokens, attention=alone & ~recall, mlp=alone & recall, first_mlp=bare)
        loss = F.cross_entropy(run.logits[:, -_QUERIES:].mT, torch.tensor(batch.answers))
        if step < _TAUGHT * steps:
            previous, induction = (
                run.attentions[i][:, h] for i, h in (PREVIOUS_TOKEN_HEAD, INDUCTION_HEAD)
            )
            back = previous.diagonal(-1, 1, 2)[:, FIRST_WORD : FIRST_WORD + N_SHOWN - 1]
            found = induction[:, -_QUERIES:].gather(2, torch.tensor(batch.followers)[..., None])[
                recall
            ]
            loss = loss - (back + 1e-9).log().mean() - (found + 1e-9).log().mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
        optimiser.step()
        schedule.step()
        progress((step + 1) / steps)
    return network


@torch.no_grad()
def accuracies(network: Network, seed: int) -> dict[str, dict[str, float]]:
    """Each cue's accuracy on fresh prompts: intact (`none`), and with each route mean-ablated."""
    cues = np.arange(_CHECKED * len(CUES)) % len(CUES)
    batch, found = examples(np.random.RandomState([seed, 1]), cues), {}
    for lesion in ("none", *ROUTES.values()):
        logits = network(batch.tokens, **{lesion: np.ones(len(cues), bool)}).logits[:, -1]
        right = logits.argmax(-1).numpy() == batch.answers[:, 0]
        found[lesion] = {cue: float(right[cues == i].mean()) for i, cue in enumerate(CUES)}
    return found


def certificate_fault(found: dict[str, dict[str, float]]) -> str | None:
    """Why these accuracies are no double dissociation, or None."""
    for cue, intact in found["none"].items():
        if intact < ACCURACY:
            return f"its accuracy on {cue} is {intact:.3f}, below {ACCURACY}"
        for route in ROUTES.values():
            cost, own = intact - found[route][cue], route == ROUTES[cue]
            if cost < OWN_COST if own else cost > OTHER_COST:
                bound = f"at least {OWN_COST}" if own else f"at most {OTHER_COST}"
                return f"ablating {route} costs {cue} {cost:.3f}, and must cost {bound}"
    return None
