"""The models, prompts and work of the section [two_route]."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

import torch

from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.jobs.representation.columns import read_weights, weight_rows, weights_unit
from tidycircuits_harness.jobs.resolved import Setting
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.two_route import training
from tidycircuits_harness.jobs.work import Cost, Work
from tidycircuits_harness.models.families import describe_blocks
from tidycircuits_harness.models.loading import ModelSource, load_model
from tidycircuits_harness.study.two_route import TwoRoute
from tidycircuits_harness.tasks.prompts import Prompts
from tidycircuits_harness.tasks.two_route import two_route_prompts
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import Recipe, unit_name

_LABEL = "two-route"
_UNIT = weights_unit(_LABEL, "model")
_VERSION = 1  # of the task and the training; raise it when a change gives another model
_FLOPS_PER_STEP = 1.5e9


def subject(section: TwoRoute) -> tuple[list[ModelSource], Prompts]:
    config = training.configuration()
    parallel, activation, eps, d_mlp = describe_blocks(config)
    graph = Graph(config.n_layer, config.n_head, parallel)
    revision = f"recipe {_VERSION}, seed {section.seed}, {section.steps} steps"
    source = ModelSource(_LABEL, "", revision, config, graph, activation, eps, d_mlp)
    return [replace(source, load=partial(_load, source), needs=(_UNIT,))], two_route_prompts(
        section
    )


def work(section: TwoRoute, setting: Setting) -> Iterator[Work]:
    recipe = Recipe("train", {"model": _LABEL, "seed": section.seed, "steps": section.steps})

    def run(bench: Bench) -> str:
        network = training.train(section.seed, section.steps, bench.progress)
        found = training.accuracies(network, section.seed)
        if fault := training.certificate_fault(found):
            raise InputError(
                f"the model of seed {section.seed} is no positive control: {fault}. "
                "Give [two_route] another seed or more steps, and pass --replace"
            )
        rows = weight_rows(_LABEL, "model", network.model.state_dict())
        made = replace(recipe, inputs=bench.inputs(unit_name("models", _LABEL)))
        bench.commit(made, {"weights": rows}, device="cpu", certificate=found)
        costs = (
            f"{cue} {found[route][cue]:.2f} without {route}"
            for cue, route in training.ROUTES.items()
        )
        return f"certified; accuracy on {', on '.join(costs)}"

    cost = Cost(section.steps * _FLOPS_PER_STEP, 0, 4 * setting.models[_LABEL].n_parameters)
    yield Work(
        "train",
        _LABEL,
        f"{_LABEL}, training seed {section.seed}",
        (_UNIT,),
        run,
        lambda: cost,
        (),
        recipe,
    )


def _load(source: ModelSource, store: DiskStore, device: torch.device) -> Model:
    """By way of a folder, so that it is loaded and checked like any other model."""
    model = training.untrained(0)
    model.load_state_dict(read_weights(store, _LABEL, "model"))
    with TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return load_model(replace(source, location=folder), device)[0]
