"""What the columns of a task file mean, under our names and those of other tools."""

import ast
import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.reading.cells import convert
from tidycircuits_schemas.reading.files import read_cells
from tidycircuits_schemas.reading.sheets import plain
from tidycircuits_schemas.tables import IDS, TEXT, WHOLE, Column
from tidycircuits_schemas.tables.checks import Place

Prompt = str | list[int]
Answers = list[str | int]  # alternatives, each a text or a token id

# For each role, the headers that can play it; the first that a file has is taken.
_SPELLINGS = {
    "clean": "clean clean_ids clean_text clean_prompt prompt",
    "corrupt": "corrupt corrupt_ids corrupt_text corrupt_prompt corrupted corrupted_prompt",
    "answer": "answer answer_id answer_ids answers_idx correct_idx clean_answer_idx country_idx "
    "answers answer_text right right_answer right_answers correct_answer correct_answers "
    "clean_answer target plural label",
    "wrong": "wrong wrong_id wrong_ids corrupted_answers_idx incorrect_idx corrupted_answer_idx "
    "corrupted_country_idx wrong_answers wrongs wrong_answer wrong_text incorrect incorrect_answer "
    "incorrect_answers corrupt_answer corrupted_answer",
    "condition": "condition",
    "draw": "draw",
    "split": "split",
    "prompt": "prompt",
    "two_way": "two_way",
}
_ID_SUFFIXES = ("_id", "_ids", "_idx")
# Bare numbers, or a list of them as JSON, NumPy, torch or R prints one.
_IDS = r"^[\s,]*(\d+(\.0)?[\s,]*)+$|^\s*(\[|(tensor|array|c)\()(np\.int|[-\d.,\s()\[\]])*$"
_TEXTS = r"""^\s*\[["'].*["']\]\s*$"""
_WORDS = rf"^ \pL|{_TEXTS}"


@dataclass(frozen=True)
class TaskTable:
    """A task file's cells as they were saved, and which column plays each role."""

    path: Path
    cells: pa.Table
    place: Place
    roles: dict[str, str]

    @property
    def unused(self) -> list[str]:
        return [name for name in self.cells.column_names if name not in self.roles.values()]

    def typed(self, name: str, type: pa.DataType = TEXT) -> list[Any]:
        """A column of labels or numbers, with None for an empty cell."""
        return list(convert(self.cells[name], Column(name, type, ""), self.place).to_pylist())

    def filled(self, name: str, values: list[Any]) -> list[Any]:
        for i, value in enumerate(values):
            if value in (None, "", []):
                raise InputError(f"{self.place(i)}: {name} is empty")
        return values

    def prompts(self, role: str) -> list[Prompt]:
        name = self.roles[role]
        ids = self._holds_ids(name)
        return self.filled(name, self.typed(name, IDS) if ids else self.text(name).to_pylist())

    def answers(self, role: str) -> list[Answers]:
        """Each row's right (`answer`) or `wrong` alternatives."""
        pairs = zip(self._listed(f"{role}s"), self._listed(role), strict=True)
        return [several or one for several, one in pairs]

    def text(self, name: str) -> pa.ChunkedArray:
        """A column with its spaces, and its lists as JSON.

        An accent that was saved as a character of its own is joined to its letter, as typed.
        """
        text = convert(self.cells[name], Column(name, TEXT, "", verbatim=True), self.place)
        joined = (cell and unicodedata.normalize("NFC", cell) for cell in text.to_pylist())
        return pa.chunked_array([pa.array(joined, TEXT)])

    def _listed(self, role: str) -> list[Answers]:
        """Bare digits are ids only beside prompts that are ids, or under a header that says so."""
        if (name := self.roles.get(role)) is None:
            return [[] for _ in range(len(self.cells))]
        worded = name.endswith("_text") or self._mostly(name, _WORDS)
        if name.endswith(_ID_SUFFIXES) or (self._holds_ids(self.roles["clean"]) and not worded):
            return self._id_lists(name)
        found = [_alternatives(cell) for cell in self.text(name).to_pylist()]
        for i, options in enumerate(found):
            if not all(isinstance(a, str) or (type(a) is int and 0 <= a < 2**31) for a in options):
                raise InputError(
                    f"{self.place(i)}: {name} must be a text, or a list of texts or ids"
                )
        return found

    def _holds_ids(self, name: str) -> bool:
        """A list of texts is no prompt, and counts here so that it is refused."""
        if name.endswith((*_ID_SUFFIXES, "_text")):
            return name.endswith(_ID_SUFFIXES)
        return self._mostly(name, f"{_IDS}|{_TEXTS}")

    def _mostly(self, name: str, pattern: str) -> bool:
        """Most cells decide a column's kind, so that a slip in one is reported by its row."""
        first = replace(self, cells=self.cells[:1000]).text(name)
        return bool((pc.mean(pc.match_substring_regex(first, pattern)).as_py() or 0) >= 0.5)

    def _id_lists(self, name: str) -> list[Answers]:
        """Several ids need brackets, since `5,335` may be one."""
        text = self.text(name)
        listed = pc.match_substring_regex(text, r"[\[(]")
        unclear = pc.and_not(pc.match_substring_regex(text, r"\d[, ]\d\d\d"), listed)
        if re.search("(answers|wrongs|ids)", name) and (i := pc.index(unclear, True).as_py()) >= 0:
            raise InputError(
                f"{self.place(i)}: {name} is {text[i].as_py()[:60]!r}; put several ids in "
                "brackets, and write one without separators"
            )
        several, one = (
            convert(pc.if_else(chosen, text, None), Column(name, type, ""), self.place).to_pylist()
            for chosen, type in ((listed, IDS), (pc.invert(listed), WHOLE))
        )
        return [ids or ([] if i is None else [i]) for ids, i in zip(several, one, strict=True)]


def read_task_table(path: Path, chosen: Mapping[str, str]) -> TaskTable:
    """`chosen` names the column of any role whose header is not one that we know."""
    spellings = {role: names.split() for role, names in _SPELLINGS.items()}
    spellings |= {role: [plain(name)] for role, name in chosen.items()}
    cells, place = read_cells(path, {name for names in spellings.values() for name in names})
    if not len(cells):
        raise InputError(f"{path}: the file has no rows")
    roles: dict[str, str] = {}
    for role, names in spellings.items():
        free = [name for name in cells.column_names if name not in roles.values()]
        if present := [name for name in names if name in free]:
            roles[role] = present[0]
        elif role in ("clean", "corrupt") or role in chosen:
            raise missing_column(path, role, names[0], free)
    for role in ("answer", "wrong"):  # a store's own table has the alternatives beside the first
        if roles.get(role) == role and f"{role}s" in cells.column_names:
            roles[f"{role}s"] = f"{role}s"
    return TaskTable(path, cells, place, roles)


def missing_column(path: Path, role: str, name: str, present: list[str]) -> InputError:
    hint = f": {suggest(name, present)}" if present else ""
    return InputError(
        f"{path}: a task file needs a column {name!r}, as it does for each of clean, corrupt and "
        "answer; rename yours, or in a study's [task] name it with "
        f'columns = {{ {role} = "NAME" }}{hint[:300]}'
    )


def _alternatives(cell: object) -> list[Any]:
    """A list as JSON or Python writes it is parsed, and any other text is one answer."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = parse(cell.strip())
                break
    return [
        option
        for option in (cell if isinstance(cell, list) else [cell])
        if option not in (None, "")
    ]
