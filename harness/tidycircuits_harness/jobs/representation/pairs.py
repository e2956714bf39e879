"""Pairs of a base prompt, whose pass is patched, and a source prompt that the patch comes from."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from tidycircuits_harness.engine.forward import predict
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.jobs.representation.columns import Choice, Correctness, in_chunks
from tidycircuits_harness.jobs.representation.passes import Place, Watched, overwrite, watch
from tidycircuits_harness.jobs.representation.scope import ModelScope
from tidycircuits_harness.jobs.session import Session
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

    def key(self, scope: ModelScope) -> Row:
        return {"model": scope.label} | self._asdict()

    def sets(self, split: str) -> list[SetKey]:
        """The base's prompt set, and the source's."""
        return [SetKey(name, self.draw, split) for name in (self.condition, self.source_condition)]

    @property
    def words(self) -> str:
        return f"from {self.source_condition} into {self.condition}, draw {self.draw}"

    def pairs(self, scope: ModelScope, split: str, most: int) -> Pairs:
        """Each of the first base prompts, with the next source prompt that has another answer."""
        for key in self.sets(split):
            if key not in scope.resolved.prompts.sets:
                raise InputError(
                    f"condition {key.condition}, draw {key.draw} has no {split} prompts"
                )
        base, source = (scope.resolved.prompts.sets[key] for key in self.sets(split))
        base_rows, source_rows = _partners(Choice.of(base[:most]), Choice.of(source))
        if not base_rows:
            raise InputError(f"no two {split} prompts {self.words} have different answers")
        return Pairs(base.take(base_rows), source.take(source_rows))


def _partners(base: Choice, source: Choice) -> tuple[list[int], list[int]]:
    """The base rows that have a partner, and for each the next source row with a new answer."""
    source_answers = [frozenset(tokens) for tokens in source.right]
    all_answers = frozenset().union(*source_answers)
    base_rows, source_rows = [], []
    for i, tokens in enumerate(base.right):
        answers = frozenset(tokens)
        if all_answers <= answers:
            continue
        partner = (i + 1) % len(source_answers)
        while source_answers[partner] <= answers:
            partner = (partner + 1) % len(source_answers)
        base_rows.append(i)
        source_rows.append(partner)
    return base_rows, source_rows


def routes(scope: ModelScope, between: Sequence[Sequence[str]] | None) -> Iterator[Route]:
    """The [base, source] conditions that were asked for, by default all, in each draw."""
    sets = scope.sets("test")
    conditions = list(dict.fromkeys(key.condition for key in sets))
    for name in chain.from_iterable(between or []):
        if name not in conditions:
            raise InputError(f"the task has no condition {name!r}; {suggest(name, conditions)}")
    chosen = dict.fromkeys(map(tuple, between or product(conditions, repeat=2)))
    draws = sorted({key.draw for key in sets})
    for draw, (base, source) in product(draws, chosen):
        route = Route(base, source, draw)
        if between or all(key in sets for key in route.sets("test")):
            yield route


class Patcher:
    """Some pairs, run once unpatched, so that each patch needs only what comes after it."""

    @torch.no_grad()
    def __init__(self, model: Model, pairs: Pairs, places: Sequence[Place]) -> None:
        self._model = model
        self._pairs = pairs
        self._base = _watched(model, pairs.base, places)
        source = _watched(model, pairs.source, places)
        self._source_values = {place: source.value(place) for place in places}

        base_choice = Choice.of(pairs.base)
        source_choice = Choice.of(pairs.source)
        self._base_correct = base_choice.judge(model, predict(model, self._base.final)).correct
        self._source_correct = source_choice.judge(model, predict(model, source.final)).correct
        # A patch succeeds by an answer that only the source has. The base's answers are its rivals.
        new_answers = [
            sorted(set(of_source) - set(of_base))
            for of_base, of_source in zip(base_choice.right, source_choice.right, strict=True)
        ]
        self._choice = Choice(new_answers, base_choice.right, base_choice.two_way)

    def judge(self, place: Place, mix: Mix) -> Correctness:
        """The patched pass, with the source's answer as the right one and the base's as rival."""
        final = overwrite(self._base, place, lambda base: mix(base, self._source_values[place]))
        return self._choice.judge(self._model, predict(self._model, final))

    @torch.no_grad()
    def columns(self, place: Place, mix: Mix) -> dict[str, Tensor | pa.Array]:
        patched = self.judge(place, mix)
        return {
            "prompt": self._pairs.base["prompt"],
            "source_prompt": self._pairs.source["prompt"],
            "base_correct": self._base_correct,
            "source_correct": self._source_correct,
            "success": patched.correct,
            "prob": patched.log_right.exp(),
            "logit_diff": patched.log_right - patched.log_rival,
        }


def patchers(
    session: Session, model: Model, pairs: Pairs, places: Sequence[Place]
) -> Iterator[Patcher]:
    """As many pairs at a time as fit."""
    start = 0
    for base in in_chunks(session, model, pairs.base):
        source = pairs.source.slice(start, len(base))
        yield Patcher(model, Pairs(base, source), places)
        start += len(base)


def _watched(model: Model, rows: pa.Table, places: Sequence[Place]) -> Watched:
    """The plain pass, from the earliest of the places on."""
    prompts = rows["clean"].to_pylist()
    longest = max(map(len, prompts))
    from_the_end = [
        -place.position if place.position < 0 else longest - place.position for place in places
    ]
    return watch(model, prompts, n_last=max(from_the_end))
