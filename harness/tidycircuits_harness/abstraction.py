"""Causal abstractions and their nulls.

To judge an abstraction of your own, describe a `Task`, `measure` it on a model, and give the
store to `tidycircuits.mdl_verdict`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidycircuits_harness.running.measuring import Candidate, Prompt, Task, measure

__all__ = ["Candidate", "Prompt", "Task", "measure"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("tidycircuits_harness.running.measuring"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
