"""From scored edges to a circuit."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import polars as pl

from tidycircuits.core.frames import check_choice
from tidycircuits.core.nodes import running_order
from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.graph import Mask, prune_dead_ends
from tidycircuits_schemas.greedy import greedy_edges

Selection = Literal["magnitude", "signed", "negated"]
SelectionRule = Literal[Selection, "greedy"]

_MERITS: dict[str, Callable[[Floats], Floats]] = {
    "magnitude": np.abs,
    "signed": np.positive,
    "negated": np.negative,  # for scores of a loss
}
_PORT_ORDER = {"k": 1, "v": 2}  # after q, or a joint port
_N_PORTS = 3
_ABOVE_EVERY_NODE = 2**30  # in `running_order`


def check_count(name: str, count: object) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"{option(name, count)}: give a whole number, from 1")


def merit(scores: Floats, selection: str) -> Floats:
    """What edges are ranked by, the highest first."""
    check_choice("selection", selection, list(_MERITS))
    return _MERITS[selection](scores)


def tie_order(edges: pl.DataFrame) -> Ints:
    """The rows by destination, port and source. Of tied edges, the earlier in this order wins."""
    port = edges["port"].cast(pl.String).replace_strict(_PORT_ORDER, default=0)
    # One number for the three, so that one sort does.
    into = running_order(edges["dst"]) * _N_PORTS + port
    position = into * _ABOVE_EVERY_NODE + running_order(edges["src"])
    return np.argsort(position.to_numpy(), kind="stable")


def best(edges: pl.DataFrame, size: int, selection: str) -> pl.DataFrame:
    """Exactly `size` of the edges."""
    merits = merit(edges["score"].to_numpy(), selection)
    cutoff = np.partition(merits, -size)[-size]
    contenders = edges.filter(merits >= cutoff)
    contenders = contenders[tie_order(contenders)]
    ranking = np.argsort(-merit(contenders["score"].to_numpy(), selection), kind="stable")
    return contenders[ranking[:size]]


def top(edges: pl.DataFrame, size: int, rule: str) -> pl.DataFrame:
    """By any `SelectionRule`."""
    return _grown_greedily(edges, size) if rule == "greedy" else best(edges, size, rule)


def tie_note(scores: pl.Series, chosen: pl.Series, rule: str) -> str | None:
    """What to say if the last of the `chosen` scores is shared by some that were not chosen."""
    if chosen.is_empty():
        return None
    selection = "magnitude" if rule == "greedy" else rule
    merits = merit(chosen.to_numpy(), selection)
    n_taken = (merits == merits.min()).sum()
    n_left = (merit(scores.to_numpy(), selection) == merits.min()).sum() - n_taken
    if not n_left:
        return None
    return (
        f"{n_taken:,} of the {len(chosen):,} score {chosen[int(merits.argmin())]:g} and were "
        f"chosen by position, over {n_left:,} that score as well"
    )


def _grown_greedily(edges: pl.DataFrame, size: int) -> pl.DataFrame:
    """`size` of the edges, taken back from `logits`; fewer if no more of them lead there."""
    edges = edges[tie_order(edges)]
    src = running_order(edges["src"]).to_numpy()
    dst = running_order(edges["dst"]).to_numpy()
    logits = running_order(pl.Series(["logits"])).item()
    return edges[greedy_edges(src, dst, edges["score"].to_numpy(), logits, size)]


def without_dead_ends(edges: pl.DataFrame) -> pl.DataFrame:
    """The edges that lie on a path from `input` to `logits`, through any port."""
    return edges.filter(Paths(edges).among(np.ones(len(edges), dtype=bool)))


class Paths:
    """Prunes circuits that are made of some of the `edges`.

    The walk is the one that discovery uses, and not networkx's, so that both prune alike.
    """

    def __init__(self, edges: pl.DataFrame) -> None:
        src_order = running_order(edges["src"]).to_numpy()
        dst_order = running_order(edges["dst"]).to_numpy()
        ends = running_order(pl.Series(["input", "logits"])).to_numpy()
        nodes = np.unique(np.concatenate([src_order, dst_order, ends]))
        self._n_nodes = len(nodes)
        self._src = np.searchsorted(nodes, src_order)
        self._dst = np.searchsorted(nodes, dst_order)

    def among(self, chosen: Mask) -> Mask:
        """Those of the `chosen` edges that lie on a path of them from `input` to `logits`."""
        keep = np.zeros((self._n_nodes, self._n_nodes), dtype=bool)
        keep[self._dst[chosen], self._src[chosen]] = True
        return chosen & prune_dead_ends(keep)[self._dst, self._src]
