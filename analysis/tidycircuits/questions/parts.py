"""The parts of the report, in their order."""

from tidycircuits.questions.abstraction import PARTS as ABSTRACTION
from tidycircuits.questions.across import PARTS as ACROSS
from tidycircuits.questions.function import PARTS as FUNCTION
from tidycircuits.questions.representation import PARTS as REPRESENTATION
from tidycircuits.questions.structure import PARTS as STRUCTURE
from tidycircuits.questions.tokens import PARTS as TOKENS
from tidycircuits.questions.verdict import PARTS as ANSWER

PARTS = ANSWER | STRUCTURE | FUNCTION | TOKENS | REPRESENTATION | ACROSS | ABSTRACTION
