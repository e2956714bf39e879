"""Right and wrong answers, of which a prompt may have several, and the rule for being correct."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.model import Model

Answers = Sequence[int | Sequence[int]]  # for each prompt, a token or several

_N_RANKED = 5


class TokenSets(NamedTuple):
    """Each prompt's distinct tokens, as rows of one length."""

    ids: Tensor  # [B, most], filled up with each prompt's first token
    shares: Tensor  # [B, most]: each token's share in its prompt's mean, and 0 for the filling

    @classmethod
    def of(cls, answers: Answers, like: Tensor) -> "TokenSets":
        """On the device of `like`, with shares of its type."""
        sets = [list(dict.fromkeys(a)) if isinstance(a, Sequence) else [a] for a in answers]
        most = max(map(len, sets))
        ids, shares = [], []
        for tokens in sets:
            n_missing = most - len(tokens)
            ids.append(tokens + [tokens[0]] * n_missing)
            shares.append([1 / len(tokens)] * len(tokens) + [0] * n_missing)
        return cls(torch.tensor(ids, device=like.device), like.new_tensor(shares))

    def part(self, prompts: slice) -> "TokenSets":
        return TokenSets(self.ids[prompts], self.shares[prompts])

    def mean(self, log_probs: Tensor) -> Tensor:
        """The tokens' mean log-probability [B]."""
        return (log_probs.gather(1, self.ids) * self.shares).sum(1)

    def log_total(self, log_probs: Tensor) -> Tensor:
        """The log of the tokens' summed probability [B]."""
        return log_probs.gather(1, self.ids).masked_fill(self.shares == 0, -torch.inf).logsumexp(1)

    def mean_row(self, w_u: Tensor) -> Tensor:
        """The mean [B, d] of the tokens' rows of the unembedding."""
        return F.embedding_bag(self.ids, w_u, mode="sum", per_sample_weights=self.shares)


class Targets(NamedTuple):
    """What each prompt's prediction is judged by."""

    right: TokenSets
    wrong: TokenSets
    two_way: Tensor  # [B]: whether the right tokens need only beat the wrong ones

    @classmethod
    def of(
        cls, right: Answers, wrong: Answers, two_way: Sequence[bool] | None, like: Tensor
    ) -> "Targets":
        """On the device of `like`. Without `two_way`, every prompt is scored top-1."""
        flags = torch.tensor(two_way or [False] * len(right), device=like.device)
        return cls(TokenSets.of(right, like), TokenSets.of(wrong, like), flags)

    def part(self, prompts: slice) -> "Targets":
        return Targets(self.right.part(prompts), self.wrong.part(prompts), self.two_way[prompts])


class Prediction:
    """Log-probabilities [B, V] beside their targets. Each quantity is computed when first read."""

    def __init__(self, log_probs: Tensor, targets: Targets) -> None:
        self.log_probs = log_probs
        self.targets = targets

    @property
    def correct(self) -> Tensor:
        """The one rule, for each prompt [B].

        Top-1: the likeliest token is one of the right ones.
        Two-way: the right tokens together are likelier than the wrong ones; a tie is not correct.
        """
        return torch.where(self.targets.two_way, self.log_right > self.log_wrong, self.hits[:, 0])

    @cached_property
    def likeliest(self) -> Tensor:
        """The five likeliest tokens [B, 5], best first. The order of exact ties is torch's."""
        return self.log_probs.topk(min(_N_RANKED, self.log_probs.shape[1])).indices

    @cached_property
    def hits(self) -> Tensor:
        """Which of the likeliest tokens are right, [B, 5]."""
        return (self.likeliest[..., None] == self.targets.right.ids[:, None]).any(-1)

    @cached_property
    def log_right(self) -> Tensor:
        """The log of the right tokens' total probability [B]. Rounding can take it above 0."""
        return self.targets.right.log_total(self.log_probs)

    @cached_property
    def log_wrong(self) -> Tensor:
        return self.targets.wrong.log_total(self.log_probs)

    @cached_property
    def prob_right(self) -> Tensor:
        return self.log_right.exp().clamp(max=1)

    @cached_property
    def prob_wrong(self) -> Tensor:
        return self.log_wrong.exp().clamp(max=1)

    @cached_property
    def probs(self) -> Tensor:
        return self.log_probs.exp()


def answer_ids(model: Model, answers: Answers) -> TokenSets:
    return TokenSets.of(answers, model.embed)


def contrast(model: Model, answers: Answers, wrong: Answers) -> Tensor:
    """The gradient [B, d] of the logit difference in the normalised final stream."""
    right_row = answer_ids(model, answers).mean_row(model.w_u)
    wrong_row = answer_ids(model, wrong).mean_row(model.w_u)
    return right_row - wrong_row
