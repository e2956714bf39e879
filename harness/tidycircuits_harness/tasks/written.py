"""The rows of a task file as it states them: as text or ids, with answers or a sign of them."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tidycircuits_harness.tasks.columns import Answers, Prompt, TaskTable, missing_column
from tidycircuits_harness.tasks.encoding import Encoder
from tidycircuits_harness.tasks.greater_than import year_answers
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import FLAG, WHOLE

_MARKED = re.compile(r"(.*?)<predict>(.*?)</predict>.*", re.DOTALL)
_YEARS = re.compile(r"(\d\d)(\d\d)\D+\1$")
_VERBS: tuple[Answers, Answers] = (
    [" is", " was", " has", " does"],
    [" are", " were", " have", " do"],
)


class Written(NamedTuple):
    clean: Prompt
    corrupt: Prompt
    right: Answers
    wrong: Answers


def read_written(
    file: TaskTable, encoder: Callable[[], Encoder]
) -> tuple[list[Written], list[str]]:
    """The rows, and notes on any convention of Edge-Pruning or EAP-IG by which they were read."""
    cleans, corrupts = file.prompts("clean"), file.prompts("corrupt")
    name = file.roles.get("answer")
    twins = list(zip(cleans, corrupts, strict=True))
    if name is None:
        if not any(_MARKED.match(str(clean)) for clean in cleans):
            raise missing_column(file.path, "answer", "answer", file.unused)
        return [_unmarked(file, i, *pair) for i, pair in enumerate(twins)], []
    if name == "plural":
        plural = file.filled(name, file.typed(name, FLAG))
        rows = [
            Written(*pair, _VERBS[p], _VERBS[not p]) for pair, p in zip(twins, plural, strict=True)
        ]
        return rows, ["plural is read as the choice of are, were, have, do over is, was, has, does"]
    if name in ("label", "correct_idx") and _holds_years(file, cleans):
        years = file.filled(name, file.typed(name, WHOLE))
        rows = [_dated(file, i, *pair, years[i], encoder()) for i, pair in enumerate(twins)]
        return rows, [f"{name} is read as the start year: later years are right, others wrong"]
    rights, wrongs = file.filled(name, file.answers("answer")), file.answers("wrong")
    rows = [Written(*row) for row in zip(cleans, corrupts, rights, wrongs, strict=True)]
    first = str(file.cells[file.roles["clean"]][0]).strip()
    if isinstance(cleans[0], list) and first[0].isdigit():
        return rows, ["prompts of bare numbers are read as token ids; clean_text would hold text"]
    return rows, []


def _unmarked(file: TaskTable, i: int, clean: Prompt, corrupt: Prompt) -> Written:
    own, other = _MARKED.match(str(clean)), _MARKED.match(str(corrupt))
    if not (own and own[2]):
        raise InputError(f"{file.place(i)}: clean has no answer marked <predict>…</predict>")
    wrong: Answers = [other[2]] if other and other[2] not in ("", own[2]) else []
    return Written(own[1], other[1] if other else corrupt, [own[2]], wrong)


def _holds_years(file: TaskTable, cleans: list[Prompt]) -> bool:
    """Whether any row's label is the start year of its prompt, which no id is but by accident."""
    labels = file.typed(file.roles["answer"])
    spans = (_YEARS.search(str(clean).rstrip()) for clean in cleans)
    return any(
        span and re.fullmatch(rf"0?{int(span[2])}([.,]0+)?", label or "")
        for span, label in zip(spans, labels, strict=True)
    )


def _dated(
    file: TaskTable, i: int, clean: Prompt, corrupt: Prompt, year: int, encoder: Encoder
) -> Written:
    span = _YEARS.search(str(clean).rstrip())
    if not span or int(span[2]) != year:
        raise InputError(
            f"{file.place(i)}: the start year is {year}, but clean does not run from that year "
            "to its century, as in 'from 1732 to 17'"
        )
    right, wrong = year_answers(encoder, int(span[1]), year)
    if not right:
        raise InputError(f"{file.place(i)}: no token begins only years later than {year}")
    return Written(clean, corrupt, [*right], [*wrong])
