"""Against auto-circuit, in its own environment: ./run --auto-circuit pytest tests/oracle"""

import numpy as np
import polars as pl
import pytest
import torch

import tidycircuits as tc
from plain_models import save_tiny_model
from random_models import random_pairs
from tidycircuits_harness.discovery.acdc import acdc
from tidycircuits_harness.discovery.attribution import attribute
from tidycircuits_harness.discovery.search import Problem, edge_order
from tidycircuits_harness.engine.batch import prepare
from tidycircuits_harness.models.auto_circuit import AutoCircuit
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import find_model

PAIRS = random_pairs(16)


@pytest.fixture(scope="module", params=["neox-parallel", "neox-serial", "gpt2"])
def model(request, tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("tiny"), request.param)
    return load_model(find_model(str(folder), folder), torch.device("cpu"))[0]


@pytest.mark.parametrize(("threshold", "seed"), [(0.002, 0), (0.02, 1)])
def test_acdc_keeps_the_same_edges_in_the_same_order(model, threshold, seed):
    order = edge_order(model.graph, seed)

    ours = acdc(Problem(model, [prepare(model, *PAIRS[:2])]), threshold=threshold, order=order)

    theirs = AutoCircuit(model, *PAIRS).acdc(threshold, order)
    assert 0 < theirs.sum() < len(order)
    assert (ours == theirs).all()


@pytest.mark.parametrize(("integrate", "steps", "n_summed"), [(None, None, 1), ("masks", 5, 6)])
def test_attribution_gives_the_same_scores(model, integrate, steps, n_summed):
    batches = [prepare(model, *PAIRS[:2])]

    ours = attribute(model, batches, *PAIRS[2:], integrate=integrate, steps=5)

    theirs = AutoCircuit(model, *PAIRS).mask_gradients(steps) / n_summed
    assert np.abs(theirs).max() > 0.05
    assert ours == pytest.approx(theirs, abs=2e-5)


def test_as_a_method_it_writes_the_tables_that_ours_writes(cli, tmp_path):
    save_tiny_model(tmp_path / "toy")
    columns = dict(zip(["clean", "corrupt", "answer", "wrong"], PAIRS, strict=True))
    columns |= {"condition": "a", "draw": 1, "split": ["train", "test"] * 8, "prompt": range(16)}
    pl.DataFrame(columns).write_parquet(tmp_path / "prompts.parquet")
    blocks = (
        f"[[discovery]]\nmethod = '{m}'\nthreshold = 0.01\n" for m in ("acdc", "auto-circuit")
    )
    study = tmp_path / "study.toml"
    study.write_text("models = ['toy']\n[task]\nprompts = 'prompts.parquet'\n" + "".join(blocks))

    cli("extract", study, "--store", tmp_path / "store")

    store = tc.open(tmp_path / "store")
    for table in (store.edges, store.outcomes):
        ours, theirs = (table.filter(method=m).drop("method") for m in ("acdc", "auto-circuit"))
        assert len(ours)
        assert ours.equals(theirs)
