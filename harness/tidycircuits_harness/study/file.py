"""The study file: what it may say, and clear errors for what it may not."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from tidycircuits_harness.models.loading import ModelSource, find_model
from tidycircuits_harness.study.circuits import Controls, Discovery
from tidycircuits_harness.study.mdl import Mdl
from tidycircuits_harness.study.reading import read_sections
from tidycircuits_harness.study.representation import Interventions, Representation
from tidycircuits_harness.study.section import Count, Label, Scoped, Section, Several, listed
from tidycircuits_harness.study.slurm import Slurm
from tidycircuits_harness.study.task import Task
from tidycircuits_harness.study.two_route import TwoRoute
from tidycircuits_schemas.errors import InputError, suggest


class ModelChoice(Section):
    name: Label
    revision: Label | None = None
    label: Label | None = None
    test_prompts: Count | None = None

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
    controls: Annotated[list[Controls], BeforeValidator(listed)] = []
    representation: Representation | None = None
    interventions: Interventions | None = None
    mdl: Mdl | None = None
    slurm: Slurm = Slurm()

    def find_models(self, folder: Path) -> list[ModelSource]:
        split = self.ports == "split"
        sources = [
            replace(
                find_model(m.name, folder, revision=m.revision, label=m.label, split=split),
                test_prompts=m.test_prompts,
            )
            for m in self.models
        ]
        labels = [source.label for source in sources]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise InputError(
                f"two models have the label {repeated[0]!r}; tell them apart by writing one as "
                '{name = "FOLDER", label = "LABEL"}'
            )
        return sources

    def check_scopes(self, models: Collection[str], draws: Collection[int]) -> None:
        """Each section may name only the models, draws, methods and seeds that the study has."""
        known: dict[str, Collection[object]] = {"models": models, "draws": sorted(draws)}
        if self.discovery:  # otherwise the circuits are the store's
            known["methods"] = sorted({block.method for block in self.discovery})
            known["seeds"] = sorted({seed for block in self.discovery for seed in block.seed})
        scopes: dict[str, Scoped | None] = {
            **{f"discovery[{i}]": block for i, block in enumerate(self.discovery, start=1)},
            **{
                "controls" + f"[{i}]" * (i > 1): block
                for i, block in enumerate(self.controls, start=1)
            },
            "representation": self.representation,
            "interventions": self.interventions,
        }
        for (place, scope), (key, values) in product(scopes.items(), known.items()):
            for value in getattr(scope, key, None) or []:
                if value not in values:
                    owner = "task" if key == "draws" else "study"
                    hint = suggest(value if isinstance(value, str) else "", map(str, values))
                    raise InputError(f"in {place}, the {owner} has no {key[:-1]} {value!r}; {hint}")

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
    return read_sections(path, Study)
