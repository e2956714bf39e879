"""From learned numbers to a ranking whose every top part is a circuit."""

import numpy as np

from tidycircuits_harness.discovery.attribution import Scores
from tidycircuits_schemas.graph import Graph


def ranking_scores(graph: Graph, merits: Scores) -> Scores:
    """log(number of edges / rank), so that the best edge has the highest score and none is below 0.

    An edge does nothing until it lies on a path from `input` to `logits`. So it is ranked with the
    last edge that its best path needs, and a size is not spent on dead ends.
    """
    full = graph.full()
    order = np.lexsort((-merits[full], -_weakest_links(graph, merits)[full]))
    ranks = np.empty(len(order))
    ranks[order] = np.arange(1, len(order) + 1)
    scores = np.zeros(full.shape)
    scores[full] = np.log(len(order) / ranks)
    scores[np.isnan(merits)] = np.nan  # a rank would hide it
    return scores


def _weakest_links(graph: Graph, merits: Scores) -> Scores:
    """For each edge, the lowest merit on the best path through it."""
    n_nodes = len(graph.nodes)
    by_port = np.where(graph.full(), merits, -np.inf).reshape(n_nodes, graph.ports, n_nodes)
    links = by_port.max(1)  # [destination, source]
    from_input = np.full(n_nodes, np.inf)
    for node in range(1, n_nodes):
        from_input[node] = np.minimum(links[node], from_input).max()
    to_logits = np.full(n_nodes, np.inf)
    for node in range(n_nodes - 2, -1, -1):
        to_logits[node] = np.minimum(links[:, node], to_logits).max()
    on_either_side = np.minimum(from_input, to_logits.repeat(graph.ports)[:, None])
    weakest: Scores = np.minimum(merits, on_either_side)
    return weakest
