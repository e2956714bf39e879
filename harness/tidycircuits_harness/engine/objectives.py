"""What discovery can aim at: KL, or a difference between the right and the wrong answers.

Throughout, h is the normalised final stream [B, d], from which the logits follow.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from tidycircuits_harness.engine.answers import Answers, answer_ids, contrast
from tidycircuits_harness.engine.divergence import divergence_from
from tidycircuits_harness.engine.forward import gradient_at, logits_of, normalise, soft_cap
from tidycircuits_harness.engine.model import Model


class Difference(Protocol):
    """How far each prompt's right answers are above its wrong ones."""

    def rise_from(self, origin: Tensor) -> Callable[[Tensor], Tensor]:
        """From h to the difference there minus the difference at `origin`, [B, 1]."""

    def slope(self, h: Tensor) -> Tensor:
        """Each prompt's gradient in h, [B, d]."""


class LogitDifference:
    """The mean right logit minus the mean wrong one."""

    def __init__(self, model: Model, answers: Answers, wrong: Answers) -> None:
        self._contrast = contrast(model, answers, wrong)

    def rise_from(self, origin: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda h: ((h - origin) * self._contrast).sum(-1, keepdim=True)

    def slope(self, h: Tensor) -> Tensor:
        return self._contrast


class _SumOfTerms(ABC):
    """A difference that is not linear in h. It has a term [B, tokens] for each answer."""

    def __init__(self, model: Model, answers: Answers, wrong: Answers) -> None:
        right_ids, right_shares = answer_ids(model, answers)
        wrong_ids, wrong_shares = answer_ids(model, wrong)
        self._model = model
        self._ids = torch.cat([right_ids, wrong_ids], 1)
        self._shares = torch.cat([right_shares, -wrong_shares], 1)

    def rise_from(self, origin: Tensor) -> Callable[[Tensor], Tensor]:
        start = self._terms(origin).sum(-1, keepdim=True)
        return lambda h: self._terms(h).sum(-1, keepdim=True) - start

    def slope(self, h: Tensor) -> Tensor:
        return gradient_at(h, self._terms)

    @abstractmethod
    def _terms(self, h: Tensor) -> Tensor: ...


class _CappedLogitDifference(_SumOfTerms):
    def _terms(self, h: Tensor) -> Tensor:
        uncapped = torch.linalg.vecdot(self._model.w_u[self._ids], h[:, None])
        return soft_cap(uncapped, self._model.architecture.logit_cap) * self._shares


def logit_difference(model: Model, answers: Answers, wrong: Answers) -> Difference:
    if model.architecture.logit_cap:
        return _CappedLogitDifference(model, answers, wrong)
    return LogitDifference(model, answers, wrong)


class ProbDifference(_SumOfTerms):
    """The total probability of the right tokens minus that of the wrong ones."""

    def _terms(self, h: Tensor) -> Tensor:
        return logits_of(self._model, h).softmax(-1).gather(1, self._ids) * self._shares.sign()


class SquaredGap:
    """A search's loss: the mean squared gap between the circuit's and the model's difference.

    The difference itself would reward dropping whatever works against the answer in the model.
    """

    def __init__(self, model: Model, model_final: Tensor, difference: Difference) -> None:
        self._model = model
        self._difference = difference
        self._gaps = difference.rise_from(normalise(model, model_final))

    def loss(self, final: Tensor) -> Tensor:
        return self.losses(final).mean()

    def losses(self, final: Tensor) -> Tensor:
        """Each prompt's squared gap, [B]."""
        return self._gaps(normalise(self._model, final))[:, 0].double().square()

    def slope(self, final: Tensor) -> Tensor:
        """Each prompt's gradient in h, [B, d]."""
        h = normalise(self._model, final)
        return 2 * self._gaps(h) * self._difference.slope(h)

    def directions(self, final: Tensor, n: int, generator: torch.Generator) -> Tensor:
        """The slope, and then the Gauss-Newton Hessian's only direction, which needs no sample."""
        # The Hessian of gap ** 2 is about 2 g g', for the difference's gradient g.
        steepest = self._difference.slope(normalise(self._model, final))
        return torch.stack([self.slope(final), 2**0.5 * steepest])


class Objective(NamedTuple):
    """An objective is a difference between the answers or, having none, KL from the model."""

    effect: str  # what an edge's score estimates
    difference: Callable[[Model, Answers, Answers], Difference] | None
    always_unembeds: bool = False  # whether exact ACDC needs the whole vocabulary for every edge

    def uphill(
        self, model: Model, model_final: Tensor, answers: Answers, wrong: Answers
    ) -> Callable[[Tensor], Tensor]:
        """From a final stream to the gradient in h of what a good edge raises."""
        if self.difference is None:
            divergence = divergence_from(model, model_final)
            return lambda final: -divergence.slope(final)
        difference = self.difference(model, answers, wrong)
        return lambda final: difference.slope(normalise(model, final))


OBJECTIVES = {
    "kl": Objective("fall in mean KL", None),
    "logit_diff": Objective("rise in mean logit difference", logit_difference),
    "prob_diff": Objective(
        "rise in mean probability difference", ProbDifference, always_unembeds=True
    ),
}

if TYPE_CHECKING:
    ObjectiveName = str
else:
    ObjectiveName = Literal[tuple(OBJECTIVES)]  # a study file is checked against this
