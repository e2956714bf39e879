"""Scores for each prompt, of as many edges as a study is willing to store."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidycircuits_harness.jobs.circuits.rows import edge_rows, table_of, twins
from tidycircuits_harness.tasks.prompts import units_of
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.kinds.differences import shares_of
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import digest, entry_name
from tidycircuits_schemas.tables.comparison import PROMPT_EDGES, PROMPT_SCORES

_SAMPLED_PER_CONDITION = 16


def recorded_entry(recorded: Row) -> str:
    return entry_name(PROMPT_EDGES.name, recorded["circuit_id"])


def prompt_scores_entry(scored: Row) -> str:
    return entry_name(PROMPT_SCORES.name, scored["circuit_id"])


def blind_sample(sets: Sequence[pa.Table]) -> pa.Table:
    """The prompts from which edges are chosen. Their tokens decide, and not their conditions."""
    pooled = pa.concat_tables(sets)
    order = np.argsort([digest(pair) for pair in zip(*twins(pooled), strict=True)], kind="stable")
    return pooled.take(order[: _SAMPLED_PER_CONDITION * len(pooled["condition"].unique())])


class LargestEdges:
    """Finds the edges whose shares have the largest mean square, which a few prompts can raise."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._squares = np.zeros(graph.n_edges())

    def add(self, scores: NDArray[np.float32]) -> None:
        self._squares += np.square(shares_of(scores, np.abs(scores).sum(1))).sum(0)

    def table(self, recorded: Row, n_edges: int) -> pa.Table:
        keep = self._graph.full()
        keep.flat[np.flatnonzero(keep)[np.argsort(-self._squares, kind="stable")[n_edges:]]] = False
        positions = pa.array(range(keep.sum()))
        return edge_rows(PROMPT_EDGES, self._graph, recorded, keep, position=positions)


class PromptScores:
    """Keeps each prompt's scores of the recorded edges."""

    def __init__(self, store: DiskStore, graph: Graph, recorded: Row) -> None:
        places = recorded_places(store, graph, recorded)
        self._columns = np.searchsorted(np.flatnonzero(graph.full()), places)
        self._vectors: list[NDArray[np.float32]] = []
        self._totals: list[NDArray[np.float64]] = []

    def add(self, scores: NDArray[np.float32]) -> None:
        self._vectors.append(scores[:, self._columns])
        self._totals.append(np.abs(scores).sum(1, dtype=np.float64))

    def table(self, scored: Row, prompts: pa.Table) -> pa.Table:
        vectors = np.concatenate(self._vectors)
        offsets = np.arange(len(vectors) + 1) * vectors.shape[1]
        return table_of(
            PROMPT_SCORES,
            scored,
            prompt=prompts["prompt"],
            unit=pa.array(units_of(prompts)),
            total=pa.array(np.concatenate(self._totals)),
            vector=pa.ListArray.from_arrays(offsets, vectors.ravel()),
        )


def recorded_places(store: DiskStore, graph: Graph, recorded: Row) -> NDArray[np.intp]:
    """Where in a flattened mask each position of a vector is."""
    edges = store.read_entry(recorded_entry(recorded)).sort_by("position").to_pydict()
    rows = [graph.rows(*end).start for end in zip(edges["dst"], edges["port"], strict=True)]
    sources = [graph.index[name] for name in edges["src"]]
    return np.ravel_multi_index((rows, sources), graph.full().shape)
