from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

from plain_models import ARCHITECTURES, Obvious, names_of, save_tiny_model
from random_models import random_pairs
from tidycircuits_harness.models import find_model, load_model


@pytest.fixture(scope="session", params=[*ARCHITECTURES, "gpt2 split", "llama split"])
def tiny(request, tmp_path_factory):
    """One tiny model twice: in the engine, and under the obvious hooks."""
    architecture, _, split = request.param.partition(" ")
    folder = save_tiny_model(tmp_path_factory.mktemp("tiny") / architecture, architecture)
    source = find_model(str(folder), folder, split=bool(split))
    model = load_model(source, torch.device("cpu"))[0]
    return SimpleNamespace(
        source=source,
        model=model,
        graph=model.graph,
        obvious=Obvious(folder, bool(split)),
        edges=lambda keep: names_of(model.graph, np.argwhere(keep)),
    )


@pytest.fixture
def write_study(tmp_path):
    """Writes a study beside a tiny model `toy` and prompts for conditions a and b in two draws."""
    save_tiny_model(tmp_path / "toy")
    cells = [(c, d, s) for c in "ab" for d in (1, 2) for s in ("train", "test")]
    parts = [
        pl.DataFrame(
            dict(zip(["clean", "corrupt", "answer", "wrong"], random_pairs(9, seed=i), strict=True))
            | {"condition": c, "draw": d, "split": s, "prompt": range(10, 19)}
        )
        for i, (c, d, s) in enumerate(cells)
    ]
    pl.concat(parts).write_parquet(tmp_path / "prompts.parquet")

    def write(discovery='method = "acdc"\nthreshold = 0.01', task="", models='"toy"'):
        blocks = [discovery] if isinstance(discovery, str) else discovery
        text = f'models = [{models}]\n[task]\nprompts = "prompts.parquet"\n{task}\n'
        (tmp_path / "study.toml").write_text(
            text + "".join(f"[[discovery]]\n{b}\n" for b in blocks)
        )
        return tmp_path / "study.toml"

    return write
