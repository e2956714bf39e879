"""Real Pythia models against the published circuits and their results."""

import re

import numpy as np
import polars as pl
import pytest

import tidycircuits as tc
from tidycircuits_harness import evaluate
from tidycircuits_harness.models.loading import load_tokenizer
from tidycircuits_harness.models.sources import find_model
from tidycircuits_harness.tasks.bands import band_limits
from tidycircuits_harness.tasks.token_counts import read_counts
from tidycircuits_schemas.tables import METRICS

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


def test_acdc_fast_is_as_good_as_the_published_circuit_of_its_size(
    reference, published_store, cli, tmp_path
):
    block = "[[discovery]]\nmethod = 'acdc-fast'\nthreshold = 1.3e-3\nprompts = 256"
    study = study_for(tmp_path, reference, "pythia-70m", ["control"], 1, block)

    cli("extract", study, "--store", tmp_path / "store")

    store = tc.open(tmp_path / "store")
    ours, theirs = (s.features.filter(**CELL).row(0, named=True) for s in (store, published_store))
    assert ours["n_edges"] == pytest.approx(theirs["n_edges"], rel=0.05)
    assert ours["kl"] <= 1.05 * theirs["kl"]
    # On one set of 225 prompts, the processor's rounding alone can move the accuracy by 0.04.
    prompts = published_store.prompts.filter(draw=1)
    circuit = store.edges.filter(kind="discovered").select("src", "dst")
    outcomes = evaluate("pythia-70m", circuit, prompts, baselines=False, progress=False)
    accuracy, published_accuracy = (
        pl.DataFrame(rows)["correct"].mean()
        for rows in (outcomes, published_store.outcomes.filter(**CELL, kind="discovered"))
    )
    assert accuracy >= published_accuracy - 0.02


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


def test_controls_on_the_published_circuits_give_the_published_results(
    reference, published, published_store, cli, tmp_path
):
    """One cell of benchmarks/published.py. The cores are of all five circuits of the draw."""
    edges = published("edges").filter(model="pythia-70m", draw=3)
    edges.write_parquet(tmp_path / "edges.parquet")
    others = published("metrics").filter(model="pythia-70m", kind="discovered", draw=3)
    others.filter(pl.col("condition") != "low").write_parquet(tmp_path / "known.parquet")
    cli("import", tmp_path / "store", tmp_path / "edges.parquet", tmp_path / "known.parquet")
    controls = "[controls]\nderive = ['k_sweep', 'complement']\nablations = ['zero']"
    study = study_for(tmp_path, reference, "pythia-70m", ["low"], 3, controls)

    cli("extract", study, "--store", tmp_path / "store")

    ours = tc.open(tmp_path / "store").metrics.filter(pl.col("n").is_not_null())
    both = ours.join(published_store.metrics, METRICS.flat.key, nulls_equal=True)
    accuracies, kl = both.filter(metric="accuracy"), both.filter(metric="kl", kind="complement")
    assert sorted(accuracies["kind"]) == ["complement", *["core"] * 6, *["discovered"] * 2]
    assert (accuracies["value"] - accuracies["value_right"]).abs().max() < 1.01 / 225
    assert kl["value"].item() == pytest.approx(kl["value_right"].item(), rel=0.01)


def test_the_ioi_circuit_of_gpt2_holds_the_name_movers_and_beats_random_edges(
    reference, cli, tmp_path
):
    """Wang et al. (2023) found the name movers 9.9, 9.6 and 10.0."""
    (tmp_path / "study.toml").write_text(
        "models = ['gpt2']\nports = 'split'\n"
        "[task]\nbuiltin = 'ioi'\nconditions = ['abba']\ndraws = [1]\n"
        "splits = {train = 16, validation = 0, test = 20}\n"
        "[[discovery]]\nmethod = 'eap-ig'\nsize = 400\nsteps = 3\n[controls]\nrandom = 5"
    )

    cli("extract", tmp_path / "study.toml", "--store", tmp_path / "store")

    store = tc.open(tmp_path / "store")
    movers = store.scores.filter(pl.col("src").str.starts_with("a"), dst="logits").top_k(
        3, by="score"
    )
    kept = store.edges.filter(kind="discovered", dst="logits")
    against = tc.analyze(store, "random", metric="logit_diff")
    assert store.models["n_edges"].item() == 32_491
    assert set(movers["src"]) == {"a9.h9", "a9.h6", "a10.h0"} <= set(kept["src"])
    assert against.filter(term="percentile")["estimate"].item() == 1
    assert against.filter(term="excess")["estimate"].item() > 2
    assert max(job.get("gap_from_plain_model", 0) for job in store.jobs) < 1e-3
