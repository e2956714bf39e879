"""Two networks whose truth is known: one wired by hand to do IOI, and one with no wiring at all."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from tidycircuits_harness.jobs.abstraction.network import Group
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_schemas.kinds.abstractions import Ints

N_BLOCKS, N_TOKENS, WIDTH = 3, 9, 32
_SLOTS = (8, 8, 2)  # the one-hots of N1, N2 and R, in tokens 0 to 2; the family's is in token 3
_USED = 12  # the planted network leaves every later coordinate at zero
_RUNS_AT_ONCE = 1500  # which keeps a stream in the processor's cache


class _Synthetic(ABC):
    width = WIDTH

    def __init__(self, task: Task, stored_width: int, dtype: torch.dtype) -> None:
        everyone = torch.arange(len(task.prompts))
        self._family = torch.tensor(task.shift).long()
        layers = [torch.zeros(len(everyone), N_TOKENS, stored_width, dtype=dtype)]
        for token, values in enumerate([*torch.tensor(task.values), self._family]):
            layers[0][everyone, token, values] = 1
        for block in range(1, N_BLOCKS + 1):
            layers.append(self._block(block, layers[-1], everyone))
        self.clean = torch.stack(layers, 1)
        self.answers: Ints = self._logits(layers, everyone).argmax(-1).numpy()

    @abstractmethod
    def _block(self, block: int, stream: Tensor, base: Tensor) -> Tensor:
        """The next layer, as a new tensor [..., pairs, tokens, d]."""

    @abstractmethod
    def _logits(self, layers: list[Tensor], base: Tensor) -> Tensor: ...

    def patched(self, groups: Sequence[Group], base: Ints, source: Ints) -> Ints:
        ids, given = torch.tensor(base), self.clean[source].permute(1, 2, 0, 3)
        before, step = self.clean[base].unbind(1), max(1, _RUNS_AT_ONCE // max(1, len(base)))
        found = []
        for first, alike in groupby(groups, lambda group: group[0][0]):
            run = list(alike)  # these groups leave the layers below `first` as they were
            for chunk in (run[i : i + step] for i in range(0, len(run), step)):
                layers = [*before[:first], before[first].repeat(len(chunk), 1, 1, 1)]
                for layer in range(first, N_BLOCKS + 1):
                    if layer > first:
                        layers.append(self._block(layer, layers[-1], ids))
                    for stream, group in zip(layers[-1], chunk, strict=True):
                        for token in (token for at, token in group if at == layer):
                            stream[:, token] = given[layer, token]
                found.append(self._logits(layers, ids).argmax(-1))
        return torch.cat(found).numpy()


class Planted(_Synthetic):
    """Variable i is relayed through token i + 4: half of its code in layer 1, and half in layer 2.

    Token 7 carries a nuisance that depends on the template family.
    """

    def __init__(self, task: Task, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=torch.float64)

        def invertible(n: int) -> Tensor:
            code = normal(n, n)
            return code if torch.linalg.matrix_rank(code) == n else invertible(n)

        self.codes = [invertible(n) for n in _SLOTS]
        self._decoders: list[Tensor] = [torch.linalg.inv(code) for code in self.codes]
        self._mix = 0.2 * torch.stack([normal(6, sum(_SLOTS)) for _ in range(4)]).unflatten(
            0, (2, 2)
        )
        self._nuisance = 0.25 * torch.stack([normal(8, _USED) for _ in range(2)])
        super().__init__(task, _USED, torch.float64)

    def _block(self, block: int, stream: Tensor, base: Tensor) -> Tensor:
        after = stream.clone()
        if block < N_BLOCKS:
            slots = [stream[..., i, :n] for i, n in enumerate(_SLOTS)]
            for i, (code, slot) in enumerate(zip(self.codes, slots, strict=True)):
                half = slice((block - 1) * len(code) // 2, block * len(code) // 2)
                after[..., i + 4, half] += slot @ code[half].T
            mixed = self._by_family(self._mix[:, block - 1], torch.cat(slots, -1), base)
            after[..., 7, 6 * (block - 1) : 6 * block] += mixed
        return after

    def _logits(self, layers: list[Tensor], base: Tensor) -> Tensor:
        def decode(i: int) -> Tensor:
            n, decoder = _SLOTS[i], self._decoders[i].T
            first, second = layers[1][..., i + 4, : n // 2], layers[2][..., i + 4, n // 2 : n]
            return first @ decoder[: n // 2] + second @ decoder[n // 2 :]

        r = decode(2)
        names = torch.where(r[..., :1] >= r[..., 1:], decode(1), decode(0))
        return names + 0.35 * self._by_family(self._nuisance, layers[3][..., 7, :], base)

    def _by_family(self, matrices: Tensor, x: Tensor, base: Tensor) -> Tensor:
        return torch.where(self._family[base, None] == 0, x @ matrices[0].T, x @ matrices[1].T)


class Unwired(_Synthetic):
    """The planted network's input and shapes, with random blocks and a random `head`."""

    def __init__(self, task: Task, seed: int, head: Tensor | None = None) -> None:
        generator = torch.Generator().manual_seed(seed)

        def normal(rows: int, columns: int, deviation: float) -> Tensor:
            return deviation * torch.randn(rows, columns, generator=generator)

        self._weights = [
            (normal(N_TOKENS, N_TOKENS, 1 / 3), normal(WIDTH, WIDTH, WIDTH**-0.5 if block else 1))
            for block in range(N_BLOCKS)
        ]
        self.head = normal(N_TOKENS * WIDTH, 8, 1 / 17) if head is None else head
        self._centre: Tensor | None = None
        super().__init__(task, WIDTH, torch.float32)

    def _block(self, block: int, stream: Tensor, base: Tensor) -> Tensor:
        across_tokens, across_width = self._weights[block - 1]
        return (across_tokens @ (stream @ across_width)).tanh_().add_(stream)

    def _logits(self, layers: list[Tensor], base: Tensor) -> Tensor:
        logits = layers[-1].flatten(-2) @ self.head
        if self._centre is None:  # the first run is the clean one, on all prompts
            self._centre = logits.mean(0)
        return logits - self._centre
