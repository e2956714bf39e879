"""The four families of readout, fitted on many groups of sites at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adam import adam

from tidycircuits_harness.jobs.abstraction.network import Group, Site, Vectors, all_sites
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_schemas.kinds.abstractions import MAPS, Ints, hyper_value

Request = tuple[int, Group]  # a variable, and the sites that it is read from
_ZERO = 1e-8
_ADAM: dict[str, Any] = {
    "lr": 0.05,
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}
_NUMBERS_AT_ONCE = {"cpu": 2**19, "cuda": 2**26}  # weights and hidden values, over a batch of fits


class _ReadoutForm(NamedTuple):
    """How a readout is built and fitted."""

    inner: int = 0  # the width between its two linear maps; 0 if it has only one
    relu: bool = False  # whether a bias and a ReLU lie between them
    penalty: float = 0  # on the absolute values of its weights
    restarts: int = 1


# For each family, from the value of its hyperparameter.
_FORMS: dict[str, Callable[[float], _ReadoutForm]] = {
    "linear_dense": lambda _: _ReadoutForm(),
    "linear_sparse_l1": lambda penalty: _ReadoutForm(penalty=penalty),
    "linear_lowrank": lambda rank: _ReadoutForm(inner=int(rank)),
    "mlp1_relu": lambda width: _ReadoutForm(inner=int(width), relu=True, restarts=3),
}


@dataclass(frozen=True)
class Readout:
    states: Ints  # [prompts]: the value that it reads
    val_nll: float
    in_dim: int
    nnz: int | None = None  # its weights that are not 0, if it has a penalty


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

    def __init__(self, network: Vectors, task: Task, training: Training) -> None:
        self._network = network
        self._task = task
        self._training = training
        self._fitted: dict[tuple[str, Request], Readout] = {}
        first_with: dict[int, Site] = {}
        self._first_equal: dict[Site, Site] = {}
        for site in all_sites(network, 0):
            content = hash(self._vectors(site).cpu().numpy().tobytes())
            self._first_equal[site] = first_with.setdefault(content, site)

    def fit(self, hyper: str, requests: Sequence[Request]) -> list[Readout]:
        """A readout for each request, of the family and setting that `hyper` names."""
        form = _FORMS[MAPS[hyper]](hyper_value(hyper))
        requests = [(v, tuple(self._first_equal[site] for site in group)) for v, group in requests]
        by_shape = defaultdict(list)
        for v, group in dict.fromkeys(requests):
            if (hyper, (v, group)) not in self._fitted:
                by_shape[self._task.sizes[v], len(group)].append((v, group))
        for (n_classes, n_sites), alike in by_shape.items():
            size = self._batch_size(form, n_classes, n_sites)
            for start in range(0, len(alike), size):
                batch = alike[start : start + size]
                readouts = self._fit_batch(form, n_classes, batch)
                for request, readout in zip(batch, readouts, strict=True):
                    self._fitted[hyper, request] = readout
        return [self._fitted[hyper, request] for request in requests]

    def _vectors(self, site: Site) -> Tensor:
        layer, token = site
        return self._network.clean[:, layer, token]

    def _batch_size(self, form: _ReadoutForm, n_classes: int, n_sites: int) -> int:
        clean = self._network.clean
        n_prompts = np.count_nonzero(self._training.train.any(0))
        n_inputs = n_sites * clean.shape[-1]
        n_hidden = max(n_classes, form.inner) * form.restarts
        numbers_per_fit = n_hidden * n_inputs + n_prompts * (n_inputs + n_hidden)
        return max(1, int(_NUMBERS_AT_ONCE[clean.device.type] // numbers_per_fit))

    def _fit_batch(self, form: _ReadoutForm, n_classes: int, batch: list[Request]) -> list[Readout]:
        """Shapes have G requests, D inputs, c classes and n prompts."""
        training = self._training
        device = self._network.clean.device
        width = self._network.width
        variables = [v for v, _ in batch]
        x = torch.stack(
            [torch.stack([self._vectors(site).T for site in group]) for _, group in batch]
        )
        if form.penalty:  # even the weights of zero coordinates are counted
            x = F.pad(x, (0, 0, 0, width - x.shape[2]))
        _, n_sites, stored_width, _ = x.shape
        in_dim = n_sites * width

        train = _shares(training.train[variables], device)
        val = _shares(training.val[variables], device)
        labels = torch.tensor(self._task.values[variables], device=device)
        truth = F.one_hot(labels, n_classes).mT  # [G, c, n]
        standard = _standardised(x.flatten(1, 2).double(), train).float()[:, None]

        starts = [
            _initial(form, in_dim, n_classes, training.seed + restart)
            for restart in range(form.restarts)
        ]
        weights = [torch.stack(restarts) for restarts in zip(*starts, strict=True)]
        stored_inputs = torch.arange(in_dim).view(n_sites, width)[:, :stored_width].flatten()
        weights[0] = weights[0][..., stored_inputs]
        weights = [w.to(device).repeat(len(batch), 1, 1, 1) for w in weights]

        seen = train.any(0)[0]
        steps = training.mlp_steps if form.relu else training.linear_steps
        target = (truth * train)[:, None, :, seen].float()
        _descend(form, weights, standard[..., seen], target, steps)

        logits = _logits(form, weights, standard)  # [G, restarts, c, n]
        nll, best = (-logits.double().log_softmax(2) * (truth * val)[:, None]).sum((2, 3)).min(1)
        states = logits[torch.arange(len(batch)), best].argmax(1).cpu().numpy()
        n_nonzero = (weights[0].abs() > _ZERO).sum((1, 2, 3)).tolist()
        return [
            Readout(read, val_nll, in_dim, nnz if form.penalty else None)
            for read, val_nll, nnz in zip(states, nll.tolist(), n_nonzero, strict=True)
        ]


def _shares(counts: Ints, device: torch.device) -> Tensor:
    """Each prompt's share [G, 1, n] of what a readout sees."""
    return torch.tensor(counts / counts.sum(1, keepdims=True), device=device)[:, None]


def _standardised(x: Tensor, shares: Tensor) -> Tensor:
    centred = x - (x * shares).sum(-1, keepdim=True)
    deviation = (centred.square() * shares).sum(-1, keepdim=True).sqrt()
    return centred / deviation.where(deviation >= _ZERO, 1)


def _initial(form: _ReadoutForm, in_dim: int, n_classes: int, seed: int) -> list[Tensor]:
    """What `torch.nn.Linear` layers draw under this seed: weights [out, in] and biases [out, 1]."""
    generator = torch.Generator().manual_seed(seed)

    def layer(n_in: int, n_out: int, *, bias: bool = True) -> list[Tensor]:
        shapes = [(n_out, n_in), (n_out, 1)] if bias else [(n_out, n_in)]
        bound = n_in**-0.5
        return [torch.empty(shape).uniform_(-bound, bound, generator=generator) for shape in shapes]

    if not form.inner:
        return layer(in_dim, n_classes)
    return layer(in_dim, form.inner, bias=form.relu) + layer(form.inner, n_classes)


def _logits(form: _ReadoutForm, weights: list[Tensor], x: Tensor) -> Tensor:
    """[G, 1, D, n] to [G, restarts, c, n]. The restarts share one product with `x`."""
    first, *middle, bias = weights
    hidden: Tensor = (first.flatten(1, 2) @ x[:, 0]).unflatten(1, first.shape[1:3])
    if form.relu:
        inner_bias, second = middle
        hidden = second @ (hidden + inner_bias).relu_()
    elif form.inner:
        (second,) = middle
        hidden = second @ hidden
    return hidden + bias


def _descend(
    form: _ReadoutForm, weights: list[Tensor], x: Tensor, target: Tensor, steps: int
) -> None:
    """Full-batch Adam on the sum of all fits' losses, which leaves each fit its own gradient.

    The fits are small, so an optimiser object's bookkeeping would take much of the time.
    """
    means = [torch.zeros_like(w) for w in weights]
    squares = [torch.zeros_like(w) for w in weights]
    counts = [w.new_zeros(()) for w in weights]
    tracked = [w.detach().requires_grad_() for w in weights]  # these share the weights' memory
    slope = -target  # of the cross-entropy, in the log-probabilities
    for _ in range(steps):
        with torch.enable_grad():
            log_probs = _logits(form, tracked, x).log_softmax(2)
        gradients = list(torch.autograd.grad(log_probs, tracked, slope.expand_as(log_probs)))
        if form.penalty:
            gradients[0] += form.penalty * weights[0].sign()
        adam(weights, gradients, means, squares, [], counts, fused=True, **_ADAM)
