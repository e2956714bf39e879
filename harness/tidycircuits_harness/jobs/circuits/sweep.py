"""Choosing a threshold from a sweep's results on validation prompts."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import edges_entry
from tidycircuits_harness.study.circuits import Sweep
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore

# No work makes this entry, so what waits for it runs only once it has been planned again.
_PENDING = "a sweep's choice"


class Choice(NamedTuple):
    """What a sweep gives the circuits of its block."""

    column: str  # threshold or size
    value: float | None  # None until the sweep is done
    rule: str  # in words

    @property
    def waits_for(self) -> tuple[str, ...]:
        return (_PENDING,) if self.value is None else ()


class _SweepPoint(NamedTuple):
    n_edges: int
    kl: float
    retention: float
    threshold: float
    share: float  # of all edges


# From points in the order of their size to those that fit, the best first.
_Ranking = Callable[[list[_SweepPoint]], list[_SweepPoint]]


def _smallest_faithful(sweep: Sweep) -> tuple[str, _Ranking]:
    def best_first(points: list[_SweepPoint]) -> list[_SweepPoint]:
        return [p for p in points if p.retention >= sweep.min_retention and p.kl < sweep.max_kl]

    words = (
        f"the smallest circuit with retention of at least {sweep.min_retention} and KL below "
        f"{sweep.max_kl}"
    )
    return words, best_first


def _best_in_range(sweep: Sweep) -> tuple[str, _Ranking]:
    low, high = sweep.size_range

    def best_first(points: list[_SweepPoint]) -> list[_SweepPoint]:
        in_range = [point for point in points if low <= point.share <= high]
        return sorted(in_range, key=lambda point: -point.retention)

    return f"the best retention among circuits with {low} to {high} of all edges", best_first


_RULES = {"smallest_faithful": _smallest_faithful, "best_in_range": _best_in_range}


def choose_threshold(
    sweep: Sweep, whole: Evaluation, tried: Sequence[Evaluation], store: DiskStore
) -> Choice:
    """`whole` is the full model's evaluation. Ties go to the smaller circuit, then the lower KL."""
    rule, best_first = _RULES[sweep.rule](sweep)
    if not are_stored([whole, *tried], store):
        return Choice("threshold", None, rule)

    accuracy = whole.result(store, "accuracy")
    points = sorted(_point(evaluation, accuracy, store) for evaluation in tried)
    fit = best_first(points)
    if not (fit and accuracy):
        cause = f"no threshold gives {rule}" if accuracy else "it gets no validation prompt right"
        raise InputError(
            f"for {whole.source.label}, {cause}. The sweep is stored: see `tidycircuits analyze "
            "STORE pareto`, then change the rule or give a threshold"
        )
    return Choice("threshold", fit[0].threshold, rule)


def _point(evaluation: Evaluation, model_accuracy: float, store: DiskStore) -> _SweepPoint:
    (circuit,) = evaluation.circuits
    n_edges = len(store.read_entry(edges_entry(circuit)))
    accuracy = evaluation.result(store, "accuracy")
    return _SweepPoint(
        n_edges,
        kl=evaluation.result(store, "kl"),
        retention=accuracy / model_accuracy if model_accuracy else 0,
        threshold=circuit["threshold"],
        share=n_edges / evaluation.source.graph.n_edges(),
    )


def are_stored(evaluations: Iterable[Evaluation], store: DiskStore) -> bool:
    return all(store.owner(entry) for evaluation in evaluations for entry in evaluation.makes)
