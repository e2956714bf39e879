"""A model with its task: what is known of it without weights, and how its networks are built."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.jobs.abstraction import equality, mini, planted
from tidycircuits_harness.jobs.abstraction.ioi import NAMES, ioi_task
from tidycircuits_harness.jobs.abstraction.network import Network, Site
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_harness.jobs.abstraction.transformer import Transformer, unwired
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.models.loading import load_tokenizer
from tidycircuits_harness.models.sources import ModelSource, find_model
from tidycircuits_harness.study.mdl import TRAINED_CONTROLS, Mdl
from tidycircuits_schemas.errors import InputError, first_few
from tidycircuits_schemas.kinds.abstractions import Ints
from tidycircuits_schemas.store.entries import digest


class StreamShape(NamedTuple):
    n_layers: int  # with the embedding
    n_tokens: int
    width: int

    @property
    def output(self) -> Site:
        """Only the unembedding reads it."""
        return self.n_layers - 1, self.n_tokens - 1


class System(ABC):
    task: Task
    label: str
    shape: StreamShape
    says_other: bool  # whether it can give a token that no hypothesis does
    flops: float  # of a whole pass over one prompt
    pretrained = False
    is_transformer = True
    n_parameters = 0  # where they are worth counting
    steps = (20, 25)  # of a linear readout and of an MLP, under `locked`
    seed = 0  # the default of a run's seed
    model_seed: int | None = None
    untrained_seed: int | None = None
    revision: str | None = None
    checkpoint: str | None = None  # the store's work file that holds its trained weights

    @abstractmethod
    def network(self, session: Session) -> Network: ...

    @abstractmethod
    def unwired(self, session: Session, seed: int) -> Network:
        """The same shapes with random weights."""

    def untrained(self, session: Session, seed: int) -> Network:
        """The network as it is built from another seed, before any training."""
        return self.unwired(session, seed)


class PlantedSystem(System):
    label = "planted"
    is_transformer = False
    says_other = False
    steps = (25, 30)
    seed = 3
    shape = StreamShape(planted.N_BLOCKS + 1, planted.N_TOKENS, planted.WIDTH)
    flops = 4e5  # as many as take the time of its small operations

    def __init__(self, model_seed: int = 0, untrained_seed: int = 17) -> None:
        self.task = ioi_task("planted", len(NAMES))
        self.model_seed: int = model_seed
        self.untrained_seed = untrained_seed

    def network(self, session: Session) -> Network:
        return planted.Planted(self.task, self.model_seed)

    def unwired(self, session: Session, seed: int) -> Network:
        return planted.Unwired(self.task, seed)

    def untrained(self, session: Session, seed: int) -> Network:
        return planted.Planted(self.task, seed)


class _TrainedHere(System):
    """A small transformer that the harness trains."""

    says_other = True
    model_seed: int
    checkpoint: str
    _tokens: Ints
    _meaning: Ints

    @abstractmethod
    def _built(self, seed: int, *, trained: bool) -> mini.Mini: ...

    @cached_property
    def _trained(self) -> mini.Mini:
        return self._built(self.model_seed, trained=True)

    def network(self, session: Session) -> Network:
        """Training does not repeat to the bit on another processor, so a resumed run reloads it."""
        saved = session.store.work_file(self.checkpoint)
        if saved.exists():
            model = self._built(self.model_seed, trained=False)
            model.load_state_dict(torch.load(saved, weights_only=True))
        else:
            model = self._trained
            unfinished = saved.with_suffix(".partial")
            torch.save(model.state_dict(), unfinished)
            unfinished.replace(saved)
        return self._patchable(model, session)

    def unwired(self, session: Session, seed: int) -> Network:
        return self._patchable(self._built(seed, trained=False), session)

    def _patchable(self, model: mini.Mini, session: Session) -> Network:
        engine = model.for_engine(session.device)
        return Transformer(engine, self._tokens, self._meaning, session.chunk)


class MiniSystem(_TrainedHere):
    label = "mini-ioi"
    seed = 21

    def __init__(self, n_names: int, model_seed: int = 21, untrained_seed: int = 121) -> None:
        self.task = ioi_task("mini_ioi", n_names)
        self.model_seed = model_seed
        self.untrained_seed = untrained_seed
        self._tokens = mini.word_tokens(self.task)
        self._meaning = np.arange(self._tokens.max() + 1).clip(max=len(self.task.answers))
        self.shape = StreamShape(mini.N_BLOCKS + 1, self._tokens.shape[1], mini.WIDTH)
        self.flops = _flops_of_blocks(self.shape)
        self.checkpoint = f"mini-ioi-{digest([n_names, model_seed])}.pt"

    def _built(self, seed: int, *, trained: bool) -> mini.Mini:
        return mini.build_mini(self.task, seed, trained=trained)


class EqualitySystem(_TrainedHere):
    shape = StreamShape(equality.N_BLOCKS + 1, equality.N_TOKENS, equality.WIDTH)

    def __init__(self, *, twin: bool, model_seed: int = 0) -> None:
        self.label = "equality-twin" if twin else "equality"
        self.task = equality.equality_task(self.label.replace("-", "_"))
        self.model_seed = model_seed
        self._twin = twin
        self._tokens = equality.tokens_of(self.task)
        self._meaning = equality.meaning_of_words(self.task)
        self.flops = _flops_of_blocks(self.shape)
        self.checkpoint = f"{self.label}-{model_seed}.pt"

    def _built(self, seed: int, *, trained: bool) -> mini.Mini:
        return equality.build(seed, twin=self._twin, trained=trained)


class PretrainedSystem(System):
    pretrained = True

    def __init__(self, task: Task, source: ModelSource, seed: int = 0) -> None:
        self.task = task
        self.seed = seed
        self.label = source.label
        self.revision = source.revision
        self.says_other = not task.forced_choice
        self.n_parameters = source.n_parameters
        self._source = source
        self._tokenizer: Any = load_tokenizer(source)
        if self._tokenizer is None:
            raise InputError(f"{source.label} has no tokenizer, which the prompts' text needs")
        self._tokens = self._encode([prompt.text for prompt in task.prompts])
        for answer in task.answers:
            forms = self._tokenizer([answer, f" {answer}"], add_special_tokens=False)["input_ids"]
            if min(map(len, forms)) > 1:
                raise InputError(f"the answer {answer!r} is not one token of {source.label}")
        d = source.config.hidden_size
        self.shape = StreamShape(source.graph.n_layers + 1, self._tokens.shape[1], d)
        self.flops = _flops_of_blocks(self.shape)
        if self.says_other:  # then all of the vocabulary is decoded
            self.flops += 4 * d * source.config.vocab_size

    def network(self, session: Session) -> Network:
        return self._patchable(session.model(self._source), session)

    def unwired(self, session: Session, seed: int) -> Network:
        return self._patchable(unwired(session.model(self._source), seed), session)

    def _encode(self, texts: list[str]) -> Ints:
        """A site is a position, so all prompts must be of one length."""
        encoded = self._tokenizer(texts)["input_ids"]
        limit = self._source.config.max_position_embeddings
        lengths = [len(ids) for ids in encoded]
        usual = max(set(lengths), key=lengths.count)
        odd = [f"{text!r} has {n}" for text, n in zip(texts, lengths, strict=True) if n != usual]
        if odd:
            raise InputError(
                f"the prompts must be of one length in tokens of {self.label}; most have {usual}, "
                f"but {'; '.join(first_few(odd, 5))}"
            )
        if not 0 < usual <= limit:
            raise InputError(f"the prompts have {usual} tokens; {self.label} takes 1 to {limit}")
        return np.array(encoded)

    @cached_property
    def _meaning(self) -> Ints:
        """Per token, the answer that it spells once its spaces are stripped."""
        index = {answer: i for i, answer in enumerate(self.task.answers)}
        size = self._source.config.vocab_size
        spelt = self._tokenizer.batch_decode([[i] for i in range(min(size, len(self._tokenizer)))])
        meaning = np.full(size, len(index))
        meaning[: len(spelt)] = [index.get(text.strip(), len(index)) for text in spelt]
        return meaning

    def _patchable(self, model: Model, session: Session) -> Network:
        meaning = self._meaning
        if self.task.forced_choice:
            kept = np.flatnonzero(meaning < len(self.task.answers))
            model = replace(model, w_u=model.w_u[kept], b_u=model.b_u[kept])
            meaning = meaning[kept]
        return Transformer(model, self._tokens, meaning, session.chunk)


def _flops_of_blocks(shape: StreamShape) -> int:
    """A block has about 12 d² weights, and each costs two operations a token."""
    return 2 * 12 * shape.width**2 * (shape.n_layers - 1) * shape.n_tokens


def built_in(section: Mdl, design: str, folder: Path) -> System:
    """Under `calibrated`, each of the published settings has eight names."""
    seeds = section.model_dump(include={"model_seed", "untrained_seed"}, exclude_none=True)
    published = design == "locked"
    if section.setting == "planted":
        return PlantedSystem(**seeds)
    if section.setting == "mini_ioi":
        return MiniSystem(4 if published else len(NAMES), **seeds)
    if section.setting in TRAINED_CONTROLS:
        return EqualitySystem(twin=section.setting == "equality_twin", **seeds)
    assert section.setting == "gpt2_ioi"
    task = ioi_task("gpt2_ioi", 3 if published else len(NAMES))
    return PretrainedSystem(task, find_model("gpt2", folder), seed=31)
