"""The section [task] of a study file."""

from typing import Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from tidycircuits_harness.section import Count, Label, Section, Seed, Several


class Splits(Section):
    train: Count = Field(default=1050, le=100_000)
    validation: int = Field(default=225, ge=0, le=100_000)
    test: Count = Field(default=225, le=100_000)


class Task(Section):
    prompts: Label | None = None
    builtin: Literal["lsc"] | None = None
    conditions: Several[Label] | None = None
    draws: Several[Seed] | None = None
    ranks: dict[str, int] = {}
    token_counts: Label | None = None
    splits: Splits = Splits()
    seed: Seed = 0

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.prompts is None) == (self.builtin is None):
            raise ValueError('give either prompts = "FILE" or builtin = "lsc"')
        if self.prompts and (idle := {"token_counts", "splits", "seed"} & self.model_fields_set):
            raise ValueError(f"{min(idle)} applies only to a built-in task")
        return self
