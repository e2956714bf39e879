import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from plain_models import save_tiny_model
from tidycircuits_harness.models import check_copy, find_model, load_model, probe_tokens
from tidycircuits_schemas.errors import InputError


def test_the_check_at_load_trips_on_one_changed_weight(tiny):
    probe = probe_tokens(tiny.source)
    expected = tiny.obvious.plain(probe.tolist())
    w_out = tiny.model.layers[1].w_out.clone()
    w_out[0, 0] += 5
    layers = (
        tiny.model.layers[0],
        replace(tiny.model.layers[1], w_out=w_out),
        tiny.model.layers[2],
    )

    assert check_copy(tiny.model, probe, expected) < 5e-5
    with pytest.raises(InputError, match="differ from the plain model"):
        check_copy(replace(tiny.model, layers=layers), probe, expected)


def test_parameters_are_counted_without_the_weights(tiny):
    assert tiny.source.n_parameters == tiny.obvious.model.num_parameters()


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["transformer.h.1.mlp.c_fc.bias"]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: edit_config(f, model_type="gptj"), "architecture is gptj"),
        (lambda f: edit_config(f, activation_function="silu"), "activation silu"),
        (lambda f: edit_config(f, scale_attn_weights=False), "differ from the plain model"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut short"), "cannot load the model"),
        (lambda f: (f / "model.safetensors").unlink(), "holds no .safetensors"),
        (drop_a_weight, "lack transformer.h.1.mlp.c_fc.bias"),
    ],
)
def test_a_model_that_the_engine_would_get_wrong_is_refused(tmp_path, spoil, message):
    spoil(save_tiny_model(tmp_path / "toy", "gpt2"))

    with pytest.raises(InputError, match=message):
        load_model(find_model("toy", tmp_path), torch.device("cpu"))
