"""Training the model so that each cue has a mechanism of its own, and certifying that it has.

Left alone, so small a model takes minutes to find the recall mechanism, and often shares parts
between the cues. So the mechanisms are planted. Early on, one head is taught to look at the
previous token and another at the answer. Throughout, half the prompts are run without the other
cue's route: `recall` without the later MLPs, and `lookup` without the later attention.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.answers import Prediction, Targets
from tidycircuits_harness.tasks.two_route import BOS, CUES, FIRST_WORD, N_SHOWN, N_TOKENS, examples

PREVIOUS_TOKEN_HEAD = (0, 0)  # layer and head
INDUCTION_HEAD = (2, 0)
ROUTES = {"recall": "attention", "lookup": "mlp"}  # in all layers but the first

# The certificate, in accuracy.
ACCURACY = 0.9  # the least of each cue
OWN_COST = 0.5  # the least that a cue loses without its own route
OTHER_COST = 0.1  # the most that it loses without the other
_CHECKED = 1000  # prompts per cue

_BATCH = 48
_QUERIES = 5  # per training prompt
_RATE = 3e-3
_WARM_UP = 30  # steps
_TAUGHT = 0.7  # the share of the steps in which the two heads are taught
_TINY = 1e-9  # keeps the log of an attention weight finite

Accuracies = dict[str, dict[str, float]]  # by the ablated route, or `none`, and then by cue


def configuration() -> Any:
    from transformers import GPT2Config

    return GPT2Config(
        n_layer=4,
        n_head=4,
        n_embd=64,
        n_inner=128,
        n_positions=16,
        vocab_size=N_TOKENS,
        bos_token_id=BOS,
        eos_token_id=BOS,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        activation_function="gelu",
        initializer_range=0.08,
        tie_word_embeddings=False,
        use_cache=False,
    )


def untrained(seed: int) -> Any:
    from transformers import AutoModelForCausalLM

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return AutoModelForCausalLM.from_config(configuration(), attn_implementation="eager")


class Trainee:
    """The model, with parts that can be replaced by their mean over the batch for some prompts.

    It is a Hugging Face model, and reaches the engine as any other does.
    """

    def __init__(self, seed: int) -> None:
        self.model = untrained(seed)
        self._ablated: dict[str, Tensor] = {}
        first, *later = self.model.transformer.h
        first.mlp.register_forward_hook(partial(self._ablate, "first_mlp"))
        for block in later:
            block.attn.c_proj.register_forward_hook(partial(self._ablate, "attention"))
            block.mlp.register_forward_hook(partial(self._ablate, "mlp"))

    def __call__(self, tokens: Any, **ablated: Any) -> Any:
        """`ablated` says, for `attention`, `mlp` or `first_mlp`, which prompts go without it."""
        self._ablated = {name: torch.tensor(prompts) for name, prompts in ablated.items()}
        return self.model(torch.tensor(tokens), output_attentions=True)

    def _ablate(self, name: str, module: object, inputs: object, output: Tensor) -> Tensor:
        if name not in self._ablated:
            return output
        return output.mean(0).detach().where(self._ablated[name][:, None, None], output)


def train(seed: int, steps: int, progress: Callable[[float], None]) -> Trainee:
    trainee = Trainee(seed)
    random = np.random.RandomState([seed, 0])
    cues = np.arange(_BATCH) % len(CUES)
    is_recall = cues == CUES.index("recall")
    weights = list(trainee.model.parameters())
    optimiser = torch.optim.AdamW(weights, _RATE, betas=(0.9, 0.98), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, partial(_share_of_rate, steps))
    for step in range(steps):
        batch = examples(random, cues, _QUERIES)
        # Half the prompts also go without the first MLP, since it too could hold the table.
        one_route, no_first_mlp = random.rand(2, _BATCH) < 0.5
        output = trainee(
            batch.tokens,
            attention=one_route & ~is_recall,
            mlp=one_route & is_recall,
            first_mlp=no_first_mlp,
        )
        loss = F.cross_entropy(output.logits[:, -_QUERIES:].mT, torch.tensor(batch.answers))
        if step < _TAUGHT * steps:
            on_previous, on_answer = _taught_attention(output.attentions, batch.followers)
            loss = loss - _mean_log(on_previous) - _mean_log(on_answer[is_recall])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
        optimiser.step()
        schedule.step()
        progress((step + 1) / steps)
    return trainee


def _share_of_rate(steps: int, step: int) -> float:
    """The learning rate rises during the warm-up, and falls to 0 over the last third."""
    return min((step + 1) / _WARM_UP, 1, 3 * (1 - step / steps))


def _taught_attention(patterns: Sequence[Tensor], followers: Any) -> tuple[Tensor, Tensor]:
    """The taught weights: from shown words to the one before, and from queries to answers."""
    layer, head = PREVIOUS_TOKEN_HEAD
    one_back = patterns[layer][:, head].diagonal(offset=-1, dim1=1, dim2=2)
    on_previous = one_back[:, FIRST_WORD : FIRST_WORD + N_SHOWN - 1]
    layer, head = INDUCTION_HEAD
    on_answer = patterns[layer][:, head, -_QUERIES:].gather(2, torch.tensor(followers)[..., None])
    return on_previous, on_answer


def _mean_log(weights: Tensor) -> Tensor:
    return (weights + _TINY).log().mean()


@torch.no_grad()
def accuracies(trainee: Trainee, seed: int) -> Accuracies:
    """Each cue's accuracy on fresh prompts: intact (`none`), and with each route mean-ablated."""
    cues = np.arange(_CHECKED * len(CUES)) % len(CUES)
    batch = examples(np.random.RandomState([seed, 1]), cues)
    answers = batch.answers.tolist()
    measured = {}
    for lesion in ("none", *ROUTES.values()):
        logits = trainee(batch.tokens, **{lesion: np.ones(len(cues), bool)}).logits[:, -1]
        # Under top-1 scoring the wrong answers play no part.
        targets = Targets.of(answers, wrong=answers, two_way=None, like=logits)
        correct = Prediction(logits.log_softmax(-1), targets).correct.numpy()
        measured[lesion] = {cue: float(correct[cues == i].mean()) for i, cue in enumerate(CUES)}
    return measured


def certificate_fault(measured: Accuracies) -> str | None:
    """Why these accuracies are no double dissociation, or None."""
    for cue, intact in measured["none"].items():
        if intact < ACCURACY:
            return f"its accuracy on {cue} is {intact:.3f}, below {ACCURACY}"
        for route in ROUTES.values():
            cost = intact - measured[route][cue]
            fault = f"ablating {route} costs {cue} {cost:.3f}, and must cost"
            if route == ROUTES[cue] and cost < OWN_COST:
                return f"{fault} at least {OWN_COST}"
            if route != ROUTES[cue] and cost > OTHER_COST:
                return f"{fault} at most {OTHER_COST}"
    return None
