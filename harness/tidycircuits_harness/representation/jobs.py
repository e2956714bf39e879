"""The work of the sections [representation] and [interventions]."""

from collections.abc import Iterator, Sequence

from tidycircuits_harness.setting import Setting
from tidycircuits_harness.work import Work
from tidycircuits_schemas.circuits import Row


def work(setting: Setting, circuits: Sequence[Row]) -> Iterator[Work]:
    yield from ()
