"""The tables of a store: columns, types, keys and descriptions."""

from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.kinds.metrics import METRIC_SOURCES
from tidycircuits_schemas.tables import abstraction, circuits, comparison, prompts, representation
from tidycircuits_schemas.tables.circuits import (
    ABLATIONS,
    CIRCUITS,
    EDGES,
    EVALUATION,
    GRANULARITIES,
    METRICS,
    MODELS,
    NODES,
    OUTCOMES,
    SCORES,
)
from tidycircuits_schemas.tables.prompts import CONDITIONS, PROMPTS
from tidycircuits_schemas.tables.spec import (
    FLAG,
    IDENTITY,
    IDS,
    REAL,
    SPLITS,
    TEXT,
    WHOLE,
    Column,
    Table,
)

__all__ = [
    "ABLATIONS",
    "CIRCUITS",
    "CONDITIONS",
    "EDGES",
    "EVALUATION",
    "FLAG",
    "GRANULARITIES",
    "IDENTITY",
    "IDS",
    "METRICS",
    "METRIC_SOURCES",
    "MODELS",
    "NODES",
    "OUTCOMES",
    "PROMPTS",
    "REAL",
    "SCORES",
    "SPLITS",
    "TABLES",
    "TEXT",
    "WHOLE",
    "Column",
    "Table",
    "table_named",
]

TABLES: dict[str, Table] = {
    table.name: table
    for part in (prompts, circuits, comparison, representation, abstraction)
    for table in part.TABLES
}


def table_named(name: str) -> Table:
    if name not in TABLES:
        raise InputError(f"there is no table {name!r}; {suggest(name, TABLES)}")
    return TABLES[name]
