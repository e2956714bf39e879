"""The tables of one run, checked to be whole."""

from collections.abc import Iterator, Mapping
from itertools import product
from math import prod

import numpy as np
import polars as pl

from tidycircuits.core.frames import Frame, Row, require
from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import N_NULLS, Ints, n_derangements
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.tables.abstraction import TABLES
from tidycircuits_schemas.tables.checks import describe

Tables = StoreTables | Mapping[str, Frame]
GRID_CELL = ["hypothesis", "hyper", "budget"]
_CURE = "run `tidycircuits extract` again to finish the run"


def read_tables(source: Tables) -> dict[str, pl.DataFrame]:
    """The `mdl_*` tables of a store, or of a dict from their names to frames."""
    if isinstance(source, StoreTables):
        disk = DiskStore(source.path)  # `StoreTables.table` would sort a million rows for nothing
        return {table.name: pl.DataFrame(disk.read(table.name)) for table in TABLES}
    if not isinstance(source, Mapping):
        raise InputError(f"expected a store or a dict of its tables, not {type(source).__name__}")
    if lacking := [table.name for table in TABLES if table.name not in source]:
        raise InputError(f"the table {lacking[0]} is missing")
    return {table.name: require(source[table.name], table.names) for table in TABLES}


class RunTables:
    def __init__(self, tables: Mapping[str, pl.DataFrame], row: Row) -> None:
        def own(name: str) -> pl.DataFrame:
            return tables[f"mdl_{name}"].filter(run_id=row["run_id"]).drop("run_id")

        self.row, self.id, self.design = row, row["run_id"], row["design"]
        self.variables, self.hypotheses = own("variables"), own("hypotheses")
        self.inputs, self.tuples, self.clean = own("inputs"), own("tuples"), own("clean")
        self.cells, self.sites, self.readouts = own("cells"), own("sites"), own("readouts")
        self.states, self.outcomes = own("states"), own("outcomes")
        self.records = self.cells.drop_nulls("record_id").sort("record_id")
        self.families = self._listed("null_families")
        for name in ("variables", "hypotheses", "inputs", "tuples"):
            if getattr(self, name).is_empty():
                raise InputError(f"the run {self.id} has no rows in mdl_{name}")
        self._check_cells()

    @property
    def grid(self) -> list[tuple[str, str, int]]:
        budgets = map(int, self._listed("budgets"))
        return list(product(self._listed("hypotheses"), self._listed("maps"), budgets))

    def n_replicates(self, family: str) -> int:
        return n_derangements(self.row["n_names"]) if family == "permuted_answer" else N_NULLS

    def _listed(self, column: str) -> list[str]:
        return str(self.row[column] or "").split()

    def _configured(self) -> Iterator[Row]:
        searched = ["candidate", *self.families * (self.design == "locked")]
        for arm, cell in product(searched, self.grid):
            yield {"arm": arm} | dict(zip(GRID_CELL, cell, strict=True))
        if self.row["declared"]:
            yield {"arm": "declared"}
        for family in self.families * (self.design == "calibrated"):
            yield from ({"arm": family, "replicate": i} for i in range(self.n_replicates(family)))

    def _check_cells(self) -> None:
        keys = ["arm"], ["arm", "replicate"], ["arm", *GRID_CELL]
        present = {row for key in keys for row in self.cells.select(key).rows()}
        if lacking := [cell for cell in self._configured() if tuple(cell.values()) not in present]:
            more = f", nor for {len(lacking) - 1} more" if lacking[1:] else ""
            raise InputError(
                f"the run {self.id} has no row for the cell ({describe(lacking[0])}){more}; {_CURE}"
            )

    def dense(self, name: str, value: str, *axes: pl.Series) -> Ints:
        """A table's `value`, with an axis per key column. Every place must have exactly one row."""
        rows: pl.DataFrame = getattr(self, name)
        places = rows.select(
            value,
            *(pl.col(a.name).replace_strict(a, range(len(a)), default=None) for a in axes),
        ).drop_nulls()
        shape = [len(axis) for axis in axes]
        flat = np.ravel_multi_index(
            [places[axis.name].cast(int).to_numpy() for axis in axes], shape
        )
        counts = np.bincount(flat, minlength=prod(shape)).reshape(shape)
        if (counts != 1).any():
            first = np.argwhere(counts != 1)[0]
            owner, *rest = ({a.name: a[int(i)]} for a, i in zip(axes, first, strict=True))
            lacking, where = (counts[first[0]] == 0).sum(), ", ".join(map(describe, rest))
            fault = (
                f"lacks {lacking} of its {prod(shape[1:])} rows"
                if counts[*first] == 0
                else "repeats rows"
            )
            raise InputError(
                f"in mdl_{name} of the run {self.id}, {describe(owner)} {fault}, such as {where}"
            )
        values = np.empty(counts.size, np.int64)
        values[flat] = places[value].to_numpy()
        return values.reshape(shape)
