"""The rows of a task file as token ids, and those that cannot be used."""

from collections.abc import Callable
from typing import NamedTuple

from tidycircuits_harness.tasks.columns import Answers, Prompt, TaskTable
from tidycircuits_harness.tasks.encoding import Encoder, quoted
from tidycircuits_harness.tasks.spaces import doubt, tidied
from tidycircuits_harness.tasks.written import read_written
from tidycircuits_schemas.errors import InputError

_SPACES = (
    'Correct the file, or in the study set spaces = "tidy" to strip prompts and put one space '
    'before each answer, or spaces = "keep" if it is meant'
)


class Example(NamedTuple):
    clean: list[int]
    corrupt: list[int]
    right: list[int]
    wrong: list[int]


class Fault(NamedTuple):
    row: int
    kind: str  # as the key `drop` names it
    cause: str  # follows the row's place
    shown: tuple[str, ...] = ()  # the tokens of its twins


def read_examples(
    file: TaskTable, encoder: Callable[[], Encoder], spaces: str
) -> tuple[list[Example], list[Fault], list[str]]:
    """An example per row, the faults among them, and notes. Ids alone need no `encoder`."""
    written, notes = read_written(file, encoder)
    if spaces == "tidy":
        written = [tidied(row) for row in written]
    twins = [
        _encoded([row.clean for row in written], encoder),
        _encoded([row.corrupt for row in written], encoder),
    ]
    examples, faults = [], []
    for i, (row, clean, corrupt) in enumerate(zip(written, *twins, strict=True)):
        if spaces == "check" and isinstance(row.clean, str) and isinstance(row.corrupt, str):
            texts = [answer for answer in (*row.right, *row.wrong) if isinstance(answer, str)]
            if cause := doubt(row.clean, row.corrupt, texts, encoder()):
                raise InputError(f"{file.place(i)}: {cause}. {_SPACES}")
        if len(clean) != len(corrupt):
            show = encoder().show if isinstance(row.clean, str) else str
            cause = f"has {len(clean)} and {len(corrupt)}"
            faults.append(Fault(i, "misaligned", cause, (show(clean), show(corrupt))))
        right, wrong = (
            _answer_ids(file, i, row.clean, options, encoder, faults)
            for options in (row.right, row.wrong)
        )
        examples.append(Example(clean, corrupt, right, wrong))
    return examples, faults, notes


def _encoded(prompts: list[Prompt], encoder: Callable[[], Encoder]) -> list[list[int]]:
    if isinstance(prompts[0], str):
        return encoder().prompts([str(prompt) for prompt in prompts])
    return [prompt for prompt in prompts if isinstance(prompt, list)]


def _answer_ids(
    file: TaskTable,
    i: int,
    prompt: Prompt,
    options: Answers,
    encoder: Callable[[], Encoder],
    faults: list[Fault],
) -> list[int]:
    """The distinct ids of the alternatives. One of several tokens adds to `faults`."""
    found = []
    for option in options:
        if not isinstance(option, str):
            found.append(option)
            continue
        ids = encoder().answer(prompt if isinstance(prompt, str) else "", option)
        if not ids or (encoder().unknown in ids and encoder().tokenizer.unk_token not in option):
            raise InputError(f"{file.place(i)}: the tokenizer has no token for {quoted(option)}")
        if ids[1:]:
            cause = f"has {quoted(option[:60])}, which is {len(ids)} tokens: {encoder().show(ids)}"
            faults.append(Fault(i, "multi-token", cause))
        found.append(ids[0])
    return list(dict.fromkeys(found))
