"""The verbs of a notebook, against the study file that says the same."""

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from transformers import AutoModel, AutoModelForCausalLM

import tidycircuits as tc
import tidycircuits_harness as harness
from plain_models import Obvious, lens_of, save_tiny_model
from tidycircuits_harness.models import in_memory
from tidycircuits_schemas.tables import EDGES, OUTCOMES, SCORES
from toy_studies import assert_same_tables, toy_study

BLOCKS = [
    'method = "eap-ig"\nsize = 12\nsteps = 3',
    'method = "nested"\nsize = 12\nsteps = 6\nseed = 4',
    'method = "acdc"\nthreshold = 0.01',
]
PAIR = ["clean", "corrupt", "answer", "wrong"]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verbs")
    study = toy_study(folder)(BLOCKS, more='[controls]\nablations = ["mean_clean"]')
    harness.extract(study, folder / "store", progress=False)
    return folder


@pytest.fixture(scope="module")
def store(desk):
    return tc.open(desk / "store")


@pytest.fixture(scope="module")
def model(desk):
    return harness.load(desk / "toy")


@pytest.fixture
def prompts(desk):
    return pl.read_parquet(desk / "prompts.parquet")


@pytest.fixture
def pairs(prompts):
    return prompts.filter(condition="a", draw=1, split="train").select(PAIR)


def assert_same_rows(ours, stored, table, **tolerance):
    assert ours.schema == table.flat.schema
    assert len(ours)
    assert_frame_equal(pl.from_arrow(ours), stored, check_row_order=False, **tolerance)


@pytest.mark.parametrize(
    "settings",
    [{"method": "eap-ig", "steps": 3}, {"method": "nested", "steps": 6, "seed": 4}],
    ids=lambda settings: settings["method"],
)
def test_scores_and_their_cuts_are_those_of_the_study(model, prompts, store, settings):
    method = settings["method"]

    scores = harness.discover(model, prompts, **settings)
    edges = harness.discover(model, prompts, size=12, **settings)

    assert_same_rows(scores, store.scores.filter(method=method), SCORES, check_exact=True)
    assert_same_rows(edges, store.edges.filter(method=method), EDGES)
    assert_frame_equal(tc.top_edges(scores, 12).drop("strength"), store.edges.filter(method=method))


def test_a_search_gives_the_edges_of_the_study(model, prompts, store):
    edges = harness.discover(model, prompts, method="acdc", threshold=0.01)

    assert_same_rows(edges, store.edges.filter(method="acdc"), EDGES)


@pytest.mark.parametrize("ablation", ["resample", "mean_clean"])
def test_outcomes_are_those_of_the_study(model, prompts, store, ablation):
    outcomes = harness.evaluate(model, store.edges, prompts, ablation=ablation)

    stored = store.table("outcomes").filter(
        (pl.col("ablation") == ablation) | (pl.col("kind") == "full")
    )
    assert_same_rows(outcomes, stored, OUTCOMES, check_exact=True)


def test_a_dict_with_a_model_and_a_frame_fills_the_store_as_the_file_does(
    model, prompts, desk, tmp_path
):
    study = {
        "models": model,
        "task": {"prompts": prompts.to_pandas()},
        "discovery": [
            {"method": "eap-ig", "size": np.int64(12), "steps": 3, "variant": None},
            {"method": "nested", "size": (12,), "steps": 6, "seed": 4},
            {"method": "acdc", "threshold": 0.01},
        ],
        "controls": {"ablations": ["mean_clean"]},
    }
    assert harness.dry_run(study, tmp_path / "store")

    harness.extract(study, tmp_path / "store", progress=False)

    assert_same_tables(tmp_path / "store", desk / "store")
    assert harness.extract(desk / "study.toml", tmp_path / "store") == 0
    with pytest.raises(tc.InputError, match="cannot see a model or a frame in memory"):
        harness.extract(study, tmp_path / "other", device="cpu,cpu")


@pytest.mark.parametrize(
    "form",
    [
        pl.DataFrame.to_dicts,
        pl.DataFrame.to_arrow,
        pl.DataFrame.lazy,
        lambda rows: rows.to_pandas().set_axis(range(20, 11, -1)),
        lambda rows: [{k.upper(): torch.tensor(v) for k, v in r.items()} for r in rows.to_dicts()],
    ],
)
def test_prompts_without_labels_are_all_used_in_whatever_form(model, pairs, store, form):
    scores = pl.from_arrow(harness.discover(model, form(pairs), steps=3))

    stored = store.scores.filter(method="eap-ig", condition="a", draw=1)
    assert_frame_equal(scores, stored.with_columns(condition=pl.lit("all")))


def test_a_row_per_prompt_in_their_order_equals_the_obvious_hooks(model, pairs, desk):
    edges = [("input", "a0.h1"), ("a0.h1", "m2"), ("m2", "logits"), ("input", "m2")]
    circuit = [{"src": src, "dst": dst} for src, dst in edges]

    rows = harness.evaluate(model, circuit, pairs, baselines=False)

    clean, corrupt, answers = (pairs[name].to_list() for name in PAIR[:3])
    expected = Obvious(desk / "toy").patched(clean, corrupt, edges).exp()[range(9), answers]
    assert rows["prob"].to_pylist() == pytest.approx(expected.tolist(), rel=1e-4)


def test_a_list_of_heads_keeps_the_mlps_and_a_list_with_an_mlp_does_not(model, pairs, desk):
    obvious = Obvious(desk / "toy")
    clean, corrupt, answers = (pairs[name].to_list() for name in PAIR[:3])
    ablated = obvious.run(corrupt)[1]
    lists = {
        ("a1.h0", "m0", "m1", "m2"): [{"layer": 1, "head": 0}],
        ("a1.h0", "m1"): [{"node": "a1.h0"}, {"node": "m1"}],
    }
    for nodes, circuit in lists.items():
        rows = harness.evaluate(model, circuit, pairs, baselines=False)

        sends = {"input", *nodes}
        log_probs = obvious.run(clean, lambda src, _, sends=sends: float(src in sends), ablated)[0]
        expected = log_probs.exp()[range(9), answers]
        assert rows["prob"].to_pylist() == pytest.approx(expected.tolist(), rel=1e-4)


def test_a_node_attribution_is_the_slope_of_patching_the_node(model, pairs, desk):
    ranked = tc.rank_nodes(harness.discover(model, pairs, method="eap"))

    obvious = Obvious(desk / "toy")
    clean, corrupt, answers, wrong = (pairs[name].to_list() for name in PAIR)
    ablated = obvious.run(corrupt)[1]

    def logit_diff(node, kept):
        log_probs = obvious.run(clean, lambda src, _: kept if src == node else 1, ablated)[0]
        return float((log_probs[range(9), answers] - log_probs[range(9), wrong]).mean())

    slopes = [
        (logit_diff(node, 1.001) - logit_diff(node, 0.999)) / 0.002 for node in ranked["node"]
    ]
    assert len(ranked) == 9
    assert ranked["score"].to_list() == pytest.approx(slopes, abs=1e-3)
    assert ranked["score"].abs().is_sorted(descending=True)


def state_of(model):
    weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    modules = [(type(m), m.training, len(m._forward_hooks)) for m in model.modules()]
    return weights, (modules, [p.requires_grad for p in model.parameters()])


@pytest.mark.parametrize("architecture", ["gpt2", "neox-parallel", "qwen2", "gemma3", "olmo2"])
@pytest.mark.parametrize("kind", ["transformers", "lens", "processed lens"])
def test_a_model_in_memory_scores_as_its_folder_does_and_is_left_as_it_was(
    pairs, tmp_path, architecture, kind
):
    folder = save_tiny_model(tmp_path / "mine", architecture)
    if kind == "transformers":
        given = AutoModelForCausalLM.from_pretrained(folder).train()
    else:
        given = lens_of(folder, processed=kind != "lens")
    weights, rest = state_of(given)

    scores = harness.discover(given, pairs, method="eap", ports="split")

    after, rest_after = state_of(given)
    assert rest_after == rest
    assert all(torch.equal(weights[name], after[name]) for name in weights)
    expected = harness.discover(folder, pairs, method="eap", ports="split")
    assert_frame_equal(pl.from_arrow(scores), pl.from_arrow(expected), abs_tol=1e-4)


def test_a_model_is_loaded_once_and_again_only_when_its_weights_change(pairs, desk, monkeypatch):
    loads = []
    convert = in_memory.converted
    monkeypatch.setattr(in_memory, "converted", lambda *a: loads.append(1) or convert(*a))
    given = AutoModelForCausalLM.from_pretrained(desk / "toy")
    held = harness.load(given, label="before")
    first = harness.discover(given, pairs, method="eap")
    harness.evaluate(given, tc.top_edges(first, 30), pairs)
    assert len(loads) == 1

    with torch.no_grad():
        next(given.parameters()).mul_(2)
    changed = harness.discover(given, pairs, method="eap")

    assert changed["score"] != first["score"]
    assert harness.discover(held, pairs, method="eap")["score"] == first["score"]
    assert len(loads) == 2


def test_torchs_settings_make_no_difference_and_are_left_as_they_were(pairs, desk, model):
    def settings():
        return (
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            torch.get_float32_matmul_precision(),
            torch.is_autocast_enabled("cpu"),
            torch.get_num_threads(),
            torch.get_rng_state().tolist(),
        )

    expected = harness.discover(model, pairs, method="nested", steps=3)
    given = AutoModelForCausalLM.from_pretrained(desk / "toy")
    in_memory._latest.clear()
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            before = settings()
            scores = harness.discover(given, pairs, method="nested", steps=3)
            assert settings() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
    assert scores == expected


def test_text_takes_a_tokenizer_which_is_left_as_it_was(tmp_path, hub_tokenizer):
    given = AutoModelForCausalLM.from_pretrained(save_tiny_model(tmp_path / "m", n_tokens=50304))
    tokenizer = hub_tokenizer("EleutherAI/pythia-70m")
    tokenizer.backend_tokenizer.enable_truncation(2)
    pairs = [{"clean": "The old dogs", "corrupt": "The old dog", "answer": " are", "wrong": " is"}]
    with pytest.raises(tc.InputError, match=r"text needs a tokenizer; give m one with `load"):
        harness.discover(given, pairs)

    scores = harness.discover(harness.load(given, tokenizer=tokenizer), pairs, method="eap")

    assert any(scores["score"].to_pylist())
    assert tokenizer.backend_tokenizer.truncation["max_length"] == 2


def test_models_that_we_would_not_compute_as_they_run_are_refused(desk):
    steered = AutoModelForCausalLM.from_pretrained(desk / "toy")
    steered.gpt_neox.layers[1].mlp.register_forward_hook(lambda _, x, y: y * 5)
    in_memory._latest.clear()
    refused = {
        "hooks that edit its pass": steered,
        "predicts no tokens": AutoModel.from_pretrained(desk / "toy"),
        "transformers or transformer-lens, not Linear": torch.nn.Linear(2, 2),
    }
    for message, given in refused.items():
        with pytest.raises(tc.InputError, match=message):
            harness.load(given)


EDGE = [{"src": "input", "dst": "logits"}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, p: harness.discover(m, []), "must be a frame, a list of dicts"),
        (lambda m, p: harness.discover(m, p.rows()), "must be a frame, a list of dicts"),
        (lambda m, p: harness.discover(m, p.clear()), "prompts: .* no rows"),
        (lambda m, p: harness.discover(m, p.drop("corrupt")), r"`columns=\{'corrupt': NAME"),
        (lambda m, p: harness.discover(m, [*p.to_dicts(), 3]), "prompts, item 10: a row must"),
        (
            lambda m, p: harness.discover(
                m, [*p.to_dicts(), p.row(0, named=True) | {"clean": [1]}]
            ),
            "prompts, item 10",
        ),
        (lambda m, p: harness.discover(m, p, method="nestd"), "method is 'nestd'"),
        (lambda m, p: harness.discover(m, p, sise=3), "did you mean 'size'"),
        (lambda m, p: harness.discover(m, p, method="acdc"), "needs a threshold"),
        (lambda m, p: harness.discover(m, p, faithfulness=0.9), "use `extract`"),
        (lambda m, p: harness.evaluate(m, harness.discover(m, p), p), "top_edges"),
        (lambda m, p: harness.evaluate(m, p, p), "needs the columns src and dst, or node"),
        (lambda m, p: harness.evaluate(m, [{"layer": 7, "head": 0}], p), "model has 3 layers"),
        (lambda m, p: harness.evaluate(m, EDGE, p, ablation="mean"), "ablation='mean'"),
        (
            lambda m, p: harness.evaluate(m, EDGE, p.with_columns(split=pl.lit("train"))),
            "no prompt is in the split test",
        ),
        (
            lambda m, p: harness.evaluate(m, [EDGE[0] | {"model": name} for name in "ab"], p),
            "several models have the circuit",
        ),
    ],
)
def test_a_slip_is_named(model, pairs, call, message):
    with pytest.raises(tc.InputError, match=message):
        call(model, pairs)
