import os
import shutil
import subprocess
import sys

import polars as pl
import pytest
from safetensors.torch import load_file, save_file

import tidycircuits as tc
from plain_models import Obvious, save_tiny_model
from toy_studies import assert_same_tables

ACDC = 'method = "acdc"\nthreshold = 0.01'


def test_each_circuit_is_evaluated_on_every_condition_of_its_draw(write_study, cli, tmp_path):
    cli("extract", write_study(), "--store", tmp_path / "store")

    store, obvious = tc.open(tmp_path / "store"), Obvious(tmp_path / "toy")
    assert tc.validate(store.path) == []
    kinds = dict(store.circuits["kind"].value_counts().rows())
    assert kinds == {"discovered": 4, "full": 1, "empty": 1}
    sets = store.outcomes.partition_by(
        "kind", "condition", "draw", "test_condition", "test_draw", as_dict=True
    )
    assert len(sets) == 4 * 2 + 4 + 4
    for (kind, condition, draw, test_condition, test_draw), outcomes in sets.items():
        prompts = store.prompts.filter(condition=test_condition, draw=test_draw, split="test")
        log_q = obvious.plain(prompts["corrupt" if kind == "empty" else "clean"].to_list())
        if kind == "discovered":
            edges = store.edges.filter(condition=condition, draw=draw).select("src", "dst").rows()
            log_q = obvious.patched(prompts["clean"].to_list(), prompts["corrupt"].to_list(), edges)
        expected = log_q[range(9), prompts["answer"].to_list()].exp()
        assert outcomes["prompt"].to_list() == list(range(10, 19))
        assert outcomes["prob"].to_list() == pytest.approx(expected.tolist(), rel=1e-3)


def test_a_second_run_does_only_what_is_missing(write_study, cli, snapshot, tmp_path):
    grown, whole = tmp_path / "grown", tmp_path / "whole"
    cli("extract", write_study(task='draws = [1]\nconditions = ["a"]'), "--store", grown)
    first = snapshot(grown)

    progress = cli("extract", write_study(), "--store", grown).err
    complete = snapshot(grown)
    again = cli("extract", write_study(), "--store", grown).err

    cli("extract", write_study(), "--store", whole)
    assert progress.count("edges, KL") == 3
    assert first.items() <= complete.items()
    assert "Nothing to do" in again
    assert "Loading" not in again
    assert snapshot(grown) == complete
    assert_same_tables(grown, whole)


def test_stores_merge_by_copying_folders(write_study, cli, tmp_path):
    for draw in (1, 2):
        cli("extract", write_study(task=f"draws = [{draw}]"), "--store", tmp_path / f"part{draw}")
    shutil.copytree(tmp_path / "part2", tmp_path / "part1", dirs_exist_ok=True)

    cli("extract", write_study(), "--store", tmp_path / "whole")
    assert_same_tables(tmp_path / "part1", tmp_path / "whole")


KILLED_AT_THIRD_CHECKPOINT = """
import os, sys
import tidycircuits_harness.jobs.circuits.searches as worker
from tidycircuits_cli import main

save, calls = worker._save, []
def save_and_die(path, checkpoint):
    save(path, checkpoint)
    if checkpoint.step == 3 and (calls.append(1) or len(calls) == 2):
        os._exit(9)
worker._save = save_and_die
main(sys.argv[1:])
"""


def test_a_run_killed_inside_a_job_goes_on_from_there(write_study, cli, tmp_path, monkeypatch):
    from tidycircuits_harness.jobs.circuits import searches as worker

    study, killed = write_study(), tmp_path / "killed"
    command = [
        sys.executable,
        "-c",
        KILLED_AT_THIRD_CHECKPOINT,
        "extract",
        study,
        "--store",
        killed,
    ]
    assert subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "7"}).returncode == 9
    assert "1 of 4 circuits" in cli("status", killed).out
    steps, save = [], worker._save
    monkeypatch.setattr(worker, "_save", lambda path, at: (steps.append(at.step), save(path, at)))

    cli("extract", study, "--store", killed)

    cli("extract", study, "--store", tmp_path / "whole")
    assert steps[:2] == [4, 1]
    assert not list((killed / ".work").iterdir())
    assert_same_tables(killed, tmp_path / "whole")


def test_a_changed_setting_is_refused_by_name_unless_replacing(
    write_study, cli, snapshot, tmp_path
):
    store = tmp_path / "store"
    cli("extract", write_study(f"{ACDC}\nprompts = 9"), "--store", store)
    before, study = snapshot(store), write_study(f"{ACDC}\nprompts = 3")

    assert "prompts was 9 and is now 3" in cli("extract", study, "--store", store, status=2).err
    assert "12 jobs" in cli("extract", study, "--store", store, "--replace", "--dry-run").out
    assert snapshot(store) == before

    cli("extract", study, "--store", store, "--replace")
    cli("extract", study, "--store", tmp_path / "fresh")
    assert_same_tables(store, tmp_path / "fresh")


def test_other_weights_under_one_label_are_refused_unless_replacing(write_study, cli, tmp_path):
    study, store = write_study(), tmp_path / "store"
    cli("extract", study, "--store", store)
    save_tiny_model(tmp_path / "toy", seed=1)

    assert "revision was sha256:" in cli("extract", study, "--store", store, status=2).err
    cli("extract", study, "--store", store, "--replace")
    cli("extract", study, "--store", tmp_path / "fresh")
    assert_same_tables(store, tmp_path / "fresh")


def test_imported_circuits_are_evaluated_and_lose_their_results_when_replaced(
    write_study, cli, tmp_path
):
    store, edges, others = tmp_path / "store", tmp_path / "edges.csv", tmp_path / "circuits.csv"
    edges.write_text("condition,draw,src,dst\na,1,input,logits\nb,1,input,m0\nb,1,m0,logits\n")
    others.write_text("kind,condition,draw,n_edges\ndiscovered,a,2,0\ndiscovered,b,2,\n")
    (tmp_path / "models.csv").write_text("n_layers,n_heads,blocks\n3,2,parallel\n")
    cli("import", store, edges, others, tmp_path / "models.csv", "--model", "toy")

    def evaluated():
        found = tc.open(store).outcomes.filter(kind="discovered")
        return sorted(found.select("condition", "draw").unique().rows())

    cli("extract", write_study([]), "--store", store)
    assert evaluated() == [("a", 1), ("a", 2), ("b", 1)]  # b, 2 has no edges to evaluate

    edges.write_text("condition,draw,src,dst\na,1,m1,logits\n")
    cli("import", store, edges, "--model", "toy", "--replace")
    assert evaluated() == [("a", 2), ("b", 1)]
    assert len(tc.open(store).edges) == 3


def test_every_method_writes_circuits_that_its_settings_tell_apart(write_study, cli, tmp_path):
    blocks = [
        'method = "acdc-fast"\nthreshold = [0.003, 0.03]',
        'method = "eap"\nsize = [10, 30]',
        'method = "eap"\nsize = 30\nselection = "signed"',
        'method = "eap-ig"\nsize = 30\nsteps = 3',
        'method = "eap-ig"\nsize = 30\nintegrate = "masks"',
    ]
    cli("extract", write_study(blocks), "--store", tmp_path / "store")

    store = tc.open(tmp_path / "store")
    gaps = tc.analyze(store, "jaccard").filter(term="gap")
    assert gaps.select("discovery", "variant", "threshold", "size", "selection").rows() == [
        ("acdc-fast", None, 0.003, None, None),
        ("acdc-fast", None, 0.03, None, None),
        ("eap", None, None, 10, "magnitude"),
        ("eap", None, None, 30, "magnitude"),
        ("eap", None, None, 30, "signed"),
        ("eap-ig", "inputs", None, 30, "magnitude"),
        ("eap-ig", "masks", None, 30, "magnitude"),
    ]
    assert len(store.scores) == 3 * 4 * store.models["n_edges"].item()
    cell = {"method": "eap", "condition": "a", "draw": 1}
    best = store.scores.filter(**cell).top_k(30, by="score").select("src", "dst").rows()
    kept = store.edges.filter(**cell, selection="signed").select("src", "dst").rows()
    assert set() < set(kept) <= set(best)
    assert tc.validate(store.path) == []


def test_a_dry_run_lists_the_jobs_without_weights_or_a_store(write_study, cli, tmp_path):
    study = write_study()
    (tmp_path / "toy" / "model.safetensors").write_bytes(b"unreadable")

    table = cli("extract", study, "--store", tmp_path / "store", "--dry-run").out

    rows = [line.split()[:4] for line in table.splitlines()[2:4]]
    assert rows == [["toy", "acdc", "4", "46"], ["toy", "evaluate", "16", "46"]]
    assert not (tmp_path / "store").exists()


def edit_prompts(folder, **columns):
    path = folder / "prompts.parquet"
    pl.read_parquet(path).with_columns(**columns).write_parquet(path)


def in_row(row, then, otherwise):
    return pl.when(pl.int_range(pl.len()) == row - 1).then(then).otherwise(otherwise)


@pytest.mark.parametrize(
    ("study", "prompts", "message"),
    [
        (
            {"discovery": 'method = "acdc"\ntreshold = 1'},
            {},
            "discovery[1], unknown key 'treshold'; did you mean 'threshold'?",
        ),
        ({"discovery": 'method = "acdc"'}, {}, "needs a threshold"),
        ({"discovery": 'method = "acdc"\nthreshold = nan'}, {}, "threshold is nan"),
        ({"discovery": 'method = "magic"'}, {}, "method is 'magic'"),
        ({"discovery": 'method = "eap"\nsize = 47'}, {}, "toy has 46 edges"),
        ({"discovery": f"{ACDC}\nsize = 3"}, {}, "size does not apply"),
        ({"discovery": f"{ACDC}\nprompts = 10"}, {}, "has 9 to train on"),
        ({"discovery": [ACDC, f"{ACDC}\nprompts = 4"]}, {}, "variant"),
        ({"task": "draws = [1"}, {}, "not valid TOML"),
        ({"task": 'conditions = ["c"]'}, {}, "no condition 'c'"),
        ({"task": 'builtin = "lsc"'}, {}, "either"),
        ({"models": '"toy", "./absent"'}, {}, "cannot load the model './absent'"),
        (
            {},
            {
                "corrupt": in_row(3, pl.col("corrupt").list.head(6), "corrupt"),
                "clean": in_row(5, pl.col("clean").list.head(6), "clean"),
            },
            "row 3 has 7 and 6; ",
        ),
        ({}, {"answer": in_row(4, 400, "answer")}, "row 4: answer has the token id 400"),
        ({}, {"prompt": in_row(2, 10, "prompt")}, "row 2: duplicate key"),
        ({"discovery": 'method = "eap"\nsize = 5'}, {"wrong": None}, "needs a wrong answer"),
    ],
)
def test_a_bad_study_gets_one_message_and_no_store(
    write_study, cli, tmp_path, study, prompts, message
):
    edit_prompts(tmp_path, **prompts)

    error = cli("extract", write_study(**study), "--store", tmp_path / "store", status=2).err

    assert message in error
    assert "study.toml" in error
    assert len(error.splitlines()) == 1
    assert not (tmp_path / "store").exists()


def test_an_absent_gpu_or_a_broken_second_model_stops_the_run_at_its_start(
    write_study, cli, tmp_path
):
    store, study = tmp_path / "store", write_study(models='"toy", "broken"')
    (save_tiny_model(tmp_path / "broken") / "model.safetensors").write_bytes(b"unreadable")

    assert (
        "no such GPU"
        in cli("extract", study, "--store", store, "--device", "cuda:99", status=2).err
    )
    assert "'broken'" in cli("extract", study, "--store", store, status=2).err
    assert not store.exists()


@pytest.mark.parametrize("split", ["train", "test"])
def test_nan_for_one_prompt_stops_the_run_and_names_it(write_study, cli, tmp_path, split):
    weights = load_file(tmp_path / "toy" / "model.safetensors")
    weights["gpt_neox.embed_in.weight"][0] = float("nan")
    save_file(weights, tmp_path / "toy" / "model.safetensors")
    chosen = (pl.col("prompt") == 13) & (pl.col("split") == split)
    edit_prompts(tmp_path, clean=pl.when(chosen).then([0] * 7).otherwise("clean"))

    error = cli("extract", write_study(), "--store", tmp_path / "store", status=2).err

    assert f"NaN or infinity for condition a, draw 1, split {split}, prompt 13" in error
    assert tc.open(tmp_path / "store").outcomes.filter(kind="discovered").is_empty()


@pytest.mark.parametrize(
    ("edge", "message"),
    [
        ("toy,input,a5.h0,joint", "unknown node 'a5.h0'"),
        ("toy,input,a0.h0,q", "q, k and v ports"),
        ("other,input,m0,joint", "the store's models are other"),
    ],
)
def test_circuits_that_do_not_fit_the_model_are_named_before_it_loads(
    write_study, cli, snapshot, tmp_path, edge, message
):
    (tmp_path / "edges.csv").write_text(f"condition,draw,model,src,dst,port\na,1,{edge}\n")
    cli("import", store := tmp_path / "store", tmp_path / "edges.csv")
    before = snapshot(store)

    error = cli("extract", write_study([]), "--store", store, status=2).err

    assert message in error
    assert "Loading" not in error
    assert snapshot(store) == before
