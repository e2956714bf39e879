"""A whole study and a comparison on each family whose blocks are unlike GPT-2's and Llama's."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

import tidycircuits as tc
from plain_models import Obvious, kl, save_tiny_model
from random_models import random_pairs
from tidycircuits_harness import compare, extract

STUDY = """
models = ["toy"]
[task]
prompts = "prompts.parquet"
[[discovery]]
method = "eap"
size = 25
[[discovery]]
method = "eap-ig"
size = 25
[[discovery]]
method = "nested"
size = 25
steps = 16
[representation]
methods = ["eap"]
lens_inside = ["full", "discovered"]
tuned_lens = { steps = 2 }
[[representation.activations]]
sites = ["embedding", "residual", "attention", "mlp", "mlp_pre"]
[interventions]
methods = ["eap"]
lesions = { layers = [1] }
sinks = { random = 1 }
interchange = { sites = ["residual", "head"], layers = [2], between = [["a", "b"]] }
das = { layers = [2], between = [["a", "b"]], steps = 2, rank = 32, random = 1 }
"""


@pytest.fixture(scope="module", params=["neo", "qwen3", "gemma2", "gemma3", "olmo2"])
def family(request, tmp_path_factory):
    """The right answer is the model's own, and the wrong one its answer to the twin."""
    folder = tmp_path_factory.mktemp(request.param)
    plain = Obvious(save_tiny_model(folder / "toy", request.param))
    clean, corrupt, *_ = random_pairs(200)
    right, wrong = (plain.plain(twin).argmax(1).numpy() for twin in (clean, corrupt))
    pairs = pl.DataFrame({"clean": clean, "corrupt": corrupt, "answer": right, "wrong": wrong})
    pairs = pairs.filter(pl.col("answer") != pl.col("wrong")).head(60)
    pairs = pairs.with_columns(condition=np.resize(["a", "b"], 60))
    sets = {"split": np.repeat(["train", "test"], 12), "prompt": np.arange(24) // 2}
    pairs.head(24).with_columns(draw=1, **sets).write_parquet(folder / "prompts.parquet")
    (folder / "study.toml").write_text(STUDY)
    extract(folder / "study.toml", folder / "store", progress=False)
    store = tc.open(folder / "store")
    tested = store.prompts.filter(condition="b", split="test").sort("prompt")
    return SimpleNamespace(folder=folder, plain=plain, pairs=pairs, store=store, tested=tested)


@pytest.mark.parametrize("method", ["eap", "eap-ig", "nested"])
def test_a_found_circuit_has_the_kl_that_plain_hooks_give(family, method):
    circuit = {"kind": "discovered", "method": method, "condition": "a"}
    edges = family.store.edges.filter(**circuit)["src", "dst"].rows()
    clean, corrupt = (family.tested[twin].to_list() for twin in ("clean", "corrupt"))

    expected = kl(family.plain.plain(clean), family.plain.patched(clean, corrupt, edges))

    ours = family.store.metrics.filter(**circuit, test_condition="b", metric="kl")["value"].item()
    assert len(edges) > 5
    assert ours == pytest.approx(float(expected), abs=1e-4)


def test_attention_is_the_plain_models_through_windows_and_caps(family):
    prompt = family.tested.row(0, named=True)
    layers = family.plain.model(torch.tensor([prompt["clean"]]), output_attentions=True).attentions

    rows = family.store.attention.filter(condition="b", prompt=prompt["prompt"], head=1)

    expected = np.stack([weights[0, 1, -1] for weights in layers])
    assert np.stack(rows.sort("layer")["weights"].to_numpy()) == pytest.approx(expected, abs=1e-5)


def test_the_sublayers_vectors_add_up_to_the_plain_models_stream(family):
    prompt = family.tested.row(0, named=True)
    stream = family.plain.run([prompt["clean"]])[2]["logits"][0, -1].numpy()
    rows = family.store.activations.filter(test_condition="b", prompt=prompt["prompt"]).collect()

    parts = rows.filter(pl.col("site").is_in(["embedding", "attention", "mlp"]))["vector"]

    total = np.stack(parts.to_numpy()).sum(0)
    assert total - total.mean() == pytest.approx(stream - stream.mean(), abs=1e-3)


def test_the_lens_ends_at_the_outcomes(family):
    on = ["kind", "method", "condition", "test_condition", "prompt"]

    last = family.store.lens.filter(layer=2).join(family.store.outcomes, on, nulls_equal=True)

    assert len(last) == 2 * 3 * 12
    assert last["prob"].to_numpy() == pytest.approx(last["prob_right"].to_numpy(), rel=1e-3)


def test_attributions_sum_to_the_logit_difference_before_any_cap(family):
    prompt, plain = family.tested.row(0, named=True), family.plain
    normed = plain.final_norm(plain.run([prompt["clean"]])[2]["logits"][0, -1])
    logits = plain.model.get_output_embeddings()(normed - getattr(plain.final_norm, "bias", 0))

    rows = family.store.attribution.filter(condition="b", prompt=prompt["prompt"])

    expected = float(logits[prompt["answer"]] - logits[prompt["wrong"]])
    assert rows["logit_diff"].sum() == pytest.approx(expected, abs=1e-4)


def test_the_last_residual_of_another_prompt_gives_that_prompts_answer(family):
    whole = family.store.interchange.filter(site="residual", layer=2)
    of_full_rank = family.store.das.filter(subspace="learned", split="test")

    assert whole["success"].to_list() == of_full_rank["success"].to_list() == [True] * 6


def test_halves_of_random_prompts_are_compared_and_not_called_specialised(family, monkeypatch):
    monkeypatch.setattr("tidycircuits_harness.comparison._MULTIPLES", [2.0])

    store = compare(family.pairs, family.folder / "toy", family.folder / "compared", progress=False)

    assert tc.validate(store) == []
    assert tc.analyze(store, "verdict")["verdict"].item() in ("no_difference", "inconclusive")
