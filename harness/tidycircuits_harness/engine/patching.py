"""Edge patching, as the spread of a change along a circuit's kept edges.

A destination reads the corrupt stream plus, for each kept edge, how far the source's output is
from its corrupt value. So a circuit's run is the corrupt run with the change in `input` spread
through it, and the run without one more edge is that run with a second change spread through it.
Only nodes that the change reaches, and that still have a path to `logits`, are computed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tidycircuits_harness.engine.batch import Batch
from tidycircuits_harness.engine.forward import attend, mlp, project
from tidycircuits_harness.engine.model import Model
from tidycircuits_schemas.graph import Graph, Mask, joined, reaches_logits

Indices = NDArray[np.intp]


class Block(NamedTuple):
    """Nodes that are computed together: a layer's heads, or its MLP."""

    number: int  # the block's place in a `Trace`
    layer: int
    is_mlp: bool
    nodes: slice
    ports: int  # inputs per node
    rows: slice  # of a mask

    def rows_of(self, slots: Indices) -> Indices:
        """Among the block's rows, those of some of its nodes."""
        return (slots[:, None] * self.ports + np.arange(self.ports)).ravel()


def blocks_of(graph: Graph) -> list[Block]:
    blocks = []
    for layer in range(graph.n_layers):
        first, ports = graph.index[f"a{layer}.h0"], graph.ports
        last = first + graph.n_heads
        heads = slice(first, last), ports, slice(first * ports, last * ports)
        blocks.append(Block(2 * layer, layer, False, *heads))
        mlp_node = slice(last, last + 1), 1, graph.rows(f"m{layer}")
        blocks.append(Block(2 * layer + 1, layer, True, *mlp_node))
    return blocks


def locate(graph: Graph, node: int) -> tuple[int, int]:
    """The block number of a head or MLP, and its place in that block."""
    layer, slot = divmod(node - 1, graph.n_heads + 1)
    return (2 * layer + 1, 0) if slot == graph.n_heads else (2 * layer, slot)


def positions_needed(graph: Graph, keep: Mask, n_positions: int) -> Indices:
    """At how many final positions each node's output matters: none, the last, or all.

    Only heads move information between positions, so a node that reaches `logits` without
    passing through one matters at the last position alone.
    """
    keep = joined(keep)
    needed = reaches_logits(keep).astype(np.intp)
    for node in range(len(keep) - 2, 0, -1):
        if needed[node] > 1 or (needed[node] and graph.nodes[node].startswith("a")):
            needed[keep[node]] = n_positions
    return needed


def source_change(model: Model, batch: Batch, src: int, n_last: int) -> Tensor:
    """A source's clean minus its corrupt output at the last positions: [n_last, B, d]."""
    if src == 0:
        return batch.clean.embedded[-n_last:] - batch.corrupt.embedded[-n_last:]
    number, slot = locate(model.graph, src)
    clean, corrupt = (run.outputs[number][slot, -n_last:] for run in (batch.clean, batch.corrupt))
    change = clean - corrupt
    return change if number % 2 else change @ model.layers[number // 2].w_o[slot]


class _Update(NamedTuple):
    block: Block
    rows: Tensor
    slots: Tensor
    inputs: Tensor
    outputs: Tensor


@dataclass(frozen=True)
class Trial:
    """What a change would do to a run."""

    final: Tensor  # [B, d], the stream that `logits` would read
    updates: list[_Update]


class Run:
    """One circuit on one batch. It starts as the corrupt run, and `accept` moves it on."""

    def __init__(self, model: Model, batch: Batch, keep: Mask) -> None:
        self._model, self._batch, self._keep = model, batch, keep
        self._blocks = blocks_of(model.graph)
        corrupt = batch.corrupt
        self._needed = positions_needed(model.graph, keep, len(corrupt.embedded))
        self._inputs = [
            corrupt.inputs[b.number].expand(b.rows.stop - b.rows.start, -1, -1, -1)
            for b in self._blocks
        ]
        self._outputs = list(corrupt.outputs)
        self._owned = False
        self.final = corrupt.inputs[-1][0, -1]
        # The changes of a trial, packed in the order of `_changed`. Zeros, because positions
        # that a node skips are still multiplied, by 0.
        size = (int(np.count_nonzero(self._needed)), *corrupt.embedded.shape)
        self._changes = corrupt.embedded.new_zeros(size)
        self._changed: list[int] = []
        self._uploaded: dict[object, Tensor] = {}

    def with_clean_input(self) -> Trial:
        """The circuit's own run."""
        self._changed = [0]
        self._changes[0] = source_change(self._model, self._batch, 0, self._changes.shape[1])
        return self._spread(self._blocks, [])

    def without(self, src: int, row: int) -> Trial:
        """The run without one kept edge, whose source must have lost none of its own ancestry."""
        if row == len(self._keep) - 1:
            return Trial(self.final - source_change(self._model, self._batch, src, 1)[0], [])
        number, slot = locate(self._model.graph, row // self._model.graph.ports)
        block, slots = self._blocks[number], np.array([slot])
        n_read = self._positions_read(block, slots)
        change = source_change(self._model, self._batch, src, n_read)
        x = self._inputs[number][slot * block.ports :][: block.ports, -n_read:].clone()
        x[row % block.ports] -= change
        self._changed = []
        return self._spread(self._blocks[number + 1 :], [self._recompute(block, slots, x)])

    def accept(self, trial: Trial, gate: Tensor | None = None) -> None:
        """Make a trial the run; with `gate`, only if that boolean on the device is true."""
        if not self._owned:
            self._inputs = [x.clone(memory_format=torch.contiguous_format) for x in self._inputs]
            self._outputs = [y.clone() for y in self._outputs]
            self._owned = True
        for block, rows, slots, x, y in trial.updates:
            for held, at, new in ((self._inputs, rows, x), (self._outputs, slots, y)):
                old = held[block.number][:, -new.shape[1] :]
                old.index_copy_(0, at, new if gate is None else new.where(gate, old[at]))
        self.final = trial.final if gate is None else trial.final.where(gate, self.final)

    def _spread(self, blocks: list[Block], updates: list[_Update]) -> Trial:
        for block in blocks:
            reads = self._keep[block.rows][:, self._changed]
            reached = reads.any(1).reshape(-1, block.ports).any(1)
            slots = np.flatnonzero(reached & (self._needed[block.nodes] > 0))
            if len(slots):
                n_read, rows = self._positions_read(block, slots), block.rows_of(slots)
                x = self._inputs[block.number][:, -n_read:].index_select(0, self._tensor(rows))
                updates.append(self._recompute(block, slots, self._add_changes(x, reads[rows])))
        final = self._add_changes(self.final[None, None].clone(), self._keep[-1:, self._changed])
        return Trial(final[0, 0], updates)

    def _add_changes(self, x: Tensor, reads: Mask) -> Tensor:
        """The stream is a sum over sources, so one product patches every edge into a block."""
        changes = self._changes[: reads.shape[1], -x.shape[1] :]
        x.view(len(x), -1).addmm_(self._tensor(reads).to(x.dtype), changes.flatten(1))
        return x

    def _recompute(self, block: Block, slots: Indices, x: Tensor) -> _Update:
        model, layer, index = self._model, self._model.layers[block.layer], self._tensor(slots)
        n_last = int(self._needed[block.nodes][slots].max())
        before = self._outputs[block.number][:, -n_last:]
        change = self._changes[len(self._changed) :][: len(slots), -n_last:]
        if block.is_mlp:
            y = mlp(model, layer, x)
            torch.sub(y, before, out=change)
        else:
            heads = slice(slots[0], slots[-1] + 1) if np.ptp(slots) < len(slots) else index
            qkv = project(model, layer, heads, x, block.ports)
            y = attend(qkv, self._batch.context, block.layer, heads, n_last).contiguous()
            torch.bmm((y - before[heads]).flatten(1, 2), layer.w_o[heads], out=change.flatten(1, 2))
        self._changed.extend(block.nodes.start + slots)
        return _Update(block, self._tensor(block.rows_of(slots)), index, x, y)

    def _positions_read(self, block: Block, slots: Indices) -> int:
        return (
            int(self._needed[block.nodes][slots].max()) if block.is_mlp else self._changes.shape[1]
        )

    def _tensor(self, array: Indices | Mask) -> Tensor:
        """Trials at one destination take the same route, so each array is uploaded once."""
        key = (array.shape, array.tobytes())
        if key not in self._uploaded:
            self._uploaded[key] = torch.tensor(array, device=self.final.device)
        return self._uploaded[key]


def circuit_final(model: Model, batch: Batch, keep: Mask) -> Tensor:
    """The stream [B, d] from which a circuit predicts, with all other edges resample-ablated."""
    return Run(model, batch, keep).with_clean_input().final
