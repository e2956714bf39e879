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

from tidycircuits_harness.engine.subspaces import BATCH, FRAME_RATE, frame_of, within
from tidycircuits_harness.jobs.representation.columns import rows_of, vectors_of
from tidycircuits_harness.jobs.representation.pairs import Pairs, Patcher, Route, patchers, routes
from tidycircuits_harness.jobs.representation.passes import Place
from tidycircuits_harness.jobs.representation.scope import ModelScope
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.study.representation import Das
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.tables.representation import DAS, DAS_BASES

_BOUNDARY_RATE = 0.01
_PENALTY = 0.05  # on the boundary
_PENALTY_FROM = 0.2  # the share of the steps after which it applies
_FINAL_SOFTNESS = 0.1  # the width of the boundary, in directions


def das_work(scope: ModelScope, section: Das) -> Iterator[Work]:
    if (section.rank or 0) > scope.width:
        raise InputError(f"rank is {section.rank}, but {scope.label} has the width {scope.width}")
    places = scope.places(
        ["residual"],
        section.layers,
        section.positions,
        scope.sets("train") | scope.sets("test"),
    )
    for route in routes(scope, section.between):
        train = route.pairs(scope, "train", section.train_pairs)
        test = route.pairs(scope, "test", section.pairs)
        for place in places:
            yield from _SubspaceSearch(scope, section, route, place, train, test).work()


@dataclass(frozen=True)
class _SubspaceSearch:
    scope: ModelScope
    section: Das
    route: Route
    place: Place
    train: Pairs
    test: Pairs

    @property
    def key(self) -> Row:
        return self.route.key(self.scope) | {
            "layer": self.place.layer,
            "position": self.place.position,
        }

    @property
    def basis_entry(self) -> str:
        return entry_name(DAS_BASES.name, *self.key.values())

    @property
    def n_directions(self) -> int:
        fixed = self.section.rank
        return min(self.section.max_rank, self.scope.width) if fixed is None else max(fixed, 1)

    def work(self) -> Iterator[Work]:
        scope = self.scope
        section = self.section
        words = (
            f"DAS at layer {self.place.layer}, position {self.place.position} {self.route.words}"
        )
        decodings = 3 * section.steps * min(1, BATCH / len(self.train.base))
        size = 4 * scope.width * self.n_directions
        yield scope.work(
            DAS_BASES,
            self.key,
            f"learning {words}",
            self._learn,
            partial(scope.cost, self.train.base, passes=2, decodings=decodings, written=size),
            sets=self.route.sets("train"),
            settings=section.model_dump(
                include={"train_pairs", "rank", "max_rank", "steps", "seed"}
            ),
        )
        yield scope.work(
            DAS,
            self.key,
            f"scoring {words}",
            self._score,
            partial(scope.cost, self.test.base, passes=4, decodings=3 * (section.random + 3)),
            sets=[*self.route.sets("train"), *self.route.sets("test")],
            settings=section.model_dump(include={"pairs", "random", "seed"}),
            inputs=[self.basis_entry],
        )

    def _learn(self, session: Session) -> pa.Table:
        model = session.model(self.scope.source)
        section = self.section
        k = self.n_directions
        free = self._gaussian(k, 0).to(model.embed).requires_grad_()
        boundary = model.embed.new_tensor(0.5, requires_grad=True)
        groups = [
            {"params": [free], "lr": FRAME_RATE},
            {"params": [boundary], "lr": _BOUNDARY_RATE},
        ]
        optimiser = torch.optim.Adam(groups)
        order = torch.arange(k, device=free.device)
        steps = 0 if section.rank in (0, self.scope.width) else section.steps
        batches = [Patcher(model, part, [self.place]) for part in self.train.split(BATCH)[:steps]]
        for step in range(steps):
            done = (step + 1) / steps
            inside = torch.ones_like(order)
            if section.rank is None:
                softness = (k / 4) ** (1 - done) * _FINAL_SOFTNESS**done
                inside = ((k * boundary - order - 0.5) / softness).sigmoid()
            mix = partial(within, frame_of(free), inside)
            _, log_p, _ = batches[step % len(batches)].judge(self.place, mix)
            penalty = _PENALTY if done > _PENALTY_FROM else 0
            optimiser.zero_grad()
            (penalty * boundary - log_p.mean()).backward()
            optimiser.step()
            boundary.data.clamp_(0, 1)
            session.progress(done)
        rank = round(k * boundary.item()) if section.rank is None else section.rank
        frame = frame_of(free.detach().double()).T.float()
        return rows_of(DAS_BASES, self.key, direction=order, kept=order < rank, vector=frame)

    def _score(self, session: Session) -> pa.Table:
        model = session.model(self.scope.source)
        stored = session.store.read_entry(self.basis_entry).sort_by("direction")
        learned = vectors_of(stored["vector"])[torch.tensor(stored["kept"].to_pylist())].T
        d, rank = learned.shape
        bases = {("learned", 0): learned, ("whole", 0): torch.eye(d), ("none", 0): learned[:, :0]}
        for sample in range(1, self.section.random + 1):
            bases["random", sample] = frame_of(self._gaussian(rank, sample))
        splits = {"train": self.train.split(self.section.pairs)[0], "test": self.test}
        parts = []
        for split, pairs in splits.items():
            for patcher in patchers(session, model, pairs, [self.place]):
                for (name, sample), basis in bases.items():
                    key = {"split": split, "subspace": name, "sample": sample}
                    columns = patcher.columns(self.place, partial(within, basis.to(model.embed), 1))
                    parts.append(rows_of(DAS, self.key | key | {"rank": basis.shape[1]}, **columns))
        return pa.concat_tables(parts)

    def _gaussian(self, n: int, sample: int) -> Tensor:
        """Columns that differ from draw to draw, so that draws are independent replicates."""
        random = np.random.default_rng([self.section.seed, self.route.draw % 2**32, sample])
        return torch.tensor(random.standard_normal((self.scope.width, n)), dtype=torch.float32)
