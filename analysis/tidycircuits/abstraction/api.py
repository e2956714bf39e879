"""What `tidycircuits` exports from this package."""

from tidycircuits.abstraction.plain import frontier_verdict, null_frontier
from tidycircuits.abstraction.plots import plot_accounting, plot_fidelity, plot_frontier, plot_gaps
from tidycircuits.abstraction.verbs import (
    mdl_accounting,
    mdl_fidelity,
    mdl_frontier,
    mdl_records,
    mdl_sensitivity,
    mdl_summary,
    mdl_verdict,
)

__all__ = [
    "frontier_verdict",
    "mdl_accounting",
    "mdl_fidelity",
    "mdl_frontier",
    "mdl_records",
    "mdl_sensitivity",
    "mdl_summary",
    "mdl_verdict",
    "null_frontier",
    "plot_accounting",
    "plot_fidelity",
    "plot_frontier",
    "plot_gaps",
]
