"""Columns of plain text, set as LaTeX tables that fit the page of the `article` class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Literal, NamedTuple

from tidycircuits.io.formats.latex_text import WIDEST_WORD, escape, width

_TEXT_WIDTH = 345.0  # points, as are all lengths here
_GAP = 8.0  # between two columns
_HEADER_LINES = 3
_MOST_LINES = 40  # of a table that is kept on one page

_PACKAGES = r"% Needs \usepackage{array,booktabs,longtable}"
# The size is absolute, so that the widths hold whatever the size of the paper's text.
_SETTINGS = (
    r"\fontsize{8}{10}\selectfont\frenchspacing\raggedright",
    rf"\setlength{{\tabcolsep}}{{{_GAP / 2:g}pt}}",
)
_RAGGED = {"l": r"\raggedright", "c": r"\centering", "r": r"\raggedleft"}


@dataclass(frozen=True)
class Column:
    """A cell may hold several lines, which stay on one page."""

    header: str
    cells: Sequence[str]
    align: Literal["l", "c", "r"] = "l"

    @cached_property
    def widest_line(self) -> float:
        return max((width(line) for cell in self.cells for line in cell.split("\n")), default=0)

    @cached_property
    def width(self) -> float:
        """A header wraps rather than widen its column, and so does a very wide cell."""
        widest_word = max(map(width, self.header.split()), default=0)
        for_header = max(widest_word, width(self.header) / _HEADER_LINES)
        return min(max(self.widest_line, for_header), WIDEST_WORD)


class Table(NamedTuple):
    """A matrix has a `spanner`, which stands over all columns but the first."""

    columns: Sequence[Column]
    notes: Sequence[str]
    title: str = ""
    spanner: str = ""


def typeset(tables: Sequence[Table]) -> str:
    """Each table is a group of its own, which can be pasted without the others."""
    return "\n".join([_PACKAGES, *("\n".join(_group(table)) + "\n" for table in tables)])


def fits(columns: Sequence[Column]) -> bool:
    return _width(columns) <= _TEXT_WIDTH


def _width(columns: Sequence[Column]) -> float:
    return sum(column.width + _GAP for column in columns) - _GAP


def _group(table: Table) -> list[str]:
    lines = [r"\par\begingroup", *_SETTINGS]
    if table.title:
        lines.append(escape(table.title) + r"\par\nopagebreak")
    for i, block in enumerate(_blocks(table.columns)):
        if i:
            lines.append(r"\pagebreak[0]")
        lines += _tabular(_without_empty_rows(block) if table.spanner else block, table.spanner)
    lines += [escape(note) + r"\par" for note in table.notes]
    return [*lines, r"\endgroup\bigskip"]


def _blocks(columns: Sequence[Column]) -> list[list[Column]]:
    """As many columns as fit, then the next: each time after those that name the rows."""
    if fits(columns):
        return [list(columns)]
    naming = _naming_columns(columns)
    rest = columns[len(naming) :]
    if not naming:
        numbers = [str(i + 1) for i in range(len(columns[0].cells))]
        naming = [Column("row", numbers, "r")]

    blocks: list[list[Column]] = [[]]
    for column in rest:
        if not fits([*naming, *blocks[-1], column]):
            blocks.append([])
        blocks[-1].append(column)
    return [[*naming, *block] for block in blocks]


def _naming_columns(columns: Sequence[Column]) -> list[Column]:
    """The first columns that tell the rows apart, or none if they take over half the page."""
    for count in range(1, len(columns)):
        first = list(columns[:count])
        if _width(first) > _TEXT_WIDTH / 2:
            break
        names = list(zip(*(column.cells for column in first), strict=True))
        if len(set(names)) == len(names):
            return first
    return []


def _without_empty_rows(block: list[Column]) -> list[Column]:
    """In a triangular matrix, the lower rows have no cell in the first blocks."""
    rows = zip(*(column.cells for column in block[1:]), strict=True)
    filled = [i for i, row in enumerate(rows) if any(row)]
    return [Column(c.header, [c.cells[i] for i in filled], c.align) for c in block]


def _tabular(columns: Sequence[Column], spanner: str) -> list[str]:
    alignment = "@{}" + "".join(map(_alignment, columns)) + "@{}"
    head = [r"\toprule"]
    if spanner:
        head.append(rf" & \multicolumn{{{len(columns) - 1}}}{{c@{{}}}}{{{escape(spanner)}}} \\")
        head.append(rf"\cmidrule(l){{2-{len(columns)}}}")
    header = [column.header for column in columns]
    head += [_row(header), r"\midrule"]
    rows = list(zip(*(column.cells for column in columns), strict=True))
    body = [_row(row) for row in rows]

    if sum(_height(row, columns) for row in [header, *rows]) <= _MOST_LINES:
        return [
            r"\smallskip",
            rf"\begin{{tabular}}{{{alignment}}}",
            *head,
            *body,
            r"\bottomrule",
            r"\end{tabular}\par\nopagebreak\smallskip",
        ]
    return [
        r"\setlength{\LTpre}{\smallskipamount}\setlength{\LTpost}{\smallskipamount}",
        rf"\begin{{longtable}}[l]{{{alignment}}}",
        *head,
        r"\endhead",
        r"\bottomrule",
        r"\endfoot",
        *body,
        r"\end{longtable}",
        r"\addtocounter{table}{-1}% with no caption, it takes no number",
    ]


def _alignment(column: Column) -> str:
    if max(column.widest_line, width(column.header)) <= column.width:
        return column.align
    return rf">{{{_RAGGED[column.align]}\arraybackslash}}p{{{column.width:.1f}pt}}"


def _row(cells: Sequence[str]) -> str:
    lines = zip_longest(*(cell.split("\n") for cell in cells), fillvalue="")
    texts = [" & ".join(map(escape, line)) for line in lines]
    end = r" \\[2pt]" if len(texts) > 1 else r" \\"
    return " \\\\*\n".join(texts) + end


def _height(cells: Sequence[str], columns: Sequence[Column]) -> int:
    """In lines, at most: a line that wraps may be only half full."""

    def lines(text: str, column: Column) -> int:
        return 1 if width(text) <= column.width else math.ceil(2 * width(text) / column.width)

    return max(
        sum(lines(text, column) for text in cell.split("\n"))
        for cell, column in zip(cells, columns, strict=True)
    )
