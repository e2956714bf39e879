"""Edge patching, as the spread of a change along a circuit's kept edges.

A destination reads the corrupt stream plus, for each kept edge, how far the source's output is
from its corrupt value. So a circuit's pass is the corrupt pass with the change in `input` spread
through it, and the pass without one more edge is that pass with a second change spread through it.
Only nodes that the change reaches, and that still have a path to `logits`, are computed.

Changes must add up, so this is not for models with a norm after their heads: `final_stream` is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tidycircuits_harness.engine.batch import Batch
from tidycircuits_harness.engine.forward import Context, Heads, attend, mlp, project
from tidycircuits_harness.engine.model import Model
from tidycircuits_schemas.graph import Graph, Mask, joined, reaches_logits

Indices = NDArray[np.intp]


class Sublayer(NamedTuple):
    """Nodes that are computed together: a layer's heads, or its MLP."""

    number: int  # the sublayer's place in a `Trace`
    layer: int
    is_mlp: bool
    nodes: slice
    ports: int  # inputs per node
    rows: slice  # of a mask

    @property
    def n_rows(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def rows_of(self, slots: Indices) -> Indices:
        """Among the sublayer's rows, those of some of its nodes."""
        return (slots[:, None] * self.ports + np.arange(self.ports)).ravel()

    def outputs(
        self, model: Model, context: Context, x: Tensor, heads: Heads, n_last: int
    ) -> Tensor:
        """What nodes put out when they read `x` [n ports, T, B, d]; for heads, before W_O.

        `heads` says which they are, and `n_last` at how many final positions they are wanted.
        """
        layer = model.layers[self.layer]
        if self.is_mlp:
            return mlp(model, layer, x)
        qkv = project(model, layer, heads, x, self.ports)
        return attend(qkv, context, self.layer, heads, n_last)


def sublayers_of(graph: Graph) -> list[Sublayer]:
    sublayers = []
    for layer in range(graph.n_layers):
        first_head = graph.index[f"a{layer}.h0"]
        mlp_node = graph.index[f"m{layer}"]
        sublayers += [
            Sublayer(
                number=2 * layer,
                layer=layer,
                is_mlp=False,
                nodes=slice(first_head, mlp_node),
                ports=graph.ports,
                rows=slice(first_head * graph.ports, mlp_node * graph.ports),
            ),
            Sublayer(
                number=2 * layer + 1,
                layer=layer,
                is_mlp=True,
                nodes=slice(mlp_node, mlp_node + 1),
                ports=1,
                rows=graph.rows(f"m{layer}"),
            ),
        ]
    return sublayers


class NodeAddress(NamedTuple):
    number: int  # of its sublayer
    layer: int
    is_mlp: bool
    slot: int  # its place in the sublayer


def address_of(graph: Graph, node: int) -> NodeAddress:
    """Where a head or an MLP is."""
    layer, slot = divmod(node - 1, graph.n_heads + 1)
    if slot == graph.n_heads:
        return NodeAddress(2 * layer + 1, layer, is_mlp=True, slot=0)
    return NodeAddress(2 * layer, layer, is_mlp=False, slot=slot)


def positions_needed(graph: Graph, keep: Mask, n_positions: int) -> Indices:
    """At how many final positions each node's output matters: none, the last, or all.

    Only heads move information between positions, so a node that reaches `logits` without
    passing through one matters at the last position alone.
    """
    keep = joined(keep)
    needed = reaches_logits(keep).astype(np.intp)
    for node in range(len(keep) - 2, 0, -1):
        is_head = graph.nodes[node].startswith("a")
        if needed[node] > 1 or (needed[node] and is_head):
            needed[keep[node]] = n_positions
    return needed


def source_change(model: Model, batch: Batch, src: int, n_last: int) -> Tensor:
    """A source's clean minus its corrupt output at the last positions: [n_last, B, d]."""
    if src == 0:
        return batch.clean.embedded[-n_last:] - batch.corrupt.embedded[-n_last:]
    number, layer, is_mlp, slot = address_of(model.graph, src)
    clean = batch.clean.outputs[number][slot, -n_last:]
    corrupt = batch.corrupt.outputs[number][slot, -n_last:]
    if is_mlp:
        return clean - corrupt
    return (clean - corrupt) @ model.layers[layer].w_o[slot]


class _Update(NamedTuple):
    """What some nodes of a sublayer would read and put out."""

    sublayer: Sublayer
    rows: Tensor
    slots: Tensor
    inputs: Tensor
    outputs: Tensor


@dataclass(frozen=True)
class Trial:
    """What a change would do to a pass."""

    final: Tensor  # [B, d], the stream that `logits` would read
    updates: list[_Update]


class CircuitPass:
    """One circuit on one batch. It starts as the corrupt pass, and `accept` moves it on."""

    def __init__(self, model: Model, batch: Batch, keep: Mask) -> None:
        assert not model.architecture.norms_outputs
        self._model = model
        self._batch = batch
        self._keep = keep
        self._sublayers = sublayers_of(model.graph)
        corrupt = batch.corrupt
        self._n_positions = len(corrupt.embedded)
        self._needed = positions_needed(model.graph, keep, self._n_positions)
        # What each port reads and each node puts out: views of the batch, until `accept` copies.
        self._inputs = [
            corrupt.inputs[sublayer.number].expand(sublayer.n_rows, -1, -1, -1)
            for sublayer in self._sublayers
        ]
        self._outputs = list(corrupt.outputs)
        self._copied = False
        self.final = batch.empty_final
        # The changes of a trial, packed in the order of `_changed`. Zeros, because positions
        # that a node skips are still multiplied, by 0.
        size = (int(np.count_nonzero(self._needed)), *corrupt.embedded.shape)
        self._changes = corrupt.embedded.new_zeros(size)
        self._changed: list[int] = []
        self._uploaded: dict[object, Tensor] = {}

    def with_clean_input(self) -> Trial:
        """The circuit's own pass."""
        self._changed = [0]
        self._changes[0] = source_change(self._model, self._batch, 0, self._n_positions)
        return self._spread(self._sublayers, [])

    def without(self, src: int, row: int) -> Trial:
        """The pass without one kept edge, whose source must have lost none of its own ancestry."""
        if row == len(self._keep) - 1:  # an edge into `logits`
            return Trial(self.final - source_change(self._model, self._batch, src, 1)[0], [])
        graph = self._model.graph
        number, _, _, slot = address_of(graph, row // graph.ports)
        sublayer = self._sublayers[number]
        slots = np.array([slot])
        n_read = self._positions_read(sublayer, slots)
        first_row = slot * sublayer.ports
        x = self._inputs[number][first_row : first_row + sublayer.ports, -n_read:].clone()
        x[row % sublayer.ports] -= source_change(self._model, self._batch, src, n_read)
        self._changed = []
        return self._spread(self._sublayers[number + 1 :], [self._recompute(sublayer, slots, x)])

    def accept(self, trial: Trial, gate: Tensor | None = None) -> None:
        """Make a trial the pass; with `gate`, only if that boolean on the device is true."""
        if not self._copied:
            self._inputs = [x.clone(memory_format=torch.contiguous_format) for x in self._inputs]
            self._outputs = [y.clone() for y in self._outputs]
            self._copied = True
        for sublayer, rows, slots, inputs, outputs in trial.updates:
            _write(self._inputs[sublayer.number], rows, inputs, gate)
            _write(self._outputs[sublayer.number], slots, outputs, gate)
        self.final = trial.final if gate is None else trial.final.where(gate, self.final)

    def _spread(self, sublayers: list[Sublayer], updates: list[_Update]) -> Trial:
        """Recompute, in turn, the nodes of these sublayers that read a changed source."""
        for sublayer in sublayers:
            reads = self._keep[sublayer.rows][:, self._changed]
            reached = reads.any(1).reshape(-1, sublayer.ports).any(1)
            slots = np.flatnonzero(reached & (self._needed[sublayer.nodes] > 0))
            if len(slots):
                n_read = self._positions_read(sublayer, slots)
                rows = sublayer.rows_of(slots)
                x = self._inputs[sublayer.number][:, -n_read:].index_select(0, self._tensor(rows))
                updates.append(self._recompute(sublayer, slots, self._add_changes(x, reads[rows])))
        final = self._add_changes(self.final[None, None].clone(), self._keep[-1:, self._changed])
        return Trial(final[0, 0], updates)

    def _add_changes(self, x: Tensor, reads: Mask) -> Tensor:
        """The stream is a sum over sources, so one product patches every edge into a sublayer."""
        changes = self._changes[: reads.shape[1], -x.shape[1] :]
        x.view(len(x), -1).addmm_(self._tensor(reads).to(x.dtype), changes.flatten(1))
        return x

    def _recompute(self, sublayer: Sublayer, slots: Indices, x: Tensor) -> _Update:
        """Compute some nodes from their inputs `x`, and add their changes to the trial's."""
        n_last = int(self._needed[sublayer.nodes][slots].max())
        index = self._tensor(slots)
        adjacent = slots[-1] - slots[0] == len(slots) - 1
        heads = slice(slots[0], slots[-1] + 1) if adjacent else index  # a slice copies no weights
        y = sublayer.outputs(self._model, self._batch.context, x, heads, n_last)

        before = self._outputs[sublayer.number][:, -n_last:]
        first = len(self._changed)
        change = self._changes[first : first + len(slots), -n_last:]
        if sublayer.is_mlp:
            torch.sub(y, before, out=change)
        else:
            y = y.contiguous()
            w_o = self._model.layers[sublayer.layer].w_o
            torch.bmm((y - before[heads]).flatten(1, 2), w_o[heads], out=change.flatten(1, 2))
        self._changed.extend(sublayer.nodes.start + slots)
        return _Update(sublayer, self._tensor(sublayer.rows_of(slots)), index, x, y)

    def _positions_read(self, sublayer: Sublayer, slots: Indices) -> int:
        """A head reads every position, and an MLP only those at which its output matters."""
        if sublayer.is_mlp:
            return int(self._needed[sublayer.nodes][slots].max())
        return self._n_positions

    def _tensor(self, array: Indices | Mask) -> Tensor:
        """Trials at one destination take the same route, so each array is uploaded once."""
        key = (array.shape, array.tobytes())
        if key not in self._uploaded:
            self._uploaded[key] = torch.tensor(array, device=self.final.device)
        return self._uploaded[key]


def _write(held: Tensor, rows: Tensor, new: Tensor, gate: Tensor | None) -> None:
    """Put `new` into the last positions of some rows; with `gate`, only if that is true."""
    old = held[:, -new.shape[1] :]
    if gate is not None:
        new = new.where(gate, old[rows])
    old.index_copy_(0, rows, new)


def circuit_final(model: Model, batch: Batch, keep: Mask) -> Tensor:
    """The stream [B, d] from which a circuit predicts, with all other edges resample-ablated."""
    return CircuitPass(model, batch, keep).with_clean_input().final
