"""The named analyses of this package."""

from tidycircuits.entry import Analysis

ANALYSES: dict[str, Analysis] = {}
