"""The other objective of a search: to keep each prompt's logit difference as the model has it."""

import torch
from torch import Tensor

from tidycircuits_harness.engine.forward import normalise
from tidycircuits_harness.engine.model import Model


class LogitGap:
    """The mean squared gap between the circuit's and the model's logit difference.

    The difference itself would reward dropping whatever works against the answer in the model.
    """

    def __init__(self, model: Model, model_final: Tensor, contrast: Tensor) -> None:
        self._model, self._contrast = model, contrast
        self._origin = normalise(model, model_final)

    def loss(self, final: Tensor) -> Tensor:
        return self._gaps(final).double().square().mean()

    def slope(self, final: Tensor) -> Tensor:
        """Each prompt's gradient in the normalised final stream, [B, d]."""
        return 2 * self._gaps(final) * self._contrast

    def directions(self, final: Tensor, n: int, generator: torch.Generator) -> Tensor:
        """The slope, and then the Hessian's only direction, which needs no sampling."""
        return torch.stack([self.slope(final), 2**0.5 * self._contrast])

    def _gaps(self, final: Tensor) -> Tensor:
        moved = normalise(self._model, final) - self._origin
        return (moved * self._contrast).sum(-1, keepdim=True)
