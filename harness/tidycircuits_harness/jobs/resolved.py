"""A study with its models and prompts found: what every part plans its work from."""

from dataclasses import dataclass
from pathlib import Path

from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_harness.study.file import Study
from tidycircuits_harness.tasks.prompts import Prompts
from tidycircuits_schemas.store.disk import DiskStore


@dataclass(frozen=True)
class Setting:
    study: Study
    folder: Path  # paths in the study are relative to it
    store: DiskStore
    models: dict[str, ModelSource]  # by label
    prompts: Prompts
    chunk: int | None
