"""Each family against transformers, under every setting of its configuration class."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, PreTrainedConfig

from plain_models import ARCHITECTURES, WINDOW, Obvious, configuration, names_of, save_tiny_model
from random_models import random_pairs
from tidycircuits_harness.engine.ablation import final_stream
from tidycircuits_harness.engine.batch import prepare
from tidycircuits_harness.engine.folding import fold
from tidycircuits_harness.engine.forward import predict
from tidycircuits_harness.engine.gradients import Linearised
from tidycircuits_harness.engine.objectives import OBJECTIVES
from tidycircuits_harness.models import families
from tidycircuits_harness.models.families import FAMILIES, INERT
from tidycircuits_harness.models.layouts import named_weights, rotary_frequencies
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import find_model
from tidycircuits_schemas.errors import InputError

CPU = torch.device("cpu")
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 16}
SLIDING = {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}
TIGHT_CAPS = {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0}
# Whatever the published settings leave out.
UNUSUAL = [
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ("gpt2", {"scale_attn_weights": False, "n_inner": 20, "layer_norm_epsilon": 0.1}),
    ("gpt2", {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}),
    ("gpt2", {"activation_function": "silu", "tie_word_embeddings": False}),
    ("neo", {"attention_types": [[["local"], 3]], "window_size": 1, "intermediate_size": 20}),
    ("neox-parallel", {"attention_bias": False, "rotary_pct": 1.0, "hidden_act": "gelu_fast"}),
    ("neox-serial", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}, "hidden_act": "relu"}),
    ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 6, "rope_scaling": LLAMA3}),
    ("llama", {"hidden_act": "gelu", "rms_norm_eps": 0.1}),
    ("qwen2", SLIDING),
    ("qwen3", SLIDING | {"attention_bias": True}),
    ("gemma2", TIGHT_CAPS | {"attention_bias": True, "tie_word_embeddings": False}),
    ("gemma2", dict.fromkeys(TIGHT_CAPS) | {"layer_types": ["full_attention"] * 3}),
    ("gemma3", {"final_logit_softcapping": 2.0, "hidden_activation": "silu"}),
    ("olmo2", {"attention_bias": True, "num_key_value_heads": 4, "tie_word_embeddings": True}),
]
EVERY_KIND = [(name, {}) for name in ARCHITECTURES] + UNUSUAL


def engine_copy(folder, split=False):
    return load_model(find_model(str(folder), folder, split=split), CPU).model


def test_every_family_has_a_tiny_model():
    assert {configuration(name).model_type for name in ARCHITECTURES} == set(FAMILIES)


@pytest.mark.parametrize(("architecture", "changes"), EVERY_KIND)
def test_padded_prompts_longer_than_the_window_get_transformers_log_probabilities(
    tmp_path, architecture, changes
):
    save_tiny_model(tmp_path, architecture, **changes)
    plain = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    pairs = [random_pairs(1, n, 3, seed=n)[:2] for n in (3, WINDOW + 1, 13, 32)]
    clean, corrupt = ([pair[twin][0] for pair in pairs] for twin in (0, 1))

    model = engine_copy(tmp_path)

    ours = predict(model, final_stream(model, prepare(model, clean, corrupt), model.graph.full()))
    expected = torch.cat([plain(torch.tensor([prompt])).logits[:, -1] for prompt in clean])
    torch.testing.assert_close(ours, expected.log_softmax(-1), atol=1e-4, rtol=0)
    assert find_model(str(tmp_path), tmp_path).n_parameters == plain.num_parameters()


@pytest.mark.parametrize(("architecture", "changes"), UNUSUAL[-5:])
def test_a_circuit_equals_the_obvious_hooks_with_biases_inside_norms(
    tmp_path, architecture, changes
):
    model = engine_copy(save_tiny_model(tmp_path, architecture, **changes), split=True)
    clean, corrupt, *_ = random_pairs(3)
    keep = model.graph.full() & (np.random.default_rng(0).random(model.graph.full().shape) < 0.7)

    ours = predict(model, final_stream(model, prepare(model, clean, corrupt), keep))

    edges = names_of(model.graph, np.argwhere(keep))
    expected = Obvious(tmp_path, split=True).patched(clean, corrupt, edges)
    torch.testing.assert_close(ours.double(), expected, atol=5e-5, rtol=0)


@pytest.mark.parametrize("tiny", ["gemma2", "gemma3 split", "olmo2", "olmo2 split"], indirect=True)
def test_a_head_with_no_edge_out_changes_nothing_through_a_norm_that_it_shares(tiny):
    """Computed by the pass that skips no node."""
    graph, model = tiny.graph, tiny.model
    batch = prepare(model, *random_pairs(3)[:2])
    weights = torch.tensor(graph.full()).float()
    weights[:, graph.index["a1.h0"]] = 0

    def final(weights):
        circuit = Linearised(model, batch, weights, 0)
        for span in circuit.whole_spans():
            circuit.advance(span, record=False)
        return circuit.final()

    reading = final(weights)
    weights[graph.rows("a1.h0")] = 0
    torch.testing.assert_close(final(weights), reading, atol=1e-5, rtol=0)
    weights[graph.rows("a1.h1")] = 0
    assert (final(weights) - reading).abs().max() > 0.01


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(("architecture", "changes"), [*EVERY_KIND[:10], ("gemma2", TIGHT_CAPS)])
@torch.no_grad()
def test_gradients_equal_finite_differences(tmp_path, architecture, changes, split):
    """In float64, of every objective, at random weights of the edges and in random directions."""
    source = find_model(
        str(save_tiny_model(tmp_path, architecture, **changes)), tmp_path, split=split
    )
    plain = AutoModelForCausalLM.from_pretrained(tmp_path)
    named = named_weights(plain, FAMILIES[plain.config.model_type].layout)
    inv_freq = rotary_frequencies(plain)
    model = fold(named, source.graph, source.architecture, inv_freq=inv_freq, dtype=torch.float64)
    clean, corrupt, right, wrong = random_pairs(3)
    batch = prepare(model, clean, corrupt)
    random = np.random.default_rng(0)
    weights, *directions = torch.tensor(random.random((3, *source.graph.full().shape)))
    log_p = batch.log_probs(model)

    def value(objective, weights):
        circuit = Linearised(model, batch, weights, 0)
        for span in circuit.whole_spans():
            circuit.advance(span, record=False)
        log_q = predict(model, circuit.final())
        if objective == "kl":
            return (log_p.exp() * (log_q - log_p)).sum()
        values = log_q.exp() if objective == "prob_diff" else log_q
        return (values[range(3), right] - values[range(3), wrong]).sum()

    is_edge = torch.tensor(source.graph.full())
    weights = weights * is_edge
    for objective, rule in OBJECTIVES.items():
        circuit = Linearised(model, batch, weights, 1)
        circuit.forward_and_back(rule.uphill(model, batch.model_final, right, wrong))
        gradient = circuit.edge_gradients(circuit.changes)
        for direction in directions:
            step = 1e-5 * (direction - 0.5) * is_edge
            rise = (value(objective, weights + step) - value(objective, weights - step)) / 2
            assert float((gradient * step[:, :-1]).sum()) == pytest.approx(
                float(rise), rel=1e-5, abs=0
            )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_settings_that_are_called_inert_change_nothing(tmp_path, architecture):
    usual = configuration(architecture).to_dict()
    others = {bool: lambda v: not v, float: lambda v: 0.3, str: lambda v: "mean"}
    changes = {
        name: others.get(type(value), lambda v: 2)(value)
        for name, value in usual.items()
        if name in INERT and name != "summary_activation"
    }
    one = AutoModelForCausalLM.from_pretrained(save_tiny_model(tmp_path, architecture))
    other = AutoModelForCausalLM.from_pretrained(tmp_path, **changes)
    tokens = torch.tensor(random_pairs(2)[0])

    assert all(getattr(other.config, name) != usual[name] for name in changes)
    torch.testing.assert_close(other(tokens).logits, one(tokens).logits)


def test_of_all_configuration_classes_only_these_settings_are_left_to_be_refused():
    general = PreTrainedConfig().to_dict()
    left = {
        (config.model_type, name)
        for config in map(configuration, ARCHITECTURES)
        for name in type(config)().to_dict()
        if name not in {*FAMILIES[config.model_type].settings, *INERT, *general} and name[0] != "_"
    }

    assert left == {
        ("gemma2", "use_bidirectional_attention"),
        ("gemma3_text", "use_bidirectional_attention"),
        ("gemma3_text", "attn_logit_softcapping"),
    }


@pytest.mark.parametrize(
    ("architecture", "changes", "named"),
    [
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention = True"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention = True"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping = 50.0"),
        ("gemma3", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "scaling dynamic"),
        ("qwen3", {"rope_scaling": {"rope_type": "yarn", "factor": 2.0}}, "scaling yarn"),
        ("qwen3", {"layer_types": ["linear_attention"] * 3}, "include linear_attention"),
        ("qwen2", {"layer_types": ["sliding_attention"] * 3}, "no sliding_window"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"is_causal": False}, "is_causal = False"),
        ("olmo2", {"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ("neo", {"activation_function": "mish"}, "activation mish"),
    ],
)
def test_a_setting_that_is_not_computed_is_refused_by_name_in_the_dry_run(
    write_study, cli, tmp_path, architecture, changes, named
):
    configuration(architecture, **changes).save_pretrained(tmp_path / "other")
    study = write_study(models="'other'")

    assert named in cli("extract", study, "--store", tmp_path / "s", "--dry-run", status=2).err


@pytest.mark.parametrize("method", ["acdc", "acdc-fast"])
@pytest.mark.parametrize(
    ("architecture", "family"), [("gemma2", "Gemma 2"), ("gemma3", "Gemma 3"), ("olmo2", "OLMo 2")]
)
def test_acdc_refuses_a_norm_after_the_heads_before_any_weight_is_read(
    write_study, cli, tmp_path, method, architecture, family
):
    configuration(architecture).save_pretrained(tmp_path / "other")
    study = write_study(models="'other'", discovery=f"method = '{method}'\nthreshold = 0.01")

    said = cli("extract", study, "--store", tmp_path / "store", status=2).err

    assert f"{family} has a norm after its heads; use nested, or eap-ig" in said


def fresh(folder, architecture, **changes):
    """As training starts: its attention is nearly uniform, and its logits nearly equal."""
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(configuration(architecture, **changes)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_fresh_model_passes_the_check_at_load(tmp_path, architecture):
    source = find_model(str(fresh(tmp_path, architecture)), tmp_path)

    assert load_model(source, CPU).gap < 1e-5


@pytest.mark.parametrize(
    ("architecture", "changes", "misread"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, {"score_scales": None}),
        ("gpt2", {"scale_attn_weights": False}, {"score_scales": None}),
        ("neox-parallel", {}, {"eps": 1e-6}),
        ("neo", {"window_size": 30}, {"windowed_layers": ()}),
        ("gemma2", {"sliding_window": 4096}, {"windowed_layers": (1,)}),
        ("gemma2", {}, {"score_scales": None}),
        ("gemma3", {}, {"window": WINDOW + 1}),
    ],
)
def test_the_check_at_load_sees_a_misread_setting_in_a_fresh_model(
    tmp_path, monkeypatch, architecture, changes, misread
):
    kind = configuration(architecture).model_type
    family = FAMILIES[kind]

    def design(config):
        right = family.design(config)
        return right._replace(architecture=replace(right.architecture, **misread))

    monkeypatch.setitem(families.FAMILIES, kind, family._replace(design=design))

    with pytest.raises(InputError, match="logits differ from the plain model"):
        engine_copy(fresh(tmp_path, architecture, **changes))


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2"])
def test_the_check_at_load_sees_a_wrong_gradient(tmp_path, monkeypatch, architecture):
    right = Linearised.output_grad
    monkeypatch.setattr(Linearised, "output_grad", lambda *arguments: 1.01 * right(*arguments))

    with pytest.raises(InputError, match="gradients differ from the plain model"):
        engine_copy(fresh(tmp_path, architecture))
