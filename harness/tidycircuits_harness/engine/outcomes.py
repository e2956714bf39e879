"""What circuits answer, prompt by prompt: the measured columns of the table `outcomes`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tidycircuits_harness.engine.ablation import final_stream
from tidycircuits_harness.engine.answers import Answers, Prediction, Targets
from tidycircuits_harness.engine.batch import Batch, with_parts
from tidycircuits_harness.engine.forward import predict
from tidycircuits_harness.engine.model import Model
from tidycircuits_schemas.graph import Mask


class Measurement(NamedTuple):
    # From the circuit's prediction and the full model's to a value for each prompt.
    compute: Callable[[Prediction, Prediction], Tensor]
    needs_wrong: bool = False  # if so, it means nothing for a prompt with no wrong answer


def _kl(circuit: Prediction, full: Prediction) -> Tensor:
    return (full.log_probs - circuit.log_probs).mul_(full.probs).sum(1)


def _logit_diff(circuit: Prediction, full: Prediction) -> Tensor:
    targets = circuit.targets
    return targets.right.mean(circuit.log_probs) - targets.wrong.mean(circuit.log_probs)


def _prob_diff(circuit: Prediction, full: Prediction) -> Tensor:
    return circuit.prob_right - circuit.prob_wrong


MEASUREMENTS = {
    "correct": Measurement(lambda circuit, full: circuit.correct),
    "top5": Measurement(lambda circuit, full: circuit.hits.any(1)),
    "prob": Measurement(lambda circuit, full: circuit.prob_right),
    "prediction": Measurement(lambda circuit, full: circuit.likeliest[:, 0]),
    "kl": Measurement(_kl),
    "logit_diff": Measurement(_logit_diff, needs_wrong=True),
    "prob_diff": Measurement(_prob_diff, needs_wrong=True),
}


@torch.no_grad()
def measure_outcomes(
    model: Model,
    batches: Iterable[Batch],
    circuits: Sequence[Mask | None],
    answers: Answers,
    wrong: Answers,
    two_way: Sequence[bool] | None = None,
) -> list[dict[str, Tensor]]:
    """Every measurement of each circuit, on the CPU; None stands for the model itself.

    All circuits share each batch's prefix, its corrupt pass and the model's distribution.
    """
    targets = Targets.of(answers, wrong, two_way, model.embed)
    measured: list[dict[str, list[Tensor]]] = [
        {name: [] for name in MEASUREMENTS} for _ in circuits
    ]
    for batch, part in with_parts(batches):
        full = Prediction(batch.log_probs(model), targets.part(part))
        for keep, columns in zip(circuits, measured, strict=True):
            circuit = full
            if keep is not None:
                circuit = Prediction(predict(model, final_stream(model, batch, keep)), full.targets)
            for name, measurement in MEASUREMENTS.items():
                columns[name].append(measurement.compute(circuit, full))
    return [
        {name: torch.cat(parts).cpu() for name, parts in columns.items()} for columns in measured
    ]
