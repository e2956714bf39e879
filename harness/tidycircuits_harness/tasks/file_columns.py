"""What the columns of a task file say, under our names and by the conventions of other tools."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.tasks.advice import advice
from tidycircuits_harness.tasks.answer_lists import alternatives
from tidycircuits_harness.tasks.encoder import Encoder
from tidycircuits_harness.tasks.sentences import year_answers
from tidycircuits_schemas.errors import InputError, argument_or_flag, suggest
from tidycircuits_schemas.reading.cells import AS_SAVED, convert
from tidycircuits_schemas.reading.reader import OpenTable, TableSource, read_table
from tidycircuits_schemas.reading.sheets import plain
from tidycircuits_schemas.tables import FLAG, IDS, TEXT, WHOLE, Column
from tidycircuits_schemas.tables.checks import Locate

Prompt = str | list[int]
Answers = list[str | int]  # alternatives, each a text or a token id

_SPELLINGS = {
    "clean": "clean clean_ids clean_text clean_prompt prompt",
    "corrupt": "corrupt corrupt_ids corrupt_text corrupt_prompt corrupted corrupted_prompt "
    "s2_io_flip_counterfactual_prompt",
    "answer": "answer answer_id answer_ids answers_idx correct_idx clean_answer_idx country_idx "
    "answers answer_text right right_answer right_answers correct_answer correct_answers "
    "clean_answer target plural label metadata_indirect_object",
    "wrong": "wrong wrong_id wrong_ids corrupted_answers_idx incorrect_idx corrupted_answer_idx "
    "corrupted_country_idx wrong_answers wrongs wrong_answer wrong_text incorrect incorrect_answer "
    "incorrect_answers corrupt_answer corrupted_answer metadata_subject",
}
_TASK_FILE = OpenTable(
    "prompt pairs",
    "prompt and its twin",
    (
        Column("clean", AS_SAVED, "Text or ids.", nullable=True, verbatim=True),
        Column("corrupt", AS_SAVED, "Text or ids.", nullable=True, verbatim=True),
        Column("answer", AS_SAVED, "Texts, ids, or a sign of them.", nullable=True, verbatim=True),
        Column("wrong", AS_SAVED, "Texts or ids.", nullable=True, verbatim=True),
        Column("condition", AS_SAVED, "Unless the study names other columns.", nullable=True),
        Column("draw", WHOLE, "The row's draw.", nullable=True),
        Column("split", TEXT, "The row's split.", nullable=True),
        Column("prompt", WHOLE, "The row's number in its set.", nullable=True),
        Column("two_way", FLAG, "Whether the row is scored two-way.", nullable=True),
    ),
    spellings={role: headings.split() for role, headings in _SPELLINGS.items()},
)

_ID_SUFFIXES = ("_id", "_ids", "_idx")
_ROWS_THAT_DECIDE = 1000
_BARE_NUMBERS = r"^[\s,]*(\d+(\.0)?[\s,]*)+$"
# As JSON, NumPy, torch or R prints one.
_LIST_OF_IDS = r"^\s*(\[|(tensor|array|c)\()(np\.int|[-\d.,\s()\[\]])*$"
_LIST_OF_TEXTS = r"""^\s*\[["'].*["']\]\s*$"""
_WORDS = rf"^ \pL|{_LIST_OF_TEXTS}"

# Edge-Pruning marks the answer in the prompt.
_MARKED = re.compile(r"(?P<prompt>.*?)<predict>(?P<answer>.*?)</predict>.*", re.DOTALL)
# EAP-IG's greater-than prompts end like "from 1732 to 17".
_YEARS = re.compile(r"(?P<century>\d\d)(?P<year>\d\d)\D+(?P=century)$")
# MIB's indirect-object files hold bare names, to which its loader adds the space.
_BARE_NAMES = ("metadata_indirect_object", "metadata_subject")
_SINGULAR_VERBS: Answers = [" is", " was", " has", " does"]
_PLURAL_VERBS: Answers = [" are", " were", " have", " do"]


class WrittenPair(NamedTuple):
    """A row as the file states it, in text or ids."""

    clean: Prompt
    corrupt: Prompt
    right: Answers
    wrong: Answers


@dataclass(frozen=True)
class TaskFile:
    """A task file's columns under their headings, and which heading plays each role."""

    path: TableSource
    columns: pa.Table
    place: Locate
    roles: dict[str, str]

    @property
    def unused(self) -> list[str]:
        return [name for name in self.columns.column_names if name not in self.roles.values()]

    def typed(self, heading: str, type: pa.DataType = TEXT) -> list[Any]:
        """A column of labels or numbers, with None for an empty cell."""
        column = Column(heading, type, "")
        return list(convert(self.columns[heading], column, self.place).to_pylist())

    def text(self, heading: str) -> pa.ChunkedArray:
        """A column with its spaces, and its lists as JSON.

        An accent that was saved as a character of its own is joined to its letter, as typed.
        """
        column = Column(heading, TEXT, "", verbatim=True)
        cells = convert(self.columns[heading], column, self.place).to_pylist()
        composed = (None if cell is None else unicodedata.normalize("NFC", cell) for cell in cells)
        return pa.chunked_array([pa.array(composed, TEXT)])

    def filled(self, heading: str, values: list[Any]) -> list[Any]:
        """`values`, which were read from that column, if none is empty."""
        for i, value in enumerate(values):
            if value in (None, "", []):
                raise InputError(f"{self.place(i)}: {heading} is empty")
        return values


def read_task_file(path: TableSource, chosen: Mapping[str, str]) -> TaskFile:
    """`chosen` names the column of any role whose heading is not one that we know."""
    read = read_table(path, [_TASK_FILE], columns=chosen)
    if not len(read.rows):
        raise InputError(f"{path}: the file has no rows")
    columns = {heading: read.rows[role] for role, heading in read.headings.items()}
    columns |= {heading: read.others[heading] for heading in read.others.column_names}
    roles: dict[str, str] = {}
    for role in _TASK_FILE.names:
        heading = read.headings.get(role)
        free = [name for name in columns if name not in roles.values()]
        if role in chosen and heading != plain(chosen[role]):
            raise _missing_column(path, role, plain(chosen[role]), free)
        if heading is not None:
            roles[role] = heading
        elif role in ("clean", "corrupt"):
            raise _missing_column(path, role, role, free)
    # A store's own table has the alternatives beside the first.
    for role, plural in (("answer", "answers"), ("wrong", "wrongs")):
        if roles.get(role) == role and plural in columns:
            roles[plural] = plural
    return TaskFile(path, pa.table(columns), read.place, roles)


def _missing_column(path: TableSource, role: str, heading: str, present: list[str]) -> InputError:
    hint = f": {suggest(heading, present)}" if present else ""
    as_option = argument_or_flag(f"`columns={{{role!r}: NAME}}`", f"--column {role}=NAME")
    cure = advice(
        in_study=f'in a study\'s [task] name it with columns = {{ {role} = "NAME" }}',
        in_compare=f"name it with {as_option}",
    )
    return InputError(
        f"{path}: a task file needs a column {heading!r}, as it does for each of clean, corrupt "
        f"and answer; rename yours, or {cure}{hint[:300]}"
    )


def written_pairs(
    file: TaskFile, encoder: Callable[[], Encoder]
) -> tuple[list[WrittenPair], list[str]]:
    """The rows, and notes on any convention of Edge-Pruning or EAP-IG by which they were read."""
    cleans = _prompts(file, "clean")
    corrupts = _prompts(file, "corrupt")
    twins = list(zip(cleans, corrupts, strict=True))
    heading = file.roles.get("answer")
    if heading is None:
        return _marked_pairs(file, twins), []
    if heading == "plural":
        note = "plural is read as the choice of are, were, have, do over is, was, has, does"
        return _agreement_pairs(file, twins), [note]
    if _holds_years(file):
        note = f"{heading} is read as the start year: later years are right, others wrong"
        return _year_pairs(file, twins, encoder), [note]

    rights = file.filled(heading, _answers(file, "answer", "answers"))
    wrongs = _answers(file, "wrong", "wrongs")
    pairs = [WrittenPair(*row) for row in zip(cleans, corrupts, rights, wrongs, strict=True)]
    return pairs, list(_notes_on_guesses(file, pairs))


def _notes_on_guesses(file: TaskFile, pairs: list[WrittenPair]) -> Iterator[str]:
    are_ids = isinstance(pairs[0].clean, list)
    if are_ids and _mostly_matches(file, file.roles["clean"], _BARE_NUMBERS):
        yield "prompts of bare numbers are read as token ids; clean_text would hold text"
    if names := [heading for heading in file.roles.values() if heading in _BARE_NAMES]:
        yield f"a space is put before the names in {' and '.join(names)}, as MIB does"
    if any(["NA"] in (pair.right, pair.wrong) for pair in pairs):
        yield 'an answer NA is read as that text; if R wrote it for none, save with na = ""'


def _prompts(file: TaskFile, role: str) -> list[Prompt]:
    heading = file.roles[role]
    if _holds_ids(file, heading):
        return file.filled(heading, file.typed(heading, IDS))
    return file.filled(heading, file.text(heading).to_pylist())


def _holds_ids(file: TaskFile, heading: str) -> bool:
    """A list of texts is no prompt, and counts as ids here so that it is refused."""
    if heading.endswith(_ID_SUFFIXES):
        return True
    if heading.endswith("_text"):
        return False
    if _mostly_matches(file, heading, _BARE_NUMBERS) and _answers_continue_numbers(file):
        return False
    return _mostly_matches(file, heading, f"{_BARE_NUMBERS}|{_LIST_OF_IDS}|{_LIST_OF_TEXTS}")


def _answers_continue_numbers(file: TaskFile) -> bool:
    """Whether the answers show that prompts of bare numbers are text, as years or a count are."""
    heading = file.roles.get("answer")
    if heading is None:
        return False
    are_spaced = not heading.endswith(_ID_SUFFIXES) and _mostly_matches(file, heading, r"^ \d+$")
    return are_spaced or _holds_years(file)


def _mostly_matches(file: TaskFile, heading: str, pattern: str) -> bool:
    """Most cells decide a column's kind, so that a slip in one is reported by its row."""
    top = replace(file, columns=file.columns[:_ROWS_THAT_DECIDE])
    share = pc.mean(pc.match_substring_regex(top.text(heading), pattern)).as_py()
    return share is not None and share >= 0.5


def _answers(file: TaskFile, role: str, alternatives_role: str) -> list[Answers]:
    """For each row its alternatives, where the file has a column for those, or else its answer."""
    lists = _answer_column(file, alternatives_role)
    answers = _answer_column(file, role)
    return [several or one for several, one in zip(lists, answers, strict=True)]


def _answer_column(file: TaskFile, role: str) -> list[Answers]:
    """Bare digits are ids only beside prompts that are ids, or under a heading that says so."""
    heading = file.roles.get(role)
    if heading is None:
        return [[] for _ in range(len(file.columns))]
    holds_words = heading.endswith("_text") or _mostly_matches(file, heading, _WORDS)
    prompts_are_ids = _holds_ids(file, file.roles["clean"])
    if heading.endswith(_ID_SUFFIXES) or (prompts_are_ids and not holds_words):
        return _id_answers(file, heading)
    cells = file.text(heading).to_pylist()
    if heading in _BARE_NAMES:
        cells = [cell and f" {cell.lstrip()}" for cell in cells]
    rows = [alternatives(cell) for cell in cells]
    for i, answers in enumerate(rows):
        if not all(isinstance(answer, str) or _is_id(answer) for answer in answers):
            raise InputError(
                f"{file.place(i)}: {heading} must be a text, or a list of texts or ids"
            )
    return rows


def _is_id(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _id_answers(file: TaskFile, heading: str) -> list[Answers]:
    """Several ids need brackets, since `5,335` may be one."""
    text = file.text(heading)
    bracketed = pc.match_substring_regex(text, r"[\[(]")
    unclear = pc.and_not(pc.match_substring_regex(text, r"\d[, ]\d\d\d"), bracketed)
    if re.search("answers|wrongs|ids", heading) and pc.any(unclear).as_py():
        row = pc.index(unclear, True).as_py()
        raise InputError(
            f"{file.place(row)}: {heading} is {text[row].as_py()[:60]!r}; put several ids in "
            "brackets, and write one without separators"
        )
    lists = convert(pc.if_else(bracketed, text, None), Column(heading, IDS, ""), file.place)
    singles = convert(pc.if_else(bracketed, None, text), Column(heading, WHOLE, ""), file.place)
    rows = []
    for several, one in zip(lists.to_pylist(), singles.to_pylist(), strict=True):
        rows.append((several or []) if one is None else [one])
    return rows


def _marked_pairs(file: TaskFile, twins: list[tuple[Prompt, Prompt]]) -> list[WrittenPair]:
    """The clean prompt's mark is the right answer, and the twin's, if it differs, the wrong one."""
    if not any(_MARKED.match(str(clean)) for clean, _ in twins):
        raise _missing_column(file.path, "answer", "answer", file.unused)
    pairs = []
    for i, (clean, corrupt) in enumerate(twins):
        marked = _MARKED.match(str(clean))
        if not marked or not marked["answer"]:
            raise InputError(f"{file.place(i)}: clean has no answer marked <predict>…</predict>")
        wrong: Answers = []
        if marked_twin := _MARKED.match(str(corrupt)):
            corrupt = marked_twin["prompt"]
            if marked_twin["answer"] not in ("", marked["answer"]):
                wrong = [marked_twin["answer"]]
        pairs.append(WrittenPair(marked["prompt"], corrupt, [marked["answer"]], wrong))
    return pairs


def _agreement_pairs(file: TaskFile, twins: list[tuple[Prompt, Prompt]]) -> list[WrittenPair]:
    plurals = file.filled("plural", file.typed("plural", FLAG))
    pairs = []
    for (clean, corrupt), is_plural in zip(twins, plurals, strict=True):
        if is_plural:
            pairs.append(WrittenPair(clean, corrupt, _PLURAL_VERBS, _SINGULAR_VERBS))
        else:
            pairs.append(WrittenPair(clean, corrupt, _SINGULAR_VERBS, _PLURAL_VERBS))
    return pairs


def _holds_years(file: TaskFile) -> bool:
    """Whether any row's label is the start year of its prompt, which no id is but by accident."""
    if file.roles["answer"] not in ("label", "correct_idx"):
        return False
    cleans = file.text(file.roles["clean"]).to_pylist()
    for clean, label in zip(cleans, file.text(file.roles["answer"]).to_pylist(), strict=True):
        span = _YEARS.search(str(clean).rstrip())
        if span and re.fullmatch(rf"0?{int(span['year'])}([.,]0+)?", (label or "").strip()):
            return True
    return False


def _year_pairs(
    file: TaskFile, twins: list[tuple[Prompt, Prompt]], encoder: Callable[[], Encoder]
) -> list[WrittenPair]:
    heading = file.roles["answer"]
    years = file.filled(heading, file.typed(heading, WHOLE))
    pairs = []
    for i, ((clean, corrupt), year) in enumerate(zip(twins, years, strict=True)):
        span = _YEARS.search(str(clean).rstrip())
        if not span or int(span["year"]) != year:
            raise InputError(
                f"{file.place(i)}: the start year is {year}, but clean does not run from that year "
                "to its century, as in 'from 1732 to 17'"
            )
        right, wrong = year_answers(encoder(), int(span["century"]), year)
        if not right:
            raise InputError(f"{file.place(i)}: no token begins only years later than {year}")
        pairs.append(WrittenPair(clean, corrupt, [*right], [*wrong]))
    return pairs
