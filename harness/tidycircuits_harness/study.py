"""The study file: what it may say, and clear errors for what it may not."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.files import read_text

T = TypeVar("T")
# One value or a list of them, without repeats.
Several = Annotated[
    list[T],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Label = Annotated[str, Field(min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, str_strip_whitespace=True)


class Splits(_Section):
    train: Count = Field(default=1050, le=100_000)
    validation: int = Field(default=225, ge=0, le=100_000)
    test: Count = Field(default=225, le=100_000)


class Task(_Section):
    prompts: Label | None = None
    builtin: Literal["lsc"] | None = None
    conditions: Several[Label] | None = None
    draws: Several[Seed] | None = None
    ranks: dict[str, int] = {}
    token_counts: Label | None = None
    splits: Splits = Splits()
    seed: Seed = 0

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.prompts is None) == (self.builtin is None):
            raise ValueError('give either prompts = "FILE" or builtin = "lsc"')
        if self.prompts and (idle := {"token_counts", "splits", "seed"} & self.model_fields_set):
            raise ValueError(f"{min(idle)} applies only to a built-in task")
        return self


_SEARCH_KEYS = {"threshold", "seed"}
_METHOD_KEYS = {
    "acdc": _SEARCH_KEYS,
    "acdc-fast": _SEARCH_KEYS,
    "auto-circuit": _SEARCH_KEYS,
    "eap": {"size", "selection"},
    "eap-ig": {"size", "selection", "integrate", "steps"},
}


class Discovery(_Section):
    method: Literal["acdc", "acdc-fast", "eap", "eap-ig", "auto-circuit"]
    prompts: Count | None = None
    variant: Label | None = None
    threshold: Several[Annotated[float, Field(gt=0, allow_inf_nan=False)]] = []
    seed: Seed = 0
    size: Several[Count] = []
    selection: Literal["magnitude", "signed"] = "magnitude"
    integrate: Literal["masks", "inputs"] = "inputs"
    steps: int = Field(default=10, ge=1, le=1000)

    @model_validator(mode="after")
    def _keys_fit_the_method(self) -> Self:
        own = _METHOD_KEYS[self.method]
        if idle := self.model_fields_set - own - {"method", "prompts", "variant"}:
            raise ValueError(f"{min(idle)} does not apply to the method {self.method}")
        if missing := own & {"threshold", "size"} - self.model_fields_set:
            raise ValueError(f"the method {self.method} needs a {min(missing)}")
        return self


class Study(_Section):
    models: Several[Label]
    task: Task
    discovery: list[Discovery] = []


def read_study(path: Path) -> Study:
    try:
        return Study.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the better clue.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_explain(dict(first))}") from None


_SECTIONS: dict[str, type[_Section]] = {"task": Task, "splits": Splits, "discovery": Discovery}


def _explain(fault: dict[str, Any]) -> str:
    place = list(_place(fault["loc"]))
    where = f"in {'.'.join(place[:-1])}, " if place[:-1] else ""
    if fault["type"] == "extra_forbidden":
        parents = [part for part in fault["loc"][:-1] if isinstance(part, str)]
        keys = (_SECTIONS[parents[-1]] if parents else Study).model_fields
        return f"{where}unknown key {place[-1]!r}; {suggest(place[-1].lower(), keys)}"
    if fault["type"] == "missing":
        return f"{where}the key {place[-1]!r} is missing"
    if fault["type"] == "value_error":
        return f"in {'.'.join(place)}, {fault['ctx']['error']}"
    if place == ["discovery"]:
        return "write [[discovery]], with double brackets"
    return f"{where}{place[-1]} is {fault['input']!r}: {fault['msg'].replace('Input', 'it', 1)}"


def _place(location: tuple[int | str, ...]) -> Iterator[str]:
    for part, following in zip(location, (*location[1:], None), strict=True):
        if isinstance(part, str):
            numbered = part == "discovery" and isinstance(following, int)
            yield f"{part}[{int(following or 0) + 1}]" if numbered else part
