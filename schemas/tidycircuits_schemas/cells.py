"""Values as people and spreadsheets write them, turned into a column's type."""

import re
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_schemas.checks import Place
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import FLAG, IDS, REAL, TEXT, WHOLE, Column

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
FORMULA_START = r"'*[=+\-@\t\r]"

_MISSING = {"", "na", "n/a", "null", "none"}
_TRUTH = {"true": True, "yes": True, "1": True, "1.0": True}
_TRUTH |= {"false": False, "no": False, "0": False, "0.0": False}


def convert(
    values: pa.ChunkedArray, column: Column, place: Place, *, decimal_comma: bool = False
) -> pa.ChunkedArray:
    """`values` in the type of `column`; a value that does not fit is named with its place."""
    if pa.types.is_nested(values.type):
        if column.type != IDS or not _holds_integers(values.type):
            raise InputError(f"{place(0)}: {column.name} must be {_EXPECTED[column.type]}")
        return values.cast(IDS)
    # A float32 threshold goes through text, so that it meets the 0.00158 of a study file.
    widened = values.type == pa.float32() and column.type == REAL and column.name != "threshold"
    if widened or values.type == column.type != TEXT:
        return values.cast(column.type)

    parse = _parser(column, decimal_comma)
    text = values.cast(TEXT)
    distinct = text.unique()
    parsed = []
    for cell in distinct.to_pylist():
        stripped = (cell or "").strip()
        missing = stripped.lower() in _MISSING if column.type != TEXT else not stripped
        try:
            parsed.append(column.default if missing else parse(stripped))
        except (ValueError, KeyError):
            raise InputError(
                f"{place(pc.index(text, cell).as_py())}: {column.name} is {cell[:60]!r}, "
                f"but must be {_EXPECTED[column.type]}"
            ) from None
    return pa.chunked_array([pa.array(parsed, column.type)]).take(pc.index_in(text, distinct))


_EXPECTED = {
    TEXT: "text",
    WHOLE: "a whole number",
    REAL: "a number such as 0.25",
    FLAG: "true or false",
    IDS: "a list of token ids such as [0, 510, 2159]",
}


def _holds_integers(type: pa.DataType) -> bool:
    return hasattr(type, "value_type") and bool(pa.types.is_integer(type.value_type))


def _parser(column: Column, decimal_comma: bool) -> Callable[[str], object]:
    if column.type == TEXT:
        return str.lower if column.fold_case else str
    if column.type == WHOLE:
        return _draw if column.name.endswith("draw") else _whole
    if column.type == REAL:
        return partial(_real, decimal_comma=decimal_comma)
    return _ids if column.type == IDS else lambda cell: _TRUTH[cell.lower()]


def _whole(cell: str) -> int:
    # "3.0" is how pandas writes 3 beside a null. "3.000" may be three thousand, and is refused.
    if match := re.fullmatch(r"([+-]?[0-9]{1,18})([.,]00?)?", cell):
        return int(match[1])
    raise ValueError


def _draw(cell: str) -> int:
    return _whole(re.sub(r"(?i)^draw[ _-]?", "", cell))


def _real(cell: str, *, decimal_comma: bool) -> float:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    # In a comma-separated file, only "1,234" could also be meant as thousands.
    if decimal_comma or not re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", cell):
        cell = cell.replace(",", ".")
    return float(cell[:-1] + "e-2") if cell.endswith("%") else float(cell)


def _ids(cell: str) -> list[int]:
    return [_whole(token) for token in cell.strip("[]").replace(",", " ").split()]
