"""A cell that lists alternative answers, as JSON, Python, NumPy or R writes them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_DTYPE = re.compile(r",\s*dtype=[^,()\[\]]+(?=\)\s*$)")
# What is left of a list of texts, once each text is a Q.
_AROUND_TEXTS = re.compile(r"\s*(\[|array\(\[|c\()([Q,\s]|np\.str_\(Q\))+(\]|\]?\))\s*")
_IN_BRACKETS = re.compile(r"\s*\[.*\]\s*", re.DOTALL)


def alternatives(cell: str | None) -> list[Any]:
    """Any text that is no list is one answer."""
    value: object = cell
    for parse in (_json_list, _quoted_texts, _python_list):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(cell or "")
            break
    answers = value if isinstance(value, list) else [value]
    return [answer for answer in answers if answer not in (None, "")]


def _json_list(cell: str) -> object:
    return json.loads(_bracketed(cell))


def _python_list(cell: str) -> object:
    return ast.literal_eval(_bracketed(cell))


def _bracketed(cell: str) -> str:
    if not _IN_BRACKETS.fullmatch(cell):
        raise ValueError
    return cell.strip()


def _quoted_texts(cell: str) -> object:
    """NumPy puts no comma between them, and Python would read ['1' '2'] as ['12']."""
    cell = _DTYPE.sub("", cell)
    texts = _QUOTED.findall(cell)
    skeleton = _QUOTED.sub("Q", cell)
    if not texts or skeleton.count("Q") != len(texts) or not _AROUND_TEXTS.fullmatch(skeleton):
        raise ValueError
    return [ast.literal_eval(text) for text in texts]
