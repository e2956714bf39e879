"""The check at load: the engine's copy must give what the model that it came from gives.

Two correct float32 passes differ by 1e-7 in a fresh model's logits, and by 0.01 in Pythia's, whose
attention scores are huge. So the model is run a second time, with its embeddings disturbed as
rounding would disturb them, and our copy may differ by a multiple of what that changes.
"""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from tidycircuits_harness.engine.ablation import final_stream
from tidycircuits_harness.engine.batch import Batch, prepare
from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.engine.gradients import Linearised
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.objectives import OBJECTIVES
from tidycircuits_schemas.errors import InputError

PROBE_WINDOW = 5  # a model's window is narrowed to this, so that short prompts cross it

_PROMPTS = 4
_LENGTH = 12
_ROUNDING = torch.finfo(torch.float32).eps
_TIMES_THE_NOISE = 30
_MOST_GAP = 0.1  # in a log-probability, however noisy the model

# The last position's logits [B, V] of tokens [B, T], whose embeddings go through the function.
LogitsOf = Callable[[Tensor, Callable[[Tensor], Tensor]], Tensor]


class Expected(NamedTuple):
    """What a model gives on some prompts: each value [2, B, V] as it is, and then disturbed."""

    clean: Tensor  # [B, T]
    corrupt: Tensor
    logits: Tensor
    slopes: Tensor | None  # of the logits, as the embedding moves on from corrupt through clean


@torch.no_grad()
def probe(logits_of: LogitsOf, n_tokens: int, longest: int, *, slopes: bool) -> Expected:
    """Slopes are carried forward with the pass, so that no weight is kept for a backward one."""
    random = np.random.RandomState(0)
    clean = torch.tensor(random.randint(n_tokens, size=(_PROMPTS, min(_LENGTH, longest))))
    half = clean.shape[1] // 2

    def twins(values: Tensor) -> Tensor:
        """Each prompt ends as another does."""
        return torch.cat([values[:, :half], values.roll(1, 0)[:, half:]], 1)

    def edit(embedded: Tensor) -> Tensor:
        own = embedded[:_PROMPTS]
        noise = torch.tensor(random.standard_normal(own.shape)).to(own) * _ROUNDING
        both = torch.cat([own, own * (1 + noise)])
        return forward_ad.make_dual(both, (own - twins(own)).repeat(2, 1, 1)) if slopes else both

    with forward_ad.dual_level() if slopes else nullcontext():
        logits, tangent = forward_ad.unpack_dual(logits_of(clean.repeat(2, 1), edit))
    of_slopes = None if tangent is None else _centred(tangent).unflatten(0, (2, -1))
    return Expected(clean, twins(clean), _centred(logits).unflatten(0, (2, -1)), of_slopes)


def refuse_not_finite(expected: Expected, weights: Iterable[tuple[str, Tensor]]) -> None:
    if expected.logits.isfinite().all():
        return
    for name, weight in weights:
        if not weight.isfinite().all():
            raise InputError(f"its weight {name} holds NaN or infinity")
    raise InputError("its own float32 pass gives NaN or infinity, though its weights are finite")


@torch.no_grad()
def check_copy(model: Model, expected: Expected, cause: str) -> float:
    """The largest gap in a log-probability, of the circuit of all edges.

    That is patched in from a corrupt pass, both as evaluation does it and as gradients do.
    """
    batch = prepare(model, expected.clean.tolist(), expected.corrupt.tolist())
    full = model.graph.full()
    # Any two tokens will do as the answers whose logit difference has the slope.
    right, wrong = expected.logits[0].argmax(1), expected.logits[0].argmin(1)
    circuit, slopes = _with_slopes(model, batch, right.tolist(), wrong.tolist())

    for final in (final_stream(model, batch, full), circuit.final()):
        logits = _centred(unembed(model, final))
        gaps = logits - expected.logits[0]
        _compare("logits", gaps, min(_tolerance(expected.logits), _MOST_GAP), cause)
    if expected.slopes is not None:
        of_right, of_wrong = (expected.slopes[0, range(_PROMPTS), ids] for ids in (right, wrong))
        gaps = slopes - (of_right - of_wrong)
        _compare("gradients", gaps, 2 * _tolerance(expected.slopes), cause)
    return float((logits.log_softmax(-1) - expected.logits[0].log_softmax(-1)).abs().max())


def _with_slopes(
    model: Model, batch: Batch, right: list[int], wrong: list[int]
) -> tuple[Linearised, Tensor]:
    """The slope in the embedding is the sum of the scores of the edges from `input`."""
    circuit = Linearised(model, batch, torch.tensor(model.graph.full()).to(model.embed), 1)
    circuit.forward_and_back(
        OBJECTIVES["logit_diff"].uphill(model, batch.model_final, right, wrong)
    )
    return circuit, circuit.edge_gradients_by_prompt(circuit.changes)[:, :, 0].sum(1).cpu()


def _tolerance(values: Tensor) -> float:
    plain, disturbed = values
    noise = (plain - disturbed).abs().max() + _ROUNDING * plain.abs().max()
    return _TIMES_THE_NOISE * float(noise)


def _compare(what: str, gaps: Tensor, tolerance: float, cause: str) -> None:
    gap = float(gaps.abs().max())
    if not gap <= tolerance:
        raise InputError(
            f"the engine's {what} differ from the plain model's by {gap:.2g}, and rounding "
            f"explains at most {tolerance:.2g}: {cause}"
        )


def _centred(logits: Tensor) -> Tensor:
    logits = logits.cpu().double()
    return logits - logits.mean(-1, keepdim=True)
