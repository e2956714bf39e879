"""Two networks whose truth is known: one wired by hand to do IOI, and one with no wiring at all."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from tidycircuits_harness.jobs.abstraction.network import Group
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_schemas.kinds.abstractions import Ints

N_BLOCKS = 3
N_TOKENS = 9
WIDTH = 32
_N_NAMES = 8
_SLOTS = (_N_NAMES, _N_NAMES, 2)  # the one-hots of N1, N2 and R, in tokens 0 to 2
_N_FAMILIES = 2  # of templates; the one-hot is in token 3
_FIRST_RELAY = 4  # the token through which variable 0 is relayed
_NUISANCE_TOKEN = 7
_NUISANCE_WIDTH = 6  # the coordinates of it that each of the first two blocks writes
_USED = 2 * _NUISANCE_WIDTH  # the planted network leaves every later coordinate at zero
_PASSES_AT_ONCE = 1500  # which keeps a stream in the processor's cache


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
        prompts = torch.tensor(base)
        source_vectors = self.clean[source].permute(1, 2, 0, 3)  # [layers + 1, tokens, pairs, d]
        base_layers = self.clean[base].unbind(1)
        size = max(1, _PASSES_AT_ONCE // max(1, len(base)))
        answers = []
        for first, chunk in _chunks(groups, size):
            layers = [*base_layers[:first], base_layers[first].repeat(len(chunk), 1, 1, 1)]
            for layer in range(first, N_BLOCKS + 1):
                if layer > first:
                    layers.append(self._block(layer, layers[-1], prompts))
                for stream, group in zip(layers[-1], chunk, strict=True):
                    for site_layer, token in group:
                        if site_layer == layer:
                            stream[:, token] = source_vectors[layer, token]
            answers.append(self._logits(layers, prompts).argmax(-1))
        return torch.cat(answers).numpy()


def _chunks(groups: Sequence[Group], size: int) -> Iterator[tuple[int, list[Group]]]:
    """At most `size` neighbouring groups with the same first patched layer, and that layer."""
    for first_layer, neighbours in groupby(groups, lambda group: group[0][0]):
        alike = list(neighbours)
        for start in range(0, len(alike), size):
            yield first_layer, alike[start : start + size]


class Planted(_Synthetic):
    """Variable i is relayed through token i + 4: half of its code in layer 1, and half in layer 2.

    Token 7 carries a nuisance that depends on the template family. The scales are those of the
    published network.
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
        # Per family and block, from the variables to the nuisance; per family, from it to logits.
        mixes = [normal(_NUISANCE_WIDTH, sum(_SLOTS)) for _ in range(_N_FAMILIES * 2)]
        self._mix = 0.2 * torch.stack(mixes).unflatten(0, (_N_FAMILIES, 2))
        self._nuisance = 0.25 * torch.stack([normal(_N_NAMES, _USED) for _ in range(_N_FAMILIES)])
        super().__init__(task, _USED, torch.float64)

    def _block(self, block: int, stream: Tensor, base: Tensor) -> Tensor:
        after = stream.clone()
        if block < N_BLOCKS:
            slots = [stream[..., i, :n] for i, n in enumerate(_SLOTS)]
            for i, (code, slot) in enumerate(zip(self.codes, slots, strict=True)):
                half = slice((block - 1) * len(code) // 2, block * len(code) // 2)
                after[..., _FIRST_RELAY + i, half] += slot @ code[half].T
            mixed = self._by_family(self._mix[:, block - 1], torch.cat(slots, -1), base)
            written = slice((block - 1) * _NUISANCE_WIDTH, block * _NUISANCE_WIDTH)
            after[..., _NUISANCE_TOKEN, written] += mixed
        return after

    def _logits(self, layers: list[Tensor], base: Tensor) -> Tensor:
        def decode(i: int) -> Tensor:
            n = _SLOTS[i]
            decoder = self._decoders[i].T
            first = layers[1][..., _FIRST_RELAY + i, : n // 2]
            second = layers[2][..., _FIRST_RELAY + i, n // 2 : n]
            return first @ decoder[: n // 2] + second @ decoder[n // 2 :]

        repeated = decode(2)  # R: which name comes again, so that the other is the answer
        names = torch.where(repeated[..., :1] >= repeated[..., 1:], decode(1), decode(0))
        nuisance = self._by_family(self._nuisance, layers[3][..., _NUISANCE_TOKEN, :], base)
        return names + 0.35 * nuisance

    def _by_family(self, matrices: Tensor, x: Tensor, base: Tensor) -> Tensor:
        return torch.where(self._family[base, None] == 0, x @ matrices[0].T, x @ matrices[1].T)


class Unwired(_Synthetic):
    """The planted network's input and shapes, with random blocks and a random `head`."""

    def __init__(self, task: Task, seed: int, head: Tensor | None = None) -> None:
        generator = torch.Generator().manual_seed(seed)

        def normal(rows: int, columns: int, deviation: float) -> Tensor:
            return deviation * torch.randn(rows, columns, generator=generator)

        # Each deviation is about 1 / sqrt(inputs). In the first block, a token has a single input.
        self._weights = []
        for block in range(N_BLOCKS):
            across_tokens = normal(N_TOKENS, N_TOKENS, 1 / 3)
            across_width = normal(WIDTH, WIDTH, 1 if block == 0 else WIDTH**-0.5)
            self._weights.append((across_tokens, across_width))
        self.head = normal(N_TOKENS * WIDTH, _N_NAMES, 1 / 17) if head is None else head
        self._centre: Tensor | None = None
        super().__init__(task, WIDTH, torch.float32)

    def _block(self, block: int, stream: Tensor, base: Tensor) -> Tensor:
        across_tokens, across_width = self._weights[block - 1]
        return (across_tokens @ (stream @ across_width)).tanh_().add_(stream)

    def _logits(self, layers: list[Tensor], base: Tensor) -> Tensor:
        logits = layers[-1].flatten(-2) @ self.head
        if self._centre is None:  # the first pass is the clean one, on all prompts
            self._centre = logits.mean(0)
        return logits - self._centre
