"""One circuit in the hand: cut from scores, and as a graph."""

import logging
from typing import TYPE_CHECKING, get_args

import polars as pl

from tidycircuits.core.design import CIRCUIT, loose_rows, refuse_repeats
from tidycircuits.core.frames import Frame, check_choice, require
from tidycircuits.core.groups import groups
from tidycircuits.core.nodes import component, head, layer, running_order
from tidycircuits.verbs.structure.selection import (
    SelectionRule,
    check_count,
    tie_note,
    top,
    without_dead_ends,
)
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.kinds.circuits import MEANING_OF_RANKING
from tidycircuits_schemas.tables import EDGES, SCORES
from tidycircuits_schemas.tables.checks import describe

if TYPE_CHECKING:
    import networkx as nx

_LOG = logging.getLogger("tidycircuits")


def top_edges(scores: Frame, size: int, *, selection: SelectionRule = "magnitude") -> pl.DataFrame:
    """Each scored circuit's `size` best edges, less dead ends: flat edges, as a study cuts them.

    The column `strength` holds an edge's score. `selection` is as in `import_files`.

    >>> edges = pl.DataFrame({"src": ["input", "m0", "input"], "dst": ["m0", "logits", "logits"]})
    >>> scores = edges.with_columns(score=pl.Series([2, -3, 1]))
    >>> tc.top_edges(scores, 2).select("src", "dst", "strength").rows()
    [('input', 'm0', 2.0), ('m0', 'logits', -3.0)]
    """
    check_count("size", size)
    check_choice("selection", selection, get_args(SelectionRule))
    circuits = []
    for key, scored in groups(score_rows(scores), CIRCUIT):
        if size > len(scored):
            raise InputError(f"{option('size', size)}: only {len(scored):,} edges are scored")
        chosen = top(scored, size, selection)
        if ties := tie_note(scored["score"], chosen["score"], selection):
            _LOG.warning("%s: %s", describe(key), ties)
        kept = without_dead_ends(chosen)
        if kept.is_empty():
            raise InputError(
                f"the best {size:,} edges of ({describe(key)}) hold no path from input to logits; "
                f"take more, or pass {option('selection', 'greedy')}"
            )
        circuits.append(kept)
    rows = pl.concat(circuits).rename({"discovery": "method", "score": "strength"})
    labels = {"kind": "discovered", "size": size, "selection": selection}
    rows = rows.with_columns(**{name: pl.lit(value) for name, value in labels.items()})
    return rows.select(*EDGES.flat.names, "strength").cast({"size": pl.Int64}).sort(EDGES.flat.key)


def score_rows(scores: Frame) -> pl.DataFrame:
    """The scored edges of one or more circuits, with `is_ranking`."""
    rows = loose_rows(require(scores, finite=["score"]), ["src", "dst"], SCORES).drop_nulls("score")
    if rows.is_empty():
        raise InputError("the table holds no scores")
    refuse_repeats(rows, [*CIRCUIT, *EDGE])
    is_ranking = pl.col("meaning") == MEANING_OF_RANKING if "meaning" in rows else False
    return rows.with_columns(pl.col("score").cast(pl.Float64), is_ranking=is_ranking)


def to_networkx(edges: Frame) -> "nx.MultiDiGraph":
    """One circuit as a graph. An edge's key is its port, and its further columns its attributes.

    Nodes come in the order in which they run, with their `component`, `layer` and `head`. The
    columns that name the circuit are the graph's own attributes.

    >>> edges = pl.DataFrame({"src": ["input", "a0.h3"], "dst": ["a0.h3", "logits"]})
    >>> graph = tc.to_networkx(edges)
    >>> list(graph.edges)
    [('input', 'a0.h3', 'joint'), ('a0.h3', 'logits', 'joint')]
    >>> graph.nodes["a0.h3"]
    {'component': 'head', 'layer': 0, 'head': 3}
    """
    import networkx as nx

    rows = loose_rows(edges, ["src", "dst"], EDGES)
    if apart := [name for name in CIRCUIT if rows[name].n_unique() > 1]:
        raise InputError(f"the table holds several circuits; filter it to one by its {apart[0]}")
    refuse_repeats(rows, EDGE)
    labels = rows.select(CIRCUIT).rename({"discovery": "method"}).head(1).to_dicts()
    graph = nx.MultiDiGraph(**_known(labels[0]) if labels else {})

    names = pl.concat([rows["src"], rows["dst"]]).unique()
    nodes = names.to_frame("node").sort(running_order(names))
    nodes = nodes.with_columns(component=component("node"), layer=layer("node"), head=head("node"))
    for node in nodes.to_dicts():
        graph.add_node(node.pop("node"), **_known(node))
    for edge in rows.drop(CIRCUIT).to_dicts():
        ends = [edge.pop(name) for name in EDGE]
        graph.add_edges_from([(*ends, _known(edge))])
    return graph


def _known(row: dict[str, object]) -> dict[str, object]:
    """GraphML and GEXF cannot hold a None."""
    return {name: value for name, value in row.items() if value is not None}
