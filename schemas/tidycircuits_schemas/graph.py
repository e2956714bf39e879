"""The computation graph of a transformer, and circuits as masks over it.

Nodes are numbered in the order in which they run: `input`, then each layer's heads and its MLP,
then `logits`. A circuit is a boolean matrix `keep[dst, src]` over those numbers. With split ports
each node has three rows: a head's are q, k and v, and any other node uses only its last.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tidycircuits_schemas.errors import InputError, counted

Mask = NDArray[np.bool_]
PORTS = ("q", "k", "v")
BLOCKS = ("parallel", "serial", "attention-only")

_NODE = re.compile(r"a(0|[1-9][0-9]{0,3})\.h(?:0|[1-9][0-9]{0,3})|m(0|[1-9][0-9]{0,3})")


@dataclass(frozen=True)
class Graph:
    """The nodes and edges of a model. In `parallel` blocks an MLP does not read its own layer."""

    n_layers: int
    n_heads: int
    parallel: bool
    split: bool = False
    has_mlps: bool = True

    @classmethod
    def of_blocks(cls, n_layers: int, n_heads: int, blocks: str) -> "Graph":
        """With joint ports, and one of the kinds of `BLOCKS`."""
        return cls(n_layers, n_heads, blocks == "parallel", has_mlps=blocks != "attention-only")

    def __str__(self) -> str:
        layers, heads = counted(self.n_layers, "layer"), counted(self.n_heads, "head")
        return f"{layers} of {heads} in {self.blocks} blocks"

    @property
    def blocks(self) -> str:
        if not self.has_mlps:
            return "attention-only"
        return "parallel" if self.parallel else "serial"

    @property
    def ports(self) -> int:
        """A mask's rows per node."""
        return len(PORTS) if self.split else 1

    @cached_property
    def nodes(self) -> list[str]:
        names = ["input"]
        for layer in range(self.n_layers):
            names += [f"a{layer}.h{head}" for head in range(self.n_heads)]
            names += [f"m{layer}"] if self.has_mlps else []
        return [*names, "logits"]

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.nodes)}

    @cached_property
    def fan_in(self) -> NDArray[np.int64]:
        """How many sources each node reads; they are always the first so many nodes."""
        width = self.n_heads + self.has_mlps
        layers = np.repeat(1 + width * np.arange(self.n_layers)[:, None], width, axis=1)
        if self.has_mlps and not self.parallel:
            layers[:, -1] += self.n_heads
        return np.concatenate([[0], layers.ravel(), [len(self.nodes) - 1]])

    def n_edges(self, *, split: bool = False) -> int:
        """Size of the full graph; with `split`, a head has three ports (q, k, v) and not one."""
        into_heads = self.fan_in[1:-1].reshape(self.n_layers, -1)[:, : self.n_heads].sum()
        further_ports = len(PORTS) - 1 if split or self.split else 0
        return int(self.fan_in.sum() + further_ports * into_heads)

    @cached_property
    def row_ports(self) -> list[str]:
        """The port of each row of a mask; empty for the rows that are not used."""
        if not self.split:
            return ["joint"] * len(self.nodes)
        of_others = ("", "", "joint")
        return [port for name in self.nodes for port in (PORTS if _is_head(name) else of_others)]

    def full(self) -> Mask:
        """The circuit that keeps every edge."""
        is_used = np.array(self.row_ports) != ""
        fan_in = np.where(is_used, np.repeat(self.fan_in, self.ports), 0)
        keep: Mask = np.arange(len(self.nodes)) < fan_in[:, None]
        return keep

    def rows(self, dst: str, port: str = "joint") -> slice:
        """Where a mask holds the edges into `dst`. A split head's joint port is all three."""
        stop = (self.index[dst] + 1) * self.ports
        if port == "joint":
            return slice(stop - (self.ports if _is_head(dst) else 1), stop)
        if not self.split or not _is_head(dst):
            raise InputError(f"it has q, k and v ports, and {dst} has a joint one")
        row = stop - len(PORTS) + PORTS.index(port)
        return slice(row, row + 1)

    def mask(self, edges: Iterable[tuple[str, ...]]) -> Mask:
        """The circuit that keeps these (src, dst) or (src, dst, port) edges."""
        keep = np.zeros((len(self.nodes) * self.ports, len(self.nodes)), dtype=bool)
        for src, dst, *port in edges:
            if fault := edge_fault(src, dst, self):
                raise InputError(fault)
            keep[self.rows(dst, *port), self.index[src]] = True
        return keep

    def mask_of_nodes(self, nodes: Iterable[str]) -> Mask:
        """The circuit that keeps every edge out of these heads and MLPs, and out of `input`."""
        sends = np.zeros(len(self.nodes), dtype=bool)
        sends[0] = True
        for node in nodes:
            if fault := node_fault(node, self):
                raise InputError(fault)
            sends[self.index[node]] = True
        return self.full() & sends

    def edges(self, keep: Mask) -> list[tuple[str, str]]:
        """The (src, dst) names of a circuit's edges, with ports joined."""
        return [(self.nodes[src], self.nodes[dst]) for dst, src in np.argwhere(joined(keep))]


_KNOWN = {  # graph and parameters
    "gpt2": (Graph(12, 12, parallel=False), 124_439_808),
    "pythia-14m": (Graph(6, 4, parallel=True), 14_067_712),
    "pythia-31m": (Graph(6, 8, parallel=True), 30_494_720),
    "pythia-70m": (Graph(6, 8, parallel=True), 70_426_624),
    "pythia-160m": (Graph(12, 12, parallel=True), 162_322_944),
    "pythia-410m": (Graph(24, 16, parallel=True), 405_334_016),
    "pythia-1b": (Graph(16, 8, parallel=True), 1_011_781_632),
    "pythia-1.4b": (Graph(24, 16, parallel=True), 1_414_647_808),
}


def known_model(label: str) -> tuple[Graph, int] | tuple[None, None]:
    """The graph and parameters of Pythia or GPT-2 small, with or without the publisher's prefix."""
    name = label.lower().removeprefix("eleutherai/").removeprefix("openai-community/")
    return _KNOWN.get(name.removesuffix("-deduped"), (None, None))


def known_graph(label: str) -> Graph | None:
    return known_model(label)[0]


def curve_sizes(n_edges: int) -> dict[float, int]:
    """How many edges a faithfulness curve keeps at each fraction of MIB's grid."""
    fractions = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
    return {fraction: int(fraction * n_edges) for fraction in fractions}


def joined(keep: Mask) -> Mask:
    """A circuit with one row per node: an edge is kept if it is at any port."""
    n = keep.shape[1]
    return keep if len(keep) == n else np.asarray(keep.reshape(n, -1, n).any(1))


def whole_sources(graph: Graph, keep: Mask) -> Mask:
    """A circuit at source level: all edges from `input`, and from any node that it keeps one of."""
    sends = np.asarray(keep.any(0))
    sends[0] = True
    return graph.full() & sends


def reaches_logits(keep: Mask) -> Mask:
    """Which nodes have a path of kept edges to `logits`."""
    keep = joined(keep)
    alive = np.zeros(len(keep), dtype=bool)
    alive[-1] = True
    for node in range(len(keep) - 1, 0, -1):
        if alive[node]:
            alive |= keep[node]
    return alive


def prune_dead_ends(keep: Mask) -> Mask:
    """The edges of a circuit that lie on a path from `input` to `logits`."""
    fed = reaches_logits(joined(keep)[::-1, ::-1].T)[::-1]  # the same walk on the reversed graph
    rows_per_node = len(keep) // len(fed)
    read = reaches_logits(keep).repeat(rows_per_node)
    return keep & read[:, None] & fed


def edge_fault(src: str, dst: str, graph: Graph | None) -> str | None:
    """Why `src -> dst` is no edge, or None. Without a graph, it must be an edge of some model."""
    for name in (src, dst):
        if name not in ("input", "logits") and not _NODE.fullmatch(name):
            return f"unknown node {name!r}; nodes are named like input, a3.h1, m3 and logits"
        if graph and name.startswith("m") and not graph.has_mlps:
            return f"unknown node {name!r}; the model is attention-only"
        if graph and name not in graph.index:
            return (
                f"unknown node {name!r}; the model has {graph.n_layers} layers of "
                f"{graph.n_heads} heads, both counted from 0"
            )
    if _depth(src) >= _depth(dst):
        return f"{src} -> {dst} is a backward edge: the source must run before the destination"
    if graph and graph.index[src] >= graph.fan_in[graph.index[dst]]:
        return f"{src} -> {dst} is no edge: this model runs a layer's heads and MLP in parallel"
    return None


def node_fault(name: str, graph: Graph | None) -> str | None:
    """Why this is no head or MLP, or None."""
    if name in ("input", "logits"):
        return f"{name} is in every circuit; list only heads and MLPs"
    return edge_fault("input", name, graph)


def _is_head(name: str) -> bool:
    return name.startswith("a")


def _depth(name: str) -> float:
    """A node's layer, with its MLP half a layer after its heads."""
    match = _NODE.fullmatch(name)
    if match is None:
        return -1 if name == "input" else np.inf
    return int(match[1]) if match[1] else int(match[2]) + 0.5
