"""Pairs of a base prompt, whose run is patched, and a source prompt that the patch comes from."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.jobs.representation.columns import in_chunks
from tidycircuits_harness.jobs.representation.passes import Place, Watched, overwrite, watch
from tidycircuits_harness.jobs.representation.scoring import Choice
from tidycircuits_harness.jobs.representation.subject import Subject
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.store.circuits import Row

Mix = Callable[[Tensor, Tensor], Tensor]  # from the base's and the source's vectors to the patch


class Pairs(NamedTuple):
    """Row i of `base` goes with row i of `source`."""

    base: pa.Table
    source: pa.Table

    def split(self, size: int) -> list["Pairs"]:
        starts = range(0, len(self.base), size)
        return [Pairs(self.base[i : i + size], self.source[i : i + size]) for i in starts]


class Route(NamedTuple):
    """From which condition into which, in one draw."""

    condition: str
    source_condition: str
    draw: int

    def key(self, subject: Subject) -> Row:
        return {"model": subject.label} | self._asdict()

    def sets(self, split: str) -> list[SetKey]:
        return [SetKey(name, self.draw, split) for name in self[:2]]

    @property
    def words(self) -> str:
        return f"from {self.source_condition} into {self.condition}, draw {self.draw}"

    def pairs(self, subject: Subject, split: str, most: int) -> Pairs:
        """Each of the first base prompts, with the next source prompt that has another answer."""
        for key in self.sets(split):
            if key not in subject.setting.prompts.sets:
                raise InputError(
                    f"condition {key.condition}, draw {key.draw} has no {split} prompts"
                )
        base, source = (subject.setting.prompts.sets[key] for key in self.sets(split))
        base, found = base[:most], []
        theirs = [frozenset(tokens) for tokens in Choice.of(source).right]
        distinct = set(theirs)
        for i, own in enumerate(map(frozenset, Choice.of(base).right)):
            if any(other - own for other in distinct):
                later = ((i + step) % len(source) for step in range(1, len(source) + 1))
                found.append((i, next(j for j in later if theirs[j] - own)))
        if not found:
            raise InputError(f"no two {split} prompts {self.words} have different answers")
        return Pairs(base.take([i for i, _ in found]), source.take([j for _, j in found]))


def routes(subject: Subject, between: Sequence[Sequence[str]] | None) -> Iterator[Route]:
    """The [base, source] conditions that were asked for, by default all, in each draw."""
    sets = subject.sets("test")
    conditions = list(dict.fromkeys(key.condition for key in sets))
    for name in (name for pair in between or [] for name in pair if name not in conditions):
        raise InputError(f"the task has no condition {name!r}; {suggest(name, conditions)}")
    chosen = dict.fromkeys(map(tuple, between or product(conditions, repeat=2)))
    for draw, (base, source) in product(sorted({key.draw for key in sets}), chosen):
        route = Route(base, source, draw)
        if between or all(key in sets for key in route.sets("test")):
            yield route


class Patcher:
    """Some pairs, run once unpatched, so that each patch needs only what comes after it."""

    @torch.no_grad()
    def __init__(self, model: Model, pairs: Pairs, places: Sequence[Place]) -> None:
        self._model, self._pairs = model, pairs
        self._base, source = (_watched(model, rows, places) for rows in pairs)
        self._values = {place: source.value(place) for place in places}
        own, theirs = map(Choice.of, pairs)
        self._unpatched = {
            name: choice.judge(model, unembed(model, run.residuals[-1][-1]).log_softmax(-1))[0]
            for name, choice, run in (
                ("base_correct", own, self._base),
                ("source_correct", theirs, source),
            )
        }
        new = [sorted(set(b) - set(a)) for a, b in zip(own.right, theirs.right, strict=True)]
        self._choice = Choice(new, own.right, own.two_way)

    def judge(self, place: Place, mix: Mix) -> tuple[Tensor, Tensor, Tensor]:
        """Whether patched runs give the source's answer; its log-probability, and the base's."""
        final = overwrite(self._base, place, lambda own: mix(own, self._values[place]))
        return self._choice.judge(self._model, unembed(self._model, final).log_softmax(-1))

    @torch.no_grad()
    def columns(self, place: Place, mix: Mix) -> dict[str, Tensor | pa.Array]:
        success, theirs, own = self.judge(place, mix)
        numbers = {
            "prompt": self._pairs.base["prompt"],
            "source_prompt": self._pairs.source["prompt"],
        }
        outcomes = {"success": success, "prob": theirs.exp(), "logit_diff": theirs - own}
        return {**numbers, **self._unpatched, **outcomes}


def patchers(
    bench: Bench, model: Model, pairs: Pairs, places: Sequence[Place]
) -> Iterator[Patcher]:
    """As many pairs at a time as fit."""
    done = 0
    for base in in_chunks(bench, model, pairs.base):
        yield Patcher(model, Pairs(base, pairs.source[done : (done := done + len(base))]), places)


def _watched(model: Model, rows: pa.Table, places: Sequence[Place]) -> Watched:
    prompts = rows["clean"].to_pylist()
    longest = max(map(len, prompts))
    return watch(
        model, prompts, max(-p.position if p.position < 0 else longest - p.position for p in places)
    )
