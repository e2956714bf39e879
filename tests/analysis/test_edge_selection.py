"""Faults that users of similar tools have met when importing and selecting circuits.

Those of the statistics are in test_general_verbs.py and test_jaccard.py.
"""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch

import circuit_files
import tidycircuits as tc
from circuit_files import saved
from plain_selection import greedily, on_a_path
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits.report.answers import answer
from tidycircuits_schemas.graph import Graph

CELL = {"model": "toy", "condition": "a", "draw": 1}
IOI = {"model": "gpt2", "condition": "ioi", "draw": 1}
MIB_FILE = "mib-ioi-eap-ig.json"
NODES = [*circuit_files.SOURCES, "logits"]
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
    assert "of the 4 that were asked for" in answer(store, ANALYSES["size"]).text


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


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("size", [1, 6, 15])
def test_greedy_selection_equals_the_plain_one_in_any_order_of_rows(tmp_path, split, size):
    rng = np.random.default_rng(size)
    in_tie_order = sorted(
        circuit_files.scores(split),
        key=lambda edge: (NODES.index(edge[1]), "qkv".find(edge[2]), NODES.index(edge[0])),
    )
    values = {edge: float(rng.integers(-4, 5)) for edge in in_tie_order}  # with many ties
    rows = [(*edge, score) for edge, score in values.items()]
    file = tmp_path / "scores.csv"
    frame = pl.DataFrame(rows, ["src", "dst", "port", "score"], orient="row")
    frame.sample(fraction=1, shuffle=True, seed=0).write_csv(file)

    for keep in (False, True):
        rule = {"top_k": size, "selection": "greedy", "keep_dead_ends": keep}
        tc.import_files(tmp_path / "store", file, **CELL, **rule)

    def kept(selection):
        edges = tc.open(tmp_path / "store").edges.filter(selection=selection)
        return set(edges.select("src", "dst", "port").rows())

    assert kept("greedy, dead ends kept") == set(greedily(values, size))
    assert kept("greedy") == set(on_a_path(greedily(values, size)))


def test_greedy_selection_takes_no_threshold_and_no_edge_that_leads_nowhere(tmp_path):
    with pytest.raises(tc.InputError, match="takes `top_k` and no `threshold`"):
        selected(tmp_path, TO_LOGITS, [1, 2, 3], threshold=1, selection="greedy")

    store = selected(tmp_path, [("input", "m0")], [1], top_k=1, selection="greedy")

    assert store.circuits.filter(kind="discovered")["n_edges"].to_list() == [0]


def pruned_once(edges):
    """The edges between nodes that both receive an edge and send one."""
    receive = {"input"} | {edge[1] for edge in edges}
    send = {"logits"} | {edge[0] for edge in edges}
    return [edge for edge in edges if {edge[0], edge[1]} <= receive & send]


def test_mibs_example_keeps_its_published_edges_at_the_first_seven_sizes(reference, tmp_path):
    """EAP-IG counts after one round of pruning, which twice leaves a dead end that we drop."""
    shares = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
    sizes = [int(share * 32_491) for share in shares]

    for keep in (False, True):
        options = {"top_k": sizes, "keep_dead_ends": keep}
        tc.import_files(tmp_path / "store", reference / MIB_FILE, **IOI, **options)

    edges = tc.open(tmp_path / "store").edges

    def kept(selection, size):
        return edges.filter(selection=selection, size=size).select("src", "dst", "port").rows()

    as_counted = [pruned_once(kept("magnitude, dead ends kept", size)) for size in sizes]
    ours = [kept("magnitude", size) for size in sizes]
    assert list(map(len, as_counted)) == [21, 45, 146, 276, 608, 1574, 3212]
    assert list(map(len, ours)) == [21, 45, 145, 276, 608, 1573, 3212]
    assert [set(on_a_path(some)) for some in as_counted] == list(map(set, ours))


def test_mibs_example_is_found_to_be_reversed_and_can_be_negated(reference, cli, tmp_path):
    store = tmp_path / "store"
    command = ["import", store, reference / MIB_FILE, "--model=gpt2", "--condition=ioi", "--draw=1"]
    command += ["--top-k", 324, 649, "--selection", "signed"]

    def name_movers():
        into_logits = tc.open(store).edges.filter(dst="logits", size=324)
        return set(into_logits["src"]) & {"a9.h9", "a10.h0"}

    (warning,) = cli(*command).err.splitlines()
    assert f"{MIB_FILE}: the signs of the scores look reversed" in warning
    assert "import again with --negate --replace" in warning
    assert not name_movers()

    said = cli(*command, "--negate", "--replace")
    assert "reversed" not in said.out + said.err
    assert name_movers() == {"a9.h9", "a10.h0"}
    best = tc.open(store).scores.filter(src="a9.h9", dst="logits")
    assert best["score"].item() == pytest.approx(0.28, abs=0.005)
    assert best["meaning"].item() == "EAP-IG attribution, negated"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"top_k": 32}, "Magnitudes are not affected"),
        ({"scores_only": True}, "Magnitudes are not affected"),
        ({"top_k": 32, "selection": "negated"}, None),
        ({"top_k": 32, "selection": "negated", "negate": True}, "`selection='signed'` takes the"),
    ],
)
def test_what_is_said_of_reversed_signs_depends_on_the_rule(reference, tmp_path, rule, expected):
    read = tc.import_files(tmp_path / "store", reference / MIB_FILE, **IOI, **rule)

    notes = read["notes"].drop_nulls().to_list()
    assert [expected in note for note in notes] == ([True] if expected else [])


@pytest.mark.parametrize("kind", ["ranks", "mask logits", "noise", "zeros"])
def test_scores_of_other_kinds_are_not_taken_for_reversed(tmp_path, kind):
    graph = Graph(6, 8, parallel=True)
    edges = graph.edges(graph.full())
    rng = np.random.default_rng(0)
    n = len(edges)
    scores = {
        "ranks": rng.permutation(n) + 1.0,
        "mask logits": rng.normal(-6, 1, n) + 12 * (rng.random(n) < 0.05),
        "noise": rng.normal(0, 1, n),
        "zeros": np.zeros(n),
    }[kind]
    rows = pl.DataFrame(edges, ["src", "dst"], orient="row").with_columns(score=scores)
    rows.write_csv(tmp_path / "scores.csv")

    read = tc.import_files(
        tmp_path / "store", tmp_path / "scores.csv", **CELL, top_k=9, selection="signed"
    )

    ties = "9 of the 9 score 0 and were chosen by position, over 1,315 that score as well"
    assert read["notes"].to_list() == [ties if kind == "zeros" else None]


def test_negating_needs_scores(tmp_path):
    pl.DataFrame(TO_LOGITS, ["src", "dst"], orient="row").write_csv(tmp_path / "edges.csv")

    with pytest.raises(tc.InputError, match="`negate` reverses scores, and no file has any"):
        tc.import_files(tmp_path / "store", tmp_path / "edges.csv", **CELL, negate=True)
