"""The first rows of EAP-IG's own task files, through `extract` and through plain transformers.

`benchmarks/published_baselines.py` holds the whole files to the published values.
"""

import runpy
from pathlib import Path

import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tidycircuits as tc

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "published_baselines.py"


@pytest.fixture(scope="module")
def gpt2(reference):
    """The tokenizer, and a function from a text to the logits after BOS and that text."""
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2")

    @torch.no_grad()
    def logits(text):
        ids = [tokenizer.bos_token_id, *tokenizer.encode(text)]
        return model(torch.tensor([ids]), logits_to_keep=1).logits[0, -1]

    return tokenizer, logits


def logit_diff(logits, row, tokenizer):
    return logits[row["correct_idx"]] - logits[row["incorrect_idx"]]


def prob_diff(logits, row, tokenizer):
    """Years after the start are right. The start itself and all before it, from 00, are wrong."""
    years = logits.softmax(0)[[tokenizer.encode(f"{year:02d}")[0] for year in range(100)]]
    first_right = row["correct_idx"] + 1
    return years[first_right:].sum() - years[:first_right].sum()


@pytest.mark.parametrize(
    ("name", "measure"), [("ioi-gpt2.csv", logit_diff), ("greater-than-gpt2.csv", prob_diff)]
)
def test_the_model_and_the_empty_circuit_score_as_gpt2_does_on_each_twin(
    reference, gpt2, tmp_path, name, measure
):
    (tokenizer, logits), rows = gpt2, pl.read_csv(reference / name).head(5)
    rows.write_csv(tmp_path / name)

    metrics = runpy.run_path(BENCHMARK)["baselines"](tmp_path / name, tmp_path / "work")

    for kind, twin in (("full", "clean"), ("empty", "corrupted")):
        expected = [measure(logits(row[twin]), row, tokenizer) for row in rows.to_dicts()]
        found = metrics.filter(kind=kind, metric=measure.__name__)["value"].item()
        assert found == pytest.approx(float(torch.stack(expected).mean()), abs=2e-4)


def test_the_published_heads_of_ioi_do_the_task_and_are_in_our_circuit(reference, tmp_path):
    run = runpy.run_path(BENCHMARK.with_name("ioi_heads.py"))["run"]
    discovery = '[[discovery]]\nmethod = "eap"\nsize = 300\n'

    store = run(reference, tmp_path, discovery, n_train=8, n_test=10, n_random=1)

    results = tc.analyze(store, "circuit-results")
    wang, random = (results.filter(discovery=name) for name in ("Wang et al.", "random"))
    overlap = tc.analyze(store, "node-overlap").filter(pl.col("other").str.starts_with("eap"))
    theirs = overlap.filter(pl.col("circuit").str.starts_with("Wang"))
    assert wang["conf_low"].item() > max(0.5, random["conf_high"].item())
    assert theirs["n_heads"].to_list() == [26, 26]
    assert theirs["p_value"].max() < 1e-4
