"""The model, prompts and work of the section [two_route]."""

from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

import torch

from tidycircuits_harness.jobs.circuits.rows import model_entry
from tidycircuits_harness.jobs.representation.columns import (
    read_weights,
    weight_rows,
    weights_entry,
)
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.two_route import training
from tidycircuits_harness.jobs.work import Cost, Goal, Output, ResolvedStudy, Work
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import CheckedModel, ModelSource
from tidycircuits_harness.study.two_route import TwoRoute
from tidycircuits_harness.tasks.prompts import Prompts
from tidycircuits_harness.tasks.two_route import two_route_prompts
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.store.disk import DiskStore

VERSION = 1  # of the task and the training; raise it when a change gives another model

_LABEL = "two-route"
_WEIGHTS = weights_entry(_LABEL, "model")
_FLOPS_PER_STEP = 1.5e9


def model_and_prompts(section: TwoRoute) -> tuple[list[ModelSource], Prompts]:
    revision = f"recipe {VERSION}, seed {section.seed}, {section.steps} steps"
    source = ModelSource.of(training.configuration(), label=_LABEL, location="", revision=revision)
    from_store = replace(source, load=partial(_load, source), needs=(_WEIGHTS,))
    return [from_store], two_route_prompts(section)


def training_work(section: TwoRoute, resolved: ResolvedStudy) -> Work:
    source = resolved.models[_LABEL]
    settings = {"model": _LABEL, "seed": section.seed, "steps": section.steps}
    return Work(
        kind="train",
        version=VERSION,
        goals=[Goal(_WEIGHTS, settings, [model_entry(source)])],
        compute=partial(_train, section),
        cost=lambda: Cost(section.steps * _FLOPS_PER_STEP, 0, written=4 * source.n_parameters),
        model=_LABEL,
        label=f"{_LABEL}, training seed {section.seed}",
    )


def _train(section: TwoRoute, session: Session) -> Output:
    network = training.train(section.seed, section.steps, session.progress)
    accuracies = training.accuracies(network, section.seed)
    if fault := training.certificate_fault(accuracies):
        raise InputError(
            f"the model of seed {section.seed} is no positive control: {fault}. "
            f"Give [two_route] another seed or more steps, and pass {option('replace', True)}"
        )
    without_routes = (
        f"{cue} {accuracies[route][cue]:.2f} without {route}"
        for cue, route in training.ROUTES.items()
    )
    return Output(
        {"weights": weight_rows(_LABEL, "model", network.model.state_dict())},
        f"certified; accuracy on {', on '.join(without_routes)}",
        {"device": "cpu", "certificate": accuracies},
    )


def _load(source: ModelSource, store: DiskStore, device: torch.device) -> CheckedModel:
    """By way of a folder, so that it is loaded and checked like any other model."""
    model = training.untrained(0)
    model.load_state_dict(read_weights(store, _LABEL, "model"))
    with TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return load_model(replace(source, location=folder), device)
