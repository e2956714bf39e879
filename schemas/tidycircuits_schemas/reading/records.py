"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.sheets import Line, Sheet, SheetHints, plain, text_batches
from tidycircuits_schemas.reading.text import parse_json, read_text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# After any byte-order mark, the start of an object, or of a list that holds no bare numbers.
_JSON_START = re.compile(rb'[\xef\xbb\xbf\xfe\xff\s]*(\{\s*["\'}/]|\[\s*[\[{"\]])')
_KEYS_OF_ROWS = ("prompts", "edges")
_LONGEST_LINE = 10_000_000  # characters, of the first line of JSON Lines


def starts_like_json(head: bytes) -> bool:
    """Zero bytes are skipped, since UTF-16 has one beside each ASCII character."""
    return bool(_JSON_START.match(head.replace(b"\0", b"")))


def json_values(path: Path) -> list[tuple[int, Any]]:
    """The one value of a JSON file, or those of a JSON Lines file, each with its line."""
    text = read_text(path)
    if not _is_json_lines(text):
        return [(1, parse_json(text, path))]
    lines = enumerate(re.split(r"\r\n?|\n", text), start=1)
    return [(number, parse_json(line, path, number)) for number, line in lines if line.strip()]


def _is_json_lines(text: str) -> bool:
    first, _, rest = text[:_LONGEST_LINE].lstrip().replace("\r", "\n").partition("\n")
    return first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{")


def json_sheets(path: Path, hints: SheetHints) -> list[Sheet]:
    """Objects as rows: one a line, or in a list, which may stand under a key."""
    values = json_values(path)
    if len(values) == 1:
        _, document = values[0]
        items = listed_rows(document)
        if items is not None:
            return [records_sheet(path, "JSON", list(enumerate(items, start=1)), f"{path}, item")]
    return [records_sheet(path, "JSON Lines", values, f"{path}, line")]


def listed_rows(document: Any) -> list[Any] | None:
    """A key beside the list is a column too, so that it is used or else named as ignored."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    listing = next((key for key in _KEYS_OF_ROWS if isinstance(document.get(key), list)), None)
    if listing is None:
        return None
    beside = {
        key: None if isinstance(value, dict | list) else value
        for key, value in document.items()
        if key != listing
    }
    return [beside | row if isinstance(row, dict) else row for row in document[listing]]


def records_sheet(
    path: Path | str, format: str, records: list[tuple[int, Any]], where: str
) -> Sheet:
    for number, record in records:
        if not isinstance(record, Mapping):
            raise InputError(f'{where} {number}: a row must be an object, like {{"draw": 1}}')
    records = [(number, dict(_flattened(record))) for number, record in records]
    keys = dict.fromkeys(key for _, record in records for key in record)
    heading_of = {key: plain(key) for key in keys}
    header = list(dict.fromkeys(heading_of.values()))

    def lines() -> Iterator[Line]:
        for number, record in records:
            cells = {heading_of[key]: _as_cell(value) for key, value in record.items()}
            if len(cells) < len(record):
                raise InputError(f"{where} {number}: two keys differ only in their spelling")
            yield number, [cells.get(heading, "") for heading in header]

    return Sheet(str(path), format, header, text_batches(lines(), header, where))


def _flattened(record: Mapping[Any, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """An object within a row gives columns such as `metadata.subject`."""
    for key, value in record.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{above}{key}.")
        else:
            yield f"{above}{key}", value


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=_plain_value)


def _plain_value(value: Any) -> object:
    """Records in memory may hold the arrays and numbers of NumPy or torch."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
