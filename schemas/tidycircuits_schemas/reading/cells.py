"""Values as people and spreadsheets write them, turned into a column's type."""

import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import FLAG, IDS, REAL, TEXT, WHOLE, Column
from tidycircuits_schemas.tables.checks import Locate

# In place of a column's type: its cells are left as they are, since only they show what it holds.
AS_SAVED = pa.null()
# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
FORMULA_START = r"'*[=+\-@\t\r]"

_MISSING = {"", "na", "n/a", "null", "none"}
_TRUTH = {"true": True, "yes": True, "1": True, "1.0": True, "t": True}
_TRUTH |= {"false": False, "no": False, "0": False, "0.0": False, "f": False}
_INVISIBLE = "\0\ufeff\u200b"
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffe\uffff]")
_SUPERSCRIPT = re.compile("[\xb2\xb3\xb9\u2070-\u209f]")
# Digits in threes, as in 1,234,567. The one group is the mark between them.
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,' ])[0-9]{3}(?:\1[0-9]{3})*")
_LAST_MARK = re.compile("[.,](?=[^.,]*$)")
_DECIMAL_MARKS = {".", ","}

Parser = Callable[[str], object]  # raises ValueError or KeyError for a cell that does not fit


def convert(
    values: pa.ChunkedArray, column: Column, place: Locate, decimal_comma: bool = False
) -> pa.ChunkedArray:
    """`values` in the type of `column`; a value that does not fit is named with its place."""
    if column.type == AS_SAVED:
        return values
    try:
        converted = _without_parsing(values, column)
        if converted is not None:
            return converted
        text = _as_json(values) if pa.types.is_nested(values.type) else values.cast(TEXT)
    except (pa.ArrowException, TypeError, ValueError):
        raise InputError(f"{place(0)}: {column.name} must be {_expected(column)}") from None
    if column.verbatim:
        return pc.if_else(pc.equal(text, ""), pa.scalar(column.default, TEXT), text)
    return _parsed(text, column, place, decimal_comma)


def bare_label(label: str) -> str:
    """What labels share that differ only by a slip: in letter case, spacing or a full stop."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


def _expected(column: Column) -> str:
    descriptions = {
        TEXT: "text without control characters",
        WHOLE: "a whole number",
        REAL: "a number such as 0.25",
        FLAG: "true or false",
        IDS: "a list of token ids such as [0, 510, 2159]",
    }
    return descriptions.get(column.type, "a list of numbers")


def _without_parsing(values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | None:
    """The values, where Arrow can convert them all at once."""
    saved = values.type
    if pa.types.is_nested(saved) and not column.verbatim:
        if not pa.types.is_nested(column.type) or pa.types.is_string(saved.value_type):
            raise TypeError
        return values.cast(column.type)
    if saved == column.type and saved != TEXT:
        return values
    # A float32 threshold goes through text, so that it meets the 0.00158 of a study file.
    if saved == pa.float32() and column.type == REAL and column.name != "threshold":
        return values.cast(REAL)
    if saved == TEXT and column.type == REAL:
        with suppress(pa.ArrowInvalid):
            return pc.if_else(pc.equal(values, ""), None, values).cast(REAL)
    return None


def _as_json(lists: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = (
        None if value is None else json.dumps(value, ensure_ascii=False)
        for value in lists.to_pylist()
    )
    return pa.chunked_array([pa.array(cells, TEXT)])


def _parsed(
    text: pa.ChunkedArray, column: Column, place: Locate, decimal_comma: bool
) -> pa.ChunkedArray:
    """Each distinct cell is parsed once."""
    distinct = text.unique()
    cells = [(cell or "").strip().strip(_INVISIBLE).strip() for cell in distinct.to_pylist()]
    missing = {""}  # NA may be a label
    if column.type != TEXT:
        cells = [_ascii(cell) for cell in cells]
        missing = _MISSING
    parse = _parser(column, cells, decimal_comma)
    parsed = []
    for i, cell in enumerate(cells):
        try:
            parsed.append(column.default if cell.lower() in missing else parse(cell))
        except (ValueError, KeyError):
            row = pc.index(text, distinct[i]).as_py()
            raise InputError(
                f"{place(row)}: {column.name} is {distinct[i].as_py()[:60]!r}, but must be "
                f"{_expected(column)}"
            ) from None
    return pa.chunked_array([pa.array(parsed, column.type)]).take(pc.index_in(text, distinct))


def _ascii(cell: str) -> str:
    """Full-width digits, no-break spaces and the minus sign. Superscripts stay, and are refused."""
    if cell.isascii() or _SUPERSCRIPT.search(cell):
        return cell
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")


def _parser(column: Column, cells: list[str], decimal_comma: bool) -> Parser:
    """How to read a cell of this column. For numbers, that depends on its other `cells`."""
    if column.type == TEXT:
        return partial(_label, fold_case=column.fold_case)
    if column.type == FLAG:
        return lambda cell: _TRUTH[cell.lower()]
    if column.type == WHOLE:
        return _draw if column.name.endswith("draw") else _whole_parser(cells)
    if column.type == REAL:
        return _real_parser(cells, decimal_comma)
    return partial(_list, parse_item=_whole if column.type == IDS else float)


def _label(cell: str, *, fold_case: bool) -> str:
    if _CONTROL.search(cell):
        raise ValueError
    # macOS writes an accent as a character of its own.
    return _ascii(cell).lower() if fold_case else unicodedata.normalize("NFC", cell)


def _whole_parser(cells: list[str]) -> Parser:
    """A cell "3.000" could be 3. Another such as "1.225" shows that it is thousands."""
    grouped = any(
        _GROUPED.fullmatch(cell) and not re.fullmatch(r"[^.,]*[.,]000", cell) for cell in cells
    )
    return partial(_whole, grouped=grouped)


def _whole(cell: str, *, grouped: bool = False) -> int:
    match = _GROUPED.fullmatch(cell) if grouped else None
    if match:
        cell = cell.replace(match[1], "")
    # "3.0" is how pandas writes 3 beside a null, and "1e+05" how R writes 100000.
    if match := re.fullmatch(r"([+-]?[0-9]{1,18})([.,](00?|0{4,}))?", cell):
        return int(match[1])
    if re.fullmatch(r"[+-]?[0-9]([.,][0-9]{1,20})?[eE]\+?0{0,2}(1[0-7]|[0-9])", cell):
        number = Decimal(cell.replace(",", "."))
        if number == int(number):
            return int(number)
    raise ValueError


def _draw(cell: str) -> int:
    return _whole(re.sub(r"(?i)^draw[ _-]?", "", cell))


def _real_parser(cells: list[str], decimal_comma: bool) -> Parser:
    """Cells that can be read only one way show what the marks of the column mean."""
    decimal_marks = set()
    thousands_marks = set()
    for cell in cells:
        last_mark = _LAST_MARK.search(cell)
        if last_mark and not _GROUPED.fullmatch(cell):
            decimal_marks.add(last_mark[0])
        grouped = _GROUPED.match(cell)
        if grouped and grouped[0].count(grouped[1]) > 1:
            thousands_marks.add(grouped[1])
    if not decimal_marks:
        decimal_marks = _DECIMAL_MARKS if decimal_comma else {"."}
    return partial(
        _real, decimal_marks=decimal_marks - thousands_marks, thousands_marks=thousands_marks
    )


def _real(cell: str, *, decimal_marks: set[str], thousands_marks: set[str]) -> float:
    if "_" in cell:  # which Python's `float` would skip
        raise ValueError
    number = cell
    exponent = ""
    if cell.endswith("%"):
        number = cell[:-1].rstrip()
        exponent = "e-2"
    if grouped := _GROUPED.match(number):
        mark = grouped[1]
        rest = number[grouped.end() :]
        if rest[:1] in _DECIMAL_MARKS - {mark}:  # as in 1,234.5
            number = grouped[0].replace(mark, "") + rest
        elif not rest and mark not in decimal_marks:
            if mark in _DECIMAL_MARKS - thousands_marks:  # 1,234 could be meant either way
                raise ValueError
            number = number.replace(mark, "")
    return float(number.replace(",", ".") + exponent)


def _list(cell: str, parse_item: Parser) -> list[object]:
    """As JSON, NumPy, torch and R print one."""
    items = re.sub(r"np\.int[0-9]+|tensor|array|^c(?=\()|[\[\](),]", " ", cell)
    return [parse_item(item) for item in items.split()]
