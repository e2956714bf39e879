"""The section [mdl] of a study file, and the options that it shares with the Python interface."""

from itertools import chain
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tidycircuits_harness.study.section import Label, Section, Seed, Several, listed
from tidycircuits_schemas.errors import suggest
from tidycircuits_schemas.kinds.abstractions import BUDGETS, MAPS, NULL_FAMILIES


def _one_of(kind: str, *choices: object) -> AfterValidator:
    def check(value: object) -> object:
        if value not in choices:
            raise ValueError(
                f"the {kind} {value!r} is unknown; {suggest(str(value), map(str, choices))}"
            )
        return value

    return AfterValidator(check)


Map = Annotated[str, _one_of("map", *MAPS)]
NullFamily = Annotated[str, _one_of("null family", *chain(*NULL_FAMILIES.values()))]
Rank = Annotated[int, Field(ge=1)]
TRAINED_CONTROLS = ("equality", "equality_twin")
SiteChoice = Annotated[tuple[int, int], Field(strict=False)]


class DeclaredCandidate(Section):
    hypothesis: Label
    map: Map = "default_dense"
    sites: dict[str, Annotated[list[SiteChoice], Field(strict=False)]]
    subspace: Rank | None = None


class MdlOptions(Section):
    name: Label | None = None
    hypotheses: Several[Label] | None = None
    maps: Several[Map] = list(MAPS)
    budgets: Several[Annotated[int, _one_of("budget", *BUDGETS)]] = list(BUDGETS)
    nulls: Annotated[list[NullFamily], BeforeValidator(listed)] | None = None
    candidate: DeclaredCandidate | None = None
    search: bool = True
    seed: Seed | None = None
    subspace: Rank | None = None

    def subspace_of(self, searches: bool) -> int | None:
        """A candidate has the search's, unless it gives its own."""
        if self.candidate and not searches:
            return self.candidate.subspace or self.subspace
        return self.subspace


class Mdl(MdlOptions):
    setting: Literal["planted", "mini_ioi", "gpt2_ioi", "equality", "equality_twin"]
    design: Several[Literal["locked", "calibrated"]] = ["calibrated"]
    model_seed: Seed | None = None
    untrained_seed: Seed | None = None

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if not (self.search or self.candidate) and "calibrated" in self.design:
            raise ValueError("search = false needs a [mdl.candidate] to judge")
        if not self.search and "calibrated" not in self.design:
            raise ValueError("search applies only to the design calibrated; locked always searches")
        usable = {family for design in self.design for family in NULL_FAMILIES[design]}
        if idle := set(self.nulls or ()) - usable:
            raise ValueError(f"{min(idle)} is not a null family of {self.design[0]}")
        if "locked" in self.design and self.subspace_of(searches=False):
            raise ValueError("subspace applies only to the design calibrated")
        if self.setting in TRAINED_CONTROLS and (
            "locked" in self.design or self.untrained_seed is not None
        ):
            raise ValueError(
                f"{self.setting} is for the design calibrated, and has no untrained_seed"
            )
        if self.setting == "gpt2_ioi":
            asked = {*self.model_fields_set, *(self.nulls or ())}
            if idle := asked & {"model_seed", "untrained_seed", "untrained_model"}:
                raise ValueError(f"{min(idle)} does not apply to gpt2_ioi, which is pretrained")
        return self
