"""The tables of one run, checked to be whole."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
import polars as pl

from tidycircuits.core.frames import Frame, check_choice, require
from tidycircuits.store import StoreTables, as_store
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import (
    N_NULLS,
    NULL_FAMILIES,
    OF_CLOSED_SET,
    Ints,
    n_derangements,
)
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.folder import StoreLike
from tidycircuits_schemas.tables.abstraction import TABLES
from tidycircuits_schemas.tables.checks import describe
from tidycircuits_schemas.tables.spec import Table

MdlSource = StoreLike | Mapping[str, Frame]  # a store, its path, or its `mdl_*` tables by name
GRID_CELL = ["hypothesis", "hyper", "budget"]
_CURE = "run `tidycircuits extract` again to finish the run"
UNKNOWN = -1  # in a dense array, for a null
_CLOSED_SETTINGS = ("planted", "mini_ioi", "gpt2_ioi")


def opened(source: MdlSource) -> StoreTables | dict[str, pl.DataFrame]:
    """An open store, or tables that have the columns they need."""
    if isinstance(source, str | os.PathLike):
        return as_store(source)
    if not isinstance(source, Mapping):
        raise InputError(
            f"expected a store, its path or a dict of its tables, not {type(source).__name__}"
        )
    for table in TABLES:
        if table.name not in source:
            raise InputError(f"the table {table.name} is missing")
    return {table.name: _completed(source[table.name], table) for table in TABLES}


def _completed(given: Frame, table: Table) -> pl.DataFrame:
    """With nulls for the optional columns that it lacks, as an earlier release's table may."""
    rows = require(given, [column.name for column in table.columns if not column.nullable])
    lacking = {name: dtype for name, dtype in pl.Schema(table.schema).items() if name not in rows}
    return rows.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in lacking.items())


def read_tables(store: StoreTables) -> dict[str, pl.DataFrame]:
    disk = DiskStore(store.path)  # `StoreTables.table` would sort a million rows for nothing
    return {table.name: pl.DataFrame(disk.read(table.name)) for table in TABLES}


def positions_in(axis: pl.Series, column: str) -> pl.Expr:
    """Where each value of `column` stands in `axis`, or null."""
    return pl.col(column).replace_strict(axis, range(len(axis)), default=None)


class RunTables:
    """What the `mdl_*` tables hold of one run. `row` is its row of `mdl_runs`.

    A calibrated run of an earlier release does not say what it covers, and has no units. Its tuples
    were sampled, from a closed set in the built-in settings. Each prompt counts as a unit there.
    """

    def __init__(self, tables: Mapping[str, pl.DataFrame], row: Row) -> None:
        self.row = row
        self.id = row["run_id"]
        self.design = row["design"]
        check_choice("design", str(self.design), list(NULL_FAMILIES))
        self.families = self._listed("null_families")
        self._tables = {
            name: rows.filter(run_id=self.id).drop("run_id") for name, rows in tables.items()
        }
        for name in ("mdl_variables", "mdl_hypotheses", "mdl_inputs", "mdl_tuples"):
            if self._tables[name].is_empty():
                raise InputError(f"the run {self.id} has no rows in {name}")
        self.variables = self._tables["mdl_variables"]
        self.hypotheses = self._tables["mdl_hypotheses"]
        self.is_enumerated = row["covers"] == OF_CLOSED_SET
        self.is_closed = self.is_enumerated or (
            not row["covers"] and row["setting"] in _CLOSED_SETTINGS
        )
        self.inputs = self._tables["mdl_inputs"].with_columns(unit=pl.coalesce("unit", "input_id"))
        self.tuples = self._tables["mdl_tuples"]
        self.sites = self._tables["mdl_sites"]
        self.readouts = self._tables["mdl_readouts"]
        self.grid_cells = self._tables["mdl_cells"]  # in each arm and replicate
        self.records = self.grid_cells.drop_nulls("record_id").sort("record_id")
        self._check_grid_cells()

    @property
    def grid(self) -> list[tuple[str, str, int]]:
        budgets = map(int, self._listed("budgets"))
        return list(product(self._listed("hypotheses"), self._listed("maps"), budgets))

    @cached_property
    def n_test_groups(self) -> int:
        return self.tuples.filter(split="test")["group_id"].n_unique()

    def n_replicates(self, family: str) -> int:
        """How many nulls of a family `calibrated` needs. Few answers have few permutations."""
        if family == "permuted_answer":
            return n_derangements(self.row["n_names"])
        return N_NULLS

    def dense(self, table: str, value: str, *axes: pl.Series, optional: bool = False) -> Ints:
        """A table's `value`, with an axis per key column. Every place must have exactly one row."""
        filled = pl.col(value).fill_null(UNKNOWN) if optional else value
        places = self._tables[table].select(filled, *(positions_in(a, a.name) for a in axes))
        places = places.drop_nulls()
        shape = [len(axis) for axis in axes]
        positions = [places[axis.name].cast(int).to_numpy() for axis in axes]
        flat = np.ravel_multi_index(positions, shape)
        counts = np.bincount(flat, minlength=prod(shape)).reshape(shape)
        if (counts != 1).any():
            raise InputError(f"in {table} of the run {self.id}, {_first_fault(counts, axes)}")
        values = np.empty(counts.size, np.int64)
        values[flat] = places[value].to_numpy()
        return values.reshape(shape)

    def _listed(self, column: str) -> list[str]:
        return str(self.row[column] or "").split()

    def _configured(self) -> Iterator[Row]:
        """The keys of the rows that `mdl_cells` must have."""
        searched_arms = ["candidate"]
        if self.design == "locked":
            searched_arms += self.families
        for arm, grid_cell in product(searched_arms, self.grid):
            yield {"arm": arm} | dict(zip(GRID_CELL, grid_cell, strict=True))
        if self.row["declared"]:
            yield {"arm": "declared"}
        if self.design == "calibrated":
            for family in self.families:
                for replicate in range(self.n_replicates(family)):
                    yield {"arm": family, "replicate": replicate}

    def _check_grid_cells(self) -> None:
        kinds_of_key = (["arm"], ["arm", "replicate"], ["arm", *GRID_CELL])
        present = {row for key in kinds_of_key for row in self.grid_cells.select(key).rows()}
        lacking = [key for key in self._configured() if tuple(key.values()) not in present]
        if lacking:
            more = f", nor for {len(lacking) - 1} more" if len(lacking) > 1 else ""
            raise InputError(
                f"the run {self.id} has no row for the cell ({describe(lacking[0])}){more}; {_CURE}"
            )


def _first_fault(counts: Ints, axes: tuple[pl.Series, ...]) -> str:
    """In words, the first place whose count of rows is not 1. The first axis owns the rows."""
    place = np.argwhere(counts != 1)[0].tolist()
    owner, *within = (describe({axis.name: axis[i]}) for axis, i in zip(axes, place, strict=True))
    if counts[*place] > 1:
        fault = "repeats rows"
    else:
        of_owner = counts[place[0]]
        fault = f"lacks {(of_owner == 0).sum()} of its {of_owner.size} rows"
    return f"{owner} {fault}, such as {', '.join(within)}"
