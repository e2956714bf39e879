"""What the commands that take a study share."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from tidycircuits_data import studies
from tidycircuits_schemas.errors import InputError


def study_path(study: str) -> Path:
    """`study` is a file or a built-in name."""
    path = Path(study) if Path(study).is_file() else studies().get(study)
    if path is None:
        raise InputError(f"{study}: no such file; the built-in studies are {', '.join(studies())}")
    return path


def harness() -> ModuleType:
    require_harness()
    return import_module("tidycircuits_harness")


def require_harness() -> None:
    """Call before importing the harness."""
    if not all(map(find_spec, ("torch", "transformer_lens", "pydantic"))):
        raise InputError(
            "this needs the harness: install tidycircuits again with the extra of that name, "
            'as in pip install ".[harness]"'
        )
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
