"""A study as a dict, which may hold models and frames where a file has their names."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tidycircuits_harness.models.in_memory import LoadedModel, source_of
from tidycircuits_harness.study.file import Study
from tidycircuits_harness.study.reading import checked_sections
from tidycircuits_schemas.reading.given import GivenTable, is_table


def study_from(document: Mapping[str, Any]) -> Study:
    return checked_sections(as_in_a_file(document), Study)


def as_in_a_file(value: Any, key: str = "") -> Any:
    """Python's own kinds of value as TOML has them. A key whose value is None is left out."""
    if key.lower() == "prompts" and is_table(value):
        return GivenTable("prompts", value)
    if isinstance(value, Mapping):
        return {k: as_in_a_file(item, str(k)) for k, item in value.items() if item is not None}
    if isinstance(value, list | tuple | range):
        return [as_in_a_file(item) for item in value]
    if isinstance(value, LoadedModel | torch.nn.Module):
        return source_of(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
