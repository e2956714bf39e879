"""The work of the section [mdl]."""

from collections.abc import Iterator

from tidycircuits_harness.abstraction.section import Mdl
from tidycircuits_harness.setting import Setting
from tidycircuits_harness.work import Work


def work(section: Mdl, setting: Setting) -> Iterator[Work]:
    yield from ()
