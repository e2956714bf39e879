"""Whether a model can do the task, as its first evaluations show before any search."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.jobs import baselines
from tidycircuits_harness.jobs.circuits.rows import empty_circuit
from tidycircuits_harness.jobs.work import ResolvedStudy
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_schemas.kinds.metrics import TWO_WAY_CHANCE

_LEAST_GAIN = 0.1  # in a share of the prompts, over guessing


def inabilities(resolved: ResolvedStudy, source: ModelSource) -> Iterator[str]:
    """A sentence per condition on which circuits would have next to nothing to explain."""
    store = resolved.store
    for baseline in baselines(resolved, source):
        (entry,) = baseline.makes
        if not store.owner(entry):
            continue
        outcomes = store.read_entry(entry)
        fault = _guesses(baseline, outcomes)
        if resolved.requires_ability and not fault:
            (of_twins,) = replace(baseline, circuits=(empty_circuit(source),)).makes
            if store.owner(of_twins):
                fault = _twins_change_nothing(baseline, outcomes, store.read_entry(of_twins))
        if fault:
            yield fault


def _guesses(baseline: Evaluation, outcomes: pa.Table) -> str | None:
    two_way = pc.any(baseline.rows["two_way"]).as_py()
    needed = (TWO_WAY_CHANCE if two_way else 0) + _LEAST_GAIN
    accuracy = pc.mean(outcomes["correct"]).as_py()
    if accuracy >= needed:
        return None
    sentence = (
        f"{baseline.source.label} cannot do the task on condition {baseline.test.condition}: its "
        f"accuracy is {accuracy:.0%} on {len(outcomes)} test prompts, so its circuits there "
        f"will explain little; {needed:.0%} would do."
    )
    prefers = pc.mean(pc.greater(outcomes["logit_diff"], 0)).as_py() or 0
    if not two_way and prefers > TWO_WAY_CHANCE + 2 * _LEAST_GAIN:
        sentence += (
            f" It does put the right answer above the wrong one in {prefers:.0%}; "
            'scoring = "two-way" in [task] would count that.'
        )
    return sentence


def _twins_change_nothing(baseline: Evaluation, clean: pa.Table, corrupt: pa.Table) -> str | None:
    needed = TWO_WAY_CHANCE + _LEAST_GAIN
    lowered = pc.mean(pc.less(corrupt["prob"], clean["prob"])).as_py()
    if lowered >= needed:
        return None
    return (
        f"On condition {baseline.test.condition}, the corrupt twin makes the answer less likely "
        f"for only {lowered:.0%} of {len(clean)} test prompts, so circuits have little to "
        f"restore; {needed:.0%} would do."
    )
