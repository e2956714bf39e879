from types import SimpleNamespace

import numpy as np
import pytest
import torch

from plain_models import ARCHITECTURES, Obvious, names_of, save_tiny_model
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import find_model
from toy_studies import toy_study

SPLIT = ["gpt2", "llama", "neo", "qwen3", "gemma2", "gemma3", "olmo2"]


@pytest.fixture(scope="session", params=[*ARCHITECTURES, *(f"{name} split" for name in SPLIT)])
def tiny(request, tmp_path_factory):
    """One tiny model twice: in the engine, and under the obvious hooks."""
    architecture, _, split = request.param.partition(" ")
    folder = save_tiny_model(tmp_path_factory.mktemp("tiny") / architecture, architecture)
    source = find_model(str(folder), folder, split=bool(split))
    model = load_model(source, torch.device("cpu"))[0]
    return SimpleNamespace(
        folder=folder,
        source=source,
        model=model,
        graph=model.graph,
        obvious=Obvious(folder, bool(split)),
        edges=lambda keep: names_of(model.graph, np.argwhere(keep)),
    )


@pytest.fixture(scope="session")
def loaded():
    return {}


@pytest.fixture(autouse=True)
def load_each_toy_once(loaded, monkeypatch):
    """Loading takes longer than most toy studies, and a revision is a hash of the files."""

    def load(source, device):
        key = source.revision, source.graph, device
        if source.is_local and key not in loaded:
            loaded[key] = load_model(source, device)
        return loaded.get(key) or load_model(source, device)

    monkeypatch.setattr("tidycircuits_harness.jobs.session.load_model", load)


@pytest.fixture
def write_study(tmp_path):
    """Writes a study beside a tiny model `toy` and prompts for conditions a and b in two draws."""
    return toy_study(tmp_path)
