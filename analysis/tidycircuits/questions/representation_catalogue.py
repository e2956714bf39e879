"""The old catalogue, for a test that still reads it."""

from tidycircuits.questions.representation import PARTS

ANALYSES = {old.analysis: old.question for part in PARTS.values() for old in part}
