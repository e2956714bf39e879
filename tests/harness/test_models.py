import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Gemma3Config, LlamaConfig, SiglipVisionConfig

from plain_models import configuration, save_tiny_model, tiny_model
from random_models import random_pairs
from tidycircuits_harness.engine.batch import prepare
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import find_model
from tidycircuits_schemas.errors import InputError


def loaded(folder):
    return load_model(find_model(str(folder), folder), torch.device("cpu")).model


def tensors_of(model):
    parts = (model, *model.layers)
    return [t for part in parts for t in vars(part).values() if torch.is_tensor(t)]


def test_parameters_and_the_size_of_our_copy_are_known_without_the_weights(tiny):
    held = sum(tensor.nbytes for tensor in tensors_of(tiny.model))

    assert tiny.source.n_parameters == tiny.obvious.model.num_parameters()
    assert tiny.source.weight_bytes == pytest.approx(held, rel=0.025)  # some biases and norms


@pytest.mark.parametrize("architecture", ["gpt2", "gemma3"])
@pytest.mark.parametrize("stored", ["bfloat16", "float16", "mixed", "misstated", "shards", "bin"])
def test_however_a_checkpoint_is_stored_we_hold_its_very_numbers(tmp_path, architecture, stored):
    model = tiny_model(configuration(architecture))
    half = {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(stored)
    if half:
        model.to(half)
    if stored == "mixed":
        model.get_input_embeddings().bfloat16()
    model.save_pretrained(
        tmp_path / "given", max_shard_size="30KB" if stored == "shards" else "1GB"
    )
    if stored == "misstated":
        edit_config(tmp_path / "given", dtype="bfloat16")
    if stored == "bin":
        (tmp_path / "given" / "model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / "given" / "pytorch_model.bin")
    model.float().save_pretrained(tmp_path / "wide")

    given, wide = (tensors_of(loaded(tmp_path / name)) for name in ("given", "wide"))

    assert all(a.dtype == torch.float32 and a.equal(b) for a, b in zip(given, wide, strict=True))


def test_of_a_gemma_that_also_reads_images_the_language_model_is_taken(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    vision = SiglipVisionConfig(num_hidden_layers=1, image_size=8, patch_size=4, **sizes)
    config = Gemma3Config(
        text_config=configuration("gemma3"), vision_config=vision, mm_tokens_per_image=4
    )
    whole = tiny_model(config)
    whole.save_pretrained(tmp_path)
    clean, corrupt, *_ = random_pairs(3)

    model = loaded(tmp_path)

    expected = whole(torch.tensor(clean)).logits[:, -1].log_softmax(-1)
    ours = prepare(model, clean, corrupt).log_probs(model)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["transformer.h.1.mlp.c_fc.bias"]
    save_file(weights, folder / "model.safetensors")


def spoil_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    weights["transformer.h.1.mlp.c_fc.bias"][0] = torch.nan
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: edit_config(f, model_type="gptj"), "architecture is gptj"),
        (lambda f: edit_config(f, model_type="qwen3_moe"), "architecture is qwen3_moe"),
        (lambda f: edit_config(f, model_type="never-heard-of"), "architecture is never-heard-of"),
        (lambda f: edit_config(f, activation_function="mish"), "activation mish"),
        (spoil_a_weight, "its weight transformer.h.1.mlp.c_fc.bias holds NaN"),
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


@pytest.mark.parametrize("copy", ["the same files", "saved anew", "one weight changed"])
def test_two_checkpoints_with_identical_weights_get_one_warning(write_study, cli, tmp_path, copy):
    shutil.copytree(tmp_path / "toy", tmp_path / "again")
    weights = load_file(tmp_path / "again" / "model.safetensors")
    if copy == "one weight changed":
        weights["gpt_neox.layers.1.mlp.dense_h_to_4h.weight"][3, 5] += 0.001
    if copy != "the same files":
        save_file(weights, tmp_path / "again" / "model.safetensors", {"step": "2"})
    study = write_study(models="'toy', 'again'", discovery="method = 'eap'\nsize = 20")

    said = cli("extract", study, "--store", tmp_path / "store").err

    assert said.count("have identical weights") == (copy != "one weight changed")
