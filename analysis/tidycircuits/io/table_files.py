"""Writing tables and results to files, in which labels stay text."""

import io
import re
import uuid
from collections.abc import Callable
from pathlib import Path

import polars as pl

from tidycircuits.core.frames import Frame, require
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.cells import FORMULA_START

_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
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


def write_table(rows: Frame, path: str | Path) -> None:
    """Write any table or result as `.csv`, `.tsv`, `.parquet`, `.md` or `.tex`.

    Markdown and LaTeX are for reading: they round to four digits and leave out empty columns.
    """
    check_table_file(path := Path(path))
    content = _WRITERS[path.suffix.lower()](require(rows))
    write_whole(path, content.encode() if isinstance(content, str) else content)


def to_csv(rows: pl.DataFrame, separator: str = ",") -> str:
    """CSV text in which a spreadsheet takes no label for a formula. Lists are written as [1, 2]."""
    rows = rows.with_columns(pl.col(pl.Enum, pl.Categorical).cast(pl.String))
    inert = pl.col(pl.String).str.replace(f"^({FORMULA_START})", "'${1}")
    rows = _lists_as_text(rows.with_columns(inert))
    rows = rows.rename(lambda name: re.sub(f"^({FORMULA_START})", r"'\1", name))
    return rows.write_csv(separator=separator)


def to_markdown(rows: pl.DataFrame) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    header, numeric, body = _for_reading(rows, escape)
    rule = ["---:" if is_number else "---" for is_number in numeric]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, rule, *body])


def to_latex(rows: pl.DataFrame) -> str:
    """A `tabular` with the rules of the booktabs package."""
    header, numeric, body = _for_reading(rows, lambda text: text.translate(str.maketrans(_LATEX)))
    first, *rest = (" & ".join(cells) + r" \\" for cells in [header, *body])
    begin = rf"\begin{{tabular}}{{{''.join('r' if n else 'l' for n in numeric)}}}"
    lines = [begin, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def cell_text(value: object) -> str:
    """A value for people to read."""
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _for_reading(
    rows: pl.DataFrame, escape: Callable[[str], str]
) -> tuple[list[str], list[bool], list[list[str]]]:
    """The header, which columns hold numbers, and the body, with each cell on one line."""
    rows = rows.select([name for name in rows.columns if rows[name].count()] or rows.columns)
    header, *body = (
        [escape(" ".join(cell_text(value).splitlines())) for value in row]
        for row in [rows.columns, *rows.rows()]
    )
    return header, [dtype.is_numeric() for dtype in rows.dtypes], body


def _lists_as_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        ("[" + pl.col(name).cast(pl.List(pl.String)).list.join(", ") + "]").alias(name)
        for name, dtype in rows.schema.items()
        if isinstance(dtype, pl.List | pl.Array)
    )


def _to_parquet(rows: pl.DataFrame) -> bytes:
    rows.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


_WRITERS: dict[str, Callable[[pl.DataFrame], str | bytes]] = {
    ".csv": to_csv,
    ".tsv": lambda rows: to_csv(rows, "\t"),
    ".parquet": _to_parquet,
    ".md": to_markdown,
    ".tex": to_latex,
}


def check_table_file(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise InputError(
            f"{path}: the file's name must end in .csv or .parquet, or in .tsv, .md or .tex"
        )
    check_writable(path)


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a failure leaves the old one."""
    check_writable(path)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
