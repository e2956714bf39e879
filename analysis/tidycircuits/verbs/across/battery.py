"""The names of `comparisons`, for modules that import them from here."""

from tidycircuits.verbs.across.comparisons import compare_conditions, size_trend, with_parameters

__all__ = ["compare_conditions", "size_trend", "with_parameters"]
