"""Tables and results as CSV, Parquet and Markdown, in which labels stay text."""

import io
import re

import polars as pl

from tidycircuits_schemas.reading.cells import FORMULA_START

# An underscore within a word is no emphasis, and stays as it is.
_MARKDOWN_MARKS = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")


def to_csv(rows: pl.DataFrame, separator: str = ",") -> str:
    """CSV text in which a spreadsheet takes no label for a formula. Lists are written as [1, 2]."""
    rows = rows.with_columns(pl.col(pl.Enum, pl.Categorical).cast(pl.String))
    inert = pl.col(pl.String).str.replace(f"^({FORMULA_START})", "'${1}")
    rows = _lists_as_text(rows.with_columns(inert))
    rows = rows.rename(lambda name: re.sub(f"^({FORMULA_START})", r"'\1", name))
    return rows.write_csv(separator=separator)


def to_tsv(rows: pl.DataFrame) -> str:
    return to_csv(rows, "\t")


def to_parquet(rows: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    rows.write_parquet(buffer)
    return buffer.getvalue()


def to_markdown(rows: pl.DataFrame) -> str:
    def shown(value: object) -> str:
        return _MARKDOWN_MARKS.sub(r"\\\g<0>", " ".join(cell_text(value).splitlines()))

    rows = without_empty_columns(rows)
    header = [shown(name) for name in rows.columns]
    rule = ["---:" if dtype.is_numeric() else "---" for dtype in rows.dtypes]
    body = [[shown(value) for value in row] for row in rows.rows()]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *body])


def cell_text(value: object) -> str:
    """A value for people to read."""
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def without_empty_columns(rows: pl.DataFrame) -> pl.DataFrame:
    filled = [column for column in rows if column.count()]
    return pl.DataFrame(filled) if filled else rows


def _lists_as_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        ("[" + pl.col(name).cast(pl.List(pl.String)).list.join(", ") + "]").alias(name)
        for name, dtype in rows.schema.items()
        if isinstance(dtype, pl.List | pl.Array)
    )
