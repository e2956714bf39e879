"""Whether a model can do its task, which is worth knowing before hours of discovery."""

from collections.abc import Iterator

import pyarrow.compute as pc

from tidycircuits_harness.jobs.circuits.jobs import baselines
from tidycircuits_harness.jobs.resolved import Setting
from tidycircuits_harness.models.loading import ModelSource

_LEAST_GAIN = 0.1  # in accuracy, over guessing


def inabilities(setting: Setting, source: ModelSource) -> Iterator[str]:
    """A sentence per condition on which the full model is hardly better than guessing."""
    for step in baselines(setting, source):
        if not setting.store.owner(step.makes[0]):
            continue
        rows = setting.store.read_unit(step.makes[0])
        two_way = pc.any(step.rows["two_way"]).as_py()
        accuracy = pc.mean(rows["correct"]).as_py()
        if accuracy < 0.5 * bool(two_way) + _LEAST_GAIN:
            told = (
                f"{source.label} cannot do the task on condition {step.test.condition}: its "
                f"accuracy is {accuracy:.0%} on {len(rows)} test prompts, so its circuits there "
                "will explain little."
            )
            prefers = pc.mean(pc.greater(rows["logit_diff"], 0)).as_py() or 0
            if not two_way and prefers > 0.5 + 2 * _LEAST_GAIN:
                told += (
                    f" It does put the right answer above the wrong one in {prefers:.0%}; "
                    'scoring = "two-way" in [task] would count that.'
                )
            yield told
