"""Whether a model can do the task, as its first evaluations show before any search."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits_harness.jobs.circuits.evaluations import LEAST_GAIN, Evaluation
from tidycircuits_harness.jobs.circuits.jobs import baselines
from tidycircuits_harness.jobs.circuits.rows import empty_circuit
from tidycircuits_harness.jobs.work import ResolvedStudy
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_schemas.kinds.metrics import TWO_WAY_CHANCE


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
    needed = baseline.needed_accuracy
    accuracy = pc.mean(outcomes["correct"]).as_py()
    if accuracy >= needed:
        return None
    where = "" if baseline.source.checkpoints else f" on condition {baseline.test.condition}"
    sentence = (
        f"{baseline.running.label} cannot do the task{where}: its accuracy is {accuracy:.0%} on "
        f"{len(outcomes)} test prompts, so its circuits there will explain little; {needed:.0%} "
        "would do."
    )
    prefers = pc.mean(pc.greater(outcomes["logit_diff"], 0)).as_py() or 0
    if not two_way and prefers > TWO_WAY_CHANCE + 2 * LEAST_GAIN:
        sentence += (
            f" It does put the right answer above the wrong one in {prefers:.0%}; "
            'scoring = "two-way" in [task] would count that.'
        )
    return sentence


def _twins_change_nothing(baseline: Evaluation, clean: pa.Table, corrupt: pa.Table) -> str | None:
    needed = TWO_WAY_CHANCE + LEAST_GAIN
    lowered = pc.mean(pc.less(corrupt["prob"], clean["prob"])).as_py()
    if lowered >= needed:
        return None
    return (
        f"On condition {baseline.test.condition}, the corrupt twin makes the answer less likely "
        f"for only {lowered:.0%} of {len(clean)} test prompts, so circuits have little to "
        f"restore; {needed:.0%} would do."
    )
