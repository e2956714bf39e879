"""From scored edges to a circuit."""

from typing import Literal, get_args

import numpy as np
import polars as pl

from tidycircuits.core.frames import check_choice
from tidycircuits.core.nodes import running_order
from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits_schemas.graph import prune_dead_ends

Selection = Literal["magnitude", "signed", "negated"]


def merit(scores: Floats, selection: str) -> Floats:
    """What edges are ranked by, the highest first. `negated` is for scores of a loss."""
    check_choice("selection", selection, get_args(Selection))
    return (
        np.abs(scores) if selection == "magnitude" else scores if selection == "signed" else -scores
    )


def tie_order(edges: pl.DataFrame) -> Ints:
    """The rows by destination, port and source. Of tied edges, the earlier in this order wins."""
    port = edges["port"].cast(pl.String).replace_strict({"k": 1, "v": 2}, default=0)
    place = (running_order(edges["dst"]) * 3 + port) * 2**30 + running_order(edges["src"])
    return np.argsort(place.to_numpy(), kind="stable")


def best(edges: pl.DataFrame, size: int, selection: str) -> pl.DataFrame:
    """Exactly `size` of the edges."""
    values = merit(edges["score"].to_numpy(), selection)
    contenders = edges.filter(values >= np.partition(values, -size)[-size])
    contenders = contenders[tie_order(contenders)]
    ranking = np.argsort(-merit(contenders["score"].to_numpy(), selection), kind="stable")
    return contenders[ranking[:size]]


def without_dead_ends(edges: pl.DataFrame) -> pl.DataFrame:
    """The edges that lie on a path from `input` to `logits`, through any port."""
    ends = pl.concat([edges["src"], edges["dst"], pl.Series(["input", "logits"])])
    numbers = np.unique(running_order(ends).to_numpy(), return_inverse=True)[1]
    src, dst = numbers[:-2].reshape(2, -1)
    keep = np.zeros((numbers[-1] + 1,) * 2, dtype=bool)
    keep[dst, src] = True
    return edges.filter(prune_dead_ends(keep)[dst, src])
