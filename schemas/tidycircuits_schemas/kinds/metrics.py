"""Every metric, with all that the harness and the analysis must know of it."""

from dataclasses import dataclass
from math import inf

TWO_WAY_CHANCE = 0.5  # of accuracy, where the right answer need only beat a wrong one
# MIB takes each area from the faithfulness curve of another `selection`.
CURVE_OF_AREA = {"cpr": "signed", "cmd": "magnitude"}


@dataclass(frozen=True)
class Metric:
    """A stored metric is the mean of a `column` of `outcomes`.

    A faithfulness has `bases` instead: the first of them that a test set has is rescaled, so that
    the empty circuit scores 0 and the model 1.
    """

    name: str
    label: str  # its name in a sentence
    column: str | None = None
    bases: tuple[str, ...] = ()
    sign: int = 1  # -1 where lower is better
    low: float = -inf
    high: float = inf
    chance: float | None = 0.0  # the score without the task; None if only the empty circuit tells
    margin: float | None = None  # the default for equivalence; logits and nats have none
    description: str = ""  # of its column
    is_flag: bool = False  # its column is true or false for each prompt
    required: bool = False  # every row of `outcomes` has its column

    @property
    def limits(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def difference_limits(self) -> tuple[float, float]:
        """The range of one score minus another."""
        return self.low - self.high, self.high - self.low

    @property
    def is_bounded(self) -> bool:
        return self.high - self.low < inf


def _faithfulness(name: str, label: str, *bases: str, high: float = inf) -> Metric:
    return Metric(name, label, bases=bases, high=high, margin=0.1)


METRIC_NAMED = {
    metric.name: metric
    for metric in (
        Metric(
            "accuracy",
            "accuracy",
            "correct",
            low=0,
            high=1,
            margin=0.05,
            description="Whether the answer is the likeliest token.",
            is_flag=True,
            required=True,
        ),
        Metric(
            "top5_accuracy",
            "top-5 accuracy",
            "top5",
            low=0,
            high=1,
            margin=0.05,
            description="Whether it is among the five likeliest.",
            is_flag=True,
        ),
        Metric(
            "prob",
            "answer probability",
            "prob",
            low=0,
            high=1,
            margin=0.05,
            description="Its probability.",
        ),
        Metric(
            "kl",
            "KL",
            "kl",
            sign=-1,
            low=0,
            chance=None,
            description="KL(model ‖ circuit) at the last position, in nats.",
        ),
        Metric(
            "logit_diff",
            "logit difference",
            "logit_diff",
            description="The answer's logit minus the wrong token's.",
        ),
        Metric(
            "prob_diff",
            "probability difference",
            "prob_diff",
            low=-1,
            high=1,
            margin=0.05,
            description="The probability of the right tokens minus that of the wrong ones.",
        ),
        _faithfulness("faithfulness", "faithfulness", "logit_diff", "prob_diff", "kl"),
        _faithfulness("faithfulness_logit_diff", "faithfulness of logit difference", "logit_diff"),
        _faithfulness(
            "faithfulness_prob_diff", "faithfulness of probability difference", "prob_diff"
        ),
        _faithfulness("faithfulness_kl", "faithfulness of KL", "kl", high=1),
    )
}
METRIC_SOURCES = {name: metric.column for name, metric in METRIC_NAMED.items() if metric.column}
