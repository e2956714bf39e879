"""An entry of the catalogue of named analyses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import polars as pl


@dataclass(frozen=True)
class Analysis:
    """Arguments of the verb that are named after a table are filled from the store.

    A general verb's first argument gets the `table` instead, which the user may change.
    """

    verb: Callable[..., pl.DataFrame]
    needs: str  # the table without which there is nothing to say
    table: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    across_models: bool = False
    how_to_get: str | None = None  # the table that it needs, if not in the usual way
