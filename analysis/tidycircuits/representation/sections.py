"""This package's parts of the report."""

from tidycircuits.report.section import Section

PARTS: dict[str, tuple[Section, ...]] = {}
