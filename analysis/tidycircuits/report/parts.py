"""The parts of the report, in their order."""

from tidycircuits.abstraction.sections import PARTS as ABSTRACTION
from tidycircuits.across.sections import PARTS as ACROSS
from tidycircuits.function.sections import PARTS as FUNCTION
from tidycircuits.report.answer import PARTS as ANSWER
from tidycircuits.representation.sections import PARTS as REPRESENTATION
from tidycircuits.structure.sections import PARTS as STRUCTURE
from tidycircuits.tokens.sections import PARTS as TOKENS

PARTS = ANSWER | STRUCTURE | FUNCTION | TOKENS | REPRESENTATION | ACROSS | ABSTRACTION
