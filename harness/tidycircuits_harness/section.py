"""What the sections of a study file are made of."""

import re
from typing import Annotated, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
)

T = TypeVar("T")


def _numbered(value: object) -> object:
    """A draw may be written as it often is in file names: draw_1."""
    match = isinstance(value, str) and re.fullmatch(
        r"(?i)\s*(?:draw[ _-]?)?([0-9]{1,10})\s*", value
    )
    return int(match[1]) if match else value


# One value or a list of them, without repeats.
Several = Annotated[
    list[T],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_numbered)]
Label = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, str_strip_whitespace=True)
