import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import LlamaConfig

from plain_models import CONFIGURATIONS, save_tiny_model
from tidycircuits_harness.models.families import FAMILIES
from tidycircuits_harness.models.loading import check_copy, load_model, probe_tokens
from tidycircuits_harness.models.sources import find_model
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


def test_every_family_has_a_tiny_model():
    assert {make().model_type for make in CONFIGURATIONS.values()} == set(FAMILIES)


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
        (lambda f: edit_config(f, model_type="qwen3"), "architecture is qwen3"),
        (lambda f: edit_config(f, model_type="never-heard-of"), "architecture is never-heard-of"),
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


def test_a_folder_s_checkpoints_and_hash_can_be_pinned(tmp_path):
    for step in (1, 2):
        save_tiny_model(tmp_path / "run" / f"step{step}", seed=step)

    first, second = find_model("run@step1", tmp_path), find_model("run", tmp_path, revision="step2")

    assert (first.label, second.label) == ("run@step1", "run@step2")
    assert first.revision == find_model("run/step1", tmp_path, revision=first.revision).revision
    with pytest.raises(
        InputError, match=f"pinned to {first.revision}, but .* are {second.revision}"
    ):
        find_model("run/step2", tmp_path, revision=first.revision)
    with pytest.raises(InputError, match="no checkpoint 'step3'"):
        find_model("run@step3", tmp_path)


def test_a_hub_revision_loads_offline_from_the_cache(tmp_path, monkeypatch):
    """The cache has only the branch step1, so a look at main would fail."""
    commit, repository = "1" * 40, tmp_path / "hub" / "models--lab--toy"
    shutil.copytree(save_tiny_model(tmp_path / "toy", "llama"), repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "step1").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    source = find_model("lab/toy@step1", tmp_path)

    ours, saved = (
        load_model(s, torch.device("cpu"))[0] for s in (source, find_model("toy", tmp_path))
    )
    assert (source.label, source.revision) == ("lab/toy@step1", commit)
    assert ours.embed.equal(saved.embed)
    with pytest.raises(InputError, match="cannot load the model 'lab/toy'"):
        find_model("lab/toy", tmp_path)


def test_a_dry_run_sizes_a_large_model_from_its_configuration_alone(write_study, cli, tmp_path):
    LlamaConfig(num_hidden_layers=32, num_attention_heads=32).save_pretrained(tmp_path / "large")
    study = write_study(models="'large'", top="ports = 'split'")

    table = cli("extract", study, "--store", tmp_path / "store", "--dry-run").out

    *job, memory_gb = table.splitlines()[2].split()[:5]
    assert job == ["large", "acdc", "4", "1592881"]
    assert float(memory_gb) > 4 * 6.7  # its float32 weights alone
