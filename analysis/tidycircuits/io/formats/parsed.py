"""What the reader of a format is given and what it returns, in our names for nodes and ports."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from tidycircuits.core.shapes import NO_SHAPE, checked_size
from tidycircuits_schemas.errors import InputError, argument_or_flag, first_few, option, prefixed
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.reading.limits import MAX_NODES
from tidycircuits_schemas.tables import IDENTITY

Identity = dict[str, Any]  # some or all of the columns that name a circuit
JsonObject = dict[str, Any]

_INPUTS = {"resid start", "embed", "embeds", "tok_embeds", "token_embeds", "pos_embeds"}
_INPUTS |= {"blocks.0.hook_resid_pre", "hook_embed", "hook_pos_embed"}
_LOGITS = {"resid end", "resid_post"}
_HEAD = re.compile(r"(?:a|head\.)([0-9]{1,4})\.h?([0-9]{1,4})(?:[._<]([qkv])>?)?")
_MLP = re.compile(r"(?:m|mlp[ .]?)([0-9]{1,4})")
_MAX_NAMES = 5 * MAX_NODES  # a head has a name as a source, and one for each port


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file that does not say it itself. See `import_files`."""

    graph_of: Callable[[object], Graph | None]  # takes the model that the file states, or None
    method: str | None
    merge_positions: bool
    input_edges: str | None
    kv_groups: int | None


@dataclass(frozen=True)
class CircuitFile:
    """A file as its format's reader gets it."""

    path: Path
    content: Any  # the value of a JSON file or a pickle, or the text of a text file
    our_keys: Any  # what our own export added to an archive, if anything
    options: ReadOptions


@dataclass(frozen=True)
class ParsedCircuit:
    """`edges` has `src`, `dst` and `port`, with `score` or `kept` or both.

    A circuit of `nodes` has `node` in their place, and may have `score` and `kept`.
    """

    edges: pl.DataFrame = field(default_factory=pl.DataFrame)
    graph: Graph | None = None
    n_layers: int | None = None  # of its model, where that is all that the file shows of the graph
    nodes: pl.DataFrame | None = None
    format: str = ""  # if empty, the name in the table of formats
    stated: Identity = field(default_factory=dict)  # what the file says, which the user cannot deny
    hinted: Identity = field(default_factory=dict)  # what it only suggests
    meaning: str = "imported score"
    notes: tuple[str, ...] = ()
    may_have_placeholder: bool = False  # in `score` or in `kept`; see `without_placeholder`
    scores_are_thresholds: bool = False  # ACDC's least threshold that removed each edge
    assumes_serial_blocks: bool = False  # as ACDC does, whatever the model
    is_flat: bool = False
    needs_no_rule: bool = False  # our own table of scores, which says what they mean


@contextmanager
def naming(source: object) -> Iterator[None]:
    """`prefixed` for a file whose names may be any bytes."""
    try:
        with prefixed(f"{source}: "):
            yield
    except UnicodeError:
        raise InputError(f"{source}: a name in it is not valid Unicode") from None


@lru_cache(maxsize=_MAX_NAMES)
def node_and_port(name: str) -> tuple[str, str]:
    """Any tool's name for a node. One that is unknown is left for the check of edges to name."""
    text = name.strip().lower()
    if text.startswith("<") and text.endswith(">"):
        text = text[1:-1]
    if match := _HEAD.fullmatch(text):
        return f"a{int(match[1])}.h{int(match[2])}", match[3] or "joint"
    if match := _MLP.fullmatch(text):
        return f"m{int(match[1])}", "joint"
    if text in _INPUTS:
        return "input", "joint"
    if text in _LOGITS:
        return "logits", "joint"
    return text, "joint"


def named_edges(src: Sequence[str] | pl.Series, dst: Sequence[str] | pl.Series) -> pl.DataFrame:
    """Edges from any tool's names, in which the port is part of the destination."""
    rows = pl.DataFrame({"src": src, "dst": dst}, {"src": pl.String, "dst": pl.String})
    names = pl.concat([rows["src"].unique(), rows["dst"].unique()]).unique().sort()
    if len(names) > _MAX_NAMES:
        raise InputError(f"a circuit is limited to {MAX_NODES:,} nodes")
    parsed = [node_and_port(name) for name in names]
    nodes = pl.Series([node for node, _ in parsed], dtype=pl.String)
    ports = pl.Series([port for _, port in parsed], dtype=pl.String)
    sources = nodes.zip_with(ports == "joint", names)  # a port cannot be a source
    start = rows["src"].cast(pl.Enum(names)).to_physical()
    end = rows["dst"].cast(pl.Enum(names)).to_physical()
    return pl.DataFrame({"src": sources[start], "dst": nodes[end], "port": ports[end]})


def all_kept(pairs: Iterable[tuple[str, str]]) -> pl.DataFrame:
    """A list of kept edges. Two embeddings are one `input`, so edges may come to be alike."""
    pairs = list(pairs)
    edges = named_edges([src for src, _ in pairs], [dst for _, dst in pairs])
    return edges.unique(maintain_order=True).with_columns(kept=True)


def whole(value: Any) -> Any:
    """A whole number that pandas wrote as 12.0, or a person as "12". Anything else is left."""
    if not isinstance(value, float | str):
        return value
    match = re.fullmatch(r"([0-9]{1,9})(\.0)?", str(value))
    return int(match[1]) if match else value


def checked_graph(n_layers: Any, n_heads: Any, blocks: str) -> Graph:
    n_layers = whole(n_layers)
    n_heads = whole(n_heads)
    if any(type(n) is not int or not 1 <= n <= 256 for n in (n_layers, n_heads)):
        raise InputError("the numbers of layers and of heads must be whole, from 1 to 256")
    graph = Graph.of_blocks(n_layers, n_heads, blocks)
    checked_size(graph, split=False)
    return graph


def needed_graph(graph: Graph | None, purpose: str) -> Graph:
    if graph is None:
        shape = argument_or_flag("`shape=(layers, heads, blocks)`", "--shape LAYERS HEADS BLOCKS")
        raise InputError(f"for {purpose}, {NO_SHAPE}, or pass {shape}")
    return graph


def need_merged_positions(options: ReadOptions) -> None:
    if not options.merge_positions:
        raise InputError(
            "its edges are per token position, and ours have none; pass "
            f"{option('merge_positions', True)} to keep an edge that is kept at any position, and "
            "to add up its scores"
        )


def unread_keys(keys: Iterable[object], read: Collection[str], of: str) -> tuple[str, ...]:
    """A note that names the `keys` that a reader passes over, if there are any."""
    unread = sorted(str(key)[:40] for key in keys if key not in read)
    return (f"keys {of} that are not read: {', '.join(first_few(unread, 12))}",) if unread else ()


def without_placeholder(edges: pl.DataFrame, graph: Graph | None) -> pl.DataFrame:
    """Of `score` and `kept`, only what says something.

    Scores that are all 0, or 1 just where an edge is kept, say nothing. Beside real scores, flags
    that are all alike are as a graph starts out, before anything has been selected, unless the
    list is of kept edges and leaves the rest of the `graph` out.
    """
    score = edges["score"]
    kept = edges["kept"]
    if (score == 0).all() or (score == kept.cast(pl.Float64)).all(ignore_nulls=False):
        return edges.drop("score")
    is_split = bool((edges["port"] != "joint").any())
    is_partial = graph is not None and len(edges) < graph.n_edges(split=is_split)
    lists_only_kept = is_partial and kept.all(ignore_nulls=False)
    return edges if kept.n_unique() > 1 or lists_only_kept else edges.drop("kept")


def with_our_keys(circuit: ParsedCircuit, keys: Any) -> ParsedCircuit:
    """Apply what our export wrote beside a circuit, for which the formats have no place."""
    if not isinstance(keys, dict):
        return circuit
    circuit = replace(circuit, hinted={name: keys.get(name) for name in IDENTITY})
    if isinstance(keys.get("meaning"), str):
        circuit = replace(circuit, meaning=keys["meaning"])
    if keys.get("kind") == "scored":
        scores = circuit.edges.drop("kept", strict=False)
        circuit = replace(circuit, edges=scores, may_have_placeholder=False)
    return circuit
