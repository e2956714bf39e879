"""The study file: what it may say, and clear errors for what it may not."""

import tomllib
from collections.abc import Iterator, Sequence
from inspect import isclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    Field,
    ValidationError,
    model_validator,
)

from tidycircuits_harness.abstraction.section import Mdl
from tidycircuits_harness.representation.section import Interventions, Representation
from tidycircuits_harness.section import Count, Label, Section, Seed, Several
from tidycircuits_harness.tasks.section import Task
from tidycircuits_harness.two_route.section import TwoRoute
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.files import read_text

_SEARCH_KEYS = {"threshold", "seed"}
_METHOD_KEYS = {
    "acdc": _SEARCH_KEYS,
    "acdc-fast": _SEARCH_KEYS,
    "auto-circuit": _SEARCH_KEYS,
    "eap": {"size", "selection"},
    "eap-ig": {"size", "selection", "integrate", "steps"},
}


class Discovery(Section):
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


class Study(Section):
    models: Several[Label] = []
    task: Task | None = None
    two_route: TwoRoute | None = None
    discovery: list[Discovery] = []
    representation: Representation | None = None
    interventions: Interventions | None = None
    mdl: Mdl | None = None

    @model_validator(mode="after")
    def _has_a_subject(self) -> Self:
        given = self.model_fields_set
        if self.two_route and (idle := given & {"models", "task"}):
            raise ValueError(f"[two_route] makes its own model and task; remove {min(idle)}")
        alone = self.mdl and given <= {"mdl", "slurm"}
        if not (self.two_route or alone) and (missing := {"models", "task"} - given):
            raise ValueError(f"the key {min(missing)!r} is missing")
        return self


def read_study(path: Path) -> Study:
    try:
        return Study.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the better clue.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_explain(dict(first))}") from None


def _keys(location: Sequence[int | str]) -> list[str]:
    """The keys of the section at this place in the file."""
    section: type[Section] = Study
    for part in location:
        if part in section.model_fields:
            section = next(_sections_in(section.model_fields[str(part)].annotation), section)
    return list(section.model_fields)


def _sections_in(annotation: Any) -> Iterator[type[Section]]:
    if get_origin(annotation) is None and isclass(annotation) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)


def _explain(fault: dict[str, Any]) -> str:
    place = list(_place(fault["loc"]))
    where = f"in {'.'.join(place[:-1])}, " if place[:-1] else ""
    if fault["type"] == "extra_forbidden":
        keys = _keys(fault["loc"][:-1])
        return f"{where}unknown key {place[-1]!r}; {suggest(place[-1].lower(), keys)}"
    if fault["type"] == "missing":
        return f"{where}the key {place[-1]!r} is missing"
    if fault["type"] == "value_error":
        return f"in {'.'.join(place)}, " * bool(place) + str(fault["ctx"]["error"])
    if place == ["discovery"]:
        return "write [[discovery]], with double brackets"
    return f"{where}{place[-1]} is {fault['input']!r}: {fault['msg'].replace('Input', 'it', 1)}"


def _place(location: tuple[int | str, ...]) -> Iterator[str]:
    for part, following in zip(location, (*location[1:], None), strict=True):
        if isinstance(part, str):
            numbered = part == "discovery" and isinstance(following, int)
            yield f"{part}[{int(following or 0) + 1}]" if numbered else part
