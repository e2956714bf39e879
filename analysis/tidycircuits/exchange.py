"""The exports and named analyses for circuits from other tools."""

from tidycircuits.entry import Analysis
from tidycircuits.export import write_table
from tidycircuits.importers.exporting import export_circuits
from tidycircuits.structure.operations import collapse_ports
from tidycircuits.structure.scored import overlap_by_size, score_correlation
from tidycircuits.structure.trend import overlap_trend

__all__ = [
    "collapse_ports",
    "export_circuits",
    "overlap_by_size",
    "overlap_trend",
    "score_correlation",
    "write_table",
]

_SCORES = "run `tidycircuits extract` with the method eap or eap-ig, or `import` files of scores"

ANALYSES = {
    "overlap-by-size": Analysis(overlap_by_size, "scores", how_to_get=_SCORES),
    "score-correlation": Analysis(score_correlation, "scores", how_to_get=_SCORES),
    "overlap-trend": Analysis(overlap_trend, "edges"),
    "collapse-ports": Analysis(collapse_ports, "edges"),
}
