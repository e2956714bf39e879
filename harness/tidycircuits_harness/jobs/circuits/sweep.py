"""Choosing a threshold or a size from a sweep's results on validation prompts."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import edges_entry
from tidycircuits_harness.study.circuits import Sweep
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED
from tidycircuits_schemas.store.disk import DiskStore

# No work makes this entry, so what waits for it runs only once it has been planned again.
_PENDING = "a sweep's choice"
_PARTS = 8  # into which a round of a size sweep cuts the gap that is left
_PRECISION = 0.02  # a size sweep ends when that gap is at most this share of the size
_ROUNDING = 1e-5  # what float32 leaves of a difference that should be 0


class Choice(NamedTuple):
    """What a sweep gives the circuits of its block."""

    column: str  # threshold or size
    value: float | None  # None until the sweep is done
    rule: str  # in words

    @property
    def waits_for(self) -> tuple[str, ...]:
        return (_PENDING,) if self.value is None else ()


class Yardstick(NamedTuple):
    """The evaluations that give faithfulness its 1 and its 0 on one validation set."""

    whole: Evaluation
    empty: Evaluation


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
    if not _are_stored([whole, *tried], store):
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


def choose_size(
    at_least: float,
    metric: str,
    yardsticks: Sequence[Yardstick],
    trials_of: Callable[[int], Sequence[Evaluation]],
    store: DiskStore,
) -> tuple[Choice, list[int]]:
    """The smallest size at which all trials reach a faithfulness, and the sizes to try so far.

    The first round tries the powers of two. Each later one tries sizes between the smallest that
    has reached it and the one before, so a size that reaches it only between two others that do
    not is missed.
    """
    source = yardsticks[0].whole.source
    n_edges = source.graph.n_edges()
    rule = (
        f"the smallest size with a faithfulness of at least {at_least} in {metric} on the "
        "validation prompts of every condition"
    )
    pending = Choice("size", None, rule)
    sizes = [2**power for power in range((n_edges - 1).bit_length())]
    if not _are_stored([end for yardstick in yardsticks for end in yardstick], store):
        return pending, sizes
    scales = {yardstick.whole.test: _scale(yardstick, metric, store) for yardstick in yardsticks}

    def faithfulness(trial: Evaluation) -> float:
        empty, gain = scales[trial.test]
        return (trial.result(store, metric) - empty) / gain

    tried: list[int] = []
    too_small, enough = 0, n_edges  # no edges score 0, and all score 1
    while sizes:
        tried += sizes
        if not _are_stored([trial for size in sizes for trial in trials_of(size)], store):
            return pending, tried
        for size in sizes:
            if min(map(faithfulness, trials_of(size))) >= at_least:
                enough = size
                break
            too_small = size
        sizes = _sizes_between(too_small, enough)

    if enough == n_edges:
        worst = min(trials_of(too_small), key=faithfulness)
        raise InputError(
            f"for {source.label}, no size short of all {n_edges} edges gives a faithfulness of "
            f"{at_least} in {metric}: with {too_small} edges, condition {worst.test.condition} "
            f"has {faithfulness(worst):.6g}. Ask for less, or give a size; the scores are stored"
        )
    return Choice("size", enough, rule), tried


def _sizes_between(low: int, high: int) -> list[int]:
    """Evenly spaced, or none if the two are close enough."""
    if high - low <= _PRECISION * high:
        return []
    return sorted({low + (high - low) * part // _PARTS for part in range(1, _PARTS)} - {low})


def _scale(yardstick: Yardstick, metric: str, store: DiskStore) -> tuple[float, float]:
    """The empty circuit's score, and the model's score minus that."""
    whole = yardstick.whole.result(store, metric)
    empty = yardstick.empty.result(store, metric)
    if METRIC_NAMED[metric].sign * (whole - empty) <= _ROUNDING:
        test = yardstick.whole.test
        raise InputError(
            f"faithfulness is undefined on the validation prompts of condition {test.condition}, "
            f"draw {test.draw}: the {metric} of {yardstick.whole.source.label} is {whole:.3g}, "
            f"which is no better than the empty circuit's {empty:.3g}. Give a size, or another "
            "metric"
        )
    return empty, whole - empty


def _are_stored(evaluations: Iterable[Evaluation], store: DiskStore) -> bool:
    return all(store.owner(entry) for evaluation in evaluations for entry in evaluation.makes)
