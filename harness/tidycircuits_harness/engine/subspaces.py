"""Distributed alignment search: patches within a subspace, whose frame is learnt by Adam.

A frame is the Q of a free matrix, so it is orthonormal at every step.
"""

import torch
from torch import Tensor

BATCH = 50  # pairs of prompts in a step
FRAME_RATE = 0.1  # the free matrix starts with SD 1


def frame_of(free: Tensor) -> Tensor:
    frame: Tensor = torch.linalg.qr(free).Q
    return frame


def within(frame: Tensor, inside: Tensor | int, base: Tensor, source: Tensor) -> Tensor:
    """The base's vectors, with the source's coordinates along the columns that are `inside`."""
    return base + ((source - base) @ frame * inside) @ frame.mT
