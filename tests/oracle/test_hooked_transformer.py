"""transformer-lens 3's `HookedTransformer`, which only this environment has."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.pretrained import weight_conversions
from transformers import AutoModelForCausalLM

import tidycircuits as tc
import tidycircuits_harness as harness
from lens_cases import assert_hooks_give_our_log_probs
from plain_models import N_TOKENS, save_tiny_model
from random_models import random_pairs

SMALL = {"n_layers": 3, "d_model": 32, "n_ctx": 32, "d_vocab": N_TOKENS, "device": "cpu"}
ROTARY = {"positional_embedding_type": "rotary", "d_mlp": 48}
SETTINGS = {
    "gpt2": {"d_head": 16, "act_fn": "gelu_new"},
    "neox-parallel": {"d_head": 16, "act_fn": "gelu", "parallel_attn_mlp": True, "rotary_dim": 4}
    | ROTARY,
    "llama": {"d_head": 8, "act_fn": "silu", "gated_mlp": True, "n_key_value_heads": 2}
    | {"normalization_type": "RMS", "final_rms": True, "eps": 1e-6, "rotary_base": 500}
    | ROTARY,
}


@pytest.fixture(scope="module", params=SETTINGS)
def both(request, tmp_path_factory):
    """A folder, and its model as transformer-lens converts and processes it."""
    folder = save_tiny_model(tmp_path_factory.mktemp("hooked"), request.param)
    config = HookedTransformerConfig(**SMALL, **SETTINGS[request.param])
    convert = getattr(weight_conversions, f"convert_{request.param.split('-')[0]}_weights")
    hooked = HookedTransformer(config)
    hooked.load_and_process_state_dict(
        convert(AutoModelForCausalLM.from_pretrained(folder), config),
        center_writing_weights=request.param != "llama",
    )
    return hooked, folder


def test_it_scores_as_its_folder_does(both):
    names = ["clean", "corrupt", "answer", "wrong"]
    pairs = pl.DataFrame(dict(zip(names, random_pairs(6), strict=True)))

    ours, expected = (pl.from_arrow(harness.discover(one, pairs, steps=2)) for one in both)

    assert_frame_equal(ours.drop("model"), expected.drop("model"), abs_tol=1e-4)


def test_hooks_give_our_log_probabilities(both):
    assert_hooks_give_our_log_probs(*both, split=True)


def test_a_setting_that_the_engine_lacks_is_refused_by_name():
    hooked = HookedTransformer(HookedTransformerConfig(**SMALL, d_head=16, attn_only=True))

    with pytest.raises(tc.InputError, match="its setting attn_only"):
        harness.load(hooked)
