"""Writing tables to files."""

import io
import re
import uuid
from pathlib import Path

import polars as pl

from tidycircuits.store import Store
from tidycircuits_schemas.cells import FORMULA_START
from tidycircuits_schemas.errors import InputError


def export_table(store: Store, table: str, path: str | Path) -> None:
    """Write a table's flat form as `.csv` or `.parquet`; `import_files` reads both back."""
    path = Path(path)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: the file's name must end in .csv or .parquet")
    rows = store.table(table)
    if path.suffix.lower() == ".csv":
        write_whole(path, to_csv(rows).encode())
    else:
        rows.write_parquet(buffer := io.BytesIO())
        write_whole(path, buffer.getvalue())


def to_csv(rows: pl.DataFrame) -> str:
    """CSV text in which a spreadsheet takes no label for a formula. Lists are written as [1, 2]."""
    lists = [name for name, dtype in rows.schema.items() if isinstance(dtype, pl.List)]
    inert = pl.col(pl.String).str.replace(f"^({FORMULA_START})", "'${1}")
    joined = (
        ("[" + pl.col(n).cast(pl.List(pl.String)).list.join(", ") + "]").alias(n) for n in lists
    )
    rows = rows.with_columns(inert).with_columns(joined)
    return rows.rename(lambda name: re.sub(f"^({FORMULA_START})", r"'\1", name)).write_csv()


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a failure leaves the old one."""
    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
