"""The exports and named analyses for circuits from other tools."""

from tidycircuits.entry import Analysis

__all__: list[str] = []

ANALYSES: dict[str, Analysis] = {}
