"""What the sections of a study file are made of."""

import re
from typing import Annotated, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WrapValidator,
)

from tidycircuits_schemas.store.circuits import Row

T = TypeVar("T")


def _numbered(value: object) -> object:
    """A draw may be written as it often is in file names: draw_1."""
    match = isinstance(value, str) and re.fullmatch(
        r"(?i)\s*(?:draw[ _-]?)?([0-9]{1,10})\s*", value
    )
    return int(match[1]) if match else value


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def or_object(kind: type) -> WrapValidator:
    """For a name that a study in Python may replace by an object of this kind."""
    return WrapValidator(lambda value, check: value if isinstance(value, kind) else check(value))


# One value or a list of them, without repeats.
Several = Annotated[
    list[T],
    Field(min_length=1),
    BeforeValidator(listed),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_numbered)]
Label = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, str_strip_whitespace=True)


class Scoped(Section):
    """A section that may be for some of the study's models and draws only."""

    models: Several[Label] | None = None
    draws: Several[Seed] | None = None

    def has_model(self, label: str) -> bool:
        return self.models is None or label in self.models

    def has_draw(self, draw: int) -> bool:
        return self.draws is None or draw in self.draws


class OnCircuits(Scoped):
    """A section that may also be for the circuits of some methods and edge orders only."""

    methods: Several[Label] | None = None
    seeds: Several[Seed] | None = None

    def covers(self, circuit: Row) -> bool:
        """A circuit that has no draw or no seed is not left out for that."""
        wanted = {"method": self.methods, "draw": self.draws, "seed": self.seeds}
        return all(
            values is None or circuit[name] in (None, *values) for name, values in wanted.items()
        )
