"""The check that rows are the edges of one circuit, on its way into a store or out of it."""

import polars as pl

from tidycircuits.core.nodes import STAGE, running_order
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import PORTS, Graph, edge_fault
from tidycircuits_schemas.reading.limits import MAX_EDGES, MAX_NODES
from tidycircuits_schemas.tables.checks import Locate

_ALL_PORTS = ("joint", *PORTS)
_BEYOND_EVERY_NODE = 2**30  # in `running_order`


def check_edges(
    edges: pl.DataFrame, graph: Graph | None, place: Locate, *, finite: bool = True
) -> None:
    """Raise at the first row that is no edge of one circuit in `graph`, or in any if it is None."""

    def refuse(bad: pl.Series, cause: str | None = None) -> None:
        if not bad.any():
            return
        row = bad.arg_true()[0]
        src, dst, port = edges.select(EDGE).row(row)
        fault = cause.format(src=src, dst=dst, port=port) if cause else edge_fault(src, dst, graph)
        raise InputError(f"{place(row)}: {str(fault)[:300]}")

    names = pl.concat([edges["src"].unique(), edges["dst"].unique()]).unique()
    if len(edges) > MAX_EDGES or len(names) > MAX_NODES:
        raise InputError(
            f"{place(0)}: a circuit is limited to {MAX_EDGES:,} edges and {MAX_NODES:,} nodes"
        )
    src_order = running_order(edges["src"])
    dst_order = running_order(edges["dst"])
    impossible = src_order // STAGE >= dst_order // STAGE
    if graph and graph.parallel:
        impossible = impossible | _is_within_block(src_order, dst_order)
    if unknown := [name for name in names if not _is_node(name, graph)]:
        impossible = impossible | edges["src"].is_in(unknown) | edges["dst"].is_in(unknown)
    refuse(impossible)

    split = edges["port"] != "joint"
    into_head = _is_head(dst_order)
    refuse(split & ~into_head, "the port is {port}, but only heads have q, k and v ports")
    if into_head.any():
        refuse(
            into_head & (split != split.filter(into_head)[0]),
            "this circuit mixes joint ports with q, k and v ports, which lie in different graphs",
        )
    _refuse_repeated_edges(edges, src_order, dst_order, place)
    if "score" in edges:
        refuse(edges["score"].is_nan(), "the score of {src} -> {dst} is NaN")
        if finite:
            refuse(edges["score"].is_infinite(), "the score of {src} -> {dst} is infinite")


def within_block(edges: pl.DataFrame) -> pl.Series:
    """Which edges run from a head to the MLP of its own layer, as parallel blocks cannot."""
    within = _is_within_block(running_order(edges["src"]), running_order(edges["dst"]))
    return within.fill_null(False)


def _is_node(name: str, graph: Graph | None) -> bool:
    if graph:
        return name in graph.index
    return name in ("input", "logits") or not edge_fault("input", name, None)


def _is_head(order: pl.Series) -> pl.Series:
    return order // STAGE % 2 == 1


def _is_within_block(src_order: pl.Series, dst_order: pl.Series) -> pl.Series:
    return _is_head(src_order) & (dst_order // STAGE == src_order // STAGE + 1)


def _refuse_repeated_edges(
    edges: pl.DataFrame, src_order: pl.Series, dst_order: pl.Series, place: Locate
) -> None:
    """Each edge is packed into one number, which is much quicker to compare than three names."""
    port = edges["port"].cast(pl.Enum(_ALL_PORTS)).to_physical()
    packed = (dst_order * len(_ALL_PORTS) + port) * _BEYOND_EVERY_NODE + src_order
    if packed.n_unique() < len(packed):
        repeat = (~packed.is_first_distinct()).arg_true()[0]
        first = (packed == packed[repeat]).arg_true()[0]
        edge = "src {}, dst {}, port {}".format(*edges.select(EDGE).row(repeat))
        raise InputError(f"{place(repeat)}: duplicate key ({edge}), also at {place(first)}")
