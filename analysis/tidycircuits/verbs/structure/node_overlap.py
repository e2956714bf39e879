"""Do two circuits share more heads than chance gives?"""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import polars as pl

from tidycircuits.core.design import CIRCUIT, loose_rows
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame
from tidycircuits.core.groups import Group, groups
from tidycircuits.core.result import Result, need
from tidycircuits.core.shapes import NO_SHAPE, graph_of, shapes
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.intervals import Interval
from tidycircuits.verbs.structure.nodes import circuit_nodes
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph, Mask, node_fault
from tidycircuits_schemas.tables import NODES
from tidycircuits_schemas.tables.checks import describe

_INNER = dict.fromkeys(["circuit", "other", "against"], pl.String)
_EXTRA = dict.fromkeys(["n_heads", "other_n_heads", "shared"], pl.Int64)
_EXTRA_SHARES = dict.fromkeys(["chance", "jaccard"], pl.Float64)
_METHOD = "one-sided exact test; interval from the spread of random heads"


class _Heads(NamedTuple):
    name: str
    has: Mask  # [layer, head]


def node_overlap(
    nodes: Frame,
    edges: Frame | None = None,
    *,
    models: Frame | None = None,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The heads that each circuit of `nodes` shares with each `other` circuit of its model.

    The others are those of `nodes`, and the discovered ones of `edges`, which stand for the heads
    that they touch. MLPs are left out, since most lists keep them all. The estimate is `shared`
    minus `chance`, which is its mean for random heads. A pair has a row `against` each of:

    any heads     as many heads, from anywhere
    same layers   as many in each layer. Circuits that merely favour the same layers do not pass

    The unit is the head: the test is of these two circuits, and not of the methods behind them.
    """
    listed = loose_rows(nodes, ["node"], NODES).filter(pl.col("kind") != "scored")
    parts = [listed.select(*CIRCUIT, "node", is_listed=True)]
    if edges is not None:
        touched = loose_rows(circuit_nodes(edges), ["node"], NODES)
        touched = touched.filter(pl.col("kind").is_in(["discovered", "pooled"]))
        parts.append(touched.select(*CIRCUIT, "node", is_listed=False))
    rows = pl.concat(parts, how="vertical_relaxed").join(listed, "model", "semi", nulls_equal=True)
    graphs = {
        row["model"]: graph_of(row) for row in shapes(rows["model"].unique(), models).to_dicts()
    }

    def compute(group: Group) -> Iterator[Result]:
        need(group.key["model"] in graphs, NO_SHAPE)
        graph = graphs[group.key["model"]]
        of_nodes = _circuits(group.rows.filter("is_listed"), graph)
        of_edges = _circuits(group.rows.filter(is_listed=False), graph)
        pairs = [*combinations(of_nodes, 2), *product(of_nodes, of_edges)]
        need(pairs, "the model has no other circuit")
        for one, other in pairs:
            strata = {"any heads": 1, "same layers": graph.n_layers}
            for against, n in strata.items():
                row = _excess(one.has.reshape(n, -1), other.has.reshape(n, -1), conf_level)
                yield row.with_columns(circuit=one.name, other=other.name, against=against)

    defaults = Result(term="excess", conf_level=conf_level, method=_METHOD, unit="head")
    return per_group(rows, ["model"], compute, defaults, inner=_INNER, extra=_EXTRA | _EXTRA_SHARES)


def _circuits(rows: pl.DataFrame, graph: Graph) -> list[_Heads]:
    circuits = []
    for key, circuit in groups(rows, CIRCUIT):
        for node in circuit["node"]:
            if fault := node_fault(node, graph):
                raise InputError(f"{key['model']}: {fault}")
        has = np.isin(graph.nodes[1:-1], circuit["node"].to_list()).reshape(graph.n_layers, -1)
        named = {
            name: key[name]
            for name in ("variant", "threshold", "size", "condition", "draw", "seed")
        }
        name = ", ".join(filter(None, [key["discovery"], describe(named), key["selection"]]))
        circuits.append(_Heads(name, has[:, : graph.n_heads]))
    return circuits


def _excess(one: Mask, other: Mask, conf_level: float) -> Result:
    """Of two sets [stratum, head], within whose strata heads are drawn at random."""
    shared = int((one & other).sum())
    chances = _null_distribution(one, other)
    chance = float(chances @ np.arange(len(chances)))
    tails = [(1 - conf_level) / 2, (1 + conf_level) / 2]
    least, most = np.searchsorted(chances.cumsum(), tails)
    row = Result(n=one.size, p_value=float(chances[shared:].sum()))
    row = row.with_interval(Interval(shared - chance, shared - most, shared - least))
    if least == most:
        row = row.noted("degenerate: nearly all random sets share equally many")
    return row.holding_estimate("the spread is lopsided").with_columns(
        n_heads=int(one.sum()),
        other_n_heads=int(other.sum()),
        shared=shared,
        chance=chance,
        jaccard=shared / (one | other).sum(),
    )


def _null_distribution(one: Mask, other: Mask) -> Floats:
    """The chance of each shared count: hypergeometric in a stratum, and summed over the strata."""
    from scipy import stats

    n = one.shape[1]
    counts = zip(one.sum(1), other.sum(1), strict=True)
    return np.asarray(
        reduce(np.convolve, [stats.hypergeom.pmf(range(n + 1), n, a, b) for a, b in counts])
    )
