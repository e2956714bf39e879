"""The section [two_route] of a study file."""

from tidycircuits_harness.section import Section


class TwoRoute(Section):
    pass
