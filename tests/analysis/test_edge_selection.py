"""Faults that users of similar tools have met when importing and selecting circuits.

Those of the statistics are in test_general_verbs.py and test_jaccard.py.
"""

import os
import subprocess
import sys

import polars as pl
import pytest
import torch

import tidycircuits as tc
from circuit_files import saved
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits.report.answers import answer

CELL = {"model": "toy", "condition": "a", "draw": 1}
TO_LOGITS = [("input", "logits"), ("m0", "logits"), ("m1", "logits")]


def selected(folder, edges, scores, **rule):
    rows = [(*edge, score) for edge, score in zip(edges, scores, strict=True)]
    folder.mkdir(exist_ok=True)
    pl.DataFrame(rows, ["src", "dst", "score"], orient="row").write_csv(folder / "scores.csv")
    tc.import_files(folder / "store", folder / "scores.csv", **CELL, **rule)
    return tc.open(folder / "store")


def test_dead_ends_are_pruned_and_the_report_gives_both_sizes(tmp_path):
    edges = [("input", "m0"), ("m0", "m1"), ("m1", "m2"), ("input", "logits")]

    store = selected(tmp_path, edges, [4, 3, 2, 1], top_k=4)

    left = store.edges.select("src", "dst").rows()
    assert left == [("input", "logits")]
    assert (
        selected(tmp_path / "again", left, [1], top_k=1).edges.select("src", "dst").rows() == left
    )
    assert tc.analyze(store, "size").select("size_asked", "estimate").rows() == [(4, 1)]
    assert "size_asked" in answer(store, ANALYSES["size"]).table.header


def test_the_rule_of_ranking_decides_the_top_edge_and_is_a_column(tmp_path):
    for selection in ("signed", "magnitude", "negated"):
        store = selected(
            tmp_path, TO_LOGITS, [3, -5, 1], top_k=1, selection=selection, keep_dead_ends=True
        )

    assert store.edges.select("selection", "src").rows() == [
        ("magnitude, dead ends kept", "m0"),
        ("negated, dead ends kept", "m0"),
        ("signed, dead ends kept", "input"),
    ]
    assert tc.analyze(store, "size")["selection"].n_unique() == 3


@pytest.mark.parametrize("step", [1, -1])
def test_ties_at_the_cut_keep_exactly_the_same_two_edges(tmp_path, step):
    store = selected(tmp_path, TO_LOGITS[::step], [1, 1, 1], top_k=2, keep_dead_ends=True)

    assert store.edges["src"].to_list() == ["input", "m0"]


def test_acdc_values_are_a_selection_and_never_scores(tmp_path):
    inf = float("inf")
    hooks = {"blocks.0.hook_attn_in": [[0.001], [0.001]], "blocks.0.hook_mlp_in": [0.001]}
    hooks["blocks.0.hook_resid_post"] = [inf, 0.01, inf, 0.001]
    (file := tmp_path / "acdc.pkl").write_bytes(
        saved({k: torch.tensor(v) for k, v in hooks.items()})
    )

    said = tc.import_files(tmp_path / "store", file, **CELL)
    tc.import_files(tmp_path / "store", file, **CELL, threshold=0.001)

    store = tc.open(tmp_path / "store")
    assert store.edges.select("threshold", "src").rows() == [
        (None, "a0.h1"),
        (None, "input"),
        (0.001, "a0.h0"),
        (0.001, "a0.h1"),
        (0.001, "input"),
    ]
    assert store.scores.is_empty()
    assert "inf" not in said.drop("file").write_csv() + tc.status(store).replace(str(tmp_path), "")
    with pytest.raises(tc.InputError, match="has no scores"):
        tc.analyze(store, "score-correlation")


def test_another_hash_seed_imports_the_same_job(tmp_path):
    edges = [(f"m{i}", f"m{j}") for j in range(6) for i in range(j)]
    store = selected(tmp_path, edges, [1] * 15, top_k=7, keep_dead_ends=True)
    command = [sys.executable, "-m", "tidycircuits_cli", "import", "other", "scores.csv"]
    command += ["--model=toy", "--condition=a", "--draw=1", "--top-k=7", "--keep-dead-ends"]

    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)

    assert tc.open(tmp_path / "other").jobs[0]["id"] == store.jobs[0]["id"]
