"""`acdc-fast`: ACDC's rule, exact at an edge's destination and second-order downstream of it.

If flipping an edge changes its destination's output by D, and the flips accepted since the
gradient g was measured have changed the network by R, then KL rises by about

    g . D + R F D + D F D / 2

where F is the Gauss-Newton Hessian. F is sketched by a few random backward passes u, so that
D F D is the mean of (u . D)^2. The gradient is measured again whenever R F R / 2 passes a budget.

A first round drops only edges that are well below the threshold, where the approximation is safe.
The polishing round applies the threshold itself, and restores dropped edges that now pay for it.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.discovery.flips import Destinations, Sources
from tidycircuits_harness.discovery.search import UNWATCHED, Checkpoint, Problem, Watcher
from tidycircuits_harness.engine.forward import ALL
from tidycircuits_harness.engine.gradients import Linearised, Span
from tidycircuits_harness.engine.objectives import SquaredGap
from tidycircuits_harness.engine.patching import Indices, sublayers_of
from tidycircuits_schemas.graph import Mask, joined, reaches_logits


class _RoundRule(NamedTuple):
    share: float  # of the threshold
    restores: bool  # whether dropped edges may come back


_SCHEDULE = (_RoundRule(0.5, restores=False), _RoundRule(1.0, restores=True))
_BUDGET = 24  # in thresholds
_SKETCHED_PROMPTS = 512  # sketches × prompts; half of this is clearly worse, and twice no better
_FEWEST_SKETCHES, _MOST_SKETCHES = 2, 8
_GRADIENT = range(1)  # among the directions; the sketches follow it
_SOURCES_PER_CHECK = 4  # looking at the budget makes the host wait for the device


def sketches_for(n_prompts: int) -> int:
    return min(max(_FEWEST_SKETCHES, _SKETCHED_PROMPTS // n_prompts), _MOST_SKETCHES)


@torch.no_grad()
def acdc_fast(
    problem: Problem,
    *,
    threshold: float,
    seed: int,
    start: Checkpoint | None = None,
    watcher: Watcher = UNWATCHED,
) -> Mask:
    """The circuit after both rounds. `seed` fixes the order of the sources and the sketches."""
    start = start or Checkpoint(problem.model.graph.full(), 0)
    keep = start.state.copy()
    for step in range(start.step, len(_SCHEDULE)):
        random = np.random.RandomState([seed, step])
        for fraction in _Round(problem, keep, _SCHEDULE[step], threshold, random).run():
            watcher.on_progress((step + fraction) / len(_SCHEDULE))
        watcher.on_checkpoint(Checkpoint(keep.copy(), step + 1))
    return keep


class _Round:
    """A visit to every destination, from the last to the first, which changes `keep` in place.

    The backward passes travel with it: they cross each sublayer once its edges are decided.
    """

    def __init__(
        self,
        problem: Problem,
        keep: Mask,
        rule: _RoundRule,
        threshold: float,
        random: np.random.RandomState,
    ) -> None:
        model = problem.model
        self._problem = problem
        self._keep = keep
        self._random = random
        self._restores = rule.restores
        self._price = rule.share * threshold
        self._budget = _BUDGET * threshold
        self._sublayers = sublayers_of(model.graph)
        n_prompts = sum(problem.sizes)
        # The Hessian of a squared gap has a single direction.
        n_sketches = 1 if isinstance(problem.objective, SquaredGap) else sketches_for(n_prompts)
        self._directions = range(1 + n_sketches)
        # The same as `keep`, but on the device, and ahead of it while a sublayer is visited.
        self._weights = torch.tensor(keep).to(model.embed)
        self._passes = [
            Linearised(model, batch, self._weights, len(self._directions))
            for batch in problem.batches
        ]
        for span in self._spans(0):
            for circuit in self._passes:
                circuit.advance(span, record=False)
        self._sources = [Sources(circuit) for circuit in self._passes]

        generator = torch.Generator().manual_seed(random.randint(2**31))
        self._seeds = problem.objective.directions(self._final(), n_sketches, generator)
        self._drift = self._seeds.new_zeros(n_prompts * n_sketches)  # u . R

    def run(self) -> Iterator[float]:
        """Yields the share of the work that is done."""
        graph = self._problem.model.graph
        self._visit(None, np.array([graph.index["logits"]]))
        self._seed(self._directions)
        for sublayer in reversed(self._sublayers):
            alive = reaches_logits(self._keep)
            nodes = np.arange(sublayer.nodes.start, sublayer.nodes.stop)
            dead_rows = sublayer.rows.start + sublayer.rows_of(np.flatnonzero(~alive[nodes]))
            self._keep[dead_rows] = False
            self._weights[dead_rows.tolist()] = 0
            if alive[nodes].any():
                span = self._passes[0].span(sublayer, alive)
                self._visit(span, nodes[alive[nodes]])
                # No visit needs the gradient at a sublayer that reads `input` alone.
                reads_nodes = bool(graph.fan_in[nodes[0]] > 1)
                for circuit in self._passes:
                    tape = circuit.advance(span, record=reads_nodes)
                    if reads_nodes:
                        circuit.pull_back(tape, self._directions)
            yield 1 - sublayer.number / len(self._sublayers)

    def _visit(self, span: Span | None, nodes: Indices) -> None:
        """Decide every edge into `nodes`, taking all from one source to one port together."""
        graph = self._problem.model.graph
        fan_in = graph.fan_in[nodes[0]]
        ports = span.sublayer.ports if span else 1
        # A node's ports are its last rows in a mask.
        rows = (nodes + 1) * graph.ports - np.arange(ports, 0, -1)[:, None]  # [ports, n]
        candidates = self._candidates(rows, fan_in)
        shuffled = product(self._random.permutation(fan_in).tolist(), range(ports))
        turns = [(src, port) for src, port in shuffled if candidates[port, :, src].any()]
        if not turns:
            return

        # Which nodes take part in each turn is uploaded for all turns at once.
        device = self._weights.device
        device_rows = torch.tensor(rows, device=device)
        takes_part = np.array([candidates[port, :, src] for src, port in turns])
        all_members = torch.tensor(np.nonzero(takes_part)[1], device=device)
        members_by_turn = all_members.split(takes_part.sum(1).tolist())
        chunks = [Destinations(sources, span, len(self._directions)) for sources in self._sources]
        self._point(chunks, self._directions)

        for turn, ((src, port), members) in enumerate(zip(turns, members_by_turn, strict=True)):
            if turn % _SOURCES_PER_CHECK == 0 and self._drift.square().mean() / 2 > self._budget:
                self._refresh(span)
                self._point(chunks, _GRADIENT)
            index = ALL if len(members) == len(nodes) else members  # a slice copies nothing
            kept = self._weights[device_rows[port][members], :fan_in]
            effects = torch.cat([chunk.propose(src, index, kept, port) for chunk in chunks], 1)
            flipped = self._decide(effects, kept[:, src] > 0)
            for chunk in chunks:
                chunk.settle(flipped)
            self._weights[device_rows[port][members], src] = (kept[:, src] - flipped.to(kept)).abs()
        self._keep[rows] = (self._weights[device_rows] > 0).cpu().numpy()

    def _candidates(self, rows: Indices, fan_in: int) -> Mask:
        """The edges [ports, n, sources] into these rows that the round may flip."""
        kept = self._keep[rows, :fan_in]
        if not self._restores:
            return kept
        # A source that reads nothing never leaves its corrupt value, so its edges cannot pay.
        can_change = np.count_nonzero(joined(self._keep)[:fan_in], axis=1) > 0
        can_change[0] = True  # `input`
        candidates: Mask = kept | can_change
        return candidates

    def _decide(self, effects: Tensor, kept: Tensor) -> Tensor:
        """Apply the rule to candidates [n, B, directions] in turn, each after those before it."""
        sketched = effects[..., 1:].flatten(1)
        products = sketched @ sketched.T / len(self._drift)
        rise = effects[..., 0].mean(1) + sketched @ self._drift / len(self._drift)
        rise += products.diagonal() / 2
        # Dropping an edge may cost up to the price, and restoring one must gain more than it.
        limit = torch.where(kept, self._price, -self._price)
        on_later = products.triu(1)
        for i in range(len(rise) - 1):
            rise += on_later[i] * (rise[i] < limit[i])  # an `if` would wait for the device
        flipped = rise < limit
        self._drift += flipped.to(sketched) @ sketched
        return flipped

    def _refresh(self, span: Span | None) -> None:
        """Measure the gradient at a span's outputs again, for the circuit as it now is."""
        later_spans: list[Span] = []
        if span is not None:
            current, *later_spans = self._spans(span.sublayer.number)
            for circuit in self._passes:
                circuit.advance(current, record=False)
        all_tapes = [
            [circuit.advance(later, record=True) for later in later_spans]
            for circuit in self._passes
        ]
        self._seeds[0] = self._problem.objective.slope(self._final())
        self._seed(_GRADIENT)
        for circuit, tapes in zip(self._passes, all_tapes, strict=True):
            while tapes:
                circuit.pull_back(tapes.pop(), _GRADIENT)
        self._drift.zero_()

    def _seed(self, directions: range) -> None:
        for circuit, seeds in zip(self._passes, self._seeds_by_batch(), strict=True):
            circuit.seed(seeds[: len(directions)])

    def _point(self, chunks: list[Destinations], directions: range) -> None:
        for chunk, seeds in zip(chunks, self._seeds_by_batch(), strict=True):
            for k in directions:
                chunk.point(k, seeds[k])

    def _seeds_by_batch(self) -> Sequence[Tensor]:
        return torch.split(self._seeds, self._problem.sizes, 1)

    def _final(self) -> Tensor:
        return torch.cat([circuit.final() for circuit in self._passes])

    def _spans(self, first: int) -> list[Span]:
        """The alive nodes of the sublayers from number `first` on."""
        alive = reaches_logits(self._keep)
        return [
            self._passes[0].span(sublayer, alive)
            for sublayer in self._sublayers[first:]
            if alive[sublayer.nodes].any()
        ]
