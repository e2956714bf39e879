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
from tidycircuits_schemas.tables.checks import Place

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
FORMULA_START = r"'*[=+\-@\t\r]"

_MISSING = {"", "na", "n/a", "null", "none"}
_TRUTH = {"true": True, "yes": True, "1": True, "1.0": True, "t": True}
_TRUTH |= {"false": False, "no": False, "0": False, "0.0": False, "f": False}
_UNSEEN = "\0\ufeff\u200b"
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffe\uffff]")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,' ])[0-9]{3}(?:\1[0-9]{3})*")
_EXPECTED = {
    TEXT: "text without control characters",
    WHOLE: "a whole number",
    REAL: "a number such as 0.25",
    FLAG: "true or false",
    IDS: "a list of token ids such as [0, 510, 2159]",
}


def convert(
    values: pa.ChunkedArray, column: Column, place: Place, *, decimal_comma: bool = False
) -> pa.ChunkedArray:
    """`values` in the type of `column`; a value that does not fit is named with its place."""
    try:
        if (done := _without_parsing(values, column)) is not None:
            return done
        text = _as_json(values) if pa.types.is_nested(values.type) else values.cast(TEXT)
    except (pa.ArrowException, TypeError, ValueError):
        expected = _EXPECTED.get(column.type, "a list of numbers")
        raise InputError(f"{place(0)}: {column.name} must be {expected}") from None
    if column.verbatim:
        return pc.if_else(pc.equal(text, ""), pa.scalar(column.default, TEXT), text)

    distinct = text.unique()
    cells = [(cell or "").strip().strip(_UNSEEN).strip() for cell in distinct.to_pylist()]
    if column.type != TEXT:
        cells = [_ascii(cell) for cell in cells]
    parse, parsed = _parser(column, cells, decimal_comma), []
    for i, cell in enumerate(cells):
        missing = cell.lower() in _MISSING if column.type != TEXT else not cell
        try:
            parsed.append(column.default if missing else parse(cell))
        except (ValueError, KeyError):
            raise InputError(
                f"{place(pc.index(text, distinct[i]).as_py())}: {column.name} is "
                f"{distinct[i].as_py()[:60]!r}, but must be "
                + _EXPECTED.get(column.type, "a list of numbers")
            ) from None
    return pa.chunked_array([pa.array(parsed, column.type)]).take(pc.index_in(text, distinct))


def bare_label(label: str) -> str:
    """What labels share that differ only by a slip: in letter case, spacing or a full stop."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


def _without_parsing(values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | None:
    """The values, where Arrow can convert them all at once."""
    kind = values.type
    if pa.types.is_nested(kind) and not column.verbatim:
        if not pa.types.is_nested(column.type) or pa.types.is_string(kind.value_type):
            raise TypeError
        return values.cast(column.type)
    # A float32 threshold goes through text, so that it meets the 0.00158 of a study file.
    widened = kind == pa.float32() and column.type == REAL and column.name != "threshold"
    if widened or kind == column.type != TEXT:
        return values.cast(column.type)
    if kind == TEXT and column.type == REAL:
        with suppress(pa.ArrowInvalid):
            return pc.if_else(pc.equal(values, ""), None, values).cast(REAL)
    return None


def _as_json(lists: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = (None if v is None else json.dumps(v, ensure_ascii=False) for v in lists.to_pylist())
    return pa.chunked_array([pa.array(cells, TEXT)])


def _ascii(cell: str) -> str:
    """Full-width digits, no-break spaces and the minus sign. Superscripts stay, and are refused."""
    if cell.isascii() or re.search("[\xb2\xb3\xb9\u2070-\u209f]", cell):
        return cell
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")


def _parser(column: Column, cells: list[str], decimal_comma: bool) -> Callable[[str], object]:
    if column.type == TEXT:
        return partial(_label, fold_case=column.fold_case)
    if column.type == WHOLE:
        # "3.000" could be 3. Another cell such as "1.225" shows that it is thousands.
        grouped = any(
            _GROUPED.fullmatch(cell) and not re.fullmatch(r"[^.,]*[.,]000", cell) for cell in cells
        )
        return _draw if column.name.endswith("draw") else partial(_whole, grouped=grouped)
    if column.type == REAL:
        # Cells that could be read only one way show which mark the column has for decimals.
        clear = [cell for cell in cells if not _GROUPED.fullmatch(cell)]
        marks = {match[0] for cell in clear if (match := re.search("[.,](?=[^.,]*$)", cell))}
        marks = marks or ({",", "."} if decimal_comma else {"."})
        # One that repeats a mark shows that it groups thousands.
        groups = {m[1] for cell in cells if (m := _GROUPED.match(cell)) and m[0].count(m[1]) > 1}
        return partial(_real, marks=marks - groups, groups=groups)
    if pa.types.is_nested(column.type):
        return partial(_list, parse=_whole if column.type == IDS else float)
    return lambda cell: _TRUTH[cell.lower()]


def _label(cell: str, *, fold_case: bool) -> str:
    if _CONTROL.search(cell):
        raise ValueError
    # macOS writes an accent as a character of its own.
    return _ascii(cell).lower() if fold_case else unicodedata.normalize("NFC", cell)


def _whole(cell: str, *, grouped: bool = False) -> int:
    if grouped and (match := _GROUPED.fullmatch(cell)):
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


def _real(cell: str, *, marks: set[str], groups: set[str]) -> float:
    """`marks` may be decimal. Another mark in "1,234" could be meant either way: refuse it."""
    if "_" in cell:  # which Python's `float` would skip
        raise ValueError
    number, scale = (cell[:-1].rstrip(), "e-2") if cell.endswith("%") else (cell, "")
    match = _GROUPED.match(number)
    if match and (rest := number[match.end() :]) != "" and rest[0] in {".", ","} - {match[1]}:
        number = match[0].replace(match[1], "") + rest
    elif match and not rest and match[1] not in marks:
        if match[1] in {".", ","} - groups:
            raise ValueError
        number = number.replace(match[1], "")
    return float(number.replace(",", ".") + scale)


def _list(cell: str, parse: Callable[[str], object]) -> list[object]:
    """As JSON, NumPy, torch and R print one."""
    bare = re.sub(r"np\.int[0-9]+|tensor|array|^c(?=\()|[\[\](),]", " ", cell)
    return [parse(token) for token in bare.split()]
