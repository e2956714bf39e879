"""Interchange patches in a transformer, recomputing only what a patch can reach."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tidycircuits_harness.engine.forward import (
    ALL,
    attend,
    context_for,
    embed,
    finish_block,
    predict,
    project,
    unembed,
)
from tidycircuits_harness.engine.model import Layer, Model
from tidycircuits_harness.engine.subspaces import within
from tidycircuits_harness.jobs.abstraction.network import Group
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import Ints

_NUMBERS_AT_ONCE = {"cpu": 2**21, "cuda": 2**26}  # in the streams of one chunk of passes
_LOGITS_AT_ONCE = 2**24
# A layer's linear maps. Of those that write to the stream, the axis along which they are centred.
_MAPS = {"w_qkv": None, "b_qkv": None, "w_o": -1, "b_o": -1}
_MAPS |= {"w_in": None, "b_in": None, "w_out": 0, "b_out": -1}


class Transformer:
    """`tokens` [prompts, T] are the prompts, and `meaning` [vocabulary] each token's answer."""

    def __init__(self, model: Model, tokens: Ints, meaning: Ints, chunk: int | None = None) -> None:
        self._model = model
        self._device = model.embed.device
        self._meaning = self._tensor(meaning)
        self.width = model.embed.shape[1]
        length = tokens.shape[1]
        self.chunk = chunk or max(1, _NUMBERS_AT_ONCE[self._device.type] // (length * self.width))
        no_padding = self._tensor(np.zeros(1, int))
        self._context = context_for(model, no_padding, 0, length, [])
        # [prompts, T]: the first prompt that is the same up to each token.
        self._twin = np.stack([_first_equal(tokens[:, : t + 1]) for t in range(length)], 1)

        # Equal prefixes get equal vectors to the last bit, or a readout would magnify the rounding.
        twins = torch.arange(length, device=self._device)[:, None], self._tensor(self._twin.T)
        everywhere = torch.ones(tokens.T.shape, dtype=torch.bool, device=self._device)
        streams = [embed(model, self._tensor(tokens.T), self._context)]
        self._clean_qkv = []  # per layer, [H, T, prompts, 3 dh]
        for i, layer in enumerate(model.layers):
            qkv = project(model, layer, ALL, streams[-1][None])
            after = self._block_at(i, everywhere, streams[-1].flatten(0, 1), qkv)
            streams.append(after.unflatten(0, everywhere.shape)[twins])
            self._clean_qkv.append(qkv)
        self.clean = torch.stack(streams).permute(2, 0, 1, 3)
        if not self.clean.isfinite().all():
            raise InputError("the model computes NaN or infinity on these prompts")
        self.answers = self._answer(streams[-1][-1])

    def patched(self, groups: Sequence[Group], base: Ints, source: Ints) -> Ints:
        """Of the passes that must give the same answer, only one is computed."""
        masks = np.zeros((len(groups), *self.clean.shape[1:3]), bool)  # [groups, layers + 1, T]
        for mask, group in zip(masks, groups, strict=True):
            for layer, token in group:
                mask[layer, token] = True
        masks[:, -1, :-1] = False  # nothing reads these

        # A source matters only up to the last patched token, and only from where it differs.
        last_token = np.where(masks.any(1), np.arange(masks.shape[2]), 0).max(1)
        passes = np.broadcast_arrays(
            _first_equal(masks)[:, None], base, self._twin[source][:, last_token].T
        )
        distinct, inverse = np.unique(np.stack(passes).reshape(3, -1), axis=1, return_inverse=True)
        mask_numbers, bases, sources = distinct
        patches = masks[mask_numbers] & (self._twin[bases] != self._twin[sources])[:, None]

        answers = self.answers[bases]
        effective = np.flatnonzero(patches.any((1, 2)))
        for start in range(0, len(effective), self.chunk):
            rows = effective[start : start + self.chunk]
            final = self._patched_passes(
                self._tensor(patches[rows]), self._tensor(bases[rows]), self._tensor(sources[rows])
            )
            answers[rows] = self._answer(final)
        return answers[inverse].reshape(len(groups), len(base))

    def patched_within(self, group: Group, frames: Tensor, base: Ints, source: Ints) -> Ints:
        """[pairs]: the answers when each site is patched within its frame, [sites, d, rank]."""
        parts = (slice(start, start + self.chunk) for start in range(0, len(base), self.chunk))
        finals = (self._within([group], frames[None], base[part], source[part]) for part in parts)
        return np.concatenate([self._answer(final) for final in finals])

    def surprise_within(
        self, groups: Sequence[Group], frames: Tensor, base: Ints, source: Ints, wanted: Ints
    ) -> Tensor:
        """[groups, pairs]: -log p of the `wanted` answers, with its gradient in the `frames`."""
        log_p = predict(self._model, self._within(groups, frames, base, source))
        is_wanted = self._meaning == self._tensor(wanted)[:, None]
        by_group = log_p.view(len(groups), len(base), -1)
        return -by_group.where(is_wanted, -torch.inf).logsumexp(-1)

    def _within(self, groups: Sequence[Group], frames: Tensor, base: Ints, source: Ints) -> Tensor:
        """The final streams [groups x pairs, d], under `frames` [groups, sites, d, rank]."""
        slots = np.full((len(groups), *self.clean.shape[1:3]), -1)
        for i, group in enumerate(groups):
            for j, (layer, token) in enumerate(group):
                slots[i, layer, token] = i * len(group) + j
        slot_of = self._tensor(slots.repeat(len(base), 0))
        base_of, source_of = (self._tensor(np.tile(ends, len(groups))) for ends in (base, source))
        return self._patched_passes(
            slot_of >= 0, base_of, source_of, (frames.flatten(0, 1), slot_of)
        )

    def _patched_passes(
        self,
        patches: Tensor,
        base: Tensor,
        source: Tensor,
        subspaces: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """The final streams of R passes, one per row of `patches` [R, layers + 1, T].

        `subspaces` are frames, and in the shape of `patches` the number of each patch's frame.
        """
        model = self._model
        n_layers = len(model.layers)
        changed = torch.zeros_like(patches[:, 0].T)  # [T, R]: where a pass differs from its base
        stream = self.clean.new_empty(*changed.shape, self.width)  # [T, R, d], set where changed
        for i in range(n_layers + 1):
            token, row = patches[:, i].T.nonzero(as_tuple=True)
            given = self.clean[source[row], i, token]
            if subspaces:
                frames, slots = subspaces
                own = stream[token, row].where(
                    changed[token, row, None], self.clean[base[row], i, token]
                )
                given = within(frames[slots[row, i, token]], 1, own[:, None], given[:, None])[:, 0]
            stream[token, row] = given
            changed = changed | patches[:, i].T
            if i == n_layers:
                break
            active = changed.any(0).nonzero()[:, 0]
            if not len(active):
                continue

            qkv = self._clean_qkv[i][:, :, base[active]]
            fresh = project(model, model.layers[i], ALL, stream[changed][None, None])
            qkv[:, changed[:, active]] = fresh[:, 0]
            reached = changed.cumsum(0) > 0  # attention carries a change to every later token
            if i == n_layers - 1:
                reached[:-1] = False  # the logits read only the last
            token, row = (reached & ~changed).nonzero(as_tuple=True)
            stream[token, row] = self.clean[base[row], i, token]
            stream[reached] = self._block_at(i, reached[:, active], stream[reached], qkv)
            changed = reached
        return stream[-1].where(changed[-1, :, None], self.clean[base, -1, -1])

    def _block_at(self, i: int, wanted: Tensor, x: Tensor, qkv: Tensor) -> Tensor:
        """Block `i`'s output at the places `wanted` [T, R], whose input is `x` [places, d]."""
        heads = attend(qkv, self._context, i, ALL, len(wanted))
        heads = heads.movedim(0, 2)[wanted].movedim(1, 0)  # [H, places, dh], stored by place
        return finish_block(self._model, self._model.layers[i], x, heads)

    def _answer(self, final: Tensor) -> Ints:
        parts = final.split(max(1, _LOGITS_AT_ONCE // len(self._meaning)))
        tokens = torch.cat([unembed(self._model, part).max(-1).indices for part in parts])
        return self._meaning[tokens].cpu().numpy()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)


def unwired(model: Model, seed: int) -> Model:
    """The same shapes, with every linear map redrawn as normal noise of its own deviation."""
    generator = torch.Generator().manual_seed(seed)

    def noise(like: Tensor, centred_along: int | None = None) -> Tensor:
        drawn = torch.randn(like.shape, generator=generator).to(like) * like.std()
        return drawn if centred_along is None else drawn - drawn.mean(centred_along, keepdim=True)

    def redrawn(layer: Layer) -> Layer:
        maps = {name: noise(getattr(layer, name), axis) for name, axis in _MAPS.items()}
        return replace(layer, **maps)

    layers = tuple(map(redrawn, model.layers))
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
