"""`nested`: one ranking of all edges, learned so that its top is a good circuit at every size.

Each step keeps a soft top k of the edges, for another k, and moves the ranking down the gradient
of that circuit's loss. The idea is that of Matryoshka attribution (arXiv 2609.25518).
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.discovery.attribution import Scores, attribute
from tidycircuits_harness.discovery.ranking import ranking_scores
from tidycircuits_harness.discovery.search import UNWATCHED, Checkpoint, Watcher
from tidycircuits_harness.discovery.stream import Group, Pairs, PromptStream
from tidycircuits_harness.engine.batch import prepare_chunks, with_parts
from tidycircuits_harness.engine.cuda import cumulate
from tidycircuits_harness.engine.divergence import Divergence, divergence_from
from tidycircuits_harness.engine.gradients import Linearised
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.objectives import OBJECTIVES, ObjectiveName, SquaredGap
from tidycircuits_schemas.graph import Graph

USUAL_STEPS = 240
_FIRST_PROMPTS = 24  # from which EAP-IG gives the ranking to start from
_FIRST_POINTS = 4
_RATE = 0.145
_TOP_SPEED = 4.0  # how many times as fast the merits at the top of the ranking move
_MOMENTUM = 0.9
_MEMORY = 0.99  # of squared gradients
_SOFT_PART = 0.3  # of the steps; after it, the top k gets sharper
_LAST_SHARPNESS = 3.0
_WIDENING = 2.0  # how much further from the boundary gradients reach than soft weights do
_LOSS_FLOOR = 0.04  # as a share of the empty circuit's loss
_TINY = 1e-12
_SAMPLED_TOKENS = 4096
_BISECTIONS = 30
_STEPS_PER_CHECKPOINT = 16
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly over [0, 1), however many are taken


def sizes_learned(graph: Graph) -> tuple[float, float]:
    """The least and the most edges that a step keeps."""
    n_edges = graph.n_edges()
    return min(16, n_edges / 16), 0.6 * n_edges


@torch.no_grad()
def nested(
    model: Model,
    pairs: Pairs,
    *,
    objective: ObjectiveName = "kl",
    seed: int = 0,
    steps: int = USUAL_STEPS,
    chunk: int | None = None,
    start: Checkpoint | None = None,
    watcher: Watcher = UNWATCHED,
) -> Scores:
    """Scores whose order is the ranking. The `seed` deals out the prompts and the sizes."""
    graph = model.graph
    stream = PromptStream(model, pairs, steps, seed, chunk)
    least, most = sizes_learned(graph)
    first_place, *jitters = np.random.RandomState([seed, 1]).random_sample(1 + steps)
    start = start or _first_guess(model, stream.sample(_FIRST_PROMPTS), objective, chunk)
    ranking = _Ranking(model, start)

    for step in range(start.step, steps):
        size = least * (most / least) ** ((first_place + step * _GOLDEN) % 1)
        margins = ranking.margins(size, _sharpness(step / steps))
        weights = ranking.as_mask(margins.sigmoid())
        gradient = loss_gradient(model, stream.at(step), weights, objective, jitters[step])
        ranking.descend(margins, gradient, _rate(step, steps), step)
        watcher.on_progress((step + 1) / steps)
        if (step + 1) % _STEPS_PER_CHECKPOINT == 0:
            watcher.on_checkpoint(Checkpoint(ranking.state.cpu().numpy().copy(), step + 1))
    return ranking_scores(graph, ranking.as_mask(ranking.merits).double().cpu().numpy())


def _first_guess(
    model: Model, pairs: Pairs, objective: ObjectiveName, chunk: int | None
) -> Checkpoint:
    """EAP-IG's ranking. From equal merits, a long path gets no gradient for many steps."""
    effects = attribute(
        model,
        prepare_chunks(model, pairs.clean, pairs.corrupt, chunk),
        pairs.answers,
        pairs.wrong,
        objective=objective,
        integrate="inputs-mib",
        steps=_FIRST_POINTS,
    )
    of_edges = ranking_scores(model.graph, np.abs(effects))[model.graph.full()]
    terms = np.concatenate([of_edges, np.zeros(sum(effects.shape))])
    return Checkpoint(np.stack([terms, np.zeros_like(terms), np.zeros_like(terms)]), 0)


def _sharpness(done: float) -> float:
    """A ranking that is trained on soft weights alone comes to rely on half-kept edges."""
    return float(_LAST_SHARPNESS ** (max(0, done - _SOFT_PART) / (1 - _SOFT_PART)))


def _rate(step: int, n_steps: int) -> float:
    """It is higher in a short run, and falls to 0 over the second half."""
    highest = _RATE * max(1, math.sqrt(USUAL_STEPS / n_steps))
    return highest * min(1, 2 * (1 - step / n_steps))


class _Ranking:
    """An edge's merit is the sum of three terms: its own, its destination's and its source's.

    What a step shows of one edge is mostly noise. A node's term learns from all its edges at once,
    and so finds the nodes that matter in few steps. The state is the terms, in that order, and
    Adam's two averages of their gradient.
    """

    def __init__(self, model: Model, start: Checkpoint) -> None:
        full = model.graph.full()
        self._shape = full.shape
        self._places = torch.tensor(np.flatnonzero(full), device=model.embed.device)
        self._top_size = math.sqrt(math.prod(sizes_learned(model.graph)))
        self.state = torch.tensor(start.state).to(model.embed)
        self._terms, self._mean, self._mean_square = self.state

    @property
    def merits(self) -> Tensor:
        own, of_destinations, of_sources = self._terms.split([len(self._places), *self._shape])
        return torch.add(own, (of_destinations[:, None] + of_sources).flatten()[self._places])

    def as_mask(self, values: Tensor) -> Tensor:
        flat = values.new_zeros(math.prod(self._shape))
        flat[self._places] = values
        return flat.view(self._shape)

    def margins(self, size: float, sharpness: float) -> Tensor:
        """How far each edge is above the boundary at which the sigmoids add up to `size`."""
        merits: Tensor = sharpness * self.merits
        low, high = merits.min() - 20, merits.max() + 20
        for _ in range(_BISECTIONS):
            boundary = (low + high) / 2
            too_many = (merits - boundary).sigmoid().sum() > size
            low, high = boundary.where(too_many, low), high.where(too_many, boundary)
        return merits - boundary

    def descend(self, margins: Tensor, in_weights: Tensor, rate: float, step: int) -> None:
        """The size is fixed, so an edge rises only if it helps more than its rivals do."""
        gradient = in_weights.flatten()[self._places]
        soft = (margins / _WIDENING).sigmoid()
        nearness = soft * (1 - soft)
        gradient = nearness * (gradient - (nearness * gradient).sum() / nearness.sum())
        by_ends = self.as_mask(gradient)
        gradient = torch.cat([gradient, by_ends.sum(1), by_ends.sum(0)])

        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._mean_square.lerp_(gradient.square(), 1 - _MEMORY)
        mean = self._mean / (1 - _MOMENTUM ** (step + 1))
        mean_square = self._mean_square / (1 - _MEMORY ** (step + 1))
        change = rate * mean / (mean_square.sqrt() + _TINY)

        # Small circuits turn on single edges, which must be able to part from their nodes.
        in_top = self.margins(self._top_size, sharpness=1).sigmoid()
        change[: len(in_top)] *= 1 + (_TOP_SPEED - 1) * in_top
        self._terms -= change


def loss_gradient(
    model: Model, group: Group, weights: Tensor, objective: ObjectiveName, jitter: float
) -> Tensor:
    """In each edge's weight, the gradient of the sum over prompts of log(loss + floor).

    The logarithm keeps small circuits, and a few hard prompts, from drowning out the rest.
    """
    goals = _goals(model, group, objective, jitter)
    empty = [goal.losses(b.empty_final) for goal, b in zip(goals, group.batches, strict=True)]
    floor = _LOSS_FLOOR * torch.cat(empty).mean().clamp(min=_TINY)
    total = torch.zeros_like(weights)
    for goal, batch in zip(goals, group.batches, strict=True):

        def slope(final: Tensor, goal: Divergence | SquaredGap = goal) -> Tensor:
            losses = goal.losses(final).clamp(min=0)  # rounding can take KL below that
            return goal.slope(final) / (losses + floor).to(final)[:, None]

        circuit = Linearised(model, batch, weights, n_directions=1)
        circuit.forward_and_back(slope)
        total[:, :-1] += circuit.edge_gradients(circuit.changes)
    return total


def _goals(
    model: Model, group: Group, objective: ObjectiveName, jitter: float
) -> list[Divergence | SquaredGap]:
    """The loss on each of a group's batches."""
    difference = OBJECTIVES[objective].difference
    if difference is None:
        sampled = with_sampled_tokens(model, group.token_shares, jitter)
        return [divergence_from(sampled, batch.model_final) for batch in group.batches]
    answers, wrong = group.pairs.answers, group.pairs.wrong
    return [
        SquaredGap(model, batch.model_final, difference(model, answers[part], wrong[part]))
        for batch, part in with_parts(group.batches)
    ]


def with_sampled_tokens(model: Model, shares: Tensor, jitter: float) -> Model:
    """A model whose few tokens stand for all, since for a few prompts the rest is slow to read.

    Tokens are drawn at even steps through their `shares` [V], and each counts inversely to its
    share. KL between two predictions of this model is still 0 only where they agree.
    """
    if len(shares) <= _SAMPLED_TOKENS:
        return model
    cumulative = cumulate(shares.clone())
    strata = (torch.arange(_SAMPLED_TOKENS, device=shares.device) + jitter) / _SAMPLED_TOKENS
    tokens = torch.searchsorted(cumulative, strata.to(shares) * cumulative[-1])
    tokens.clamp_(max=len(shares) - 1)
    return replace(model, w_u=model.w_u[tokens], b_u=model.b_u[tokens] - shares[tokens].log())
