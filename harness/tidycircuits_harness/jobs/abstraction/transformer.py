"""Hard interchange patches in a transformer, recomputing only what a patch can reach."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.engine.forward import (
    ALL,
    attend,
    context_for,
    embed,
    mlp,
    project,
    unembed,
)
from tidycircuits_harness.engine.model import Layer, Model
from tidycircuits_harness.jobs.abstraction.network import Group
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import Ints

_NUMBERS_AT_ONCE = {"cpu": 2**21, "cuda": 2**26}  # in the streams of one chunk of runs
_LOGITS_AT_ONCE = 2**24


class Transformer:
    """`tokens` [prompts, T] are the prompts, and `meaning` [vocabulary] each token's answer."""

    def __init__(self, model: Model, tokens: Ints, meaning: Ints, chunk: int | None = None) -> None:
        self._model, self._device = model, model.embed.device
        self._meaning = torch.tensor(meaning, device=self._device)
        self.width, length = model.embed.shape[1], tokens.shape[1]
        self._chunk = chunk or max(1, _NUMBERS_AT_ONCE[self._device.type] // (length * self.width))
        self._context = context_for(model, self._tensor(np.zeros(1, int)), 0, length, [])
        # [prompts, T]: the first prompt that is the same up to each token.
        self._twin = np.stack([_first_equal(tokens[:, : t + 1]) for t in range(length)], 1)

        # Equal prefixes get equal vectors to the last bit, or a readout would magnify the rounding.
        twins = torch.arange(length, device=self._device)[:, None], self._tensor(self._twin.T)
        streams, self._ports = [embed(model, self._tensor(tokens.T), self._context)], []
        everywhere = torch.ones(tokens.T.shape, dtype=torch.bool, device=self._device)
        for i, layer in enumerate(model.layers):
            self._ports.append(project(model, layer, ALL, streams[-1][None]))  # [H, T, n, 3 dh]
            after = self._block(i, streams[-1].flatten(0, 1), self._ports[-1], everywhere)
            streams.append(after.unflatten(0, everywhere.shape)[twins])
        self.clean = torch.stack(streams).permute(2, 0, 1, 3)
        if not self.clean.isfinite().all():
            raise InputError("the model computes NaN or infinity on these prompts")
        self.answers = self._answer(streams[-1][-1])

    def patched(self, groups: Sequence[Group], base: Ints, source: Ints) -> Ints:
        masks = np.zeros((len(groups), *self.clean.shape[1:3]), bool)
        for mask, group in zip(masks, groups, strict=True):
            mask[tuple(zip(*group, strict=True))] = True
        masks[:, -1, :-1] = False  # nothing reads these
        # A source matters only up to the last patched token, and only from where it differs.
        last = (masks.any(1) * np.arange(masks.shape[2])).max(1)
        runs = np.broadcast_arrays(
            _first_equal(masks)[:, None], base, self._twin[source][:, last].T
        )
        distinct, spread = np.unique(np.stack(runs).reshape(3, -1), axis=1, return_inverse=True)
        which, bases, sources = distinct
        patches = masks[which] & (self._twin[bases] != self._twin[sources])[:, None]

        found, live = self.answers[bases], np.flatnonzero(patches.any((1, 2)))
        for rows in (live[i : i + self._chunk] for i in range(0, len(live), self._chunk)):
            found[rows] = self._run(*(self._tensor(x[rows]) for x in (patches, bases, sources)))
        return found[spread].reshape(len(groups), len(base))

    def _run(self, patches: Tensor, base: Tensor, source: Tensor) -> Ints:
        """A run per row of `patches` [R, layers + 1, T]. `stream` holds only where `changed`."""
        model, last = self._model, len(self._model.layers)
        changed = torch.zeros_like(patches[:, 0].T)
        stream = self.clean.new_empty(*changed.shape, self.width)  # [T, R, d]
        for i in range(last + 1):
            token, run = patches[:, i].T.nonzero(as_tuple=True)
            stream[token, run], changed[token, run] = self.clean[source[run], i, token], True
            if i == last or not len(active := changed.any(0).nonzero()[:, 0]):
                continue
            ports = self._ports[i][:, :, base[active]]
            fresh = project(model, model.layers[i], ALL, stream[changed][None, None])
            ports[:, changed[:, active]] = fresh[:, 0]
            reached = changed.cumsum(0) > 0
            if i == last - 1:
                reached[:-1] = False
            token, run = (reached & ~changed).nonzero(as_tuple=True)
            stream[token, run] = self.clean[base[run], i, token]
            stream[reached] = self._block(i, stream[reached], ports, reached[:, active])
            changed = reached
        return self._answer(stream[-1])

    def _block(self, i: int, x: Tensor, ports: Tensor, wanted: Tensor) -> Tensor:
        """Block `i`'s output at the places `wanted` [T, R], whose input is `x` [places, d]."""
        model, layer = self._model, self._model.layers[i]
        heads = attend(ports, self._context, i, ALL, len(wanted)).permute(1, 2, 0, 3)[wanted]
        attended = x + heads.flatten(1) @ layer.w_o.flatten(0, 1) + layer.b_o
        return attended + mlp(model, layer, x if model.graph.parallel else attended)

    def _answer(self, final: Tensor) -> Ints:
        parts = final.split(max(1, _LOGITS_AT_ONCE // len(self._meaning)))
        tokens = torch.cat([unembed(self._model, part).max(-1).indices for part in parts])
        return self._meaning[tokens].cpu().numpy()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)


def unwired(model: Model, seed: int) -> Model:
    """The same shapes, with every tensor redrawn as normal noise of its own deviation."""
    generator = torch.Generator().manual_seed(seed)

    def noise(like: Tensor, centred_along: int | None = None) -> Tensor:
        drawn = torch.randn(like.shape, generator=generator).to(like) * like.std()
        return drawn if centred_along is None else drawn - drawn.mean(centred_along, keepdim=True)

    writes = {"w_o": -1, "b_o": -1, "w_out": 0, "b_out": -1}  # the engine needs these centred
    layers = tuple(
        Layer(**{f.name: noise(getattr(layer, f.name), writes.get(f.name)) for f in fields(Layer)})
        for layer in model.layers
    )
    return replace(
        model,
        embed=noise(model.embed, -1),
        pos_embed=None if model.pos_embed is None else noise(model.pos_embed, -1),
        layers=layers,
        w_u=noise(model.w_u),
        b_u=torch.zeros_like(model.b_u),
    )


def _first_equal(rows: np.ndarray) -> Ints:
    """For each row, the index of the first that equals it."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), i) for i, row in enumerate(rows)])
