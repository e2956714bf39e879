"""The four families of readout, fitted on many groups of sites at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adam import adam

from tidycircuits_harness.jobs.abstraction.network import Group, Network, Site, all_sites
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_schemas.kinds.abstractions import MAPS, Ints, hyper_value

Request = tuple[int, Group]  # a variable, and the sites that it is read from
_RESTARTS, _ZERO = 3, 1e-8
_ADAM: dict[str, Any] = {"lr": 0.05, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_ADAM |= {"amsgrad": False, "maximize": False}
_NUMBERS_AT_ONCE = {"cpu": 2**19, "cuda": 2**26}  # weights and hidden values, over a batch of fits


@dataclass(frozen=True)
class Readout:
    states: Ints  # [prompts]: the value that it reads
    val_nll: float
    in_dim: int
    nnz: int | None = None


@dataclass(frozen=True)
class Training:
    """`train` and `val` [V, prompts] count how often each readout sees each prompt."""

    train: Ints
    val: Ints
    linear_steps: int
    mlp_steps: int
    seed: int


class Readouts:
    """Every fit starts from the same seed, so its result does not depend on what is fitted with it.

    Sites that hold the same vectors, as where a block only copies, therefore share their fits.
    """

    def __init__(self, network: Network, task: Task, training: Training) -> None:
        self._network, self._task, self._training = network, task, training
        self._fitted: dict[tuple[str, Request], Readout] = {}
        seen: dict[int, Site] = {}
        self._same = {
            site: seen.setdefault(hash(self._vectors(site).cpu().numpy().tobytes()), site)
            for site in all_sites(network, 0)
        }

    def fit(self, hyper: str, requests: Sequence[Request]) -> list[Readout]:
        requests = [(v, tuple(self._same[site] for site in group)) for v, group in requests]
        by_shape = defaultdict(list)
        for v, group in dict.fromkeys(requests):
            if (hyper, (v, group)) not in self._fitted:
                by_shape[self._task.sizes[v], len(group)].append((v, group))
        for (n_classes, budget), alike in by_shape.items():
            step = self._batch_size(hyper, n_classes, budget)
            for batch in (alike[i : i + step] for i in range(0, len(alike), step)):
                found = self._fit_batch(hyper, n_classes, batch)
                self._fitted.update(zip(((hyper, r) for r in batch), found, strict=True))
        return [self._fitted[hyper, request] for request in requests]

    def _vectors(self, site: Site) -> Tensor:
        return self._network.clean[:, site[0], site[1]]

    def _batch_size(self, hyper: str, n_classes: int, budget: int) -> int:
        clean, n_rows = self._network.clean, np.count_nonzero(self._training.train.any(0))
        inner = max(n_classes, int(hyper_value(hyper))) * _restarts(hyper)
        each = (inner + n_rows) * budget * clean.shape[-1] + inner * n_rows
        return max(1, int(_NUMBERS_AT_ONCE[clean.device.type] // each))

    def _fit_batch(self, hyper: str, n_classes: int, batch: list[Request]) -> list[Readout]:
        clean, training, family = self._network.clean, self._training, MAPS[hyper]
        variables, width = [v for v, _ in batch], self._network.width
        x = torch.stack([torch.stack([self._vectors(s).T for s in group]) for _, group in batch])
        if family == "linear_sparse_l1":  # even the weights of zero coordinates are counted
            x = F.pad(x, (0, 0, 0, width - x.shape[2]))
        columns = torch.arange(len(batch[0][1]) * width).view(-1, width)

        train, val = (
            torch.tensor(counts / counts.sum(1, keepdims=True), device=clean.device)[:, None]
            for counts in (training.train[variables], training.val[variables])
        )
        labels = torch.tensor(self._task.values[variables], device=clean.device)
        truth = F.one_hot(labels, n_classes).mT  # [G, c, n]
        standard = _standardised(x.flatten(1, 2).double(), train).float()[:, None]
        starts = [
            _initial(hyper, columns.numel(), n_classes, training.seed + restart)
            for restart in range(_restarts(hyper))
        ]
        weights = [torch.stack(restarts) for restarts in zip(*starts, strict=True)]
        weights[0] = weights[0][..., columns[:, : x.shape[2]].flatten()]
        weights = [w.to(clean.device).repeat(len(batch), 1, 1, 1) for w in weights]

        rows = train.any(0)[0]
        steps = training.mlp_steps if family == "mlp1_relu" else training.linear_steps
        _descend(
            hyper, weights, standard[..., rows], (truth * train)[:, None, :, rows].float(), steps
        )
        logits = _logits(weights, standard)  # [G, restarts, c, n]
        nll, best = (-logits.double().log_softmax(2) * (truth * val)[:, None]).sum((2, 3)).min(1)
        states = logits[torch.arange(len(batch)), best].argmax(1).cpu().numpy()
        nnz = (weights[0].abs() > _ZERO).sum((1, 2, 3)).tolist()
        return [
            Readout(z, loss, columns.numel(), count if family == "linear_sparse_l1" else None)
            for z, loss, count in zip(states, nll.tolist(), nnz, strict=True)
        ]


def _restarts(hyper: str) -> int:
    return _RESTARTS if MAPS[hyper] == "mlp1_relu" else 1


def _standardised(x: Tensor, shares: Tensor) -> Tensor:
    centred = x - (x * shares).sum(-1, keepdim=True)
    deviation = (centred.square() * shares).sum(-1, keepdim=True).sqrt()
    return centred / deviation.where(deviation >= _ZERO, 1)


def _initial(hyper: str, in_dim: int, n_classes: int, seed: int) -> list[Tensor]:
    """What `torch.nn.Linear` layers draw under this seed: weights [out, in] and biases [out, 1]."""
    generator, inner = torch.Generator().manual_seed(seed), int(hyper_value(hyper))

    def layer(n_in: int, n_out: int, *, bias: bool = True) -> list[Tensor]:
        shapes, bound = [(n_out, n_in), (n_out, 1)][: 1 + bias], n_in**-0.5
        return [torch.empty(shape).uniform_(-bound, bound, generator=generator) for shape in shapes]

    if not inner:
        return layer(in_dim, n_classes)
    return layer(in_dim, inner, bias=MAPS[hyper] == "mlp1_relu") + layer(inner, n_classes)


def _logits(weights: list[Tensor], x: Tensor) -> Tensor:
    """[G, 1, D, n] to [G, restarts, c, n]. The restarts share one product with `x`."""
    first, *middle, bias = weights
    hidden: Tensor = (first.flatten(1, 2) @ x[:, 0]).unflatten(1, first.shape[1:3])
    match middle:
        case [second]:
            hidden = second @ hidden
        case [inner_bias, second]:
            hidden = second @ (hidden + inner_bias).relu_()
    return hidden + bias


def _descend(hyper: str, weights: list[Tensor], x: Tensor, target: Tensor, steps: int) -> None:
    """Full-batch Adam on the sum of all fits' losses, which leaves each fit its own gradient.

    The fits are small, so an optimiser object's bookkeeping would take much of the time.
    """
    penalty = hyper_value(hyper) if MAPS[hyper] == "linear_sparse_l1" else 0
    means, squares = ([torch.zeros_like(w) for w in weights] for _ in range(2))
    counts = [w.new_zeros(()) for w in weights]
    live, slope = [w.detach().requires_grad_() for w in weights], -target  # these share memory
    for _ in range(steps):
        with torch.enable_grad():
            log_probs = _logits(live, x).log_softmax(2)
        gradients = [*torch.autograd.grad(log_probs, live, slope.expand_as(log_probs))]
        if penalty:
            gradients[0] += penalty * weights[0].sign()
        adam(weights, gradients, means, squares, [], counts, fused=True, **_ADAM)
