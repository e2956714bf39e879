"""auto-circuit's prune scores: a tensor per destination hook, whose last axis is the source."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tidycircuits.core.shapes import every_edge
from tidycircuits.io.formats.parsed import (
    CircuitFile,
    Identity,
    JsonObject,
    ParsedCircuit,
    ReadOptions,
    checked_graph,
    need_merged_positions,
    with_our_keys,
)
from tidycircuits.io.formats.pickles import Tensor, torch_archive
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import PORTS, Graph

_HOOK = re.compile(r"blocks\.([0-9]{1,3})\.hook_\w+")
_KEYS_ABOVE = ("method", "condition")  # from the scores outwards
_MAX_CIRCUITS = 10_000
_MAX_SCORES = 50_000_000


class _HookLayout(NamedTuple):
    graph: Graph
    split: bool
    positions: tuple[int, ...] = ()  # the axis of token positions, if there is one

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each hook's shape at one position. In this order they line up with `every_edge`."""
        n_heads = self.graph.n_heads
        n_layers = self.graph.n_layers
        sources_per_layer = n_heads + self.graph.has_mlps
        head_hooks = [f"{port}_input" for port in PORTS] if self.split else ["attn_in"]
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in range(n_layers):
            earlier = 1 + layer * sources_per_layer
            for hook in head_hooks:
                shapes[f"blocks.{layer}.hook_{hook}"] = (n_heads, earlier)
            if self.graph.has_mlps:
                n_sources = earlier if self.graph.parallel else earlier + n_heads
                shapes[f"blocks.{layer}.hook_mlp_in"] = (n_sources,)
        shapes[f"blocks.{n_layers - 1}.hook_resid_post"] = (1 + n_layers * sources_per_layer,)
        return shapes


def has_scores(saved: Any) -> bool:
    return next(_nested_scores(saved), None) is not None


def read(file: CircuitFile) -> list[ParsedCircuit]:
    return [
        with_our_keys(_circuit(tensors, hinted, file.options), file.our_keys)
        for tensors, hinted in _nested_scores(file.content)
    ]


def write(edges: pl.DataFrame, graph: Graph, our_keys: JsonObject) -> bytes:
    """Scores, or else 1 for each kept edge. Any other edge gets 0."""
    layout = _HookLayout(graph, split=our_keys["ports"] == "split")
    scored = edges.select(*EDGE, score="score" if "score" in edges else pl.lit(1.0))
    every = every_edge(graph, layout.split).join(scored, EDGE, "left", maintain_order="left")
    values = every["score"].fill_null(0).to_numpy()
    with np.errstate(over="ignore"):
        if (values.astype(np.float32) == values).all():  # as the library's own are
            values = values.astype(np.float32)
    shapes = layout.shapes()
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    parts = np.split(values, ends[:-1])
    tensors = {hook: part.reshape(shapes[hook]) for hook, part in zip(shapes, parts, strict=True)}
    return torch_archive(tensors, json.dumps(our_keys).encode())


def _nested_scores(saved: Any) -> Iterator[tuple[dict[str, Any], Identity]]:
    """Each dict of tensors, with what the keys above it suggest: a task, and then an algorithm."""
    level: list[tuple[tuple[str, ...], Any]] = [((), saved)]
    for _ in range(len(_KEYS_ABOVE) + 1):
        below: list[tuple[tuple[str, ...], Any]] = []
        for keys, value in level:
            if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
                continue
            if any(map(_HOOK.fullmatch, value)):
                yield value, dict(zip(_KEYS_ABOVE, reversed(keys), strict=False))
                continue
            below += [((*keys, key), inner) for key, inner in value.items()]
            if len(below) > _MAX_CIRCUITS:
                raise InputError(f"a file is limited to {_MAX_CIRCUITS:,} circuits")
        level = below


def _circuit(tensors: dict[str, Any], hinted: Identity, options: ReadOptions) -> ParsedCircuit:
    layout = _layout(tensors)
    if layout.positions:
        need_merged_positions(options)
    _check_shapes(tensors, layout)
    edges = every_edge(layout.graph, layout.split).select(EDGE)
    n_positions = math.prod(layout.positions)
    values = np.hstack(  # [position, edge]
        [tensors[hook].values().reshape(n_positions, -1) for hook in layout.shapes()]
    )
    notes = (f"{n_positions} positions merged",) if layout.positions else ()
    circuit = ParsedCircuit(edges, layout.graph, hinted=hinted, notes=notes)

    largest = values.max(axis=0)
    if ((values == 0) | (values == 1)).all():
        mask = edges.with_columns(score=largest, kept=largest == 1)
        return replace(circuit, edges=mask, may_have_placeholder=True)
    # Without an infinity, only the method's name tells ACDC's thresholds from scores.
    if np.isposinf(values).any() or str(options.method or hinted.get("method")).lower() == "acdc":
        return replace(
            circuit,
            edges=edges.with_columns(score=largest, kept=largest == np.inf),
            format="auto-circuit ACDC",
            scores_are_thresholds=True,
            assumes_serial_blocks=True,
        )
    scores = edges.with_columns(score=values.sum(axis=0))
    return replace(circuit, edges=scores, meaning="auto-circuit prune score")


def _layout(tensors: dict[str, Any]) -> _HookLayout:
    for hook, value in tensors.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{hook!r} must be a torch tensor")
    outputs = [hook for hook in tensors if hook.endswith("hook_resid_post")]
    if len(outputs) > 1 or any(hook.endswith("hook_resid_mid") for hook in tensors):
        raise InputError("this graph is unfactorised, so its edges do not start at heads and MLPs")
    last_layer = _HOOK.fullmatch(outputs[0]) if outputs else None
    split = "blocks.0.hook_attn_in" not in tensors
    heads = tensors.get("blocks.0.hook_q_input" if split else "blocks.0.hook_attn_in")
    if last_layer is None or heads is None or len(heads.shape) < 2:
        raise InputError("prune scores need the heads of layer 0, and the last hook_resid_post")

    *positions, n_heads, _ = heads.shape
    mlp = tensors.get("blocks.0.hook_mlp_in")
    blocks = "attention-only"
    if mlp is not None:  # in parallel blocks, the first MLP reads only the input
        blocks = "parallel" if mlp.shape[-1:] == (1,) else "serial"
    graph = checked_graph(int(last_layer[1]) + 1, n_heads, blocks)
    if not 0 < math.prod(positions) * graph.n_edges() <= _MAX_SCORES:
        raise InputError(f"scores per position are limited to {_MAX_SCORES:,} in all")
    return _HookLayout(graph, split, tuple(positions))


def _check_shapes(tensors: dict[str, Any], layout: _HookLayout) -> None:
    shapes = layout.shapes()
    for hook, shape in shapes.items():
        if hook not in tensors:
            raise InputError(f"{hook!r} is missing")
        wanted = [*layout.positions, *shape]
        if list(tensors[hook].shape) != wanted:
            raise InputError(f"{hook} has the shape {list(tensors[hook].shape)}, not {wanted}")
    for hook in tensors:
        if hook not in shapes:
            raise InputError(f"{hook!r} is unknown")
