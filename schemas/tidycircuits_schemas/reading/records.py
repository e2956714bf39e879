"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.rows import Line, Sheet, plain, text_batches
from tidycircuits_schemas.reading.text import parse_json, read_text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def starts_like_json(head: bytes) -> bool:
    pattern = rb'[\xef\xbb\xbf\xfe\xff\s]*(\{\s*["\'}/]|\[\s*[\[{"\]])'
    return bool(re.match(pattern, head.replace(b"\0", b"")))


def json_values(path: Path) -> list[tuple[int, Any]]:
    """The one value of a JSON file, or those of a JSON Lines file, each with its line."""
    text = read_text(path)
    first, _, rest = text[:10_000_000].lstrip().replace("\r", "\n").partition("\n")
    if not (
        first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{")
    ):
        return [(1, parse_json(text, path))]
    lines = enumerate(re.split(r"\r\n?|\n", text), start=1)
    return [(n, parse_json(line, path, n)) for n, line in lines if line.strip()]


def json_sheet(path: Path, values: list[tuple[int, Any]]) -> Sheet:
    """Objects as rows: one a line, or in a list, which may stand under the key `prompts`."""
    format, word, only = "JSON Lines", "line", values[0][1] if len(values) == 1 else None
    only = only.get("prompts") if isinstance(only, dict) else only
    if isinstance(only, list):
        format, word, values = "JSON", "item", list(enumerate(only, start=1))
    for n, value in values:
        if not isinstance(value, dict):
            raise InputError(f'{path}, {word} {n}: a row must be an object, like {{"draw": 1}}')
    spellings = {key: plain(key) for key in dict.fromkeys(k for _, row in values for k in row)}
    header = list(dict.fromkeys(spellings.values()))

    def lines() -> Iterator[Line]:
        for n, value in values:
            row = {spellings[key]: _json_cell(cell) for key, cell in value.items()}
            if len(row) < len(value):
                raise InputError(f"{path}, {word} {n}: two keys differ only in their spelling")
            yield n, [row.get(name, "") for name in header]

    return Sheet(str(path), format, header, text_batches(lines(), header, f"{path}, {word}"))


def _json_cell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "" if value is None else text
