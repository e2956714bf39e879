"""The harness: from prompts to scores, outcomes or a store, by running the model.

Nothing is imported until it is asked for, so that the engine loads with torch and NumPy alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidycircuits_harness.comparison import compare
    from tidycircuits_harness.extraction import dry_run, extract
    from tidycircuits_harness.hooks import circuit_hooks
    from tidycircuits_harness.verbs import discover, evaluate, load

__all__ = ["circuit_hooks", "compare", "discover", "dry_run", "evaluate", "extract", "load"]

_MODULES = {
    "circuit_hooks": "hooks",
    "compare": "comparison",
    **dict.fromkeys(["dry_run", "extract"], "extraction"),
    **dict.fromkeys(["discover", "evaluate", "load"], "verbs"),
}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
