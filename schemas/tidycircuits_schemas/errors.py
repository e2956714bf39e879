"""The one error that is the user's to fix, and the parts that its messages share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

_IN_A_COMMAND = ContextVar("in a command", default=False)


class InputError(ValueError):
    """Bad input. The message names the file or argument, the place and the cause."""


class UnknownFile(InputError):
    """A readable file that holds neither a circuit nor one of our tables."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the likely intended word, or else all the choices."""
    choices = list(known)
    close = get_close_matches(word, choices, n=1)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(choices)}"


def option(name: str, *values: object) -> str:
    """How a message names an argument: `top_k=6` in Python, and --top-k 6 in a command.

    With no value it is the bare name. A switch takes the value True.
    """
    if _IN_A_COMMAND.get():
        flag = "--" + name.replace("_", "-")
        return " ".join([flag, *(str(value) for value in values if value is not True)])
    if not values:
        return f"`{name}`"
    value = values[0] if len(values) == 1 else values
    return f"`{name}={value!r}`"


def argument_or_flag(argument: str, flag: str) -> str:
    """For what `option` cannot spell, since the argument and its flag differ in name or form."""
    return flag if _IN_A_COMMAND.get() else argument


@contextmanager
def options_as_flags() -> Iterator[None]:
    """While a command runs, `option` spells arguments as its flags."""
    token = _IN_A_COMMAND.set(True)
    try:
        yield
    finally:
        _IN_A_COMMAND.reset(token)


def counted(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def first_few(items: Sequence[str], most: int) -> list[str]:
    """What a message shows of a long list."""
    if len(items) <= most:
        return list(items)
    return [*items[:most], f"and {len(items) - most} more"]


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Put a file or a section before the errors of code that does not know it."""
    try:
        yield
    except InputError as error:
        kind = UnknownFile if isinstance(error, UnknownFile) else InputError
        raise kind(f"{place}{error}") from None
