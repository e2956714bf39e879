"""The one error that is the user's to fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file or argument, the place and the cause."""


class UnknownFile(InputError):
    """A readable file that holds neither a circuit nor one of our tables."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the likely intended word, or else all the choices."""
    choices = list(known)
    close = get_close_matches(word, choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
