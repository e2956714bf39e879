"""The discovery methods. Each is one function, and one row of `METHODS`.

A method either searches for a circuit at a threshold, or scores all edges, of which the best are
then selected. Its row is all that the study file, the plan, the forecast and its jobs know of it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from tidycircuits_harness.discovery.acdc import acdc
from tidycircuits_harness.discovery.attribution import PromptWatcher, Scores, attribute
from tidycircuits_harness.discovery.fast import acdc_fast, sketches_for
from tidycircuits_harness.discovery.nested import USUAL_STEPS, nested
from tidycircuits_harness.discovery.search import Checkpoint, Problem, Watcher, edge_order
from tidycircuits_harness.discovery.stream import PROMPTS_PER_STEP, Pairs
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.objectives import OBJECTIVES, ObjectiveName
from tidycircuits_harness.models.auto_circuit import AutoCircuit, require_installed
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph, Mask

Settings = Mapping[str, Any]

_ROUNDING = 1e-4  # of a loss


class MethodInput(NamedTuple):
    """What a method's function is given."""

    model: Model
    pairs: Pairs
    prepare: Callable[[], Problem]  # prepares all the prompts, or finds that done already
    chunk: int | None  # the most prompts to compute at once
    settings: Settings  # of its job: a search's `threshold` and `seed`, and its row's `settings`
    watcher: Watcher  # is told of progress, and saves a search's checkpoints
    start: Checkpoint | None  # the last checkpoint of a search that was killed
    on_prompts: PromptWatcher | None = None  # is given each prompt's scores

    @property
    def problem(self) -> Problem:
        return self.prepare()


class StepFlops(NamedTuple):
    """What the steps that methods are made of cost, on all of a job's prompts."""

    graph: Graph
    patched_pass: float
    unembedding: float
    flip: float  # estimating the effect of one edge
    edge_sums: float  # what all destinations read, when every edge has a weight


class Effort(NamedTuple):
    flops: float
    states: float = 0  # how many copies of all sources' outputs it holds, for all prompts at once


class Steps(NamedTuple):
    """Of a method that has the setting `steps`."""

    usual: Callable[[Settings], int]
    most: int


@dataclass(frozen=True, kw_only=True)
class Method:
    """It has either `search` or `score`."""

    name: str
    version: int  # part of its jobs' ids; raise it when a change gives other results
    search: Callable[[MethodInput], Mask] | None = None
    score: Callable[[MethodInput], Scores] | None = None
    effort: Callable[[StepFlops, Settings], Effort]
    # It fits its scores to the prompts, a few at a time: so it takes a seed, holds only some of the
    # prompts, and can overfit.
    learns: bool = False
    scores_prompts: bool = False  # its scores are a mean over prompts, which `on_prompts` is given
    takes_objective: bool = True
    refused_objectives: Mapping[str, str] = field(default_factory=dict)  # each with the reason
    settings: tuple[str, ...] = ()  # further keys of [[discovery]] that decide its result
    variant: str | None = None  # the one of them that names its circuits' variant
    steps: Steps | None = None
    # Refuses a model, or the prompts of a cell (which is named in words), that it cannot take.
    check: Callable[[ModelSource, pa.Table, str], None] | None = None
    # What is doubtful about a circuit that it has found, as the rest of a sentence about that.
    doubt: Callable[[MethodInput, Mask], str | None] | None = None

    @property
    def keys(self) -> set[str]:
        """Those of [[discovery]] that apply to it, besides the ones that apply to all."""
        keys = {"threshold", "sweep", "seed"}
        if self.score:
            keys = {"size", "faithfulness", "selection"}
        if self.learns:
            keys.add("seed")
        if self.scores_prompts:
            keys |= {"per_prompt", "per_prompt_edges"}
        if self.takes_objective:
            keys.add("objective")
        return keys | set(self.settings)

    @property
    def usual_objective(self) -> ObjectiveName:
        return "kl" if self.search or self.learns else "logit_diff"


def _acdc(given: MethodInput) -> Mask:
    return acdc(
        given.problem,
        threshold=given.settings["threshold"],
        order=edge_order(given.model.graph, given.settings["seed"]),
        start=given.start,
        watcher=given.watcher,
    )


def _acdc_effort(steps: StepFlops, settings: Settings) -> Effort:
    per_edge = 0.2 * steps.patched_pass  # only what follows the edge is computed again
    if OBJECTIVES[settings.get("objective", "kl")].always_unembeds:
        per_edge += steps.unembedding
    return Effort(steps.graph.n_edges() * per_edge, states=3)


def _acdc_check(source: ModelSource, prompts: pa.Table, cell: str) -> None:
    """Both searches are fast because the changes of a layer's heads add up."""
    if source.architecture.norms_outputs:
        raise InputError(
            f"acdc and acdc-fast do not work on {source.label}, since {source.family} has a norm "
            "after its heads; use nested, or eap-ig"
        )


def _acdc_fast(given: MethodInput) -> Mask:
    return acdc_fast(
        given.problem,
        threshold=given.settings["threshold"],
        seed=given.settings["seed"],
        start=given.start,
        watcher=given.watcher,
    )


def _acdc_fast_effort(steps: StepFlops, settings: Settings) -> Effort:
    graph = steps.graph
    flops = 8 * graph.n_layers * steps.patched_pass + 12 * graph.n_edges() * steps.flip
    return Effort(flops, states=3 + sketches_for(settings["prompts"]))


def _acdc_fast_doubt(given: MethodInput, keep: Mask) -> str | None:
    """Under ACDC's rule, each dropped edge adds less than a threshold to the loss."""
    n_dropped = given.model.graph.n_edges() - int(keep.sum())
    most = given.settings["threshold"] * n_dropped
    loss = given.problem.loss(keep)
    if loss > most + _ROUNDING:
        return (
            f"has a loss of {loss:.3g}, and ACDC's rule allows at most {most:.3g}. The "
            "approximation has failed, as it can on a model that is almost certain of its "
            "answers; use acdc"
        )
    return None


def _attribution(given: MethodInput) -> Scores:
    names = ("objective", "integrate", "steps")
    options = {name: given.settings[name] for name in names if name in given.settings}
    targets = given.pairs.answers, given.pairs.wrong
    options |= {"watcher": given.watcher, "on_prompts": given.on_prompts}
    return attribute(given.model, given.problem.batches, *targets, **options)


def _eap_ig_steps(settings: Settings) -> int:
    """As in MIB on its grid, and otherwise as in auto-circuit."""
    return 5 if settings["integrate"] == "inputs-mib" else 10


def _attribution_effort(steps: StepFlops, settings: Settings) -> Effort:
    """A pass forward and back costs as much as three forward."""
    return Effort(3 * settings.get("steps", 1) * steps.patched_pass)


def _nested(given: MethodInput) -> Scores:
    return nested(
        given.model,
        given.pairs,
        objective=given.settings.get("objective", "kl"),
        seed=given.settings["seed"],
        steps=given.settings["steps"],
        chunk=given.chunk,
        start=given.start,
        watcher=given.watcher,
    )


def _nested_effort(steps: StepFlops, settings: Settings) -> Effort:
    """No weight of the model needs a gradient, but small batches run at about half the speed."""
    epochs = settings["steps"] * PROMPTS_PER_STEP / settings["prompts"]
    return Effort(2 * epochs * (2 * steps.patched_pass + 4 * steps.edge_sums))


def _auto_circuit(given: MethodInput) -> Mask:
    pairs = given.pairs
    answers = [tokens[0] for tokens in pairs.answers]
    wrong = [tokens[0] for tokens in pairs.wrong]
    library = AutoCircuit(given.model, pairs.clean, pairs.corrupt, answers, wrong)
    order = edge_order(given.model.graph, given.settings["seed"])
    return library.acdc(given.settings["threshold"], order)


def _auto_circuit_effort(steps: StepFlops, settings: Settings) -> Effort:
    per_edge = 3 * steps.patched_pass + 10 * steps.unembedding
    return Effort(steps.graph.n_edges() * per_edge, states=8)


def _auto_circuit_check(source: ModelSource, prompts: pa.Table, cell: str) -> None:
    require_installed()
    if len({len(ids) for ids in prompts["clean"].to_pylist()}) > 1:
        raise InputError(f"auto-circuit needs prompts of one length, and {cell} has several")
    if source.graph.split or source.architecture.gated or source.architecture.windowed_layers:
        raise InputError("auto-circuit is run only on GPT-2 and GPT-NeoX, with joint ports")


METHODS = {
    method.name: method
    for method in (
        Method(name="acdc", version=1, search=_acdc, effort=_acdc_effort, check=_acdc_check),
        Method(
            name="acdc-fast",
            version=1,
            search=_acdc_fast,
            effort=_acdc_fast_effort,
            check=_acdc_check,
            doubt=_acdc_fast_doubt,
        ),
        Method(
            name="eap",
            version=1,
            score=_attribution,
            effort=_attribution_effort,
            scores_prompts=True,
            refused_objectives={
                "kl": "KL has no gradient at the model itself; use eap-ig, or logit_diff"
            },
        ),
        Method(
            name="eap-ig",
            version=1,
            score=_attribution,
            effort=_attribution_effort,
            scores_prompts=True,
            settings=("integrate", "steps"),
            variant="integrate",
            steps=Steps(_eap_ig_steps, most=1000),
        ),
        Method(
            name="nested",
            version=1,
            score=_nested,
            effort=_nested_effort,
            learns=True,
            settings=("steps",),
            steps=Steps(lambda settings: USUAL_STEPS, most=100_000),
        ),
        Method(
            name="auto-circuit",
            version=1,
            search=_auto_circuit,
            effort=_auto_circuit_effort,
            takes_objective=False,
            check=_auto_circuit_check,
        ),
    )
}
