"""How a table is declared, and the columns that identify a circuit."""

from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    description: str
    nullable: bool = False
    default: str | None = None  # taken when a flat file lacks the column or leaves a cell empty
    choices: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    fold_case: bool = False  # a fixed vocabulary, in which letter case means nothing
    verbatim: bool = False  # text whose leading and trailing spaces count


@dataclass(frozen=True)
class Table:
    """`entry` is the part of the key whose rows are written, compared and replaced together."""

    name: str
    row: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    signature: tuple[str, ...]  # the columns by which a flat file is recognised as this table
    entry: tuple[str, ...] = ()
    has_user_columns: bool = False
    bulky: bool = False  # numbers by the million: digested as bytes, and read an entry at a time

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(
            pa.field(c.name, c.type, c.nullable, {"description": c.description})
            for c in self.columns
        )

    def empty(self) -> pa.Table:
        """With no rows. `Schema.empty_table` would import pandas, which takes long."""
        return pa.Table.from_batches([], self.schema)

    @property
    def flat(self) -> "Table":
        """The form that is imported and exported, with the circuit's columns in place of its id."""
        if "circuit_id" not in self.names:
            return self
        rest = tuple(c for c in self.columns if c.name not in ("circuit_id", *IDENTITY))
        return replace(self, columns=(*IDENTITY_COLUMNS, *rest), key=(*IDENTITY, *self.key[1:]))


TEXT = pa.string()
WHOLE = pa.int64()
REAL = pa.float64()
FLAG = pa.bool_()
IDS = pa.list_(WHOLE)
VECTOR = pa.list_(pa.float32())

SPLITS = ("train", "validation", "test")


def optional(name: str, type: pa.DataType, description: str, low: int | None = None) -> Column:
    return Column(name, type, description, nullable=True, low=low)


def word(name: str, description: str, default: str | None, choices: tuple[str, ...] = ()) -> Column:
    return Column(name, TEXT, description, default=default, choices=choices, fold_case=True)


CIRCUIT_ID = Column("circuit_id", TEXT, "A hash of the columns that identify the circuit.")
IDENTITY_COLUMNS = (
    Column("model", TEXT, "The model's label."),
    Column("method", TEXT, "How the circuit was found; `none` for the model.", default="imported"),
    optional("variant", TEXT, "A name for further settings, such as objective or prompt count."),
    optional("threshold", REAL, "The method's threshold."),
    optional("size", WHOLE, "The number of edges asked for, before dead ends are pruned.", 0),
    optional("selection", TEXT, "The rule by which scored edges were ranked."),
    word(
        "kind",
        "`discovered`, `full` (the model), `empty` (no edges), `scored` (all edges with scores), "
        "or a derived kind such as `core` or `complement`.",
        "discovered",
    ),
    optional("condition", TEXT, "The condition that the circuit was found on."),
    optional("draw", WHOLE, "The draw that the circuit was found on."),
    optional("seed", WHOLE, "The seed of the discovery method."),
    optional("sharing", WHOLE, "For a core, in how many of a draw's circuits an edge must be.", 1),
    optional("replicate", WHOLE, "The number of a random sample."),
)
IDENTITY = tuple(column.name for column in IDENTITY_COLUMNS)
