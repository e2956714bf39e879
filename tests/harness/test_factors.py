"""Checkpoints, counterfactuals and methods as the condition."""

import json
from dataclasses import asdict

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tidycircuits as tc
import tidycircuits_harness as harness
from checkpoints import pairs, trained_checkpoints
from plain_models import Obvious, save_tiny_model
from possible import faults
from tidycircuits_harness.running.bundles import Bundle

PAIR = ["clean", "corrupt", "answer", "wrong"]


@pytest.fixture(scope="module")
def checkpoints():
    return trained_checkpoints()


@pytest.fixture(scope="module")
def folder(checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    for name, model in checkpoints.items():
        model.save_pretrained(folder / name)
    pairs().write_parquet(folder / "pairs.parquet")
    return folder


@pytest.fixture(scope="module")
def compared(checkpoints, tmp_path_factory):
    return tc.open(harness.compare(pairs().to_dicts(), checkpoints, tmp_path_factory.mktemp("s")))


@pytest.fixture(autouse=True)
def one_other_size(monkeypatch):
    monkeypatch.setattr("tidycircuits_harness.comparison._MULTIPLES", [4.0])


def test_checkpoints_that_have_learned_are_equivalent_and_the_untrained_one_is_not(compared):
    rows = tc.analyze(compared, "pair-verdicts", size="all")
    in_accuracy = tc.analyze(compared, "pair-verdicts", size="all", metric="accuracy")

    chosen = rows.filter(size=compared.choices["size"].item(), condition_b="learned")
    assert chosen["verdict"].item() in ("phantom", "no_difference")
    for verdicts in (rows, in_accuracy):
        early = verdicts.filter(condition_b="untrained")
        assert set(early["verdict"]) == {"inconclusive"}
        assert not early["equivalent"].any()
        assert not early["interchangeable"].any()
    assert "undefined on untrained" in tc.analyze(compared, "verdict")["reason"].item()


def test_the_early_circuit_does_worse_in_the_later_model_than_that_models_own(compared):
    on_later = tc.analyze(compared, "held-out").filter(test_condition="later")

    early, own = (on_later.filter(condition=name) for name in ("untrained", "later"))
    assert early["conf_high"].item() < own["conf_low"].item() - 0.05
    assert "On later, the circuit of untrained scores" in tc.summary(compared)


def test_overlap_falls_along_the_training(compared):
    trend = tc.analyze(compared, "overlap-trend")

    assert compared.conditions["condition"].to_list() == ["untrained", "learned", "later"]
    assert trend.filter(term="slope")["conf_high"].item() < 0
    assert faults("overlap-trend", trend) == {}


def test_scores_for_each_prompt_can_come_from_pandas(compared):
    tables = compared.prompt_scores, compared.prompt_edges

    rows = tc.node_differences(*(table.to_pandas() for table in tables))

    assert_frame_equal(rows, tc.node_differences(*tables))


def test_a_circuit_is_scored_with_the_weights_of_the_test_condition(compared, folder):
    cell = {"condition": "untrained", "draw": 2, "size": compared.choices["size"].item()}
    edges = compared.edges.filter(kind="discovered", **cell).select("src", "dst").rows()
    prompts = compared.prompts.filter(condition="later", draw=2, split="test")
    clean, corrupt, answers = (prompts[name].to_list() for name in PAIR[:3])

    found = compared.outcomes.filter(kind="discovered", test_condition="later", **cell)["prob"]

    log_probs = Obvious(folder / "later").patched(clean, corrupt, edges)
    assert found.to_list() == pytest.approx(log_probs.exp()[range(len(clean)), answers], abs=1e-4)


def test_the_store_is_valid_and_complete_and_keeps_out_another_study(compared, checkpoints):
    assert tc.validate(compared) == []
    assert "missing" not in tc.status(compared)
    with pytest.raises(tc.InputError, match="was given in memory"):
        harness.extract(compared.path / "study.toml", compared)
    with pytest.raises(tc.InputError, match="holds another study"):
        harness.compare(pairs(149), checkpoints, compared)


def test_a_copy_of_a_model_shows_no_difference_through_the_command(folder, cli, tmp_path):
    twin = tmp_path / "twin"
    twin.mkdir()
    for file in (folder / "later").iterdir():
        (twin / file.name).write_bytes(file.read_bytes())
    models = ["--model", folder / "later", "--model", twin]

    printed = cli("compare", folder / "pairs.parquet", *models, "--store", tmp_path / "store").out

    paired = tc.analyze(tmp_path / "store", "jaccard").filter(term="paired_gap")
    assert "later and twin: no difference" in printed
    assert paired.select("estimate", "p_value").row(0) == (0, 1)
    assert harness.extract(tmp_path / "store/study.toml", tmp_path / "store") == 0
    assert "Models on the same prompts" in (tmp_path / "store/report.html").read_text()


def study_of(folder, names, **more):
    return {
        "models": [folder / name for name in names],
        "task": {"prompts": folder / "pairs.parquet", "shares": {"train": 1, "test": 2}},
        "discovery": [{"method": "eap", "size": 70}],
    } | more


def test_a_study_with_draws_gets_a_verdict_and_can_gain_a_checkpoint(folder, tmp_path, monkeypatch):
    def launch_here(devices, bundles):
        """What other processes would do, without the time that they take to start."""
        for bundle, device in zip(bundles, devices, strict=False):
            Bundle(**json.loads(json.dumps(asdict(bundle) | {"device": device})))._do()
        return ["it ended"] * len(bundles)

    monkeypatch.setattr("tidycircuits_harness.extraction.launch_on", launch_here)
    two = harness.extract(study_of(folder, ["untrained", "learned"], across="model"), tmp_path)
    before = {job["id"] for job in tc.open(tmp_path).jobs}

    study = study_of(folder, ["untrained", "learned", "later"], across="model")
    harness.extract(study, tmp_path, device="cpu,cpu", progress=False)

    rows = tc.analyze(tmp_path, "pair-verdicts")
    assert len(before) == two
    assert before < {job["id"] for job in tc.open(tmp_path).jobs}
    assert rows.filter(condition_b="learned")["verdict"].item() in ("phantom", "no_difference")
    assert "on the same prompts they overlap" in rows["reason"][0]
    assert not rows.filter(condition_b="untrained")["equivalent"].any()


def test_without_the_key_the_cure_is_named_and_edges_can_still_be_compared(
    folder, tmp_path, cli, capsys
):
    harness.extract(study_of(folder, ["learned", "later"]), tmp_path)
    assert 'across = "model"' in capsys.readouterr().err

    assert "--across model compares their edges" in cli("analyze", tmp_path, "verdict").err
    assert (
        "give `compare` several"
        in cli("analyze", tmp_path, "verdict", "--across", "model", status=2).err
    )
    rows = tc.analyze(tmp_path, "jaccard", across="model")
    assert rows.filter(term="paired")["estimate"].item() > 0.5
    assert tc.analyze(tmp_path, "overlap", across="model")["chance"].count() == 3


def test_models_that_cannot_be_conditions_are_refused(folder, checkpoints, tmp_path):
    other = save_tiny_model(tmp_path / "other")
    two_conditions = pairs().with_columns(condition=pl.int_range(pl.len()) % 2)
    refused = {
        "an edge of one is no edge of the other": (pairs(), [folder / "later", other]),
        "the task has 2 of its own": (two_conditions, checkpoints),
        "two models have the label 'model'": (pairs(), list(checkpoints.values())),
        "cannot do the task": (pairs(), dict.fromkeys("ab", checkpoints["untrained"])),
    }
    for i, (message, arguments) in enumerate(refused.items()):
        with pytest.raises(tc.InputError, match=message):
            harness.compare(*arguments, tmp_path / str(i))


def test_two_counterfactuals_are_conditions_on_paired_prompts(folder, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(tc, "write_report", lambda *_: None)
    others = pl.col("clean").shift(1).fill_null(pl.col("clean").last())
    rows = pairs(60).rename({"corrupt": "first"}).with_columns(every=others)
    rows.write_parquet(tmp_path / "twins.parquet")
    options = ["--model", folder / "later", "--store", tmp_path / "store"]

    printed = cli("compare", tmp_path / "twins.parquet", "--twins", "first", "every", *options).out

    train = tc.open(tmp_path / "store").prompts.filter(split="train")
    assert "every and first: " in printed
    for name in ("first", "every"):
        stored = train.filter(condition=name).select("clean", "corrupt").rows()
        assert sorted(stored) == sorted(rows.select("clean", name).rows())
    assert train.group_by("clean").agg(pl.n_unique("draw", "unit")).drop("clean").max().row(0) == (
        1,
        1,
    )


def test_two_methods_and_an_import_are_compared_on_their_prompts(folder, tmp_path):
    methods = [{"method": "eap", "size": 30}, {"method": "eap-ig", "size": 30}]
    harness.extract(study_of(folder, ["later"], discovery=methods), tmp_path, progress=False)
    edges = tc.open(tmp_path).edges.filter(kind="discovered")

    rows = {row["term"]: row for row in tc.analyze(tmp_path, "jaccard", across="method").to_dicts()}

    sets = {key: set(part["src", "dst"].rows()) for key, part in edges.group_by("method", "draw")}
    both = [(sets["eap", draw], sets["eap-ig", draw]) for draw in (1, 2, 3)]
    index = sum(len(a & b) / len(a | b) for a, b in both) / 3
    assert index < 1
    assert rows["paired"]["estimate"] == pytest.approx(index)
    assert rows["paired_gap"]["estimate"] == pytest.approx(1 - index)

    theirs = edges.filter(method="eap", draw=1).select("src", "dst")
    tc.import_files(tmp_path, theirs, model="later", condition="theirs", draw=1)
    every = tc.analyze(tmp_path, "pairs", across=["method", "condition"])
    imported = every.filter(other_condition="imported, theirs")
    assert (len(every), len(imported)) == (21, 6)
    assert imported.filter(condition="eap, all", draw=1)["jaccard"].item() == 1
