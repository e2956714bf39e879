"""The harness: from prompts or a study file to a store, by running the model.

Nothing is imported until it is asked for, so that the engine loads with torch and NumPy alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidycircuits_harness.comparison import compare
    from tidycircuits_harness.extraction import dry_run, extract

__all__ = ["compare", "dry_run", "extract"]

_MODULES = {"compare": "comparison", "dry_run": "extraction", "extract": "extraction"}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
