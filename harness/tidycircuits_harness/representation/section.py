"""The sections [representation] and [interventions] of a study file."""

from tidycircuits_harness.section import Section


class Representation(Section):
    pass


class Interventions(Section):
    pass
