"""Boundless distributed alignment search: the least subspace whose patch gives the source's answer.

Learning and scoring are two jobs, and scoring reads the basis from the store.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tidycircuits_harness.jobs.representation.columns import rows_of, vectors_of
from tidycircuits_harness.jobs.representation.pairs import Pairs, Patcher, Route, patchers, routes
from tidycircuits_harness.jobs.representation.passes import Place
from tidycircuits_harness.jobs.representation.subject import Subject
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.study.representation import Das
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.jobs import unit_name
from tidycircuits_schemas.tables.representation import DAS, DAS_BASES

_BATCH = 50
_FRAME_RATE, _BOUNDARY_RATE = 0.1, 0.01  # the frame's entries start with SD 1
_PENALTY, _PENALTY_FROM = 0.05, 0.2  # on the boundary, from this share of the steps
_FINAL_SOFTNESS = 0.1  # the width of the boundary, in directions


def das_work(subject: Subject, section: Das) -> Iterator[Work]:
    if (section.rank or 0) > subject.width:
        raise InputError(
            f"rank is {section.rank}, but {subject.label} has the width {subject.width}"
        )
    places = subject.places(
        ["residual"],
        section.layers,
        section.positions,
        subject.sets("train") | subject.sets("test"),
    )
    for route in routes(subject, section.between):
        train = route.pairs(subject, "train", section.train_pairs)
        test = route.pairs(subject, "test", section.pairs)
        for place in places:
            yield from _Search(subject, section, route, place, train, test).work()


@dataclass(frozen=True)
class _Search:
    subject: Subject
    section: Das
    route: Route
    place: Place
    train: Pairs
    test: Pairs

    @property
    def key(self) -> Row:
        return self.route.key(self.subject) | {
            "layer": self.place.layer,
            "position": self.place.position,
        }

    @property
    def basis_unit(self) -> str:
        return unit_name(DAS_BASES.name, *self.key.values())

    @property
    def n_directions(self) -> int:
        fixed = self.section.rank
        return min(self.section.max_rank, self.subject.width) if fixed is None else max(fixed, 1)

    def work(self) -> Iterator[Work]:
        subject, section, n_train = self.subject, self.section, len(self.train.base)
        words = (
            f"DAS at layer {self.place.layer}, position {self.place.position} {self.route.words}"
        )
        decodings, size = (
            3 * section.steps * min(1, _BATCH / n_train),
            4 * subject.width * self.n_directions,
        )
        yield subject.work(
            DAS_BASES,
            self.key,
            f"learning {words}",
            self._learn,
            partial(subject.cost, self.train.base, passes=2, decodings=decodings, written=size),
            sets=self.route.sets("train"),
            settings=section.model_dump(
                include={"train_pairs", "rank", "max_rank", "steps", "seed"}
            ),
        )
        yield subject.work(
            DAS,
            self.key,
            f"scoring {words}",
            self._score,
            partial(subject.cost, self.test.base, passes=4, decodings=3 * (section.random + 3)),
            sets=[*self.route.sets("train"), *self.route.sets("test")],
            settings=section.model_dump(include={"pairs", "random", "seed"}),
            needs=[self.basis_unit],
        )

    def _learn(self, bench: Bench) -> pa.Table:
        """The frame is the Q of a free matrix, so it is orthonormal at every step."""
        model, section, k = bench.model(self.subject.source), self.section, self.n_directions
        free = self._gaussian(k, 0).to(model.embed).requires_grad_()
        boundary = model.embed.new_tensor(0.5, requires_grad=True)
        groups = [
            {"params": [free], "lr": _FRAME_RATE},
            {"params": [boundary], "lr": _BOUNDARY_RATE},
        ]
        optimiser, order = torch.optim.Adam(groups), torch.arange(k, device=free.device)
        steps = 0 if section.rank in (0, self.subject.width) else section.steps
        batches = [Patcher(model, part, [self.place]) for part in self.train.split(_BATCH)[:steps]]
        for step in range(steps):
            done = (step + 1) / steps
            inside = torch.ones_like(order)
            if section.rank is None:
                softness = (k / 4) ** (1 - done) * _FINAL_SOFTNESS**done
                inside = ((k * boundary - order - 0.5) / softness).sigmoid()
            mix = partial(_within, torch.linalg.qr(free).Q, inside)
            log_p = batches[step % len(batches)].judge(self.place, mix)[1]
            optimiser.zero_grad()
            (_PENALTY * boundary * (done > _PENALTY_FROM) - log_p.mean()).backward()
            optimiser.step()
            boundary.data.clamp_(0, 1)
            bench.progress(done)
        rank = round(k * boundary.item()) if section.rank is None else section.rank
        frame = torch.linalg.qr(free.detach().double()).Q.T.float()
        return rows_of(DAS_BASES, self.key, direction=order, kept=order < rank, vector=frame)

    def _score(self, bench: Bench) -> pa.Table:
        model, stored = bench.model(self.subject.source), bench.store.read_unit(self.basis_unit)
        stored = stored.sort_by("direction")
        learned = vectors_of(stored["vector"])[torch.tensor(stored["kept"].to_pylist())].T
        d, rank = learned.shape
        bases = {("learned", 0): learned, ("whole", 0): torch.eye(d), ("none", 0): learned[:, :0]}
        for sample in range(1, self.section.random + 1):
            bases["random", sample] = torch.linalg.qr(self._gaussian(rank, sample)).Q
        return pa.concat_tables(
            rows_of(
                DAS,
                self.key
                | {"split": split, "subspace": name, "sample": sample, "rank": basis.shape[1]},
                **patcher.columns(self.place, partial(_within, basis.to(model.embed), 1)),
            )
            for split, pairs in (
                ("train", self.train.split(self.section.pairs)[0]),
                ("test", self.test),
            )
            for patcher in patchers(bench, model, pairs, [self.place])
            for (name, sample), basis in bases.items()
        )

    def _gaussian(self, n: int, sample: int) -> Tensor:
        """Columns that differ from draw to draw, so that draws are independent replicates."""
        random = np.random.default_rng([self.section.seed, self.route.draw % 2**32, sample])
        return torch.tensor(random.standard_normal((self.subject.width, n)), dtype=torch.float32)


def _within(frame: Tensor, inside: Tensor | int, own: Tensor, theirs: Tensor) -> Tensor:
    """The base's vectors, with the source's coordinates along the columns that are `inside`."""
    return own + ((theirs - own) @ frame * inside) @ frame.T
