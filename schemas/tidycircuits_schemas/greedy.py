"""Greedy selection, which grows a circuit back from `logits` (Hanna, Pezzelle and Belinkov, 2024).

The harness and the import both select with it, so it takes plain arrays with an entry per edge.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


def greedy_edges(src: Ints, dst: Ints, scores: NDArray[np.float64], logits: int, size: int) -> Ints:
    """The places of up to `size` edges, in the order in which they are taken.

    Nodes are numbers, of which `logits` is one. The candidates are the edges into `logits` and
    into any source of an edge that was taken, at all its ports. Each step takes the candidate of
    the largest magnitude, and of tied ones the first. Dead ends are left for the caller to prune.
    """
    by_destination = np.argsort(dst, kind="stable")
    destinations = dst[by_destination]
    candidates: list[tuple[float, int]] = []  # a heap, whose least item is the best edge
    reached: set[int] = set()

    def reach(node: int) -> None:
        reached.add(node)
        start, stop = np.searchsorted(destinations, [node, node + 1])
        into = by_destination[start:stop]
        for candidate in zip((-np.abs(scores[into])).tolist(), into.tolist(), strict=True):
            heapq.heappush(candidates, candidate)

    reach(logits)
    taken: list[int] = []
    while candidates and len(taken) < size:
        _, edge = heapq.heappop(candidates)
        taken.append(edge)
        source = int(src[edge])
        if source not in reached:
            reach(source)
    return np.array(taken, dtype=np.int64)
