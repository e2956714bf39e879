"""The old form of the report's parts, for tests that still read it."""

from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits.questions.question import old_parts

PARTS = old_parts(ANALYSES.values())
