"""`Choice` under its earlier address."""

from tidycircuits_harness.jobs.representation.columns import Choice

__all__ = ["Choice"]
