"""The sections [[discovery]] and [[controls]] of a study file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from tidycircuits_harness.discovery.attribution import Integration, Selection
from tidycircuits_harness.engine.objectives import ObjectiveName
from tidycircuits_harness.study.methods import METHODS
from tidycircuits_harness.study.section import (
    Count,
    Label,
    OnCircuits,
    Scoped,
    Section,
    Seed,
    Several,
)
from tidycircuits_schemas.kinds.circuits import CIRCUIT_KINDS
from tidycircuits_schemas.tables import ABLATIONS, GRANULARITIES

Threshold = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Samples = Annotated[int, Field(ge=0, le=1000)]

_COMMON_KEYS = {"method", "prompts", "variant", "models", "conditions", "draws", "controls"}
_RULE_KEYS = {"smallest_faithful": {"min_retention", "max_kl"}, "best_in_range": {"size_range"}}
_DERIVE_WORDS = tuple(word for kind in CIRCUIT_KINDS.values() for word in kind.derive)
# From 1e-2 to 1e-6, evenly on a log scale, and rounded to three digits.
_USUAL_THRESHOLDS = [float(f"{10 ** (-2 - 0.4 * i):.3g}") for i in range(11)]

if TYPE_CHECKING:  # a checker cannot read the choices from their tables
    MethodName = str
    DeriveWord = str
    Ablation = str
    Granularity = str
else:
    MethodName = Literal[*METHODS]
    DeriveWord = Literal[*_DERIVE_WORDS]
    Ablation = Literal[*ABLATIONS]
    Granularity = Literal[*GRANULARITIES]


def _size(given: object) -> int | float:
    """1.0 is refused, since it would be all edges where 1 is a single one."""
    if type(given) is int and given >= 1:
        return given
    if type(given) is float and 0 < given < 1:
        return given
    raise ValueError(
        f"{given!r:.80} is neither a whole number of edges, such as 200, nor a fraction of all "
        "edges between 0 and 1, such as 0.01"
    )


Size = Annotated[int | float, PlainValidator(_size)]


class Faithfulness(Section):
    """What every condition's circuit must reach on validation prompts, which chooses their size."""

    at_least: float = Field(gt=0, lt=1)
    metric: ObjectiveName | None = None
    draws: Several[Seed] | None = None
    multiples: Several[Threshold] = []  # of the chosen size, at which circuits are cut too

    @model_validator(mode="before")
    @classmethod
    def _a_number_will_do(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"at_least": given}


class Sweep(Section):
    """Thresholds to try on one cell, and the rule that picks one by its validation prompts."""

    thresholds: Several[Threshold] = _USUAL_THRESHOLDS
    condition: Label | None = None
    draw: Seed | None = None
    rule: Literal["smallest_faithful", "best_in_range"] = "smallest_faithful"
    min_retention: Fraction = 0.8
    max_kl: Threshold = 0.5
    size_range: Annotated[list[Fraction], Field(min_length=2, max_length=2)] = [0.0, 1.0]

    @model_validator(mode="after")
    def _keys_fit_the_rule(self) -> Self:
        of_other_rules = set().union(*_RULE_KEYS.values()) - _RULE_KEYS[self.rule]
        if idle := self.model_fields_set & of_other_rules:
            raise ValueError(f"{min(idle)} does not apply to the rule {self.rule}")
        if self.rule == "best_in_range" and "size_range" not in self.model_fields_set:
            raise ValueError("the rule best_in_range needs a size_range, such as [0.15, 0.35]")
        return self


class Discovery(Scoped):
    method: MethodName
    conditions: Several[Label] | None = None
    controls: bool = True
    prompts: Count | None = None
    variant: Label | None = None
    objective: ObjectiveName | None = None
    threshold: Several[Threshold] = []
    sweep: Sweep | None = None
    seed: Several[Seed] = [0]
    size: Several[Size] = []
    faithfulness: Faithfulness | None = None
    selection: Selection = "magnitude"
    integrate: Integration = "inputs"
    steps: Count | None = None  # each method has a rule for them
    per_prompt: bool = False
    per_prompt_edges: Count = 16_384  # all of GPT-2's, with joint ports

    needs_size: ClassVar[bool] = True  # of a method that scores edges

    def has_cell(self, condition: str, draw: int) -> bool:
        return self.has_draw(draw) and (self.conditions is None or condition in self.conditions)

    def sizes_in(self, n_edges: int) -> dict[int | float, int]:
        """Each `size` as a number of edges. A fraction is rounded down, as in MIB."""
        return {size: size if isinstance(size, int) else int(size * n_edges) for size in self.size}

    @property
    def seed_of_each_run(self) -> Sequence[int | None]:
        """A method that draws nothing at random has none."""
        return self.seed if "seed" in METHODS[self.method].keys else [None]

    @property
    def other_objective(self) -> str | None:
        """The objective, unless it is the method's usual one."""
        return None if self.objective == METHODS[self.method].usual_objective else self.objective

    @property
    def variant_name(self) -> str | None:
        """The `variant` of its circuits: the given one, or what sets the block apart."""
        key = METHODS[self.method].variant
        parts = [getattr(self, key) if key else None, self.other_objective]
        return self.variant or " ".join(str(part) for part in parts if part) or None

    @model_validator(mode="after")
    def _keys_fit_the_method(self) -> Self:
        method = METHODS[self.method]
        if idle := self.model_fields_set - method.keys - _COMMON_KEYS:
            raise ValueError(f"{min(idle)} does not apply to the method {self.method}")
        has_use = self.size or self.faithfulness or self.per_prompt
        if method.score and self.needs_size and not has_use:
            raise ValueError(f"the method {self.method} needs a size, or a faithfulness to reach")
        if method.search and bool(self.threshold) == bool(self.sweep):
            raise ValueError(f"the method {self.method} needs a threshold or a sweep, and not both")
        if "per_prompt_edges" in self.model_fields_set and not self.per_prompt:
            raise ValueError("per_prompt_edges needs per_prompt = true")
        if self.steps and method.steps and self.steps > method.steps.most:
            raise ValueError(f"{self.method} takes at most {method.steps.most:,} steps")
        if self.objective and self.objective in method.refused_objectives:
            raise ValueError(method.refused_objectives[self.objective])
        return self


class Swaps(Section):
    random: int = Field(default=3, ge=1, le=1000)
    seed: Seed = 0


class Controls(OnCircuits):
    all: bool = False
    derive: Several[DeriveWord] = []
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
            "derive": list(_DERIVE_WORDS),
            "random": 20,
            "core_plus_random": 5,
            "cross_draw": True,
            "curve": True,
            "ablations": list(ABLATIONS),
            "granularities": list(GRANULARITIES),
        }
        return everything | given if isinstance(given, dict) and given.get("all") else given
