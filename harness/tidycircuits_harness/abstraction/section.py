"""The section [mdl] of a study file."""

from tidycircuits_harness.section import Section


class Mdl(Section):
    pass
