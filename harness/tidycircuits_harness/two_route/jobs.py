"""The models, prompts and work of the section [two_route]."""

from collections.abc import Iterator

from tidycircuits_harness.models import ModelSource
from tidycircuits_harness.setting import Setting
from tidycircuits_harness.tasks.prompts import Prompts
from tidycircuits_harness.two_route.section import TwoRoute
from tidycircuits_harness.work import Work


def subject(section: TwoRoute) -> tuple[list[ModelSource], Prompts]:
    raise NotImplementedError


def work(section: TwoRoute, setting: Setting) -> Iterator[Work]:
    yield from ()
