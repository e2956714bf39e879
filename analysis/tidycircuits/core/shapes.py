"""What is known of the models behind a table."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import polars as pl

from tidycircuits.core.frames import Frame, natural, require
from tidycircuits.core.groups import SETTINGS
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import PORTS, Graph, known_model
from tidycircuits_schemas.reading.limits import MAX_EDGES, MAX_NODES
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.tables import MODELS

NO_SHAPE = "the model's shape is unknown; import or pass a table of models"


def graph_of(model: Row) -> Graph:
    """The graph that a row of `models` describes."""
    return Graph.of_blocks(model["n_layers"], model["n_heads"], model["blocks"])


def shapes(
    labels: Iterable[str | None], models: Frame | None, edges: pl.DataFrame | None = None
) -> pl.DataFrame:
    """The rows of `models`, and one for each other label that is known by name.

    Where `edges` has q, k and v ports, a model that is known only by name counts as split.
    """
    rows: list[Row] = []
    if models is not None:
        rows = require(models, ["model", "n_layers", "n_heads", "blocks"]).to_dicts()
    split = set()
    if edges is not None:
        split = set(edges.filter(pl.col("port") != "joint")["model"].unique())
    described = {row["model"] for row in rows}
    for label in set(labels) - described - {None}:
        graph, _ = known_model(str(label))
        if graph:
            rows.append(
                {
                    "model": label,
                    "n_layers": graph.n_layers,
                    "n_heads": graph.n_heads,
                    "blocks": graph.blocks,
                    "ports": "split" if label in split else "joint",
                }
            )
    for row in rows:
        row["n_edges"] = graph_of(row).n_edges(split=row.get("ports") == "split")
        if not row.get("n_parameters"):
            _, row["n_parameters"] = known_model(row["model"])
    rows.sort(key=lambda row: natural(row["model"]))
    return pl.DataFrame(rows, pl.Schema(MODELS.schema))


def with_shapes(edges: pl.DataFrame, models: Frame | None) -> pl.DataFrame:
    """Edges with their model's `_layers`, `_heads` in all and `_possible` edges, or nulls."""
    rows = []
    for model in shapes(edges["model"].unique(), models).to_dicts():
        graph = graph_of(model)
        n_heads = graph.n_layers * graph.n_heads
        n_joint, n_split = graph.n_edges(split=False), graph.n_edges(split=True)
        rows.append((model["model"], graph.n_layers, n_heads, n_joint, n_split))
    counts = dict.fromkeys(["_layers", "_heads", "_joint", "_split"], pl.Int64)
    columns = {"model": pl.String} | counts
    # A model may have circuits of both kinds, under different settings.
    ported = pl.col("port") != "joint"
    split = ported.any().over(SETTINGS) if edges.select(ported.any()).item() else pl.lit(False)
    joined = edges.join(pl.DataFrame(rows, columns, orient="row"), "model", "left")
    return joined.with_columns(_possible=pl.when(split).then("_split").otherwise("_joint"))


def checked_size(graph: Graph, split: bool) -> int:
    """The number of edges of a graph that is within the limits."""
    n_nodes = len(graph.nodes)
    if n_nodes > MAX_NODES:
        raise InputError(f"a graph is limited to {MAX_NODES:,} nodes, and this has {n_nodes:,}")
    size = graph.n_edges(split=split)
    if size > MAX_EDGES:
        raise InputError(f"the graph has {size:,} edges, and the limit is {MAX_EDGES:,}")
    return size


@lru_cache(maxsize=2)
def every_edge(graph: Graph, split: bool) -> pl.DataFrame:
    """The full graph in the order of the tensor formats, which number each `source` and `column`.

    Within a layer, the columns are all heads for each port in turn, and then the MLP.
    """
    size = checked_size(graph, split)
    ends = []
    for layer in range(graph.n_layers):
        heads = [f"a{layer}.h{head}" for head in range(graph.n_heads)]
        ends += [(head, port) for port in (PORTS if split else ["joint"]) for head in heads]
        ends += [(f"m{layer}", "joint")] if graph.has_mlps else []
    columns = pl.DataFrame([*ends, ("logits", "joint")], ["dst", "port"], orient="row")
    fan_in = graph.fan_in[[graph.index[name] for name in columns["dst"]]]
    column = np.repeat(np.arange(len(columns)), fan_in)
    source = np.arange(size) - (fan_in.cumsum() - fan_in)[column]
    edges = columns[column].insert_column(0, pl.Series("src", graph.nodes)[source])
    return edges.with_columns(source=source, column=column)
