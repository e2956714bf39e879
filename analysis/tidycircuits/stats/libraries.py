"""Calls of statsmodels and pingouin that leave the user's session as it was."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def quietly() -> Iterator[None]:
    """Import and call a library in here.

    Its warnings are dropped, since a row's `reason` covers degenerate input. So are the warning
    filters that statsmodels installs when it is first imported.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def unrounded_pingouin() -> Iterator[Any]:
    """The module pingouin, quietly, and without the rounding that its `options` may ask for."""
    with quietly():
        import pingouin

        chosen = dict(pingouin.options)
        pingouin.options.clear()
        pingouin.options["round"] = None
        try:
            yield pingouin
        finally:
            pingouin.options.clear()
            pingouin.options.update(chosen)
