"""The rows of a task file as token ids, and those that cannot be used."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.advice import advice
from tidycircuits_harness.tasks.encoder import Encoder, quoted
from tidycircuits_harness.tasks.file_columns import Answers, Prompt, WrittenPair
from tidycircuits_schemas.errors import InputError, first_few, option
from tidycircuits_schemas.tables.checks import Locate

# Each kind of fault, as the key `drop` names it, with the rule that it breaks.
RULES = {
    "misaligned": "clean and corrupt prompts must have equal length in tokens",
    "multi-token": "an answer must be one token",
}
_MOST_FAULTS_NAMED = 5
_SPACES = " \N{NO-BREAK SPACE}"


class TokenPair(NamedTuple):
    clean: list[int]
    corrupt: list[int]
    right: list[int]
    wrong: list[int]


class Fault(NamedTuple):
    row: int
    kind: str  # one of RULES
    cause: str  # follows the row's place
    shown: tuple[str, ...] = ()  # the tokens of its twins


class FaultyRows(InputError):
    """Rows that cannot be used, of which the message names the first few of each kind."""

    def __init__(self, faults: Sequence[Fault], place: Locate) -> None:
        self.faults = faults
        self.place = place
        kinds = [kind for kind in RULES if any(fault.kind == kind for fault in faults)]
        message = ""
        for kind in kinds:
            named = [f"{place(fault.row)} {fault.cause}" for fault in faults if fault.kind == kind]
            message += f"{RULES[kind]}: {'; '.join(first_few(named, _MOST_FAULTS_NAMED))}. "
        listed = ", ".join(f'"{kind}"' for kind in kinds)
        cure = advice(in_study=f"set drop = [{listed}]", in_compare=f"pass {option('drop', True)}")
        super().__init__(f"{message}To leave such rows out, {cure}")


def token_pairs(
    written: list[WrittenPair], place: Locate, encoder: Callable[[], Encoder], task: TaskSection
) -> tuple[list[TokenPair], list[Fault]]:
    """A pair for each row, and the faults among them. Ids alone need no `encoder`."""
    if task.spaces == "tidy":
        written = [_tidied(row) for row in written]
    if task.chat:
        written = [_in_chat(row, place(i), encoder, task) for i, row in enumerate(written)]
    cleans = _prompt_ids([row.clean for row in written], encoder)
    corrupts = _prompt_ids([row.corrupt for row in written], encoder)
    pairs = []
    faults = []

    def answer_ids(i: int, prompt: Prompt, answers: Answers) -> list[int]:
        """The distinct ids of the alternatives. One of several tokens is a fault."""
        first_ids = []
        for answer in answers:
            if not isinstance(answer, str):
                first_ids.append(answer)
                continue
            ids = encoder().answer(prompt if isinstance(prompt, str) else "", answer)
            if not ids or _has_unknown_token(answer, ids, encoder()):
                raise InputError(f"{place(i)}: the tokenizer has no token for {quoted(answer)}")
            if len(ids) > 1:
                tokens = f"{len(ids)} tokens: {encoder().show(ids)}"
                cause = f"has {quoted(answer[:60])}, which is {tokens}"
                faults.append(Fault(i, "multi-token", cause))
            first_ids.append(ids[0])
        return list(dict.fromkeys(first_ids))

    for i, (row, clean, corrupt) in enumerate(zip(written, cleans, corrupts, strict=True)):
        slip = _likely_slip(row, encoder, task.chat) if task.spaces == "check" else None
        if slip:
            raise InputError(f"{place(i)}: {slip}. {_cure_for_spaces()}")
        if len(clean) != len(corrupt):
            show = encoder().show if isinstance(row.clean, str) else str
            cause = f"has {len(clean)} and {len(corrupt)}"
            faults.append(Fault(i, "misaligned", cause, (show(clean), show(corrupt))))
        right = answer_ids(i, row.clean, row.right)
        wrong = answer_ids(i, row.clean, row.wrong)
        pairs.append(TokenPair(clean, corrupt, right, wrong))
    return pairs, faults


def _cure_for_spaces() -> str:
    tidy = advice(
        in_study='in the study set spaces = "tidy"', in_compare=f"pass {option('spaces', 'tidy')}"
    )
    keep = advice(in_study='spaces = "keep"', in_compare=option("spaces", "keep"))
    return (
        f"Correct the file, or {tidy} to strip prompts and space each answer as is usual, or "
        f"{keep} if it is meant"
    )


def _prompt_ids(prompts: list[Prompt], encoder: Callable[[], Encoder]) -> list[list[int]]:
    """A column's prompts are all text, or all ids."""
    if isinstance(prompts[0], str):
        return encoder().prompts([str(prompt) for prompt in prompts])
    return [prompt for prompt in prompts if isinstance(prompt, list)]


def _has_unknown_token(text: str, ids: list[int], encoder: Encoder) -> bool:
    """A text may spell that token out, which some tokenizers also use for BOS."""
    return encoder.unknown in ids and encoder.tokenizer.unk_token not in text


def _tidied(row: WrittenPair) -> WrittenPair:
    """Prompts without outer spaces, and answers with one before them."""

    def stripped(prompt: Prompt) -> Prompt:
        return prompt.strip(_SPACES) if isinstance(prompt, str) else prompt

    def spaced(answers: Answers) -> Answers:
        return [
            f" {answer.strip(_SPACES)}" if isinstance(answer, str) else answer for answer in answers
        ]

    return WrittenPair(
        stripped(row.clean), stripped(row.corrupt), spaced(row.right), spaced(row.wrong)
    )


def _in_chat(
    row: WrittenPair, place: str, encoder: Callable[[], Encoder], task: TaskSection
) -> WrittenPair:
    """Both twins as a user's turn. Where an answer then starts a line, `tidy` gives it no space."""
    if not isinstance(row.clean, str) or not isinstance(row.corrupt, str):
        raise InputError(f"{place}: a chat template takes text, and this prompt is token ids")
    clean, corrupt = (
        encoder().in_chat(twin) + (task.reply or "") for twin in (row.clean, row.corrupt)
    )
    if task.spaces == "tidy" and clean[-1].isspace():
        right, wrong = (
            [answer.lstrip(_SPACES) if isinstance(answer, str) else answer for answer in answers]
            for answers in (row.right, row.wrong)
        )
        return WrittenPair(clean, corrupt, right, wrong)
    return row._replace(clean=clean, corrupt=corrupt)


def _likely_slip(row: WrittenPair, encoder: Callable[[], Encoder], chat: bool) -> str | None:
    """A space at an end, or a lack of one, that changes tokens and is seldom meant."""
    if not isinstance(row.clean, str) or not isinstance(row.corrupt, str):
        return None
    answers = [answer for answer in (*row.right, *row.wrong) if isinstance(answer, str)]
    if row.clean[0].isspace() != row.corrupt[0].isspace():
        return "one twin starts with a space and the other does not"
    if any(_ends_in_stray_space(twin, answers, encoder()) for twin in (row.clean, row.corrupt)):
        return "a prompt ends in a space, which belongs at the start of the answer"
    for answer in answers:
        if not answer.strip(_SPACES):
            return "an answer is nothing but a space"
        if chat and row.clean[-1] == "\n" and answer[0] == " ":
            return f"the answer {quoted(answer)} has a leading space, though it starts the reply"
        if _lacks_leading_space(row.clean, answer, encoder()):
            slip = f"the answer {quoted(answer)} has no leading space, so it joins the last word"
            if answer.isdecimal():
                slip += "; token ids belong under answer_id and wrong_id"
            return slip
    return None


def _ends_in_stray_space(prompt: str, answers: list[str], encoder: Encoder) -> bool:
    """A space is meant if it stays a token of its own before each answer, as before digits."""
    if prompt[-1] not in _SPACES:
        return False
    if not answers or any(answer[0] == " " for answer in answers):
        return True
    alone, *joined = encoder.plain([prompt, *(prompt + answer for answer in answers)])
    return any(ids[: len(alone)] != alone for ids in joined)


def _lacks_leading_space(prompt: str, answer: str, encoder: Encoder) -> bool:
    """Whether a space would stand between the two in writing, and would change the tokens."""
    last = prompt[-1]
    first = answer[0]
    if _has_case(last) or last in ".,:;!?":
        runs_on = _has_case(first) or first.isdigit()
    else:
        runs_on = last.isdigit() and _has_case(first)
    return runs_on and encoder.answer(prompt, answer) != encoder.answer(prompt, f" {answer}")


def _has_case(character: str) -> bool:
    """Scripts with letter case put spaces between words, which Chinese and Thai do not."""
    return character.islower() or character.isupper()
