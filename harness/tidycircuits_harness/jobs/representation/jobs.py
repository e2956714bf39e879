"""The work of the sections [representation] and [interventions]."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tidycircuits_harness.jobs.representation.activations import activation_work
from tidycircuits_harness.jobs.representation.das import das_work
from tidycircuits_harness.jobs.representation.heads import copying_work, head_work
from tidycircuits_harness.jobs.representation.interventions import interchange_work, lesion_work
from tidycircuits_harness.jobs.representation.lenses import lens_work, tuning_work
from tidycircuits_harness.jobs.representation.scope import ModelScope
from tidycircuits_harness.jobs.representation.sinks import sink_work
from tidycircuits_harness.jobs.work import ResolvedStudy, Work
from tidycircuits_harness.study.representation import Representation
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import prefixed
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.entries import entry_key


def work(resolved: ResolvedStudy, circuits: Sequence[Row]) -> Iterator[Work]:
    watching = resolved.study.representation
    patching = resolved.study.interventions
    for source in resolved.models.values():
        attended: list[SetKey] = []
        if watching and watching.has_model(source.label):
            scope = ModelScope(resolved, source, circuits, watching)
            with prefixed("in representation, "):
                yield from _watching(scope, watching)
            attended = list(scope.sets(watching.split)) if watching.attention else []
        if patching and patching.has_model(source.label):
            scope = ModelScope(resolved, source, circuits, patching)
            parts: dict[str, Callable[[ModelScope, Any], Iterator[Work]]] = {
                "interchange": interchange_work,
                "das": das_work,
                "lesions": lesion_work,
                "sinks": partial(sink_work, attended=attended),
            }
            for name, part in parts.items():
                if section := getattr(patching, name):
                    with prefixed(f"in interventions.{name}, "):
                        yield from part(scope, section)


def _watching(scope: ModelScope, section: Representation) -> Iterator[Work]:
    """On each prompt set, the model's work shares one pass, and then the circuits' another."""
    sets = scope.sets(section.split)
    scope.check_kinds([*section.lens_inside, *(k for b in section.activations for k in b.inside)])
    if section.tuned_lens:
        yield tuning_work(scope, section.tuned_lens)
    if section.copying:
        yield from copying_work(scope, list(sets.values()))
    for key, rows in sets.items():
        parts = (activation_work, head_work, lens_work)
        on_set = [work for part in parts for work in part(scope, section, key, rows)]
        yield from sorted(on_set, key=_is_inside_a_circuit)


def _is_inside_a_circuit(work: Work) -> bool:
    return any(table == "edges" for table, _ in map(entry_key, work.needs))
