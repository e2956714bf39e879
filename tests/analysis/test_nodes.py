"""Circuits of nodes: their files, and their overlap against chance."""

from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import tidycircuits as tc
from circuit_files import SOURCES, eap_json, eap_tensors
from possible import faults

CELL = {"model": "toy", "condition": "a", "draw": 1}
SHAPE = {"shape": (2, 2, "serial")}
NAN = float("nan")
SCORES = dict(zip(SOURCES, [9.0, 0.5, -3.0, 2.0, 1.0, -0.25, NAN], strict=True))
KEPT = ["input", "a0.h1", "m1"]


def as_json(kept=(), **changes):
    nodes = {name: {"in_graph": name in kept, "score": score} for name, score in SCORES.items()}
    logits = {"logits": {"in_graph": True, "score": NAN}}
    return eap_json(kept=(), values={}, nodes=nodes | logits, **changes).encode()


def as_tensors(kept=()):
    flags = torch.tensor([name in kept for name in SOURCES])
    return eap_tensors(nodes_scores=torch.tensor(list(SCORES.values())), nodes_in_graph=flags)


FILES = {
    "json": as_json,
    "pt": as_tensors,
    "old.json": lambda kept=SOURCES: eap_json(
        nodes={name: name in kept for name in SOURCES}, node_scores=SCORES
    ).encode(),
    "old.pt": lambda kept=SOURCES: eap_tensors(
        old=True, src_nodes={name: name in kept for name in SOURCES}, node_scores=SCORES
    ),
}


@pytest.fixture
def load(tmp_path):
    def load(content, name="circuit.csv", **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        tc.import_files(tmp_path / "store", path, **CELL | SHAPE | options)
        assert tc.validate(tmp_path / "store") == []
        return tc.open(tmp_path / "store")

    return load


def kept_nodes(store):
    return set(store.nodes.filter(kind="discovered")["node"])


@pytest.mark.parametrize("ending", FILES)
def test_a_file_of_scored_nodes_is_cut_as_eap_ig_cuts_it(load, ending):
    """By magnitude, and a node without a score stays."""
    with pytest.raises(tc.InputError, match="holds scores of nodes and no selection"):
        load(FILES[ending](), f"c.{ending}")

    store = load(FILES[ending](), f"c.{ending}", top_k=2)

    scored = dict(store.nodes.filter(kind="scored").select("node", "score").rows())
    assert kept_nodes(store) == {"a0.h1", "m0", "m1"}
    assert scored == {name: SCORES[name] for name in SOURCES[1:-1]}
    assert store.edges.is_empty()
    assert set(tc.top_nodes(store.nodes, 2, selection="signed")["node"]) == {"m0", "a1.h0"}


@pytest.mark.parametrize("ending", FILES)
def test_a_files_own_selection_of_nodes_is_kept(load, ending):
    assert kept_nodes(load(FILES[ending](KEPT), f"c.{ending}")) == {"a0.h1", "m1"}


def test_mibs_folders_name_a_circuit_of_nodes(tmp_path):
    path = tmp_path / "EAP_patching_node/ioi_interpbench/importances.json"
    path.parent.mkdir(parents=True)
    path.write_bytes(as_json())

    tc.import_files(tmp_path / "store", path, draw=1, threshold=1)

    rows = tc.open(tmp_path / "store").nodes.filter(kind="discovered")
    assert rows.select("model", "method", "condition").row(0) == ("interpbench", "EAP", "ioi")
    assert set(rows["node"]) == {"a0.h1", "m0", "a1.h0", "m1"}


@pytest.mark.parametrize(
    "text",
    [
        "layer,head\n0,1\n1,0\n",
        "Our heads\n\nLayer;Head;Role\n0;1;mover\n;;\n1.0;H0;other\n",
        "node\nA0.1\na1.h0\n",
        "layer,head,score\n0,1,0.5\n1,0,-1\n",
        "layer,head,in_circuit\n0,1,true\n1,0,true\n1,1,false\n",
    ],
)
def test_a_list_of_heads_in_any_form_keeps_every_mlp(load, text):
    assert kept_nodes(load(text)) == {"a0.h1", "a1.h0", "m0", "m1"}


def test_a_list_that_names_an_mlp_keeps_only_that_one_and_the_command_says_which(
    load, cli, tmp_path
):
    assert kept_nodes(load("layer,head\n0,1\n1,MLP\n")) == {"a0.h1", "m1"}
    (tmp_path / "h.csv").write_text("layer,head\n9,9\n")

    said = cli(
        "import",
        tmp_path / "s",
        tmp_path / "h.csv",
        "--model",
        "gpt2",
        "--condition",
        "x",
        "--draw",
        1,
    )

    assert "13 of 156 nodes kept" in said.out
    assert "it names no MLP, so all 12 are kept" in said.out
    assert "no edges" not in tc.status(tmp_path / "s")


def test_nodes_survive_an_export_even_without_an_mlp(load, tmp_path):
    store = load(as_json(), "c.json", top_k=1)
    only_a_head = tc.top_nodes(store.nodes, 1).with_columns(draw=2)
    tc.import_files(store, only_a_head)
    tc.export_table(store.path, "nodes", tmp_path / "nodes.csv")

    tc.import_files(tmp_path / "again", tmp_path / "nodes.csv", **SHAPE)

    assert_frame_equal(tc.open(tmp_path / "again").nodes, tc.open(store.path).nodes)
    assert tc.open(store.path).nodes.filter(draw=2)["node"].to_list() == ["a0.h1"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("layer,head\n0,1\n2,0\n", {}, "line 3: unknown node 'a2.h0'; the model has 2 layers"),
        ("layer,head\n0,1\n0,1\n", {}, "line 3: a0.h1 is listed twice, also at .*line 2"),
        ("layer,head\n0,first\n", {}, "line 2: head is 'first'"),
        ("layer,head\n0,1\n", {"shape": None}, "shape is unknown"),
        ("layer,head\n0,1\n", {"top_k": 1}, "no file has scores"),
        (as_json(), {"top_k": 6}, "only 5 nodes are scored"),
        (as_json(), {"top_k": 2, "selection": "greedy"}, "selects edges"),
        (as_json(["m0"]), {}, "keeps nodes but not input"),
        (eap_json(nodes={"m0": {"score": "high"}}), {}, "'m0' is not"),
        (eap_tensors(nodes_scores=torch.ones(3)), {}, r"shape \[7\]"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "",
)
def test_a_slip_is_named_and_nothing_is_stored(load, tmp_path, content, options, message):
    with pytest.raises(tc.InputError, match=message):
        load(content, **options)

    assert not (tmp_path / "store/jobs").exists()


MODELS = pl.DataFrame({"model": "toy", "n_layers": 3, "n_heads": 4, "blocks": "serial"})
HEADS = [f"a{layer}.h{head}" for layer, head in product(range(3), range(4))]


def overlap(one, other):
    nodes = pl.DataFrame({"model": "toy", "node": [*one, "m0"]})
    edges = pl.DataFrame({"model": "toy", "src": [*other, "m0"], "dst": "logits"})
    return tc.node_overlap(nodes, edges, models=MODELS)


def test_overlap_is_held_against_every_set_of_as_many_heads():
    one, other = HEADS[:3] + HEADS[4:5], HEADS[:2] + HEADS[4:6] + HEADS[8:9]

    rows = overlap(one, other)

    def layers(heads):
        return sorted(head[1] for head in heads)

    anywhere = list(combinations(HEADS, len(other)))
    alike = [heads for heads in anywhere if layers(heads) == layers(other)]
    for row, sets in zip(rows.to_dicts(), (anywhere, alike), strict=True):
        shared = np.array([len(set(one) & set(heads)) for heads in sets])
        assert (row["n_heads"], row["other_n_heads"], row["shared"]) == (4, 5, 3)
        assert row["chance"] == pytest.approx(shared.mean())
        assert row["p_value"] == pytest.approx((shared >= 3).mean())
    assert faults("node-overlap", rows) == {}


def test_circuits_that_only_favour_one_layer_fool_only_the_plain_null():
    rows = overlap(HEADS[:4], HEADS[:3])

    p_values = dict(rows.select("against", "p_value").rows())
    assert p_values["any heads"] < 0.02
    assert p_values["same layers"] == pytest.approx(1)


def test_without_a_shape_or_another_circuit_there_is_a_reason():
    nodes = pl.DataFrame({"model": "toy", "node": ["a0.h1"]})

    assert "shape is unknown" in tc.node_overlap(nodes)["reason"].item()
    assert "no other circuit" in tc.node_overlap(nodes, models=MODELS)["reason"].item()


def test_a_ranking_of_edges_ranks_a_node_by_its_best_edge():
    edges = pl.DataFrame({"src": ["m0", "m0", "m1"], "dst": ["m1", "logits", "logits"]})
    meaning = pl.lit("log(number of edges / the edge's rank)")

    ranked = tc.rank_nodes(edges.with_columns(score=pl.Series([2, 2, 3]), meaning=meaning))

    assert ranked.select("node", "score").rows() == [("m1", 3), ("m0", 2)]
