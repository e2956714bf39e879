"""Circuits as packed sets of edges, for overlaps between all pairs."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl

from tidycircuits.core.design import refuse_repeats
from tidycircuits.core.frames import varying
from tidycircuits.core.groups import CELL
from tidycircuits.stats.arrays import Floats, Ints

EDGE = ("src", "dst", "port")
_WORDS_PER_BLOCK = 50_000  # 400 kB, which stays in a core's cache


@dataclass(frozen=True)
class Overlaps:
    circuits: pl.DataFrame  # their keys, sorted
    shared: Ints  # [circuits, circuits]; the diagonal holds the sizes

    @property
    def sizes(self) -> Ints:
        return self.shared.diagonal()

    def codes(self, column: str) -> Ints:
        """A key column's values, numbered from 0."""
        return number_rows(self.circuits, [column])

    def jaccard(self, both_empty: float = np.nan) -> Floats:
        union = self.sizes[:, None] + self.sizes - self.shared
        return np.where(union > 0, self.shared / np.maximum(union, 1), both_empty)


def overlaps(edges: pl.DataFrame, key: Sequence[str]) -> Overlaps:
    """Count the edges shared by every two circuits, each of which is one value of `key`."""
    circuits, circuit = distinct_rows(edges, key)
    real = edges["src"].is_not_null()  # an empty circuit has one row, without an edge
    circuit = circuit[real.to_numpy()]
    edge = number_rows(edges.select(EDGE).filter(real), EDGE)

    # A circuit is a row of 64-bit words, with a bit for each edge.
    n_words = int(edge.max(initial=0)) // 64 + 1
    bits = np.zeros((len(circuits), n_words), dtype=np.uint64)
    word = edge >> 6  # edge // 64 and edge % 64, several times as fast
    bit = edge & 63
    masks = np.uint64(1) << np.arange(64, dtype=np.uint64)
    np.add.at(bits.ravel(), circuit * n_words + word, masks.take(bit))
    shared = _count_shared(bits)
    if shared.trace() != len(edge):
        refuse_repeats(edges, [*key, *EDGE])
    return Overlaps(circuits, shared)


def distinct_rows(rows: pl.DataFrame, columns: Sequence[str]) -> tuple[pl.DataFrame, Ints]:
    """The distinct values of `columns`, sorted, and each row's place among them."""
    numbers = number_rows(rows, columns)
    example = np.zeros(numbers.max(initial=-1) + 1, dtype=np.int64)
    example[numbers] = np.arange(len(rows))
    return rows.select(columns)[example], numbers


def cell_codes(cells: pl.DataFrame) -> tuple[Ints, Ints]:
    """The condition and the draw of a few rows, each numbered from 0 in sorted order."""
    ranks = cells.select(pl.col(CELL).rank("dense").fill_null(0)).to_numpy().astype(np.int64)
    condition, draw = (ranks - ranks.min(0, initial=1)).T
    return condition, draw


def number_rows(rows: pl.DataFrame, columns: Sequence[str]) -> Ints:
    """Each row's place among the sorted distinct values of `columns`."""
    numbers = np.zeros(len(rows), dtype=np.int64)
    for name in varying(rows, columns):
        levels = rows[name].unique().drop_nulls().sort()
        if levels.dtype == pl.String:
            codes = rows[name].cast(pl.Enum(levels)).to_physical()
        else:
            codes = rows[name].replace_strict(levels, range(len(levels)), default=None)
        numbers *= len(levels) + 1
        numbers += (codes.cast(pl.Int32) + 1).fill_null(0).to_numpy()
        # Close the gaps that absent combinations leave, so that the numbers stay small.
        occurs = np.bincount(numbers) > 0
        numbers = (np.cumsum(occurs, dtype=np.int64) - 1).take(numbers)
    return numbers


def _count_shared(bits: np.ndarray[tuple[int, int], np.dtype[np.uint64]]) -> Ints:
    """[circuits, circuits]: how many bits are set in both rows."""
    n = len(bits)
    shared = np.zeros((n, n), dtype=np.int64)
    step = max(1, _WORDS_PER_BLOCK // bits.shape[1])

    def fill(start: int) -> None:
        block = bits[start : start + step]
        both = np.empty_like(block)
        for i in range(start, n):
            counts = np.bitwise_count(np.bitwise_and(block, bits[i], out=both))
            shared[i, start : start + step] = counts.sum(1, dtype=np.uint32)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, range(0, n, step)))
    return np.tril(shared) + np.tril(shared, -1).T
