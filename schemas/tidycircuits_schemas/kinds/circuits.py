"""Every kind of circuit, with all that the harness and the analysis must know of it."""

from dataclasses import dataclass
from typing import Literal

# What a derived circuit is made from: one discovered circuit, the circuits of all conditions in a
# draw, those of a condition in all draws, or the scores of all edges.
Parents = Literal["circuit", "conditions", "draws", "scores"]

# Of scores that only order the edges, and so have no sign and no sum.
MEANING_OF_RANKING = "log(number of edges / the edge's rank)"


@dataclass(frozen=True)
class CircuitKind:
    """A value of the column `kind`. The harness's rule for a derived one is in `derived.py`."""

    name: str
    meaning: str
    parents: Parents | None = None  # None unless it is derived
    derive: tuple[str, ...] = ()  # the words that ask for it in `derive` of [controls]
    is_baseline: bool = False  # every model has one, whatever the study finds
    needs_cell: bool = False  # its row must name a condition and a draw
    has_condition: bool = True  # whether it belongs to one condition
    on_own_condition: bool = False  # it is evaluated on that condition only
    means_only: bool = False  # there are many, so their `metrics` are kept and no `outcomes`
    is_series: bool = False  # it is one point of a series over thresholds or sizes


CIRCUIT_KINDS = {
    kind.name: kind
    for kind in (
        CircuitKind("discovered", "found on a condition in a draw", needs_cell=True),
        CircuitKind("full", "the whole model", is_baseline=True, has_condition=False),
        CircuitKind(
            "empty",
            "no edge at all: the zero of faithfulness",
            is_baseline=True,
            has_condition=False,
        ),
        CircuitKind("scored", "all edges, with rows in `scores`"),
        CircuitKind("recorded", "the edges that have rows in `prompt_edges`", has_condition=False),
        CircuitKind(
            "sweep",
            "found at a threshold, or cut from scores at a size, that a sweep tries",
            parents="scores",
            is_series=True,
        ),
        CircuitKind(
            "core",
            "the edges in at least `sharing` of a draw's circuits",
            parents="conditions",
            derive=("core", "k_sweep"),
            has_condition=False,
        ),
        CircuitKind(
            "core_plus_specific",
            "the core, and the edges that only this condition's circuit has",
            parents="conditions",
            derive=("core_plus_specific",),
        ),
        CircuitKind(
            "core_plus_own",
            "the core, and all other edges of this condition's circuit",
            parents="conditions",
            derive=("core_plus_own",),
        ),
        CircuitKind(
            "outside_core",
            "a discovered circuit without its core",
            parents="conditions",
            derive=("outside_core",),
            on_own_condition=True,
        ),
        CircuitKind(
            "core_plus_random",
            "the core, padded with random edges to the size of the average circuit",
            parents="conditions",
            has_condition=False,
            means_only=True,
        ),
        CircuitKind(
            "consensus",
            "the edges in at least `sharing` of a condition's draws",
            parents="draws",
            derive=("majority", "union"),
        ),
        CircuitKind(
            "complement",
            "all edges outside a discovered circuit",
            parents="circuit",
            derive=("complement",),
            on_own_condition=True,
        ),
        CircuitKind(
            "random",
            "as many random edges as a discovered circuit has",
            parents="circuit",
            on_own_condition=True,
            means_only=True,
        ),
        CircuitKind(
            "curve",
            "the `size` best of the scored edges",
            parents="scores",
            on_own_condition=True,
            means_only=True,
            is_series=True,
        ),
        CircuitKind(
            "without_sinks",
            "a discovered circuit without its edges into BOS sinks",
            parents="circuit",
            on_own_condition=True,
            means_only=True,
        ),
        CircuitKind(
            "without_random",
            "a discovered circuit without as many random edges as end in BOS sinks",
            parents="circuit",
            on_own_condition=True,
            means_only=True,
        ),
    )
}


def circuit_kind(name: str) -> CircuitKind:
    """An import may bring a kind of the user's own, which has no special property."""
    return CIRCUIT_KINDS.get(name) or CircuitKind(name, "a kind of the user's own")
