"""What a LaTeX table shows of a result: in its columns, as a matrix, or in the notes below."""

import re
import string

import polars as pl

from tidycircuits.core.result import VOCABULARY
from tidycircuits.io.formats.flat_tables import without_empty_columns
from tidycircuits.io.formats.latex_layout import Column, Table, fits, typeset
from tidycircuits.io.formats.latex_text import WIDEST_WORD, superscript, width

# A result whose last naming columns are one of these pairs is a matrix.
_AXES = (("condition", "test_condition"), ("x", "y"))
_DIGITS = 4
_DIGITS_IN_A_MATRIX = 3  # with which five conditions and their intervals fit side by side
_PROSE = ("method", "reason")
_FINDINGS = ("verdict", "estimate", "p_value")  # stay in the table even if all rows agree
_LONGEST_CELL = 200  # characters
_MISSING = "–"
_WORDS = {
    "std_error": "std. error",
    "conf_low": "CI low",
    "conf_high": "CI high",
    "conf_level": "confidence level",
    "p_adjusted": "adjusted p",
}


class _KeyedNotes:
    """Texts that stand below a table, with a key such as (a) in their place."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}

    def key(self, text: str) -> str:
        if not text:
            return ""
        lap, letter = divmod(len(self._keys), len(string.ascii_lowercase))
        return self._keys.setdefault(text, f"({string.ascii_lowercase[letter]}{lap or ''})")

    def shortened(self, text: str) -> str:
        return self.key(text) if len(text) > _LONGEST_CELL else text

    def lines(self) -> list[str]:
        return [f"{key} {text}" for text, key in self._keys.items()]


def to_latex(rows: pl.DataFrame) -> str:
    """Tables that fit the page of an `article`. The first line names the packages they need."""
    if not rows.columns:
        return typeset([])
    naming = [name for name in rows.columns if name not in VOCABULARY]
    keys = [*naming[:-2], *(["term"] if "term" in rows else [])]
    if not _is_matrix(rows, keys, naming[-2:]):
        return typeset([_listing(rows)])
    groups = rows.partition_by(keys, maintain_order=True) if keys else [rows]
    return typeset([_matrix(group, keys, *naming[-2:]) for group in groups])


def _is_matrix(rows: pl.DataFrame, keys: list[str], axes: list[str]) -> bool:
    if tuple(axes) not in _AXES or "estimate" not in rows or len(rows) < 2:
        return False
    are_labels = all(rows[axis].dtype in (pl.String, pl.Enum, pl.Categorical) for axis in axes)
    return are_labels and rows.n_unique([*keys, *axes]) == len(rows)


def _listing(rows: pl.DataFrame) -> Table:
    """A row for each row. A single one that is too wide runs down the page instead."""
    columns = _columns(without_empty_columns(rows), _DIGITS, " ")
    alike = [name for name in columns if _is_constant(columns[name]) and name not in _FINDINGS]
    if len(rows) == 1:
        alike = [name for name in alike if _is_prose(name, columns[name])]
    if len(alike) == len(columns):
        alike = []

    notes = _KeyedNotes()
    shown = []
    for name, column in columns.items():
        if name not in alike:
            shorten = notes.key if _is_prose(name, column) else notes.shortened
            header = notes.shortened(column.header)
            shown.append(Column(header, list(map(shorten, column.cells)), column.align))
    if len(rows) == 1 and not fits(shown):
        shown = [
            Column("quantity", [column.header for column in shown]),
            Column("value", [column.cells[0] for column in shown]),
        ]
    return Table(shown, [*_constants({name: columns[name] for name in alike}), *notes.lines()])


def _matrix(rows: pl.DataFrame, keys: list[str], down: str, across: str) -> Table:
    """One group's estimates, each over its interval and with the key of its reason."""
    filled = [name for name in rows.columns if rows[name].count() or name == "estimate"]
    columns = _columns(rows.select(filled), _DIGITS_IN_A_MATRIX, "\n")
    title = "; ".join(_stated(columns[name]) for name in keys if name in columns)
    estimates = columns["estimate"]
    others = {n: c for n, c in columns.items() if n not in (*keys, down, across, "estimate")}
    alike = {name: column for name, column in others.items() if _is_constant(column)}
    left_out = [c.header for name, c in others.items() if name not in (*alike, "reason")]

    notes = _KeyedNotes()
    reasons = others["reason"].cells if "reason" in others.keys() - alike else [""] * len(rows)
    cells = {}
    for place, text, reason in zip(
        rows.select(down, across).rows(), estimates.cells, reasons, strict=True
    ):
        estimate, newline, interval = (text or _MISSING).partition("\n")
        cells[place] = f"{estimate} {notes.key(reason)}{newline}{interval}"

    # Both axes follow one order, so that a condition meets itself on the diagonal.
    order = list(dict.fromkeys([*rows[down], *rows[across]]))
    downs = sorted(set(rows[down]), key=order.index)
    acrosses = sorted(set(rows[across]), key=order.index)
    label = {value: notes.shortened(_text(value)) for value in order}
    shown = [Column(_words(down), [label[a] for a in downs])]
    shown += [Column(label[b], [cells.get((a, b), "") for a in downs], "c") for b in acrosses]

    legend = f"Cells: {estimates.header}."
    if left_out:
        legend += f" Left out: {', '.join(left_out)}."
    return Table(shown, [legend, *_constants(alike), *notes.lines()], title, _words(across))


def _columns(rows: pl.DataFrame, digits: int, before_interval: str) -> dict[str, Column]:
    """Each column as text. An estimate takes in the bounds of its interval, and their level."""
    columns = {}
    for series in rows:
        cells = _texts(series, digits)
        if series.name == "reason":
            cells = [re.sub(r"(?<![^ (\[])-(?=\d)", "−", cell) for cell in cells]
        is_number = series.dtype.is_numeric()
        columns[series.name] = Column(_words(series.name), cells, "r" if is_number else "l")

    for name in rows.columns:
        stem = "conf" if name == "estimate" else name
        parts = [name, f"{stem}_low", f"{stem}_high"]
        if not all(part in columns and rows[part].dtype.is_numeric() for part in parts):
            continue
        interval = "interval"
        if name == "estimate" and (level := _shared_level(rows)):
            interval = f"{100 * level:g}% CI"
            del columns["conf_level"]
        lows, highs = columns.pop(parts[1]).cells, columns.pop(parts[2]).cells
        cells = [
            _with_interval(estimate, low, high, before_interval)
            for estimate, low, high in zip(columns[name].cells, lows, highs, strict=True)
        ]
        columns[name] = Column(f"{_words(name)} [{interval}]", cells)
    return columns


def _shared_level(rows: pl.DataFrame) -> float | None:
    if "conf_level" not in rows or not rows["conf_level"].dtype.is_float():
        return None
    levels = rows["conf_level"].drop_nulls().unique()
    return float(levels[0]) if len(levels) == 1 else None


def _with_interval(estimate: str, low: str, high: str, separator: str) -> str:
    if not low and not high:
        return estimate
    return f"{estimate or _MISSING}{separator}[{low or _MISSING}, {high or _MISSING}]"


def _texts(series: pl.Series, digits: int) -> list[str]:
    values = series.to_list()
    if not series.dtype.is_float():
        return [_text(value) for value in values]
    # Among rounded numbers, 0.5 keeps its zeros. In a column of settings such as 0.05 it has none.
    is_rounded = any(value and float(f"{value:.{digits}g}") != value for value in values)
    style = f"#.{digits}g" if is_rounded else f".{digits}g"
    return ["" if value is None else _number(value, style) for value in values]


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return str(value).replace("-", "−")
    return " ".join(str(value).split())


def _number(value: float, style: str) -> str:
    if value == 0:
        return "0"
    mantissa, _, exponent = format(value, style).partition("e")
    mantissa = mantissa.removesuffix(".").replace("-", "−").replace("inf", "∞")
    return f"{mantissa}×10{superscript(int(exponent))}" if exponent else mantissa


def _words(name: str) -> str:
    spaced = re.sub(r"(?<![^_])p_value$", "p-value", name).replace("_", " ")
    return _WORDS.get(name, " ".join(spaced.split()))


def _is_constant(column: Column) -> bool:
    return len(set(column.cells)) == 1


def _is_prose(name: str, column: Column) -> bool:
    return name in _PROSE and any(width(cell) > WIDEST_WORD / 2 for cell in column.cells)


def _stated(column: Column) -> str:
    return f"{column.header}: {column.cells[0]}"


def _constants(columns: dict[str, Column]) -> list[str]:
    """One note for the short values that all rows share, and one for each long one."""
    prose = [_stated(column) for name, column in columns.items() if _is_prose(name, column)]
    short = [_stated(column) for name, column in columns.items() if not _is_prose(name, column)]
    return (["; ".join(short)] if short else []) + prose
