"""Real Pythia models against the published circuits and their results."""

import re

import numpy as np
import polars as pl
import pytest
import torch

import tidycircuits as tc
from tidycircuits_harness.models import find_model, load_model, load_tokenizer
from tidycircuits_harness.tasks.bands import band_limits, read_counts

CELL = {"model": "pythia-70m", "condition": "control", "draw": 1}


def study_for(folder, reference, model, conditions, draw, discovery=""):
    (folder / "study.toml").write_text(
        f"models = ['{model}']\n[task]\nprompts = '{reference / 'prompts.parquet'}'\n"
        f"conditions = {conditions}\ndraws = [{draw}]\n{discovery}"
    )
    return folder / "study.toml"


@pytest.mark.parametrize(
    ("model", "found_on", "draw", "n_edges"),
    [("pythia-70m", ["low", "high", "control"], 2, 1324), ("pythia-160m", ["low"], 1, 11467)],
)
def test_published_circuits_give_the_published_probabilities(
    reference, published, cli, tmp_path, model, found_on, draw, n_edges
):
    edges = published("edges").filter(pl.col("condition").is_in(found_on), model=model)
    edges.write_parquet(tmp_path / "edges.parquet")
    cli("import", tmp_path / "store", tmp_path / "edges.parquet")

    study = study_for(tmp_path, reference, model, ["low", "control"], draw)
    cli("extract", study, "--store", tmp_path / "store")

    store, key = (
        tc.open(tmp_path / "store"),
        ["model", "condition", "draw", "test_condition", "prompt"],
    )
    both = store.outcomes.join(published("outcomes"), key)
    assert store.models["n_edges"].item() == n_edges
    assert len(both) == len(found_on) * 2 * 225
    assert (both["prob"] - both["prob_right"]).abs().max() < 0.005


@pytest.fixture
def discover(reference, cli, tmp_path):
    def run(method, threshold):
        block = f"[[discovery]]\nmethod = '{method}'\nthreshold = {threshold}\nprompts = 256"
        study = study_for(tmp_path, reference, "pythia-70m", ["control"], 1, block)
        cli("extract", study, "--store", tmp_path / "store")
        return tc.open(tmp_path / "store")

    return run


def test_acdc_finds_the_published_circuit(discover, published):
    store = discover("acdc", 1.58e-3)

    ours = set(store.edges.select("src", "dst").rows())
    theirs = set(published("edges").filter(**CELL).select("src", "dst").rows())
    (job,) = (job for job in store.jobs if job["kind"] == "discover")
    assert len(ours) == pytest.approx(435, rel=0.05)
    assert job["train_kl"] <= 0.22
    assert len(ours & theirs) / len(ours | theirs) >= 0.80


def test_acdc_fast_is_as_good_as_the_published_circuit_of_its_size(discover, published_store):
    store = discover("acdc-fast", 1.3e-3)

    ours, theirs = (s.features.filter(**CELL).row(0, named=True) for s in (store, published_store))
    assert ours["n_edges"] == pytest.approx(theirs["n_edges"], rel=0.05)
    assert ours["kl"] <= 1.05 * theirs["kl"]
    assert ours["accuracy"] >= theirs["accuracy"] - 0.02


def test_pile_counts_give_the_published_band_limits(reference, tmp_path):
    vocabulary = load_tokenizer(find_model("pythia-70m", tmp_path)).get_vocab()
    counts = read_counts(reference / "token_counts.parquet")
    words = [
        counts[i]
        for text, i in vocabulary.items()
        if re.fullmatch("Ġ[A-Za-z]+", text) and i in counts
    ]

    limits = band_limits(np.array(words) * 1e6 / 300_039_168_000, proxy=False)

    assert limits == pytest.approx([0.11, 0.65, 1.19, 1.73, 2.27], abs=0.006)


def test_gpt2_loads_and_equals_the_plain_model(reference, tmp_path):
    model, gap = load_model(find_model("gpt2", tmp_path), torch.device("cpu"))

    assert model.graph.n_edges() == 11_611
    assert gap < 1e-3
