"""The report's questions on scored and ordered circuits."""

from tidycircuits.report.section import Section

SECTIONS: tuple[Section, ...] = ()
