"""Choosing a threshold from a sweep's results on validation prompts."""

from collections.abc import Sequence
from typing import NamedTuple

from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.jobs.circuits.rows import edges_unit
from tidycircuits_harness.study.circuits import Sweep
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore

# No work makes this unit, so what waits for it runs only once it has been planned again.
_PENDING = "a threshold"


class SweptThreshold(NamedTuple):
    threshold: float | None  # None until the sweep is done
    rule: str  # in words
    needs: tuple[str, ...]


class _Point(NamedTuple):
    n_edges: int
    kl: float
    retention: float
    threshold: float


def choose(
    sweep: Sweep, whole: Evaluation, tried: Sequence[Evaluation], store: DiskStore
) -> SweptThreshold:
    """`whole` is the full model's evaluation. Ties go to the smaller circuit, then the lower KL."""
    low, high = sweep.size_range
    rule = (
        f"the smallest circuit with retention of at least {sweep.min_retention} and KL below "
        f"{sweep.max_kl}"
        if sweep.rule == "smallest_faithful"
        else f"the best retention among circuits with {low} to {high} of all edges"
    )
    if not all(store.owner(unit) for step in (whole, *tried) for unit in step.makes):
        return SweptThreshold(None, rule, (_PENDING,))

    accuracy, total = whole.result(store, "accuracy"), whole.source.graph.n_edges()
    points = sorted(
        _Point(
            len(store.read_unit(edges_unit(step.circuits[0]))),
            step.result(store, "kl"),
            step.result(store, "accuracy") / accuracy if accuracy else 0,
            step.circuits[0]["threshold"],
        )
        for step in tried
    )
    if sweep.rule == "smallest_faithful":
        fit = [p for p in points if p.retention >= sweep.min_retention and p.kl < sweep.max_kl]
    else:
        fit = [p for p in points if low <= p.n_edges / total <= high]
        fit.sort(key=lambda point: -point.retention)
    if not (fit and accuracy):
        cause = f"no threshold gives {rule}" if accuracy else "it gets no validation prompt right"
        raise InputError(
            f"for {whole.source.label}, {cause}. The sweep is stored: see `tidycircuits analyze "
            "STORE pareto`, then change the rule or give a threshold"
        )
    return SweptThreshold(fit[0].threshold, rule, ())
