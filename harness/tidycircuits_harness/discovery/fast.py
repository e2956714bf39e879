"""`acdc-fast`: ACDC's rule, exact at an edge's destination and second-order downstream of it.

If flipping an edge changes its destination's output by D, and the flips accepted since the
gradient g was measured have changed the network by R, then KL rises by about

    g . D + R F D + D F D / 2

where F is the Gauss-Newton Hessian. F is sketched by a few random backward passes u, so that
D F D is the mean of (u . D)^2. The gradient is measured again whenever R F R / 2 passes a budget.

A first sweep drops only edges that are well below the threshold, where the approximation is safe.
The polishing sweep applies the threshold itself, and restores dropped edges that now pay for it.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.discovery.flips import Destinations, Sources
from tidycircuits_harness.discovery.search import UNWATCHED, Checkpoint, Problem, Watcher
from tidycircuits_harness.engine.forward import ALL
from tidycircuits_harness.engine.gradients import Linearised, Span
from tidycircuits_harness.engine.patching import Indices, blocks_of
from tidycircuits_schemas.graph import Mask, joined, reaches_logits


class _Rule(NamedTuple):
    share: float  # of the threshold
    restores: bool


_SCHEDULE = (_Rule(0.5, restores=False), _Rule(1.0, restores=True))
_BUDGET = 24  # in thresholds
_SKETCHED_PROMPTS = 512  # sketches × prompts; half of this is clearly worse, and twice no better
_GRADIENT = range(1)
_SOURCES_PER_CHECK = 4  # looking at the budget makes the host wait for the device


def sketches_for(n_prompts: int) -> int:
    return min(max(2, _SKETCHED_PROMPTS // n_prompts), 8)


@torch.no_grad()
def acdc_fast(
    problem: Problem,
    *,
    threshold: float,
    seed: int,
    start: Checkpoint | None = None,
    watcher: Watcher = UNWATCHED,
) -> Mask:
    """The circuit after both sweeps. `seed` fixes the order of the sources and the sketches."""
    start = start or Checkpoint(problem.model.graph.full(), 0)
    keep = start.keep.copy()
    for step, rule in list(enumerate(_SCHEDULE))[start.step :]:
        random = np.random.RandomState([seed, step])
        for fraction in _Sweep(problem, keep, rule, threshold, random).run():
            watcher.on_progress((step + fraction) / len(_SCHEDULE))
        watcher.on_checkpoint(Checkpoint(keep.copy(), step + 1))
    return keep


class _Sweep:
    """One pass from the last destination to the first, which changes `keep` in place.

    The backward passes travel with it: each block is pulled through once its edges are decided.
    """

    def __init__(
        self,
        problem: Problem,
        keep: Mask,
        rule: _Rule,
        threshold: float,
        random: np.random.RandomState,
    ) -> None:
        model = problem.model
        self._problem, self._keep, self._random = problem, keep, random
        self._restores, self._price = rule.restores, rule.share * threshold
        self._budget, self._blocks = _BUDGET * threshold, blocks_of(model.graph)
        n_sketches = sketches_for(sum(problem.sizes))
        n_sketches = n_sketches if problem.objective is problem.divergence else 1
        self._directions = range(1 + n_sketches)
        self._weights = torch.tensor(keep).to(model.embed)  # runs ahead of `keep` within a block
        self._runs = [
            Linearised(model, batch, self._weights, len(self._directions))
            for batch in problem.batches
        ]
        for span in self._spans(0):
            for run in self._runs:
                run.advance(span, record=False)
        self._sources = [Sources(run) for run in self._runs]

        generator = torch.Generator().manual_seed(random.randint(2**31))
        self._seeds = problem.objective.directions(self._final(), n_sketches, generator)
        self._drift = self._seeds.new_zeros(sum(problem.sizes) * n_sketches)  # u . R

    def run(self) -> Iterator[float]:
        """Yields the share of the work that is done."""
        self._visit(None, np.array([self._keep.shape[1] - 1]))
        self._seed(self._directions)
        for block in reversed(self._blocks):
            alive, nodes = reaches_logits(self._keep), np.r_[block.nodes]
            dead = block.rows.start + block.rows_of(np.flatnonzero(~alive[nodes]))
            self._keep[dead], self._weights[dead.tolist()] = False, 0
            if alive[nodes].any():
                span = self._runs[0].span(block, alive)
                self._visit(span, nodes[alive[nodes]])
                for run in self._runs:
                    run.pull_back(run.advance(span, record=True), self._directions)
            yield 1 - block.number / len(self._blocks)

    def _visit(self, span: Span | None, nodes: Indices) -> None:
        """Decide every edge into `nodes`, taking all from one source to one port together."""
        graph, device = self._problem.model.graph, self._weights.device
        fan_in, ports = graph.fan_in[nodes[0]], span.block.ports if span else 1
        places = (nodes + 1) * graph.ports - np.arange(ports, 0, -1)[:, None]  # [ports, n]
        fed = joined(self._keep)[:fan_in].any(1) | (np.arange(fan_in) == 0)  # others never change
        candidate = self._keep[places, :fan_in] | (self._restores & fed)
        turns = product(self._random.permutation(fan_in).tolist(), range(ports))
        order = [(src, port) for src, port in turns if candidate[port, :, src].any()]
        if not order:
            return
        rows = torch.tensor(places, device=device)
        taking_part = np.array([candidate[port, :, src] for src, port in order])
        members = torch.tensor(np.nonzero(taking_part)[1], device=device)
        chunks = [Destinations(sources, span, len(self._directions)) for sources in self._sources]
        self._point(chunks, self._directions)

        for i, some in enumerate(members.split(taking_part.sum(1).tolist())):
            if i % _SOURCES_PER_CHECK == 0 and self._drift.square().mean() / 2 > self._budget:
                self._refresh(span)
                self._point(chunks, _GRADIENT)
            (src, port), which = order[i], ALL if len(some) == len(nodes) else some
            kept = self._weights[rows[port][some], :fan_in]
            effects = torch.cat([chunk.propose(src, which, kept, port) for chunk in chunks], 1)
            flipped = self._decide(effects, kept[:, src] > 0)
            for chunk in chunks:
                chunk.settle(flipped)
            self._weights[rows[port][some], src] = (kept[:, src] - flipped.to(kept)).abs()
        self._keep[places] = (self._weights[rows] > 0).cpu().numpy()

    def _decide(self, effects: Tensor, kept: Tensor) -> Tensor:
        """Apply the rule to candidates [n, B, directions] in turn, each after those before it."""
        sketched = effects[..., 1:].flatten(1)
        products = sketched @ sketched.T / len(self._drift)
        rise = effects[..., 0].mean(1) + sketched @ self._drift / len(self._drift)
        rise += products.diagonal() / 2
        limit, later = torch.where(kept, self._price, -self._price), products.triu(1)
        for i in range(len(rise) - 1):
            rise += later[i] * (rise[i] < limit[i])
        flipped = rise < limit
        self._drift += flipped.to(sketched) @ sketched
        return flipped

    def _refresh(self, span: Span | None) -> None:
        """Measure the gradient again, for the circuit as it now is."""
        spans = self._spans(span.block.number) if span else []
        tapes = [[run.advance(s, record=s is not spans[0]) for s in spans] for run in self._runs]
        self._seeds[0] = self._problem.objective.slope(self._final())
        self._seed(_GRADIENT)
        for run, tape in zip(self._runs, tapes, strict=True):
            while tape[1:]:
                run.pull_back(tape.pop(), _GRADIENT)
        self._drift.zero_()

    def _seed(self, directions: range) -> None:
        for run, seeds in zip(self._runs, self._seeds.split(self._problem.sizes, 1), strict=True):
            run.seed(seeds[: len(directions)])

    def _point(self, chunks: list[Destinations], directions: range) -> None:
        for chunk, seeds in zip(chunks, self._seeds.split(self._problem.sizes, 1), strict=True):
            for k in directions:
                chunk.point(k, seeds[k])

    def _final(self) -> Tensor:
        return torch.cat([run.final() for run in self._runs])

    def _spans(self, first: int) -> list[Span]:
        alive = reaches_logits(self._keep)
        blocks = [block for block in self._blocks[first:] if alive[block.nodes].any()]
        return [self._runs[0].span(block, alive) for block in blocks]
