"""What a verdict is held to: a metric, a margin, a level, and circuits that do the task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tidycircuits.core.frames import check_choice
from tidycircuits.core.scale import best_score, faithfulness_in, metric_named
from tidycircuits.stats.arrays import TIE
from tidycircuits.verbs.verdict.evidence import Evidence
from tidycircuits.verbs.verdict.tables import CircuitGroup
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED, Metric

RULES = ("pairwise", "mean")


@dataclass(frozen=True)
class Criteria:
    """As the caller gave them. A margin or chance of None is left to the metric and the data."""

    metric: Metric
    stated_margin: float | None
    chance: float | None
    rule: str
    looks: tuple[int, ...]  # the numbers of draws at which the study may stop

    @property
    def margin(self) -> float | None:
        """The caller's, or else the metric's. Logits and nats have none of their own."""
        return self.metric.margin if self.stated_margin is None else self.stated_margin

    @property
    def alpha(self) -> float:
        """The level of each one-sided bound. The looks share it equally."""
        return ALPHA / max(len(self.looks), 1)

    @property
    def conf_level(self) -> float:
        return 1 - 2 * self.alpha


@dataclass(frozen=True)
class Case:
    """One group's evidence, on the scale on which it is judged."""

    evidence: Evidence
    in_accuracy: Evidence | None  # shows that circuits do the task, where chance is not known
    unevaluated: list[str]  # conditions that have circuits and no results
    margin: float | None
    no_margin: str | None  # why there is none


def checked_criteria(
    metric: str,
    margin: float | None = None,
    chance: float | None = None,
    rule: str = "pairwise",
    looks: Sequence[int] | None = None,
) -> Criteria:
    stated: list[int] = [] if looks is None else np.atleast_1d(looks).tolist()
    declared = metric_named(metric)
    check_choice("rule", rule, RULES)
    if margin is not None:
        check_margin(margin, declared)
    if chance is not None:
        _check_chance(chance, declared, margin)
    if stated:
        if stated[0] < 2 or any(earlier >= later for earlier, later in pairwise(stated)):
            raise InputError(
                f"looks is {stated}, but must be rising numbers of draws, such as 3, 5 and 10"
            )
        if rule != "pairwise":
            raise InputError("looks need the pairwise rule")
    return Criteria(declared, margin, chance, rule, tuple(stated))


def check_margin(margin: float, metric: Metric = METRIC_NAMED["accuracy"]) -> None:
    if metric.margin is None:
        if not 0 < margin < np.inf:
            raise InputError(f"margin is {margin}, but must be a positive amount of {metric.label}")
    elif not 0 < margin < 1:
        raise InputError(
            f"margin is {margin}, but must be a fraction of {metric.label}, such as {metric.margin}"
        )


def _check_chance(chance: float, metric: Metric, margin: float | None) -> None:
    if not (np.isfinite(chance) and metric.low <= chance < metric.high):
        raise InputError(
            f"chance is {chance}, but must be the {metric.label} of guessing, such as 0.5"
        )
    if margin is None and metric.margin is None:
        raise InputError(
            f"without a margin, {metric.label} is judged as faithfulness, in which chance is 0; "
            "state a margin too, or no chance"
        )


def case_of(group: CircuitGroup, criteria: Criteria) -> Case | None:
    """None if the circuits have not been evaluated.

    Logits and nats have no natural margin, so without the caller's they are judged as faithfulness.
    """
    metric = criteria.metric
    margin = criteria.margin
    no_margin = None
    if margin is None:
        scale = faithfulness_in(metric.name)
        if group.has(scale):
            metric = scale
            margin = scale.margin
        else:
            no_margin = (
                f"There is no natural margin in {metric.label}, so state one. It would be judged "
                f"as faithfulness, but {group.undefined(scale)}."
            )
    evidence = group.evidence(metric)
    if evidence is None:
        return None
    if criteria.chance is not None:
        conditions = [replace(c, chance=criteria.chance) for c in evidence.conditions]
        evidence = replace(evidence, conditions=conditions)
    accuracy = METRIC_NAMED["accuracy"]
    in_accuracy = None
    if np.isnan([c.chance for c in evidence.conditions]).any() and group.has(accuracy):
        in_accuracy = group.evidence(accuracy)
    unevaluated = [name for name in group.conditions if name not in evidence.cube.conditions]
    return Case(evidence, in_accuracy, unevaluated, margin, no_margin)


def inabilities(case: Case) -> list[str | None]:
    """For each condition, why its pairs can have no verdict, if so."""
    reasons = []
    for t, condition in enumerate(case.evidence.conditions):
        gauge = case.evidence
        needed_gain = 2 * (case.margin or 0)
        if np.isnan(condition.chance) and case.in_accuracy:
            gauge = case.in_accuracy
            needed_gain = 0  # the margin is in another metric
        reason = inability(
            gauge.metric,
            own=gauge.own_score(t),
            model=gauge.conditions[t].model,
            chance=gauge.conditions[t].chance,
            needed_gain=needed_gain,
            where=f" on {condition.name}",
        )
        reasons.append(reason)
    return reasons


def inability(
    metric: Metric, own: float, model: float, chance: float, needed_gain: float, where: str
) -> str | None:
    """Circuits that do nothing are trivially equivalent, so they support no verdict.

    Nor does a margin that is over half of all that the model gains over chance.
    """
    label = metric.label
    if np.isnan(chance):
        return (
            f"The circuits may be unfaithful{where}: there are no results of the empty circuit "
            f"(kind empty), and no accuracy, to compare their {label} with."
        )
    own_gain = metric.sign * (own - chance)
    gain = metric.sign * (model - chance)
    if np.isnan(model):
        if own_gain < abs(best_score(metric) - chance) / 2:
            return (
                f"The circuits may be unfaithful{where}: their {label} is {own:z.3f}, and there "
                "are no results of the full model (kind full) to show how far that is on the way "
                f"from chance ({chance:.3g})."
            )
        gain = own_gain
    if gain <= 0:
        return (
            f"The model cannot do the task{where}: its {label} is {model:z.3f}, and chance "
            f"{chance:.3g}."
        )
    if own_gain < gain / 2:
        return (
            f"The circuits are unfaithful{where}: their {label} of {own:z.3f} is less than "
            f"halfway from chance ({chance:.3g}) to the model's {model:z.3f}. Larger circuits "
            "may do."
        )
    if gain < needed_gain - TIE:
        return (
            f"The margin is too wide{where}: all that is gained over chance there is {gain:.3f} "
            f"in {label}, which is under twice the margin."
        )
    return None
