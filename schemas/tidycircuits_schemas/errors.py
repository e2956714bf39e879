"""The one error that is the user's to fix."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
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


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def first_few(items: Sequence[str], most: int) -> list[str]:
    """What a message shows of a long list."""
    return [*items[:most], *[f"and {len(items) - most} more"] * (len(items) > most)]


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Put a file or a section before the errors of code that does not know it."""
    try:
        yield
    except InputError as error:
        kind = UnknownFile if isinstance(error, UnknownFile) else InputError
        raise kind(f"{place}{error}") from None
