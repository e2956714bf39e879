"""What `extract` stores of a model's insides, against Hugging Face's own passes."""

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import tidycircuits as tc
from plain_models import Obvious, present, save_tiny_model
from tidycircuits_harness import dry_run, extract
from tidycircuits_harness.engine.batch import prepare
from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.jobs.representation.passes import Place, overwrite, values_inside, watch

STUDY = """
models = ["toy"]
[task]
prompts = "prompts.parquet"
[[discovery]]
method = "eap"
size = 25
[representation]
lens_inside = ["full", "discovered"]
tuned_lens = { steps = 40 }
[[representation.activations]]
sites = ["embedding", "residual", "attention", "mlp", "mlp_pre"]
layers = [1]
positions = [1, -1]
[[representation.activations]]
inside = ["full", "discovered"]
[interventions]
lesions = { layers = [1, 2] }
sinks = { random = 3 }
interchange = { sites = ["residual", "head"], layers = [1, 2], between = [["a", "b"], ["a", "a"]] }
das = { layers = [1], between = [["a", "b"]], steps = 5, rank = 32, random = 1 }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Prompts of 6 to 8 tokens that end in a copy of their second, and the model's own answers."""
    folder = tmp_path_factory.mktemp("watching")
    plain, random, rows = Obvious(save_tiny_model(folder / "toy")), np.random.default_rng(0), []
    for condition, split, prompt in np.ndindex(2, 2, 8):
        clean = random.choice(np.arange(1, 400), 5 + prompt % 3, replace=False).tolist()
        clean, corrupt = [*clean, clean[1]], [*clean[:-1], 7, 9]
        names = {"condition": "ab"[condition], "draw": 1, "split": ["train", "test"][split]}
        answers = {"answer": int(plain.plain([clean]).argmax()), "wrong": 3}
        rows.append(names | {"prompt": prompt, "clean": clean, "corrupt": corrupt} | answers)
    pl.DataFrame(rows).write_parquet(folder / "prompts.parquet")
    (folder / "study.toml").write_text(STUDY)
    extract(folder / "study.toml", folder / "store", chunk=5, progress=False)
    return folder


@pytest.fixture(scope="module")
def store(folder):
    return tc.open(folder / "store")


@pytest.fixture(scope="module")
def plain(folder):
    return Obvious(folder / "toy")


def prompt_of(store, condition, number):
    return store.prompts.filter(condition=condition, split="test", prompt=number).row(0, named=True)


def centred(x):
    return (x - x.mean(-1, keepdim=True)).numpy()


def changed(store, folder, tmp_path, *edits):
    text = STUDY.replace('"toy"', repr(str(folder / "toy")))
    text = text.replace('"prompts.parquet"', repr(str(folder / "prompts.parquet")))
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "study.toml").write_text(text)
    if store:
        tc.copy_store(store, tmp_path / "store", with_activations=True)
    return tmp_path / "study.toml", tmp_path / "store"


@pytest.mark.parametrize(("number", "position"), [(0, 1), (5, 1), (7, -1)])
def test_stored_vectors_are_those_of_the_plain_model(store, plain, number, position):
    _, outputs, inputs = plain.run([prompt_of(store, "b", number)["clean"]])
    norm, mlp = plain.layers[1].before_mlp, plain.layers[1].mlp
    expected = {
        "embedding": centred(outputs["input"]),
        "residual": centred(inputs["a2.h0"]),
        "attention": centred(outputs["a1.h0"] + outputs["a1.h1"] + plain.layers[1].projection.bias),
        "mlp": centred(outputs["m1"]),
        "mlp_pre": mlp.dense_h_to_4h(norm(inputs["m1"])).numpy(),
    }

    rows = store.activations.filter(
        pl.col("layer").abs() == 1,
        kind="full",
        test_condition="b",
        prompt=number,
        position=position,
    ).collect()

    assert set(rows["site"]) == set(expected)
    for site, vector in rows.select("site", "vector").rows():
        assert vector == pytest.approx(expected[site][0, position], abs=1e-4)


@pytest.mark.parametrize(
    "query",
    [
        lambda rows: rows.filter(layer=2, kind="discovered").select("vector"),
        lambda rows: rows.filter(pl.col("prompt") > pl.col("layer")).head(20),
        lambda rows: rows.head(20).filter(prompt=3),
        lambda rows: rows.head(20).filter(site="residual"),
        lambda rows: rows.select(pl.len()),
    ],
)
def test_the_lazy_table_answers_as_the_whole_one_does(store, query):
    assert_frame_equal(query(store.activations).collect(), query(store.activations.collect()))


def test_vectors_inside_a_circuit_are_those_of_obvious_patching(tiny):
    random = np.random.default_rng(0)
    keep = tiny.graph.full() & (random.random(tiny.graph.full().shape) < 0.7)
    edges = set(tiny.edges(keep))
    clean, corrupt = [[5, 6, 7, 8, 9]], [[5, 6, 1, 2, 3]]
    ablated = tiny.obvious.run(corrupt)[1]
    _, outputs, inputs = tiny.obvious.run(clean, lambda *edge: float(edge in edges), ablated)
    places = [Place("mlp", 1, -2), Place("mlp", 1, 0), Place("residual", 2, -1)]

    found = values_inside(tiny.model, prepare(tiny.model, clean, corrupt), keep, clean, places)

    expected = [outputs["m1"][:, -2], outputs["m1"][:, 0], inputs["logits"][:, -1]]
    for ours, theirs in zip(found, expected, strict=True):
        assert centred(ours) == pytest.approx(centred(theirs), abs=1e-4)


@pytest.mark.parametrize("site", ["attention", "mlp", "residual"])
def test_overwriting_agrees_with_a_hook_on_the_plain_model(tiny, site):
    base, source = [[5, 6, 7, 8, 9], [1, 2, 3]], [[9, 8, 4], [3, 3, 2, 1]]
    place, block = Place(site, 1, 1), tiny.obvious.layers[1]
    module = {
        "attention": present(block.after_attention, block.projection),
        "mlp": present(block.after_mlp, block.mlp),
        "residual": block.whole,
    }[site]
    theirs = watch(tiny.model, source).value(place)

    final = overwrite(watch(tiny.model, base, 4), place, lambda _: theirs)

    for i, log_p in enumerate(unembed(tiny.model, final).log_softmax(-1)):
        seen = []

        def swap(module, arguments, output, seen=seen):
            value = output[0] if isinstance(output, tuple) else output
            seen.append(value[:, 1].clone())
            value[:, 1] = seen[0]

        with module.register_forward_hook(swap):
            expected = [tiny.obvious.plain([prompts[i]]) for prompts in (source, base)][1]
        assert log_p.numpy() == pytest.approx(expected[0].numpy(), abs=1e-4)


def test_overwriting_a_head_changes_the_attention_output_by_that_heads_part(tiny):
    base, source = (watch(tiny.model, [tokens]) for tokens in ([5, 6, 7, 8], [9, 8, 4, 1]))
    own, other = (tiny.obvious.run([tokens])[1] for tokens in ([5, 6, 7, 8], [9, 8, 4, 1]))
    norm = tiny.obvious.layers[1].after_attention
    of_heads = sum(output for name, output in own.items() if name.startswith("a1"))
    change = (norm(of_heads + other["a1.h1"] - own["a1.h1"]) - norm(of_heads))[:, -1].float()
    head = Place("head", 1, -1, 1)

    ours = overwrite(base, head, lambda _: source.value(head))

    change -= 0 if tiny.model.architecture.gated else change.mean()  # only LayerNorm centres
    expected = overwrite(base, Place("attention", 1, -1), lambda own: own + change)
    assert ours.numpy() == pytest.approx(expected.numpy(), abs=1e-4)


def test_random_heads_copy_at_chance(store):
    assert tc.copy_score(store.copying)["estimate"].mean() == pytest.approx(0.5, abs=0.1)


def test_features_need_no_residual_stream(store):
    tables = {
        "activations": store.activations.filter(site="mlp"),
        "lens": store.lens.filter(lens="tuned"),
    }

    assert_frame_equal(tc.circuit_features(store.edges, **tables), tc.circuit_features(store.edges))
    assert_frame_equal(tc.condition_pairs(store.edges, **tables), tc.condition_pairs(store.edges))


def test_attention_is_the_plain_models_and_is_scored_at_the_right_positions(store, plain):
    for number in (0, 2):
        tokens = torch.tensor([prompt_of(store, "a", number)["clean"]])
        weights = plain.model(tokens, output_attentions=True).attentions[2][0, 1, -1].numpy()

        row = store.attention.filter(condition="a", prompt=number, layer=2, head=1).row(
            0, named=True
        )

        assert row["weights"] == pytest.approx(weights, abs=1e-5)
        scores = [row[name] for name in ("bos", "duplicate", "induction", "previous", "entropy")]
        expected = [*weights[[0, 1, 2, -2]], -(weights * np.log2(weights)).sum()]
        assert scores == pytest.approx(expected, abs=1e-5)


def test_the_lens_decodes_each_layer_and_ends_at_the_outcomes(store, plain):
    prompt = prompt_of(store, "a", 4)
    stream = plain.run([prompt["clean"]])[2]["a1.h0"][0, -1]
    expected = plain.model.get_output_embeddings()(plain.final_norm(stream)).softmax(-1)
    on = ["kind", "condition", "test_condition", "prompt"]

    first = store.lens.filter(kind="full", test_condition="a", prompt=4, lens="logit", layer=0)
    last = store.lens.filter(layer=2).join(store.outcomes, on, nulls_equal=True)

    assert first["prob"].item() == pytest.approx(float(expected[prompt["answer"]]), rel=1e-4)
    assert len(last) == 2 * 3 * 16
    assert last["prob"].to_numpy() == pytest.approx(last["prob_right"].to_numpy(), rel=1e-3)


def test_the_tuned_lens_is_nearer_the_final_prediction_on_held_out_prompts(store):
    kl = store.lens.filter(kind="full", layer=0).group_by("lens").agg(pl.col("kl").mean())

    assert dict(kl.rows())["tuned"] < 0.95 * dict(kl.rows())["logit"]


def test_attributions_sum_to_the_logit_difference(store, plain):
    prompt = prompt_of(store, "b", 1)
    bias = plain.model.get_output_embeddings()(plain.final_norm.bias)
    logits = plain.plain([prompt["clean"]])[0] - bias

    total = store.attribution.filter(condition="b", prompt=1)["logit_diff"].sum()

    assert total == pytest.approx(float(logits[prompt["answer"]] - logits[3]), abs=1e-4)


def test_pairs_differ_and_the_last_layer_gives_the_sources_run(store):
    answers = store.prompts.filter(split="test").select("condition", "prompt", "answer")
    rows = store.interchange.join(answers, ["condition", "prompt"]).join(
        answers, left_on=["source_condition", "source_prompt"], right_on=["condition", "prompt"]
    )
    accuracy = tc.analyze(store, "interchange", site="residual").filter(layer=2, term="across")

    assert len(rows) == 2 * 8 * 6 and (rows["answer"] != rows["answer_right"]).all()
    assert accuracy["estimate"].item() == 1 and "source's own run" in accuracy["reason"].item()


def test_das_of_full_rank_is_whole_vector_interchange(store):
    whole = store.interchange.filter(site="residual", layer=1, source_condition="b")

    learned = store.das.filter(subspace="learned", split="test")

    columns = ["prompt", "source_prompt", "success", "prob", "logit_diff"]
    assert_frame_equal(learned.select(columns), whole.select(columns), abs_tol=1e-4)


def test_das_of_rank_zero_is_no_patch_and_needs_replace(store, plain, folder, tmp_path):
    paths = changed(store, folder, tmp_path, ("rank = 32", "rank = 0"))
    with pytest.raises(tc.InputError, match="rank was 32 and is now 0"):
        extract(*paths, progress=False)

    assert extract(*paths, replace=True, progress=False) == 2

    for row in tc.open(paths[1]).das.filter(subspace="learned", split="test").to_dicts():
        log_p = plain.plain([prompt_of(store, "a", row["prompt"])["clean"]])[0]
        answer = prompt_of(store, "b", row["source_prompt"])["answer"]
        assert (row["rank"], row["success"]) == (0, False)
        assert row["prob"] == pytest.approx(float(log_p[answer].exp()), rel=1e-3)


def test_a_copy_without_activations_serves_the_rest_and_can_be_completed(
    store, folder, tmp_path, cli
):
    study, light = changed(None, folder, tmp_path)
    cli("copy", store.path, light)

    assert (
        "has no activations; add [representation]" in cli("analyze", light, "probe", status=2).err
    )
    for name in ("convergence", "roles"):
        assert cli("analyze", light, name).out == cli("analyze", store.path, name).out
    assert "convergence_layer" in cli("analyze", light, "features").out
    assert "exists already" in cli("copy", store.path, light, status=2).err
    assert [job["job"] for job in dry_run(study, light)] == ["activations"]
    extract(study, light, progress=False)
    assert_frame_equal(
        tc.open(light).table("activations"), store.table("activations"), abs_tol=1e-4
    )


def test_activation_files_may_all_be_left_out_but_not_some(store, folder, tmp_path, cli):
    copy = changed(store, folder, tmp_path)[1]
    files = list(copy.glob("jobs/*/activations.parquet"))
    for path in files[1:]:
        path.write_bytes(b"cut short")
    assert "cannot be read" in cli("analyze", copy, "separation", status=2).err

    for path in files:
        path.unlink()

    assert "final_prob" in cli("analyze", copy, "features").out


def test_the_dry_run_gives_the_size_of_the_vectors(folder, tmp_path):
    wide = ("positions = [1, -1]", "positions = [0, 1, 2, 3, 4, 5, -1, -2, -3, -4, -5, -6]")

    jobs = dry_run(*changed(None, folder, tmp_path, wide, ("layers = [1]\n", "")))

    floats = 16 * (12 * (32 + 3 * (3 * 32 + 48)) + 2 * 3 * 32)
    assert {j["job"]: j["disk_mb"] for j in jobs}["activations"] == round(4 * floats / 1e6, 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layers = [1]\n", "layers = [3]\n", "in representation, there is no layer 3"),
        ("[1, -1]", "[6]", "no position 6: condition a, draw 1 has a test prompt of 6 tokens"),
        (
            '\ninside = ["full", "discovered"]',
            '\ninside = "discoverd"',
            "did you mean 'discovered'",
        ),
        (
            '[["a", "b"]], steps',
            '[["a", "c"]], steps',
            "interventions.das, the task has no condition 'c'",
        ),
        ("rank = 32", "rank = 33", "has the width 32"),
        ("tuned_lens", "attention = false\ntuned_lens", "sinks are told by their attention"),
        ("tuned_lens", "draws = 2\ntuned_lens", "no draw 2"),
    ],
)
def test_a_bad_request_is_refused_before_anything_runs(folder, tmp_path, old, new, message):
    study, store = changed(None, folder, tmp_path, (old, new))

    with pytest.raises(tc.InputError, match=message):
        extract(study, store, progress=False)

    assert not store.exists()
