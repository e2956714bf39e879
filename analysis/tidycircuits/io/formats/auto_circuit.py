"""auto-circuit's prune scores: a tensor per destination hook, whose last axis is the source."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tidycircuits.core.frames import Row
from tidycircuits.core.shapes import every_edge
from tidycircuits.io.formats.parsed import Found, checked_graph
from tidycircuits.io.formats.pickles import Tensor, torch_archive
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import PORTS, Graph

_HOOK = re.compile(r"blocks\.([0-9]{1,3})\.hook_\w+")
_MAX_CIRCUITS = 10_000


def nested_scores(saved: Any) -> Iterator[tuple[Row, Row]]:
    """Each dict of tensors, with what the keys above it suggest: a task, and then an algorithm."""
    level: list[tuple[tuple[str, ...], Any]] = [((), saved)]
    for _ in range(3):
        below: list[tuple[tuple[str, ...], Any]] = []
        for keys, value in level:
            if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
                continue
            if any(map(_HOOK.fullmatch, value)):
                yield value, dict(zip(("method", "condition"), reversed(keys), strict=False))
            elif len(below := below + [((*keys, k), v) for k, v in value.items()]) > _MAX_CIRCUITS:
                raise InputError(f"a file is limited to {_MAX_CIRCUITS:,} circuits")
        level = below


def from_scores(tensors: Row, hinted: Row, method: str | None, merge_positions: bool) -> Found:
    graph, split, has_mlps, positions = _layout(tensors)
    if positions and not merge_positions:
        raise InputError(
            "its edges are per token position, and ours have none; pass --merge-positions to keep "
            "an edge that is kept at any position, and to add up its scores"
        )
    shapes = _shapes(graph, split, has_mlps)
    for hook in [*shapes, *tensors]:
        if hook not in shapes or hook not in tensors:
            raise InputError(f"{hook!r} is {'unknown' if hook in tensors else 'missing'}")
        if tensors[hook].shape != (wanted := (*positions, *shapes[hook])):
            raise InputError(
                f"{hook} has the shape {list(tensors[hook].shape)}, not {list(wanted)}"
            )
    edges = every_edge(graph, split).select(EDGE)
    values = np.hstack(
        [tensors[hook].values().reshape(math.prod(positions), -1) for hook in shapes]
    )
    notes = [f"{positions[0]} positions merged"] if positions else []
    if not has_mlps:
        edges = edges.filter(~pl.any_horizontal(pl.col("src", "dst").str.starts_with("m")))
        notes.append("the model is attention-only, so whatever needs the full graph is null")
    found = Found("auto-circuit", edges, graph if has_mlps else None, {}, hinted, notes=(*notes,))

    if ((values == 0) | (values == 1)).all():
        edges = edges.with_columns(score=values.max(0), kept=values.max(0) == 1)
        return replace(found, edges=edges, unsure=True)
    # Without an infinity, only the method's name tells ACDC's thresholds from scores.
    if np.isposinf(values).any() or str(method or hinted.get("method")).lower() == "acdc":
        edges = edges.with_columns(score=values.max(0), kept=values.max(0) == np.inf)
        return replace(found, format="auto-circuit ACDC", edges=edges, are_thresholds=True)
    edges = edges.with_columns(score=values.sum(0))
    return replace(found, edges=edges, meaning="auto-circuit prune score")


def to_archive(edges: pl.DataFrame, graph: Graph, notes: Row) -> bytes:
    """Scores, or else 1 for each kept edge. Any other edge gets 0."""
    split = notes["ports"] == "split"
    scored = edges.select(*EDGE, score="score" if "score" in edges else pl.lit(1.0))
    every = every_edge(graph, split).join(scored, EDGE, "left", maintain_order="left")
    values = every["score"].fill_null(0).to_numpy()
    with np.errstate(over="ignore"):
        if (values.astype(np.float32) == values).all():  # as the library's own are
            values = values.astype(np.float32)
    shapes = _shapes(graph, split, True)
    parts = np.split(values, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
    tensors = {hook: part.reshape(shapes[hook]) for hook, part in zip(shapes, parts, strict=True)}
    return torch_archive(tensors, json.dumps(notes).encode())


def _layout(tensors: Row) -> tuple[Graph, bool, bool, tuple[int, ...]]:
    """The graph, whether ports are split and MLPs exist, and the position axis if there is one."""
    if odd := [hook for hook, value in tensors.items() if not isinstance(value, Tensor)]:
        raise InputError(f"{odd[0]!r} must be a torch tensor")
    last = [hook for hook in tensors if hook.endswith("hook_resid_post")]
    if len(last) > 1 or any(hook.endswith("hook_resid_mid") for hook in tensors):
        raise InputError("this graph is unfactorised, so its edges do not start at heads and MLPs")
    split = "blocks.0.hook_attn_in" not in tensors
    heads = tensors.get("blocks.0.hook_q_input" if split else "blocks.0.hook_attn_in")
    if not last or not (layer := _HOOK.fullmatch(last[0])) or not heads or len(heads.shape) < 2:
        raise InputError("prune scores need the heads of layer 0, and the last hook_resid_post")
    mlp = tensors.get("blocks.0.hook_mlp_in")
    parallel = mlp is not None and mlp.shape[-1:] == (1,)
    graph = checked_graph(int(layer[1]) + 1, heads.shape[-2], parallel)
    if 0 in (positions := heads.shape[:-2]) or math.prod(positions) * graph.n_edges() > 50_000_000:
        raise InputError("scores per position are limited to 50,000,000 in all")
    return graph, split, mlp is not None, positions


def _shapes(graph: Graph, split: bool, has_mlps: bool) -> dict[str, tuple[int, ...]]:
    """Each hook's shape. Flattened in this order, the tensors line up with `every_edge`."""
    n_heads, shapes = graph.n_heads, dict[str, tuple[int, ...]]()
    for layer in range(graph.n_layers):
        earlier = 1 + layer * (n_heads + has_mlps)
        for hook in [f"{port}_input" for port in PORTS] if split else ["attn_in"]:
            shapes[f"blocks.{layer}.hook_{hook}"] = (n_heads, earlier)
        if has_mlps:
            shapes[f"blocks.{layer}.hook_mlp_in"] = (earlier + n_heads * (not graph.parallel),)
    everything = 1 + graph.n_layers * (n_heads + has_mlps)
    return shapes | {f"blocks.{graph.n_layers - 1}.hook_resid_post": (everything,)}
