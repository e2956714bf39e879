"""The work of the sections [representation] and [interventions]."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tidycircuits_harness.jobs.representation.activations import activation_work
from tidycircuits_harness.jobs.representation.das import das_work
from tidycircuits_harness.jobs.representation.heads import copying_work, head_work
from tidycircuits_harness.jobs.representation.interchange import interchange_work
from tidycircuits_harness.jobs.representation.lenses import lens_work, tuning_work
from tidycircuits_harness.jobs.representation.lesions import lesion_work
from tidycircuits_harness.jobs.representation.sinks import sink_work
from tidycircuits_harness.jobs.representation.subject import Subject
from tidycircuits_harness.jobs.resolved import Setting
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.study.representation import Representation
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import prefixed
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.jobs import unit_key


def work(setting: Setting, circuits: Sequence[Row]) -> Iterator[Work]:
    watching, patching = setting.study.representation, setting.study.interventions
    for source in setting.models.values():
        attended: list[SetKey] = []
        if watching and watching.has_model(source.label):
            subject = Subject(setting, source, circuits, watching)
            with prefixed("in representation, "):
                yield from _watching(subject, watching)
            attended = list(subject.sets(watching.split)) if watching.attention else []
        if patching and patching.has_model(source.label):
            subject = Subject(setting, source, circuits, patching)
            parts: dict[str, Callable[[Subject, Any], Iterator[Work]]] = {
                "interchange": interchange_work,
                "das": das_work,
                "lesions": lesion_work,
                "sinks": partial(sink_work, attended=attended),
            }
            for name, part in parts.items():
                if section := getattr(patching, name):
                    with prefixed(f"in interventions.{name}, "):
                        yield from part(subject, section)


def _watching(subject: Subject, section: Representation) -> Iterator[Work]:
    """On each prompt set, the model's work shares one pass, and then the circuits' another."""
    sets = subject.sets(section.split)
    subject.check_kinds([*section.lens_inside, *(k for b in section.activations for k in b.inside)])
    if section.tuned_lens:
        yield tuning_work(subject, section.tuned_lens)
    if section.copying:
        yield from copying_work(subject, list(sets.values()))
    for key, rows in sets.items():
        parts = (activation_work, head_work, lens_work)
        found = [work for part in parts for work in part(subject, section, key, rows)]
        yield from sorted(found, key=lambda work: "edges" in (unit_key(u)[0] for u in work.needs))
