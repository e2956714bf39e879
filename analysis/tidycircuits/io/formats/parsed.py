"""A circuit as a parser finds it in another tool's file, in our names for nodes and ports."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import polars as pl

from tidycircuits.core.frames import Row
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.reading.limits import MAX_NODES

_INPUTS = {"resid start", "embed", "embeds", "tok_embeds", "token_embeds", "pos_embeds"}
_INPUTS |= {"blocks.0.hook_resid_pre", "hook_embed", "hook_pos_embed"}
_HEAD = re.compile(r"(?:a|head\.)([0-9]{1,4})\.h?([0-9]{1,4})(?:[._<]([qkv])>?)?")
_MLP = re.compile(r"(?:m|mlp[ .]?)([0-9]{1,4})")


@dataclass(frozen=True)
class Found:
    """`edges` has `src`, `dst` and `port`, with `score` or `kept` or both."""

    format: str
    edges: pl.DataFrame
    graph: Graph | None = None
    stated: Row = field(default_factory=dict)  # columns of its identity that the file gives
    hinted: Row = field(default_factory=dict)  # those that it only suggests
    meaning: str = "imported score"
    unsure: bool = False  # either column may be a placeholder; see `informative`
    are_thresholds: bool = False  # the scores are ACDC's least thresholds that removed each edge
    is_flat: bool = False
    complete: bool = False  # our own table of scores, which says what they mean and needs no rule
    notes: tuple[str, ...] = ()


@lru_cache(maxsize=5 * MAX_NODES)
def node_and_port(name: str) -> tuple[str, str]:
    """Any tool's name for a node. One that is unknown is left for the check of edges to name."""
    text = name.strip().lower()
    text = text[1:-1] if text.startswith("<") and text.endswith(">") else text
    if match := _HEAD.fullmatch(text):
        return f"a{int(match[1])}.h{int(match[2])}", match[3] or "joint"
    if match := _MLP.fullmatch(text):
        return f"m{int(match[1])}", "joint"
    ours = "input" if text in _INPUTS else "logits" if text in ("resid end", "resid_post") else text
    return ours, "joint"


def named_edges(src: Sequence[str] | pl.Series, dst: Sequence[str] | pl.Series) -> pl.DataFrame:
    """Edges from any tool's names, in which the port is part of the destination."""
    rows = pl.DataFrame({"src": src, "dst": dst}, dict.fromkeys(["src", "dst"], pl.String))
    names = pl.concat([rows["src"].unique(), rows["dst"].unique()]).unique().sort()
    if len(names) > 5 * MAX_NODES:  # a head has a name as a source, and one for each port
        raise InputError(f"a circuit is limited to {MAX_NODES:,} nodes")
    parsed = [node_and_port(name) for name in names]
    nodes, ports = (pl.Series([pair[i] for pair in parsed], dtype=pl.String) for i in (0, 1))
    sources = nodes.zip_with(ports == "joint", names)  # a port cannot be a source
    start, end = (rows[name].cast(pl.Enum(names)).to_physical() for name in ("src", "dst"))
    return pl.DataFrame({"src": sources[start], "dst": nodes[end], "port": ports[end]})


def all_kept(pairs: Iterable[tuple[str, str]]) -> pl.DataFrame:
    """A list of kept edges. Two embeddings are one `input`, so edges may come to be alike."""
    pairs = list(pairs)
    edges = named_edges([src for src, _ in pairs], [dst for _, dst in pairs])
    return edges.unique(maintain_order=True).with_columns(kept=True)


def whole(value: Any) -> Any:
    """A whole number that pandas wrote as 12.0, or a person as "12". Anything else is left."""
    match = isinstance(value, float | str) and re.fullmatch(r"([0-9]{1,9})(\.0)?", str(value))
    return int(match[1]) if match else value


def checked_graph(n_layers: Any, n_heads: Any, parallel: Any) -> Graph:
    n_layers, n_heads = whole(n_layers), whole(n_heads)
    if any(type(n) is not int or not 1 <= n <= 256 for n in (n_layers, n_heads)):
        raise InputError("the numbers of layers and of heads must be whole, from 1 to 256")
    graph = Graph(n_layers, n_heads, bool(parallel))
    if len(graph.nodes) > MAX_NODES:
        raise InputError(f"a graph is limited to {MAX_NODES:,} nodes, and this has more")
    return graph


def informative(edges: pl.DataFrame) -> pl.DataFrame:
    """Of `score` and `kept`, only what is no placeholder.

    Scores that are all 0, or 1 just where an edge is kept, say nothing. Beside real scores, flags
    that are all alike are as a graph starts out, before anything has been selected.
    """
    score, kept = edges["score"], edges["kept"]
    if (score == 0).all() or (score == kept.cast(pl.Float64)).all(ignore_nulls=False):
        return edges.drop("score")
    return edges if kept.n_unique() > 1 else edges.drop("kept")
