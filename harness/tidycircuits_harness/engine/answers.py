"""Right and wrong answers, of which a prompt may have one or several."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.model import Model

Answers = Sequence[int | Sequence[int]]


def answer_ids(model: Model, answers: Answers) -> tuple[Tensor, Tensor]:
    """Tokens [B, most], filled up with each prompt's first, and the share of each in a mean."""
    lists = [list(dict.fromkeys(a)) if isinstance(a, Sequence) else [a] for a in answers]
    most = max(map(len, lists))
    ids = [tokens + tokens[:1] * (most - len(tokens)) for tokens in lists]
    shares = [[1 / len(tokens)] * len(tokens) + [0] * (most - len(tokens)) for tokens in lists]
    return torch.tensor(ids, device=model.embed.device), model.embed.new_tensor(shares)


def contrast(model: Model, answers: Answers, wrong: Answers) -> Tensor:
    """The gradient [B, d] of the logit difference in the normalised final stream."""
    right, rival = (
        F.embedding_bag(ids, model.w_u, mode="sum", per_sample_weights=shares)
        for ids, shares in (answer_ids(model, answers), answer_ids(model, wrong))
    )
    return right - rival


def log_total(log_p: Tensor, ids: Tensor, shares: Tensor) -> Tensor:
    """The log of the summed probability [B] of the tokens of `answer_ids`."""
    return log_p.gather(1, ids).masked_fill(shares == 0, -torch.inf).logsumexp(1)
