"""Spaces at the ends of prompts and answers, which change tokens and are easily lost or added."""

from tidycircuits_harness.tasks.encoding import Encoder, quoted
from tidycircuits_harness.tasks.written import Written

_SPACES = " \N{NO-BREAK SPACE}"


def tidied(row: Written) -> Written:
    clean, corrupt = (
        t.strip(_SPACES) if isinstance(t, str) else t for t in (row.clean, row.corrupt)
    )
    right, wrong = (
        [f" {a.strip(_SPACES)}" if isinstance(a, str) else a for a in options]
        for options in (row.right, row.wrong)
    )
    return Written(clean, corrupt, right, wrong)


def doubt(clean: str, corrupt: str, answers: list[str], encoder: Encoder) -> str | None:
    """A space, or a lack of one, that is more often a slip than meant."""
    if clean[0].isspace() != corrupt[0].isspace():
        return "one twin starts with a space and the other does not"
    if any(_ends_in_stray_space(twin, answers, encoder) for twin in (clean, corrupt)):
        return "a prompt ends in a space, which belongs at the start of the answer"
    for text in answers:
        if not text.strip(_SPACES):
            return "an answer is nothing but a space"
        spaced = f" {text}"
        if _runs_on(clean[-1], text[0]) and encoder.answer(clean, text) != encoder.answer(
            clean, spaced
        ):
            ids = "; token ids belong under answer_id and wrong_id" if text.isdecimal() else ""
            return f"the answer {quoted(text)} has no leading space, so it joins the last word{ids}"
    return None


def _ends_in_stray_space(prompt: str, answers: list[str], encoder: Encoder) -> bool:
    """A space is meant if it stays a token of its own before each answer, as before digits."""
    if prompt[-1] not in _SPACES:
        return False
    if not answers or any(text[0] == " " for text in answers):
        return True
    alone, *joined = encoder.plain([prompt, *(prompt + text for text in answers)])
    return any(ids[: len(alone)] != alone for ids in joined)


def _runs_on(last: str, first: str) -> bool:
    """Whether a script that puts spaces between words would put one between these characters."""
    after_word = last.islower() or last.isupper() or last in ".,:;!?"
    starts_word = first.islower() or first.isupper()
    return (after_word and (starts_word or first.isdigit())) or (last.isdigit() and starts_word)
