"""The graphs of an import's models, and the check of edges against them."""

from collections.abc import Iterable

import polars as pl
import pyarrow as pa

from tidycircuits.core.frames import Row
from tidycircuits.core.nodes import STAGE, running_order
from tidycircuits.core.shapes import graph_of
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph, edge_fault, known_graph
from tidycircuits_schemas.reading.limits import MAX_EDGES, MAX_NODES
from tidycircuits_schemas.tables import MODELS
from tidycircuits_schemas.tables.checks import Place


class Graphs:
    """One graph per model label, so that circuits of different graphs never share a label."""

    def __init__(self, stored: pa.Table) -> None:
        self._declared = {row["model"]: graph_of(row) for row in stored.to_pylist()}
        self._learnt: dict[str, Graph] = {}
        self._ports: dict[str, str] = {}

    def get(self, model: str) -> Graph | None:
        return self._declared.get(model) or self._learnt.get(model) or known_graph(model)

    def declare(self, models: Iterable[Row]) -> None:
        """Rows of a table of models, which come before what is known by name."""
        for row in models:
            self._declared[row["model"]] = graph_of(row)
            if learnt := self._learnt.pop(row["model"], None):
                self.learn(row["model"], learnt, "joint")

    def learn(self, model: str, graph: Graph, ports: str) -> None:
        """The shape that a file or a flag gives."""
        if (known := self.get(model)) is None:
            self._learnt[model], self._ports[model] = graph, ports
        elif describe_graph(known) != describe_graph(graph):
            raise InputError(
                f"its graph has {describe_graph(graph)}, but the model {model} has "
                f"{describe_graph(known)}; give it the right model, or a label of its own"
            )

    def learnt_rows(self) -> pa.Table:
        rows = [
            {"model": model, "n_layers": graph.n_layers, "n_heads": graph.n_heads}
            | {"blocks": graph.blocks, "ports": self._ports[model]}
            for model, graph in self._learnt.items()
        ]
        return pa.Table.from_pylist(rows, MODELS.schema)


def describe_graph(graph: Graph) -> str:
    return f"{graph.n_layers} layers of {graph.n_heads} heads in {graph.blocks} blocks"


def within_block(edges: pl.DataFrame) -> pl.Series:
    """Which edges run from a head to the MLP of its own layer, as parallel blocks cannot."""
    src, dst = (running_order(edges[end]) // STAGE for end in ("src", "dst"))
    return ((src % 2 == 1) & (dst == src + 1)).fill_null(False)


def check_edges(
    edges: pl.DataFrame, graph: Graph | None, place: Place, *, finite: bool = True
) -> None:
    """Raise at the first row that is no edge of one circuit in `graph`, or in any if it is None."""

    def refuse(bad: pl.Series, cause: str = "") -> None:
        if len(rows := bad.arg_true()):
            src, dst, port = edges.select(EDGE).row(rows[0])
            fault = cause.format(src=src, dst=dst, port=port) or edge_fault(src, dst, graph)
            raise InputError(f"{place(rows[0])}: {str(fault)[:300]}")

    names = pl.concat([edges["src"].unique(), edges["dst"].unique()]).unique()
    if len(edges) > MAX_EDGES or len(names) > MAX_NODES:
        raise InputError(
            f"{place(0)}: a circuit is limited to {MAX_EDGES:,} edges and {MAX_NODES:,} nodes"
        )
    unknown = [
        name
        for name in names
        if name not in ("input", "logits")
        and (name not in graph.index if graph else edge_fault("input", name, None))
    ]
    src, dst = running_order(edges["src"]), running_order(edges["dst"])
    start, end = src // STAGE, dst // STAGE
    impossible = (start >= end) | (
        (start % 2 == 1) & (end == start + 1) & bool(graph and graph.parallel)
    )
    if unknown:
        impossible = impossible | edges["src"].is_in(unknown) | edges["dst"].is_in(unknown)
    refuse(impossible)

    split, into_head = edges["port"] != "joint", end % 2 == 1
    refuse(split & ~into_head, "the port is {port}, but only heads have q, k and v ports")
    if into_head.any():
        refuse(
            into_head & (split != split.filter(into_head)[0]),
            "this circuit mixes joint ports with q, k and v ports, which lie in different graphs",
        )
    port = edges["port"].cast(pl.Enum(["joint", "q", "k", "v"])).to_physical()
    key = (dst * 4 + port) * 2**30 + src
    if key.n_unique() < len(key):
        last = (~key.is_first_distinct()).arg_true()[0]
        edge = "src {}, dst {}, port {}".format(*edges.select(EDGE).row(last))
        also = place((key == key[last]).arg_true()[0])
        raise InputError(f"{place(last)}: duplicate key ({edge}), also at {also}")
    if "score" in edges:
        refuse(edges["score"].is_nan(), "the score of {src} -> {dst} is NaN")
        refuse(edges["score"].is_infinite() & finite, "the score of {src} -> {dst} is infinite")
