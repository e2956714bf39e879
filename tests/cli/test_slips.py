"""What a newcomer is likely to do first, and what the command then says."""

import re

import polars as pl
import pytest

import tidycircuits as tc
from designs import edge_frame, metric_frame, random_circuits, random_results
from tidycircuits_harness import extract
from toy_studies import toy_study


@pytest.fixture
def store(tmp_path):
    edges = edge_frame(random_circuits(specific=0.6)).with_columns(size=9)
    edges.write_csv(tmp_path / "edges.csv")
    tc.import_files(tmp_path / "store", tmp_path / "edges.csv")
    return tmp_path / "store"


@pytest.fixture
def results():
    return metric_frame(random_results())


def test_results_that_miss_their_circuits_can_be_taken_back(store, results, cli, snapshot):
    file = store.with_name("metrics.csv")
    results.write_csv(file)
    before = snapshot(store / "jobs")

    name = re.search(r"remove STORE (\S+)", cli("import", store, file).err)[1]

    assert re.search(rf"{name} .* metrics.csv", cli("status", store).out)
    cli("remove", store, name)
    assert snapshot(store / "jobs") == before
    assert "has no import" in cli("remove", store, name, status=2).err
    assert cli("import", store, file, "--set", "size=9").err == ""
    assert tc.analyze(tc.open(store), "verdict")["verdict"].to_list() == ["phantom"]


def test_an_import_that_was_measured_goes_only_with_its_measurements(tmp_path, cli):
    study = toy_study(tmp_path)([])
    store = tmp_path / "store"
    (tmp_path / "edges.csv").write_text("model,condition,draw,src,dst\ntoy,a,1,input,logits")
    tc.import_files(store, tmp_path / "edges.csv")
    (name,) = (job["id"] for job in tc.open(store).jobs)
    extract(study, store, progress=False)

    assert "2 jobs were computed from" in cli("remove", store, name, status=2).err
    assert set(tc.open(store).metrics["kind"]) == {"full", "empty", "discovered"}
    cli("remove", store, name, "--with-derived")
    assert set(tc.open(store).circuits["kind"]) == {"full", "empty"}
    assert tc.validate(store) == []


@pytest.mark.parametrize("flags", [[], ["--column", "value=Accuracy", "--set", "metric=accuracy"]])
def test_a_column_of_accuracies_is_a_table_of_metrics(results, cli, tmp_path, flags):
    results.write_csv(tmp_path / "clean.csv")
    results.drop("metric").rename({"value": "Accuracy"}).write_csv(tmp_path / "typed.csv")

    cli("import", tmp_path / "clean", tmp_path / "clean.csv")
    cli("import", tmp_path / "typed", tmp_path / "typed.csv", *flags)

    assert tc.open(tmp_path / "typed").metrics.equals(tc.open(tmp_path / "clean").metrics)


def test_the_whole_model_as_a_condition_is_pointed_out(store, results, cli):
    named = pl.col("condition").fill_null("full model"), pl.col("draw").fill_null(0)
    file = store.with_name("m.csv")
    results.with_columns(*named, size=9).drop("kind").write_csv(file)

    assert "'full model' has results but no edges" in cli("import", store, file).err


def test_a_task_too_small_for_a_verdict_is_pointed_out(tmp_path, cli):
    study = toy_study(tmp_path)()
    prompts = pl.read_parquet(tmp_path / "prompts.parquet").drop("prompt")
    prompts.rename({"condition": "structure"}).write_parquet(tmp_path / "prompts.parquet")

    merged = cli("check", study).out
    study.write_text(study.read_text().replace("[task]", "[task]\ncolumns.condition = 'structure'"))
    apart = cli("check", study).out

    assert 'condition_columns = ["structure"]' in merged
    assert "one condition" not in apart
    assert "a test set has only 9 prompts" in apart
