"""What circuits answer, prompt by prompt."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from tidycircuits_harness.engine.ablation import final_stream
from tidycircuits_harness.engine.answers import Answers, answer_ids, log_total
from tidycircuits_harness.engine.batch import Batch
from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.engine.model import Model
from tidycircuits_schemas.graph import Mask


@torch.no_grad()
def measure_outcomes(
    model: Model,
    batches: Iterable[Batch],
    circuits: Sequence[Mask | None],
    answers: Answers,
    wrong: Answers,
) -> list[dict[str, Tensor]]:
    """The columns of `outcomes` for each circuit, on the CPU; None stands for the model itself.

    All circuits share each batch's prefix, its corrupt run and the model's distribution.
    `beats_wrong` says whether the right tokens together are likelier than the wrong ones.
    """
    sides, done = (answer_ids(model, answers), answer_ids(model, wrong)), 0
    parts: list[list[dict[str, Tensor]]] = [[] for _ in circuits]
    for batch in batches:
        part, log_p = slice(done, done := done + len(batch.model_final)), batch.log_probs(model)
        p, right = log_p.exp(), sides[0][0][part]
        for keep, results in zip(circuits, parts, strict=True):
            log_q = log_p
            if keep is not None:
                log_q = unembed(model, final_stream(model, batch, keep)).log_softmax(-1)
            (mean, total), (rival_mean, rival_total) = (
                _mean_and_total(log_q, ids[part], shares[part]) for ids, shares in sides
            )
            top = log_q.topk(min(5, log_q.shape[1])).indices
            hits = (top[..., None] == right[:, None]).any(-1)
            prob = total.exp().clamp(max=1)
            results.append(
                {
                    "correct": hits[:, 0],
                    "beats_wrong": total > rival_total,
                    "top5": hits.any(1),
                    "prob": prob,
                    "prediction": top[:, 0],
                    "kl": (log_p - log_q).mul_(p).sum(1),
                    "logit_diff": mean - rival_mean,
                    "prob_diff": prob - rival_total.exp().clamp(max=1),
                }
            )
    return [{name: torch.cat([r[name] for r in rs]).cpu() for name in rs[0]} for rs in parts]


def _mean_and_total(log_q: Tensor, ids: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The mean log-probability of some tokens, and the log of their total probability."""
    return (log_q.gather(1, ids) * shares).sum(1), log_total(log_q, ids, shares)
