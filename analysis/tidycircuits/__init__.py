"""Test whether transformer circuits really differ, from tables alone.

A verb takes plain Polars frames and returns one with the columns `term`, `n`, `estimate`,
`std_error`, `conf_low`, `conf_high`, `conf_level`, `statistic`, `p_value`, `method`, `unit` and
`reason`, after the columns that name the group. What cannot be computed is null, with a reason.
"""

from tidycircuits.analyses import analyze
from tidycircuits.decision import verdict
from tidycircuits.export import export_table
from tidycircuits.function.faithfulness import faithfulness
from tidycircuits.function.transfer import transfer, transfer_matrix
from tidycircuits.importers.flat import import_files
from tidycircuits.inventory import status, validate
from tidycircuits.plots.estimates import plot_estimates, plot_jaccard, plot_verdict
from tidycircuits.plots.matrix import plot_transfer_matrix
from tidycircuits.report.render import write_report
from tidycircuits.store import Store, open
from tidycircuits.structure.jaccard import jaccard_gap
from tidycircuits.structure.size import circuit_size
from tidycircuits_schemas.errors import InputError

__all__ = [
    "InputError",
    "Store",
    "analyze",
    "circuit_size",
    "export_table",
    "faithfulness",
    "import_files",
    "jaccard_gap",
    "open",
    "plot_estimates",
    "plot_jaccard",
    "plot_transfer_matrix",
    "plot_verdict",
    "status",
    "transfer",
    "transfer_matrix",
    "validate",
    "verdict",
    "write_report",
]
