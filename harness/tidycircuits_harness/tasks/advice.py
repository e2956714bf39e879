"""Cures in the user's own terms: the keys of a study file, or the options of `compare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_COMPARING = ContextVar("comparing", default=False)


def advice(*, in_study: str, in_compare: str) -> str:
    return in_compare if _COMPARING.get() else in_study


@contextmanager
def advising_compare() -> Iterator[None]:
    token = _COMPARING.set(True)
    try:
        yield
    finally:
        _COMPARING.reset(token)
