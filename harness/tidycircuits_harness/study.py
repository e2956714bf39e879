"""The study file: what it may say, and clear errors for what it may not."""

import tomllib
from collections.abc import Iterator, Sequence
from inspect import isclass
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import (
    ValidationError,
    model_validator,
)

from tidycircuits_harness.abstraction.section import Mdl
from tidycircuits_harness.circuits.section import Controls, Discovery
from tidycircuits_harness.models import ModelSource, find_model
from tidycircuits_harness.representation.section import Interventions, Representation
from tidycircuits_harness.running.section import Slurm
from tidycircuits_harness.section import Label, Section, Several
from tidycircuits_harness.tasks.section import Task
from tidycircuits_harness.two_route.section import TwoRoute
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.files import read_text


class ModelChoice(Section):
    name: Label
    revision: Label | None = None
    label: Label | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_name_will_do(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class Study(Section):
    models: Several[ModelChoice] = []
    ports: Literal["joint", "split"] = "joint"
    task: Task | None = None
    two_route: TwoRoute | None = None
    discovery: list[Discovery] = []
    controls: Controls = Controls()
    representation: Representation | None = None
    interventions: Interventions | None = None
    mdl: Mdl | None = None
    slurm: Slurm = Slurm()

    def find_models(self, folder: Path) -> list[ModelSource]:
        split = self.ports == "split"
        sources = [find_model(relative_to=folder, split=split, **dict(m)) for m in self.models]
        labels = [source.label for source in sources]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise InputError(
                f"two models have the label {repeated[0]!r}; tell them apart by writing one as "
                '{name = "FOLDER", label = "LABEL"}'
            )
        return sources

    @model_validator(mode="after")
    def _has_a_subject(self) -> Self:
        given = self.model_fields_set
        if self.two_route and (idle := given & {"models", "task", "ports"}):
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
