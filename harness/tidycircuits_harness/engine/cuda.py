"""What a GPU needs beyond the code that it shares with the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_FIXED_POINT = 2.0**62


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply float32 matrices in float32, and give the caller's setting back afterwards.

    TF32, which containers and notebooks often turn on, moves Pythia's log-probabilities by whole
    units. From 2.9 torch has a setting per backend too, and raises if the two kinds disagree.
    """
    matmuls = torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)
    backends = {
        matmul: matmul.fp32_precision
        for matmul in matmuls
        if matmul and hasattr(matmul, "fp32_precision")
    }
    for matmul in backends:
        matmul.fp32_precision = "ieee"
    overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for matmul, precision in backends.items():
            matmul.fp32_precision = "none"  # it follows torch's general setting again, if it did
            if matmul.fp32_precision != precision:
                matmul.fp32_precision = precision


@contextmanager
def own_settings() -> Iterator[None]:
    """Set aside torch's random state, and those of its settings that a notebook may change."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with (
            full_precision(),
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),  # which also turns gradients on
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield
    finally:
        torch.set_default_dtype(dtype)


def free_bytes(device: torch.device) -> int:
    """What torch could still allocate. The driver counts the blocks that it caches as used."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def cumulate(probs: Tensor) -> Tensor:
    """Running sums of probabilities along the last dimension, which may overwrite them.

    A GPU adds in an order that can differ between calls. No order changes a sum of integers, so
    there the sums are taken in fixed point.
    """
    if not probs.is_cuda:
        return probs.cumsum_(-1)
    return probs.copy_(probs.mul_(_FIXED_POINT).long().cumsum_(-1)).div_(_FIXED_POINT)
