"""The named analyses of a store: which verb each runs, and on which tables."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import polars as pl

from tidycircuits.decision import verdict
from tidycircuits.function.faithfulness import faithfulness
from tidycircuits.function.transfer import transfer, transfer_matrix
from tidycircuits.store import Store
from tidycircuits.structure.jaccard import jaccard_gap
from tidycircuits.structure.size import circuit_size
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.tables import TABLES


@dataclass(frozen=True)
class Analysis:
    """The verb's arguments that are named after a table are filled from the store."""

    verb: Callable[..., pl.DataFrame]
    needs: str  # the table without which there is nothing to say


ANALYSES = {
    "verdict": Analysis(verdict, "circuits"),
    "jaccard": Analysis(jaccard_gap, "edges"),
    "size": Analysis(circuit_size, "edges"),
    "transfer": Analysis(transfer, "metrics"),
    "transfer-matrix": Analysis(transfer_matrix, "metrics"),
    "faithfulness": Analysis(faithfulness, "metrics"),
}

HOW_TO_GET = {
    "circuits": "run `tidycircuits extract`, or `tidycircuits import` a table of edges",
    "edges": "run `tidycircuits extract` with a [[discovery]], or `tidycircuits import` edges",
    "metrics": (
        "evaluate the circuits with `tidycircuits extract`, or `tidycircuits import` their "
        "metrics or outcomes"
    ),
}


def analyze(store: Store, analysis: str, **options: Any) -> pl.DataFrame:
    """Run a named analysis on a store, with conditions in the order of their ranks.

    `options` go to the verb. This is what `tidycircuits analyze` prints.
    """
    if analysis not in ANALYSES:
        raise InputError(f"there is no analysis {analysis!r}; {suggest(analysis, ANALYSES)}")
    verb, needs = ANALYSES[analysis].verb, ANALYSES[analysis].needs
    parameters = signature(verb).parameters
    if unknown := options.keys() - parameters.keys():
        raise InputError(f"the analysis {analysis} takes no --{min(unknown).replace('_', '-')}")
    if getattr(store, needs).is_empty():
        raise InputError(f"{store.path} has no {needs}; {HOW_TO_GET[needs]}")
    tables = {name: getattr(store, name) for name in parameters if name in TABLES}
    rows = verb(**(tables | options))
    if rows.is_empty():
        chosen = ", ".join(f"{name} {value}" for name, value in options.items()) or "this analysis"
        raise InputError(f"{store.path} has no {needs} for {chosen}; {HOW_TO_GET[needs]}")
    return _by_rank(rows, store.conditions["condition"].to_list())


def _by_rank(rows: pl.DataFrame, ranked: list[str]) -> pl.DataFrame:
    """Reorder conditions within the groups that stand to their left."""
    conditions = [name for name in ("condition", "test_condition") if name in rows.columns]
    if not conditions:
        return rows
    outer = rows.columns[: rows.columns.index(conditions[0])]
    ranks = {condition: i for i, condition in enumerate(ranked)}
    return rows.sort(
        pl.struct(outer).rle_id() if outer else pl.repeat(0, pl.len()),
        *(pl.col(c).replace_strict(ranks, default=len(ranks)) for c in conditions),
        maintain_order=True,
    )
