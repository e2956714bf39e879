"""The trained positive control: does (a = b) agree with (c = d)?

Interchange-intervention training (Geiger et al., 2022) plants two bits at known sites. They are
first the whole vectors at b and at d, and then two subspaces of the last token's. The answer is
whether they agree.

In the control, the bits are `left`, a = b, and `right`, c = d. In its twin, both are flipped when a
is a second, fourth, sixth... letter. That gives the same answers, but neither bit is an equality.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.jobs.abstraction.mini import Mini, repeatably
from tidycircuits_harness.jobs.abstraction.task import Prompt, Task
from tidycircuits_schemas.kinds.abstractions import Ints

N_BLOCKS = 3
N_TOKENS = 5
WIDTH = 32
WHOLE_SITES = ((1, 1), (1, 3))  # the layer and token of each bit
SHARED_SITE = (2, 4)
RANK = 4  # of each bit's subspace there

_ANSWERS = ("no", "yes")
_LETTERS = "abcdefghijkl"
_ENDS = ("=", "?")  # of prompts in small letters, and of the shift prompts, in capitals
_WORDS = (*_ANSWERS, *_ENDS, *_LETTERS, *_LETTERS.upper())
_FIRST_LETTER = len(_ANSWERS) + len(_ENDS)
_N_PROMPTS = {False: 240, True: 120}  # by shift
_STEPS = 1200
_BATCH = 128
_LEARNING_RATE = 1e-2


def equality_task(name: str) -> Task:
    """Prompts such as `c c k a =`, which are drawn at random and are each a unit."""
    prompts = []
    for shift, n in _N_PROMPTS.items():
        with repeatably(0):
            drawn = _random_tokens(torch.full((2 * n,), shift)).tolist()
        for a, b, c, d, end in list(dict.fromkeys(map(tuple, drawn)))[:n]:
            text = " ".join(_WORDS[token] for token in (a, b, c, d, end))
            prompts.append(Prompt(text, {"left": a == b, "right": c == d}, shift=shift))
    return Task(
        name,
        variables={"left": (False, True), "right": (False, True)},
        hypotheses={
            "H_agree": lambda left, right: _ANSWERS[left == right],
            "H_both": lambda left, right: _ANSWERS[left and right],
        },
        prompts=prompts,
    )


def tokens_of(task: Task) -> Ints:
    return np.array([[_WORDS.index(word) for word in one.text.split()] for one in task.prompts])


def meaning_of_words(task: Task) -> Ints:
    """Each word's place among the task's answers, or one more than the last."""
    other = len(task.answers)
    return np.array(
        [task.answers.index(word) if word in task.answers else other for word in _WORDS]
    )


def build(seed: int, *, twin: bool, trained: bool) -> Mini:
    with repeatably(seed):
        model = Mini(len(_WORDS), N_TOKENS, N_BLOCKS, WIDTH)
        if trained:
            _train(model, twin)
    return model


def planted_bits(tokens: Tensor, *, twin: bool) -> Tensor:
    """[prompts, 2]."""
    a, b, c, d, _ = tokens.T
    bits = torch.stack([a == b, c == d], 1)
    return bits ^ (a % 2 == 1)[:, None] if twin else bits


def _random_tokens(shift: Tensor) -> Tensor:
    """A prompt for each flag, in which each pair is equal half of the time."""
    n = len(_LETTERS)
    first = torch.randint(n, (len(shift), 2))
    step = torch.randint(1, n, first.shape) * torch.randint(2, first.shape)
    letters = torch.stack([first, (first + step) % n], -1).flatten(1)
    end = len(_ANSWERS) + shift.long()[:, None]
    return torch.cat([_FIRST_LETTER + n * shift[:, None] + letters, end], 1)


def _train(model: Mini, twin: bool) -> None:
    # A norm removes the direction of ones, so the subspaces are planted at right angles to it.
    columns = torch.cat([torch.ones(WIDTH, 1), torch.randn(WIDTH, 2 * RANK)], 1)
    frames = torch.linalg.qr(columns).Q[:, 1:].T.reshape(2, RANK, WIDTH)
    optimiser = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, _STEPS, pct_start=0.1)
    for _ in range(_STEPS):
        tokens = _random_tokens(torch.rand(_BATCH) < 0.5)
        optimiser.zero_grad()
        _loss(model, tokens, planted_bits(tokens, twin=twin), frames).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()


def _loss(model: Mini, tokens: Tensor, bits: Tensor, frames: Tensor) -> Tensor:
    """Of the plain pass, and of two in which a prompt takes one bit from the prompt before it."""
    streams = model.streams(model.embedded(tokens))
    rows = torch.arange(len(tokens))
    taken = torch.randint(2, rows.shape)
    mixed = bits.clone()
    mixed[rows, taken] = bits.roll(1, 0)[rows, taken]

    layer, _ = WHOLE_SITES[0]
    token = torch.tensor([token for _, token in WHOLE_SITES])[taken]
    whole = streams[layer].clone()
    whole[rows, token] = streams[layer].roll(1, 0)[rows, token]

    shared_layer, shared_token = SHARED_SITE
    vectors = streams[shared_layer][:, shared_token, None]
    shared = streams[shared_layer].clone()
    change = (vectors.roll(1, 0) - vectors) @ frames[taken].mT @ frames[taken]
    shared[:, shared_token] += change[:, 0]

    passes = (
        (streams[-1], bits),
        (model.streams(whole, layer)[-1], mixed),
        (model.streams(shared, shared_layer)[-1], mixed),
    )
    losses = [
        F.cross_entropy(model.logits(final), (held[:, 0] == held[:, 1]).long())
        for final, held in passes
    ]
    # Agreement gives no gradient until a bit is there, so each is also drawn to one direction.
    for i, (whole_layer, whole_token) in enumerate(WHOLE_SITES):
        for vector in (streams[whole_layer][:, whole_token], vectors[:, 0]):
            losses.append(
                F.binary_cross_entropy_with_logits(vector @ frames[i, 0], bits[:, i].float())
            )
    return torch.stack(losses).sum()
