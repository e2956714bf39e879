"""The section [two_route] of a study file."""

from pydantic import Field

from tidycircuits_harness.study.section import Section, Seed


class TwoRoute(Section):
    seed: Seed = 0
    twin: int | None = Field(default=None, ge=2, le=26)
    draws: int = Field(default=6, ge=1, le=100)
    train: int = Field(default=200, ge=1, le=10_000)
    test: int = Field(default=100, ge=1, le=10_000)
    steps: int = Field(default=600, ge=1, le=20_000)
