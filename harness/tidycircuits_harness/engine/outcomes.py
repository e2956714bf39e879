"""What circuits answer, prompt by prompt."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from tidycircuits_harness.engine.batch import Batch
from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.patching import circuit_final
from tidycircuits_schemas.graph import Mask


@torch.no_grad()
def measure_outcomes(
    model: Model,
    batches: Iterable[Batch],
    circuits: Sequence[Mask | None],
    answers: Sequence[int],
    wrong: Sequence[int],
) -> list[dict[str, Tensor]]:
    """The columns of `outcomes` for each circuit, on the CPU; None stands for the model itself.

    All circuits share each batch's prefix, its corrupt run and the model's distribution.
    """
    pairs = torch.tensor([answers, wrong], device=model.embed.device).T
    parts: list[list[dict[str, Tensor]]] = [[] for _ in circuits]
    for batch in batches:
        targets, pairs = pairs[: len(batch.model_final)], pairs[len(batch.model_final) :]
        log_p = unembed(model, batch.model_final).log_softmax(-1)
        p = log_p.exp()
        for keep, results in zip(circuits, parts, strict=True):
            log_q = log_p
            if keep is not None:
                log_q = unembed(model, circuit_final(model, batch, keep)).log_softmax(-1)
            right, rival = log_q.gather(1, targets).unbind(1)
            top = log_q.topk(min(5, log_q.shape[1])).indices
            results.append(
                {
                    "correct": top[:, 0] == targets[:, 0],
                    "top5": (top == targets[:, :1]).any(1),
                    "prob": right.exp(),
                    "prediction": top[:, 0],
                    "kl": (log_p - log_q).mul_(p).sum(1),
                    "logit_diff": right - rival,
                }
            )
    return [{name: torch.cat([r[name] for r in rs]).cpu() for name in rs[0]} for rs in parts]
