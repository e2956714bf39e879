"""Tables that a caller holds in memory: frames of Polars, pandas or Arrow, and lists of dicts."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tidycircuits_schemas.frames import arrow_table, is_frame
from tidycircuits_schemas.reading.columnar import table_sheet
from tidycircuits_schemas.reading.records import records_sheet
from tidycircuits_schemas.reading.sheets import Sheet


@dataclass(frozen=True, eq=False)
class GivenTable:
    """It stands wherever the reader takes a path, and is called `name` in messages."""

    name: str
    data: Any

    def __str__(self) -> str:
        return self.name

    def sheet(self) -> Sheet:
        if isinstance(self.data, list | tuple):
            records = list(enumerate(self.data, start=1))
            return records_sheet(self.name, "list", records, f"{self.name}, item")
        return table_sheet(self.name, arrow_table(self.data, self.name))

    def as_parquet(self) -> bytes:
        """A file that is read as this table is."""
        sheet = self.sheet()
        rows = pa.concat_tables(pa.table(cells, sheet.header) for cells, _ in sheet.batches)
        file = io.BytesIO()
        pq.write_table(rows, file)
        return file.getvalue()


def is_table(data: object) -> bool:
    """A list is a table if it starts with a dict. Otherwise it may list files."""
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping)
    return is_frame(data)
