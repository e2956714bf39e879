"""Scores a circuit at a time. As one flat table, those of a large model would not fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from tidycircuits.core.design import CIRCUIT, edge_rows, with_defaults
from tidycircuits.core.frames import Frame, Names, names, require, varying
from tidycircuits.core.groups import FOUND_ON
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_key, entry_name
from tidycircuits_schemas.tables import EDGES, IDENTITY, SCORES

PART = "_part"  # the column by which a circuit's scores are read
_OF_AN_EDGE = SCORES.names[1:]


@dataclass(frozen=True)
class ScoredCircuits:
    """It stands wherever a question's verb takes `scores`."""

    circuits: pl.DataFrame  # a row each
    read: Callable[[Any], pl.DataFrame]  # a circuit's edges, with their scores

    def flat(self) -> Iterator[pl.DataFrame]:
        """Each circuit's rows of the flat table."""
        labels = self.circuits.drop(PART, *_OF_AN_EDGE, strict=False)
        for i, part in enumerate(self.circuits[PART]):
            yield self.read(part).with_columns(
                pl.lit(column[i], column.dtype).alias(column.name) for column in labels
            )


def stored_scores(disk: DiskStore) -> ScoredCircuits:
    scored = [entry_key(entry)[1]["circuit_id"] for entry in disk.entries(SCORES.name)]
    circuits = pl.DataFrame(disk.read("circuits")).filter(pl.col("circuit_id").is_in(scored))

    def read(circuit_id: str) -> pl.DataFrame:
        rows = disk.read_entry(entry_name(SCORES.name, circuit_id))
        return pl.DataFrame(rows.select(_OF_AN_EDGE))

    return ScoredCircuits(circuits.select(*IDENTITY, **{PART: "circuit_id"}).sort(IDENTITY), read)


def by_circuit(scores: Frame | ScoredCircuits, by: Names = None) -> ScoredCircuits:
    """With all key columns, and no unscored edge. Each group of `by` is a part of its own."""
    if isinstance(scores, ScoredCircuits):
        if set(names(by)).isdisjoint(_OF_AN_EDGE):
            return replace(scores, circuits=with_defaults(scores.circuits, EDGES))
        scores = pl.concat(scores.flat())
    rows = edge_rows(require(scores, finite=["score"]), None, None).drop_nulls("score")
    apart = varying(rows, [c for c in dict.fromkeys([*CIRCUIT, FOUND_ON, *names(by)]) if c in rows])
    parts = rows.partition_by(apart) if apart else [rows]
    circuits = pl.concat(part.head(1) for part in parts).with_row_index(PART)
    return ScoredCircuits(circuits, parts.__getitem__)
