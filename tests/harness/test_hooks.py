"""A circuit inside a transformer-lens model."""

import pytest
import torch

import tidycircuits as tc
import tidycircuits_harness as harness
from lens_cases import assert_hooks_give_our_log_probs
from plain_models import ARCHITECTURES, lens_of, save_tiny_model
from random_models import random_pairs

HEADS = [{"layer": 0, "head": 1}, {"layer": 2, "head": 0}]


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if name != "neo"])
@pytest.mark.parametrize(("processed", "split"), [(False, True), (True, False)])
def test_every_ablation_gives_our_log_probabilities(tmp_path, architecture, processed, split):
    folder = save_tiny_model(tmp_path, architecture)

    assert_hooks_give_our_log_probs(lens_of(folder, processed), folder, split)


def test_a_family_whose_heads_transformer_lens_cannot_part_is_refused_by_name(tmp_path):
    lens = lens_of(save_tiny_model(tmp_path, "neo"))

    with (
        pytest.raises(tc.InputError, match="heads of GPT-Neo"),
        harness.circuit_hooks(lens, HEADS, ablation="zero"),
    ):
        pass


@pytest.fixture(scope="module")
def lens(tmp_path_factory):
    return lens_of(save_tiny_model(tmp_path_factory.mktemp("lens"), "gpt2"))


def test_a_list_of_heads_runs_as_it_is_evaluated_beside_a_cache_and_with_gradients(lens):
    names = ["clean", "corrupt", "answer", "wrong"]
    clean, corrupt, answers, _ = columns = random_pairs(4)
    pairs = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    with harness.circuit_hooks(lens, HEADS, corrupt=torch.tensor(corrupt)):
        lens.run_with_cache(torch.tensor(clean))
        logits = lens(torch.tensor(clean))

    expected = harness.evaluate(lens, HEADS, pairs, baselines=False)["prob"].to_pylist()
    assert logits[:, -1].softmax(-1)[range(4), answers].tolist() == pytest.approx(
        expected, rel=1e-4
    )
    assert logits.requires_grad


def test_slips_are_named_and_leave_no_hook_behind(lens):
    tokens = torch.tensor(random_pairs(4)[0])
    plain = lens(tokens)
    two = [head | {"condition": str(i)} for i, head in enumerate(HEADS)]
    slips = {
        "needs `corrupt`": (lens, HEADS, {}),
        "needs `clean`": (lens, HEADS, {"corrupt": tokens, "ablation": "mean_clean"}),
        "holds 2 circuits": (lens, two, {"corrupt": tokens}),
        r"shape \[2, 7\], and the model is run on \[4, 7\]": (lens, HEADS, {"corrupt": tokens[:2]}),
        "transformer-lens, not str": ("gpt2", HEADS, {}),
    }
    for message, (model, circuit, options) in slips.items():
        with (
            pytest.raises(tc.InputError, match=message),
            harness.circuit_hooks(model, circuit, **options),
        ):
            lens(tokens)

    assert torch.equal(lens(tokens), plain)
