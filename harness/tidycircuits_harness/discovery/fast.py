"""`acdc-fast`: ACDC's rule, exact at an edge's destination and second-order downstream of it.

If flipping an edge changes its destination's output by D, and the flips accepted since the
gradient g was measured have changed the network by R, then KL rises by about

    g . D + R F D + D F D / 2

where F is the Gauss-Newton Hessian. F is sketched by a few random backward passes u, so that
D F D is the mean of (u . D)^2. The gradient is measured again whenever R F R / 2 passes a budget.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.discovery.flips import Destinations, Sources
from tidycircuits_harness.discovery.search import UNWATCHED, Checkpoint, Problem, Watcher
from tidycircuits_harness.engine.divergence import Anchor
from tidycircuits_harness.engine.forward import Heads
from tidycircuits_harness.engine.gradients import Linearised, Span
from tidycircuits_harness.engine.patching import blocks_of
from tidycircuits_schemas.graph import Mask, reaches_logits


@dataclass(frozen=True)
class Sweep:
    """One pass over the edges. Its threshold and budget are multiples of the user's threshold."""

    threshold: float
    budget: float
    restore: bool = False


SCHEDULE = (Sweep(0.25, 8), Sweep(0.5, 8), Sweep(1, 8, restore=True))
N_SKETCHES = 2
_SOURCES_PER_CHECK = 4  # looking at the budget makes the host wait for the device


@torch.no_grad()
def acdc_fast(
    problem: Problem,
    *,
    threshold: float,
    seed: int,
    start: Checkpoint | None = None,
    watcher: Watcher = UNWATCHED,
) -> Mask:
    """Sweep the edges from the last destination to the first, once for each entry of the schedule."""
    start = start or Checkpoint(problem.model.graph.full(), 0)
    search = _Search(problem, start.keep)
    for step, sweep in list(enumerate(SCHEDULE))[start.step :]:
        for fraction in search.sweep(sweep, threshold, np.random.RandomState([seed, step])):
            watcher.on_progress((step + fraction) / len(SCHEDULE))
        watcher.on_checkpoint(Checkpoint(search.keep.copy(), step + 1))
        import os,time
        if os.environ.get("V"): print(sweep, search.keep.sum(), search.n, round(time.time()%10000), flush=True)
    return search.keep


class _Search:
    def __init__(self, problem: Problem, keep: Mask) -> None:
        self._problem, self._graph = problem, problem.model.graph
        self.keep = keep.copy()
        self._weights = torch.tensor(keep).to(problem.model.embed)  # ahead of `keep` within a block
        self._runs = [
            Linearised(problem.model, batch, self._weights, 1 + N_SKETCHES)
            for batch in problem.batches
        ]
        self._blocks = blocks_of(self._graph)
        self.n=0

    def sweep(self, sweep: Sweep, threshold: float, random: np.random.RandomState):
        self._sweep, self._random = sweep, random
        self._price, self._budget = sweep.threshold * threshold, sweep.budget * threshold
        for run in self._runs:
            run.changes[1:] = 0
            for span in self._spans(0):
                run.advance(span, record=False)
        generator = torch.Generator().manual_seed(random.randint(2**31))
        final = torch.cat([run.final() for run in self._runs])
        anchor = Anchor(self._problem.divergence, final, generator)
        seeds = torch.cat([anchor.slope[None], anchor.sketches(N_SKETCHES, generator)])
        self._seeds = seeds.split(self._problem.sizes, 1)
        self._drift = final.new_zeros(len(final) * N_SKETCHES)
        sources = [Sources(run) for run in self._runs]

        self._visit(sources, None, np.array([len(self.keep) - 1]))
        for run, seed in zip(self._runs, self._seeds, strict=True):
            run.seed(seed)
        for block in reversed(self._blocks):
            alive = reaches_logits(self.keep)
            dead = block.nodes.start + np.flatnonzero(~alive[block.nodes])
            self.keep[dead], self._weights[dead] = False, 0
            if alive[block.nodes].any():
                span = self._runs[0].span(block, alive)
                self._visit(sources, span, block.nodes.start + np.flatnonzero(alive[block.nodes]))
                for run in self._runs:
                    run.pull_back(run.advance(span, record=True), range(1 + N_SKETCHES))
            yield 1 - block.number / len(self._blocks)

    def _visit(self, sources, span: Span | None, nodes) -> None:
        """Decide every edge into `nodes`, all the edges from one source at a time."""
        fan_in, device = self._graph.fan_in[nodes[0]], self._weights.device
        chunks = [Destinations(chunk, span, 1 + N_SKETCHES) for chunk in sources]
        self._point(chunks, range(1 + N_SKETCHES))
        rows = torch.tensor(nodes, device=device)
        fed = self.keep.any(1)
        fed[0] = True
        open_ = self.keep[nodes, :fan_in] | (self._sweep.restore & fed[:fan_in])
        order = [src for src in self._random.permutation(fan_in).tolist() if open_[:, src].any()]
        members = torch.tensor(np.nonzero(open_.T[order])[1], device=device)
        members = members.split(open_.sum(0)[order].tolist()) if order else []
        for i, (src, some) in enumerate(zip(order, members, strict=True)):
            if i % _SOURCES_PER_CHECK == 0 and self._drift.square().mean() / 2 > self._budget:
                self._refresh(span)
                self._point(chunks, range(1))
            which: Heads = slice(None) if len(some) == len(nodes) else some
            kept = self._weights[rows[some], :fan_in]
            effects = torch.cat([chunk.propose(src, which, kept) for chunk in chunks], 1)
            flipped = self._decide(effects, kept[:, src] > 0)
            for chunk in chunks:
                chunk.settle(flipped)
            self._weights[rows[some], src] = (kept[:, src] - flipped.to(kept)).abs()
        self.keep[nodes] = (self._weights[rows] > 0).cpu().numpy()

    def _decide(self, effects: Tensor, kept: Tensor) -> Tensor:
        """Apply the rule to candidates [n, B, directions] in turn, each after those before it."""
        sketched = effects[..., 1:].flatten(1)
        products = sketched @ sketched.T / sketched.shape[1]
        rise = effects[..., 0].mean(1) + sketched @ self._drift / sketched.shape[1]
        rise += products.diagonal() / 2
        limit = torch.where(kept, self._price, -self._price)
        products = products.triu(1)
        for i in range(len(rise) - 1):
            rise.addcmul_(products[i], rise[i] < limit[i])
        flipped = rise < limit
        self._drift += flipped.to(sketched) @ sketched
        return flipped

    def _refresh(self, span: Span | None) -> None:
        """Measure the gradient again, for the circuit as it now is."""
        self.n+=1
        spans = [] if span is None else self._spans(span.block.number)
        tapes = [[run.advance(s, record=s is not spans[0]) for s in spans][1:] for run in self._runs]
        final = torch.cat([run.final() for run in self._runs])
        divergence = self._problem.divergence
        slope = divergence.measure(final)[1] @ divergence.model.w_u - divergence.model_row
        for run, seed, part, tape in zip(self._runs, self._seeds, slope.split(self._problem.sizes), tapes, strict=True):
            seed[0] = part
            run.seed(seed[:1])
            while tape:
                run.pull_back(tape.pop(), range(1))
        self._drift.zero_()

    def _point(self, chunks: list[Destinations], directions: range) -> None:
        for chunk, seed in zip(chunks, self._seeds, strict=True):
            for k in directions:
                chunk.point(k, seed[k])

    def _spans(self, first: int) -> list[Span]:
        alive = reaches_logits(self.keep)
        blocks = [block for block in self._blocks[first:] if alive[block.nodes].any()]
        return [self._runs[0].span(block, alive) for block in blocks]
