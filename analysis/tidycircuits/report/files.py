"""Tables as the page shows them, and as the files that it holds for download."""

import gzip
from base64 import b64encode
from typing import NamedTuple

import polars as pl

from tidycircuits.io.formats.flat_tables import cell_text, to_csv
from tidycircuits.io.formats.latex import to_latex
from tidycircuits.plots.words import heading, words

ROWS_SHOWN = 60
_MOST_ROWS_IN_LATEX = 500


class ShownTable(NamedTuple):
    header: list[tuple[str, str]]  # each column's name, and that in words
    body: list[list[str]]
    shared: list[str]  # what is the same in every row, and so has no column
    hidden: int  # the number of rows that are left out
    csv: str  # both packed
    latex: str | None


def shown_table(rows: pl.DataFrame) -> ShownTable:
    filled = [name for name in rows.columns if rows[name].count()]
    varying = [name for name in filled if rows[name].n_unique() > 1] or filled
    shared = [
        f"{words(name)}: {cell_text(rows[name][0])}" for name in filled if name not in varying
    ]
    body = [list(map(cell_text, row)) for row in rows.select(varying).head(ROWS_SHOWN).rows()]
    rounded = rows.with_columns(pl.col(pl.Float64).round_sig_figs(8))
    return ShownTable(
        header=[(name, heading(name)) for name in varying],
        body=body,
        shared=shared,
        hidden=len(rows) - len(body),
        csv=packed(to_csv(rounded)),
        latex=packed(to_latex(rows)) if len(rows) <= _MOST_ROWS_IN_LATEX else None,
    )


def packed(text: str) -> str:
    """As `unpack` in page.js reads it."""
    return b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def image_uri(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
