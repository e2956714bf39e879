"""Tables and results as CSV, Parquet, Markdown and LaTeX, in which labels stay text."""

import io
import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from tidycircuits_schemas.reading.cells import FORMULA_START

# An underscore within a word is no emphasis, and stays as it is.
_MARKDOWN_MARKS = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_MARKS = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # after a row's end, these two would be read as its options
    "*": "{*}",
}


class _TextTable(NamedTuple):
    header: list[str]
    holds_numbers: list[bool]
    body: list[list[str]]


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
    table = _for_reading(rows, lambda text: _MARKDOWN_MARKS.sub(r"\\\g<0>", text))
    rule = ["---:" if numbers else "---" for numbers in table.holds_numbers]
    return "".join(f"| {' | '.join(row)} |\n" for row in [table.header, rule, *table.body])


def to_latex(rows: pl.DataFrame) -> str:
    """A `tabular` with the rules of the booktabs package."""
    table = _for_reading(rows, lambda text: text.translate(str.maketrans(_LATEX_MARKS)))
    alignment = "".join("r" if numbers else "l" for numbers in table.holds_numbers)
    header, *body = (" & ".join(row) + r" \\" for row in [table.header, *table.body])
    begin = rf"\begin{{tabular}}{{{alignment}}}"
    lines = [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def cell_text(value: object) -> str:
    """A value for people to read."""
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _for_reading(rows: pl.DataFrame, escape: Callable[[str], str]) -> _TextTable:
    """Without empty columns, and with each value on one line."""

    def shown(value: object) -> str:
        return escape(" ".join(cell_text(value).splitlines()))

    filled = [name for name in rows.columns if rows[name].count()]
    rows = rows.select(filled or rows.columns)
    return _TextTable(
        header=[shown(name) for name in rows.columns],
        holds_numbers=[dtype.is_numeric() for dtype in rows.dtypes],
        body=[[shown(value) for value in row] for row in rows.rows()],
    )


def _lists_as_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        ("[" + pl.col(name).cast(pl.List(pl.String)).list.join(", ") + "]").alias(name)
        for name, dtype in rows.schema.items()
        if isinstance(dtype, pl.List | pl.Array)
    )
