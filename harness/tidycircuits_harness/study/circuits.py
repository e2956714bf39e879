"""The sections [[discovery]] and [[controls]] of a study file."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from tidycircuits_harness.engine.objectives import ObjectiveName
from tidycircuits_harness.study.section import (
    Count,
    Label,
    OnCircuits,
    Scoped,
    Section,
    Seed,
    Several,
)

Threshold = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Samples = Annotated[int, Field(ge=0, le=1000)]

_COMMON_KEYS = {"method", "prompts", "variant", "models", "draws", "controls"}
_SEARCH_KEYS = {"threshold", "sweep", "seed"}
_METHOD_KEYS = {
    "acdc": _SEARCH_KEYS | {"objective"},
    "acdc-fast": _SEARCH_KEYS | {"objective"},
    "auto-circuit": _SEARCH_KEYS,
    "eap": {"size", "selection", "objective"},
    "eap-ig": {"size", "selection", "objective", "integrate", "steps"},
}


class Sweep(Section):
    """Thresholds to try on one cell, and the rule that picks one by its validation prompts."""

    thresholds: Several[Threshold] = [float(f"{10 ** (-2 - 0.4 * i):.3g}") for i in range(11)]
    condition: Label | None = None
    draw: Seed | None = None
    rule: Literal["smallest_faithful", "best_in_range"] = "smallest_faithful"
    min_retention: Fraction = 0.8
    max_kl: Threshold = 0.5
    size_range: Annotated[list[Fraction], Field(min_length=2, max_length=2)] = [0.0, 1.0]

    @model_validator(mode="after")
    def _keys_fit_the_rule(self) -> Self:
        ranged = self.rule == "best_in_range"
        if idle := self.model_fields_set & (
            {"min_retention", "max_kl"} if ranged else {"size_range"}
        ):
            raise ValueError(f"{min(idle)} does not apply to the rule {self.rule}")
        if ranged and "size_range" not in self.model_fields_set:
            raise ValueError("the rule best_in_range needs a size_range, such as [0.15, 0.35]")
        return self


class Discovery(Scoped):
    method: Literal["acdc", "acdc-fast", "eap", "eap-ig", "auto-circuit"]
    controls: bool = True
    prompts: Count | None = None
    variant: Label | None = None
    objective: ObjectiveName | None = None
    threshold: Several[Threshold] = []
    sweep: Sweep | None = None
    seed: Several[Seed] = [0]
    size: Several[Count] = []
    selection: Literal["magnitude", "signed"] = "magnitude"
    integrate: Literal["masks", "inputs"] = "inputs"
    steps: int = Field(default=10, ge=1, le=1000)

    @property
    def usual_objective(self) -> ObjectiveName:
        return "logit_diff" if self.size else "kl"

    @property
    def other_objective(self) -> str | None:
        """The objective, unless it is the method's usual one."""
        return None if self.objective == self.usual_objective else self.objective

    @property
    def variant_name(self) -> str | None:
        """The `variant` of its circuits: the given one, or what sets the block apart."""
        integrate = self.integrate if self.method == "eap-ig" else None
        return self.variant or " ".join(filter(None, [integrate, self.other_objective])) or None

    @model_validator(mode="after")
    def _keys_fit_the_method(self) -> Self:
        own = _METHOD_KEYS[self.method]
        if idle := self.model_fields_set - own - _COMMON_KEYS:
            raise ValueError(f"{min(idle)} does not apply to the method {self.method}")
        if "size" in own and not self.size:
            raise ValueError(f"the method {self.method} needs a size")
        if "sweep" in own and bool(self.threshold) == bool(self.sweep):
            raise ValueError(f"the method {self.method} needs a threshold or a sweep, and not both")
        if self.method == "eap" and self.objective == "kl":
            raise ValueError("KL has no gradient at the model itself; use eap-ig, or logit_diff")
        return self


Derived = Literal[
    "core",
    "k_sweep",
    "core_plus_specific",
    "core_plus_own",
    "outside_core",
    "majority",
    "union",
    "complement",
]
Ablation = Literal["resample", "zero", "mean_corrupt", "mean_clean"]
Granularity = Literal["edge", "source"]


class Controls(OnCircuits):
    all: bool = False
    derive: Several[Derived] = []
    random: Samples = 0
    core_plus_random: Samples = 0
    cross_draw: bool = False
    curve: bool = False
    ablations: Several[Ablation] = ["resample"]
    granularities: Several[Granularity] = ["edge"]

    @model_validator(mode="before")
    @classmethod
    def _all_changes_the_defaults(cls, given: Any) -> Any:
        everything = {
            "derive": list(get_args(Derived)),
            "random": 20,
            "core_plus_random": 5,
            "cross_draw": True,
            "curve": True,
            "ablations": list(get_args(Ablation)),
            "granularities": list(get_args(Granularity)),
        }
        return everything | given if isinstance(given, dict) and given.get("all") else given
