"""The study file: what it may say, and clear errors for what it may not."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tidycircuits_harness.models.sources import ModelSource, as_checkpoints, find_model
from tidycircuits_harness.study.circuits import Controls, Discovery, Swaps
from tidycircuits_harness.study.mdl import Mdl
from tidycircuits_harness.study.reading import read_sections
from tidycircuits_harness.study.representation import Interventions, Representation
from tidycircuits_harness.study.section import (
    Count,
    Label,
    Scoped,
    Section,
    Several,
    listed,
    or_object,
)
from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.study.two_route import TwoRoute
from tidycircuits_schemas.errors import InputError, suggest

# These go into a shell script's header, so they hold nothing that a shell or sbatch would act on.
Word = Annotated[str, Field(pattern=r"^[\w.,:&|*=@/+()\[\]-]+$", max_length=1000)]

if TYPE_CHECKING:
    ModelName = str | ModelSource
else:
    ModelName = Annotated[Label, or_object(ModelSource)]


class Slurm(Section):
    """The resources of one array task. What is left out is left to the cluster."""

    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    exclude: Word | None = None
    gres: Word | None = None
    gpus: int = Field(default=0, ge=0, le=1)
    cpus: Count | None = None
    memory_gb: Count | None = None
    minutes: Count = 240
    tasks: int = Field(default=32, ge=1, le=1000)
    attempts: int = Field(default=3, ge=1, le=100)


class ModelChoice(Section):
    name: ModelName
    revision: Label | None = None
    label: Label | None = None
    test_prompts: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_name_will_do(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str | ModelSource) else given

    def found(self, folder: Path, *, split: bool) -> ModelSource:
        source = self.name
        if isinstance(source, str):
            source = find_model(source, folder, revision=self.revision, label=self.label)
        elif self.revision:
            raise InputError(f"{source.label} is in memory already, so it takes no revision")
        return replace(
            source,
            label=self.label or source.label,
            graph=replace(source.graph, split=split),
            test_prompts=self.test_prompts,
        )


class Study(Section):
    title: Annotated[Label, Field(max_length=200)] | None = None
    description: Annotated[Label, Field(max_length=2000)] | None = None
    models: Several[ModelChoice] = []
    across: Literal["model"] | None = None
    ports: Literal["joint", "split"] = "joint"
    task: TaskSection | None = None
    two_route: TwoRoute | None = None
    discovery: list[Discovery] = []
    controls: Annotated[list[Controls], BeforeValidator(listed)] = []
    swaps: Swaps | None = None
    representation: Representation | None = None
    interventions: Interventions | None = None
    mdl: Mdl | None = None
    slurm: Slurm = Slurm()

    def find_models(self, folder: Path) -> list[ModelSource]:
        sources = [choice.found(folder, split=self.ports == "split") for choice in self.models]
        labels = [source.label for source in sources]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise InputError(
                f"two models have the label {repeated[0]!r}; tell them apart by writing one as "
                '{name = "FOLDER", label = "LABEL"}'
            )
        return [as_checkpoints(sources)] if self.across else sources

    def check_scopes(self, models: Collection[str], cells: Collection[tuple[str, int]]) -> None:
        """Each section may name only the models, draws and so on that the study has."""
        known: dict[str, Collection[object]] = {
            "models": models,
            "conditions": sorted({condition for condition, _ in cells}),
            "draws": sorted({draw for _, draw in cells}),
        }
        if self.discovery:  # otherwise the circuits are the store's
            known["methods"] = sorted({block.method for block in self.discovery})
            known["seeds"] = sorted({seed for block in self.discovery for seed in block.seed})
        scopes: dict[str, Scoped | None] = {}
        for i, block in enumerate(self.discovery, start=1):
            scopes[f"discovery[{i}]"] = block
        for i, controls in enumerate(self.controls, start=1):
            scopes["controls" if i == 1 else f"controls[{i}]"] = controls
        scopes["representation"] = self.representation
        scopes["interventions"] = self.interventions
        for (place, scope), (key, values) in product(scopes.items(), known.items()):
            for value in getattr(scope, key, None) or []:
                if value not in values:
                    owner = "task" if key in ("conditions", "draws") else "study"
                    hint = suggest(value if isinstance(value, str) else "", map(str, values))
                    noun = key.removesuffix("s")
                    raise InputError(f"in {place}, the {owner} has no {noun} {value!r}; {hint}")

    @model_validator(mode="after")
    def _has_models_and_a_task(self) -> Self:
        given = self.model_fields_set
        idle = given & {"models", "task", "ports", "across"}
        if self.two_route and idle:
            raise ValueError(f"[two_route] makes its own model and task; remove {min(idle)}")
        only_mdl = self.mdl and given <= {"mdl", "slurm", "title", "description"}
        missing = {"models", "task"} - given
        if missing and not (self.two_route or only_mdl):
            raise ValueError(f"the key {min(missing)!r} is missing")
        return self

    @model_validator(mode="after")
    def _can_compare_models(self) -> Self:
        if self.across and len(self.models) < 2:
            raise ValueError('across = "model" needs two models or more')
        idle = self.model_fields_set & {"representation", "interventions"}
        if self.across and idle:
            raise ValueError(f'across = "model" compares only circuits; remove [{min(idle)}]')
        return self

    @model_validator(mode="after")
    def _swaps_have_what_they_need(self) -> Self:
        has_folds = self.task and self.task.folds
        has_scores = any(block.per_prompt for block in self.discovery)
        has_size = any(block.faithfulness for block in self.discovery)
        if self.swaps and not (has_folds and has_scores and has_size):
            raise ValueError(
                "[swaps] needs folds in [task], and in [[discovery]] both per_prompt = true and a "
                "faithfulness"
            )
        return self


def read_study(path: Path) -> Study:
    return read_sections(path, Study)
