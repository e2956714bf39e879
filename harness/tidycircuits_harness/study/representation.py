"""The sections [representation] and [interventions] of a study file."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tidycircuits_harness.study.section import Label, OnCircuits, Section, Seed, Several

Layers = Several[Annotated[int, Field(ge=0)]]
Steps = Annotated[int, Field(ge=1, le=100_000)]
Between = Annotated[
    list[Annotated[list[Label], Field(min_length=2, max_length=2)]], Field(min_length=1)
]


class Activations(Section):
    sites: Several[Literal["embedding", "residual", "attention", "mlp", "mlp_pre"]] = ["residual"]
    layers: Layers | None = None
    positions: Several[int] = [-1]
    inside: Several[Label] = ["full"]


class TunedLens(Section):
    text: Literal["prompts", "random"] = "prompts"
    steps: Steps = 100
    tokens: int = Field(default=128, ge=1, le=16_384)
    seed: Seed = 0


class Representation(OnCircuits):
    split: Literal["train", "validation", "test"] = "test"
    activations: list[Activations] = [Activations()]
    attention: bool = True
    attribution: bool = True
    copying: bool = True
    lens: bool = True
    lens_inside: Several[Label] = ["full"]
    tuned_lens: TunedLens | None = None


class Interchange(Section):
    sites: Several[Literal["residual", "attention", "mlp", "head"]] = ["residual"]
    layers: Layers | None = None
    positions: Several[int] = [-1]
    between: Between | None = None
    pairs: Steps = 100


class Das(Section):
    layers: Layers
    positions: Several[int] = [-1]
    between: Between | None = None
    pairs: Steps = 100
    train_pairs: int = Field(default=500, ge=1, le=10_000)
    rank: Annotated[int, Field(ge=0)] | None = None
    max_rank: int = Field(default=128, ge=1)
    steps: Steps = 300
    random: int = Field(default=5, ge=1, le=1000)
    seed: Seed = 0

    @model_validator(mode="after")
    def _one_rank(self) -> Self:
        if {"rank", "max_rank"} <= self.model_fields_set:
            raise ValueError("give a fixed rank, or a max_rank below which it is learned, not both")
        return self


class Lesions(Section):
    layers: Layers


class Sinks(Section):
    random: int = Field(default=20, ge=1, le=1000)
    seed: Seed = 0


class Interventions(OnCircuits):
    interchange: Interchange | None = None
    das: Das | None = None
    lesions: Lesions | None = None
    sinks: Sinks | None = None

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not self.model_fields_set - set(OnCircuits.model_fields):
            raise ValueError(
                "add a table such as [interventions.interchange], or remove the section"
            )
        return self
