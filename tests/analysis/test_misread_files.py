"""Files as other tools really write them: each is read rightly, or the trouble is named."""

import json
import pickle
import sys
import types
from unittest import mock

import openpyxl
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tidycircuits as tc
from circuit_files import KEPT, drawing, eap_json, eap_tensors, saved, ukp
from tidycircuits.io.importing.ordering import by_number
from tidycircuits_schemas.graph import Graph

CELL = {"condition": "c", "draw": 1}
CHAIN = {("input", "m0"), ("m0", "a1.h2"), ("a1.h2", "logits")}


@pytest.fixture
def load(tmp_path):
    """Imports a file or its content, and gives the store and all that was said."""

    def run(source, model="toy", **options):
        if isinstance(source, str | bytes):
            content, source = source, tmp_path / "circuit.dat"
            source.write_bytes(content if isinstance(content, bytes) else content.encode())
        named = {"model": model, **CELL} if model else {}
        read = tc.import_files(tmp_path / "store", source, **named, **options)
        return tc.open(tmp_path / "store"), read

    return run


def pairs(rows):
    return set(rows.select("src", "dst").rows())


def notes(read):
    return "; ".join(read["notes"].drop_nulls())


def test_a_drawing_may_leave_names_bare(load, cases):
    store, _ = load(cases / "bare-embed.gv", "gpt2")
    assert pairs(store.edges) == CHAIN


def test_a_drawing_may_put_an_index_after_short_names(load):
    arrows = [("embed_[:]", "m0_[:]"), ("embed_[3]", "m0_[:]"), ("m0_[:]", "a1.2_q_[:, :, 2]")]
    arrows += [("a1.2_q_[:, :, 2]", "a1.2_[COL, COL, 2]"), ("a1.2_[:, :, 2]", "resid_post_[:]")]
    store, _ = load(drawing(arrows), "gpt2")
    assert pairs(store.edges) == CHAIN
    with pytest.raises(tc.InputError, match=r"unknown node 'm0_\[:, 4\]'"):
        load(drawing([("embed", "m0_[:, 4]")]), "gpt2")


def test_the_invisible_edges_of_a_group_of_nodes_are_no_circuit(load):
    group = "strict digraph {\n<m0> -> <m1> [style=invis,\n weight=200];\n}\n"
    with pytest.raises(tc.InputError, match="a layout of nodes"):
        load(group, "gpt2")


def test_the_index_class_may_come_from_any_fork(load):
    index = type("TorchIndex", (), {"__module__": "fork"})
    whole = index()
    whole.hashable_tuple = (None,)
    edge = ("blocks.11.hook_resid_post", whole, "blocks.0.hook_mlp_out", whole)
    with mock.patch.dict(sys.modules, fork=types.SimpleNamespace(TorchIndex=index)):
        content = pickle.dumps([(edge, 0.5)])
    assert pairs(load(content, "gpt2")[0].edges) == {("m0", "logits")}


def test_a_list_of_only_kept_edges_is_a_selection(load, cases):
    store, _ = load(cases / "only-kept.json", "gpt2")
    assert pairs(store.edges) == {("input", "m0"), ("m0", "a4.h2"), ("a4.h2", "logits")}


@pytest.mark.parametrize(
    "edges",
    [
        [["tok_embeds", "m0"], ["m0", "a1.h2"], ["a1.h2", "resid_post"]],
        [{"source": src, "target": dst} for src, dst in sorted(CHAIN)],
    ],
)
def test_a_key_named_edges_does_not_decide_the_format(load, edges):
    store, read = load(json.dumps({"edges": edges, "run": {"lr": 0.1}}), "gpt2")
    assert pairs(store.edges) == CHAIN
    assert "run" in notes(read) + "".join(read["ignored_columns"].drop_nulls())


def test_scores_by_position_are_refused_by_name_or_added_up(load, cases):
    with pytest.raises(tc.InputError, match=r"positional_scores .* `merge_positions=True`"):
        load(cases / "positions.pt")

    store, _ = load(cases / "positions.pt", merge_positions=True)

    scored = store.scores.filter(pl.col("score") != 0)
    assert sorted(scored["score"]) == [-0.75, 0.75, 1]
    assert set(store.edges.select("src", "dst", "port").rows()) == set(
        scored.select("src", "dst", "port").rows()
    )


@pytest.mark.parametrize("as_tensors", [False, True])
def test_old_scores_of_nodes_are_not_taken_for_all_edges(load, cases, as_tensors):
    source = cases / "old-nodes.json"
    if as_tensors:
        old = json.loads(source.read_text())
        source = saved(
            {"cfg": old["cfg"], "src_nodes": old["nodes"], "node_scores": old["node_scores"]}
            | {"edges": torch.zeros(3, 5), "edges_in_graph": torch.ones(3, 5, dtype=torch.bool)}
        )
    with pytest.raises(tc.InputError, match="scores of nodes and no selection"):
        load(source)

    store, _ = load(source, top_k=1)

    assert store.edges.is_empty()
    assert store.table("nodes").filter(kind="discovered")["node"].to_list() == ["a0.h0"]


def test_parts_of_a_file_that_are_not_read_are_named(load):
    document = json.loads(eap_json(mask_logits={}))
    document["edges"]["input->m0"]["position"] = 3
    said = notes(load(json.dumps(document))[1])
    assert "of the file that are not read: mask_logits" in said
    assert "of its edges that are not read: position" in said
    assert "not read: gates" in notes(load(eap_tensors(gates=torch.ones(2)), replace=True)[1])
    assert notes(load(eap_json(KEPT), replace=True)[1]) == ""


def test_ties_that_decide_are_announced(load, cases, caplog):
    tied = "4 of the 6 score 0 and were chosen by position"
    store, read = load(cases / "mostly-zero.json", top_k=[2, 6, 8], keep_dead_ends=True)
    assert [tied in (note or "") for note in read["notes"]] == [False, True, False]

    tc.top_edges(store.scores, 6)
    assert tied in caplog.text

    scores = pl.concat(store.scores.with_columns(draw=pl.lit(draw)) for draw in (1, 2))
    overlap = tc.overlap_by_size(scores, top_k=[2, 6]).filter(term="within")
    assert ["tied" in (reason or "") for reason in overlap["reason"]] == [False, True]


def test_ties_among_nodes_are_announced(load):
    heads = pl.DataFrame({"node": ["a0.h0", "a0.h1", "a0.h2"], "score": [1.0, 0.0, 0.0]})
    _, read = load(heads, shape=(1, 3, "attention-only"), top_k=2)
    assert (
        notes(read) == "1 of the 2 score 0 and were chosen by position, over 1 that score as well"
    )


def test_the_depth_that_a_file_shows_must_be_its_models(load, cases):
    with pytest.raises(tc.InputError, match="has 1 layer, but the model gpt2 has 12"):
        load(cases / "one-layer.pth", "gpt2")
    with pytest.raises(tc.InputError, match="has 6 layers, but the model pythia-160m has 12"):
        load(ukp(model="pythia-160m", total_possible_edges=None), None)


def test_a_model_may_have_no_mlps(load, cases, tmp_path):
    store, read = load(cases / "one-layer.pth", shape=(1, 1, "attention-only"))

    assert read.select("n_kept", "n_possible").row(0) == (5, 5)
    assert tc.validate(store) == []
    assert tc.analyze(store, "features")["edge_fraction"].to_list() == [1]
    for ending in ("json", "pt"):
        (file,) = tc.export_circuits(store, tmp_path / f"out.{ending}")
        again = tc.import_files(tmp_path / ending, file)
        assert again.select("n_kept", "n_possible").row(0) == (5, 5)
    with pytest.raises(tc.InputError, match="'m0'; the model is attention-only"):
        load(pl.DataFrame({"src": ["input"], "dst": ["m0"]}), replace=True)


def test_a_shape_with_mlps_that_the_file_never_names_is_doubted(load, cases):
    _, read = load(cases / "one-layer.pth", shape=(1, 1, "serial"))
    assert "attention-only" in notes(read)


@given(st.integers(1, 4), st.integers(1, 4), st.booleans())
def test_an_attention_only_graph_is_the_serial_one_without_its_mlps(n_layers, n_heads, split):
    serial = Graph(n_layers, n_heads, parallel=False, split=split)
    bare = Graph(n_layers, n_heads, parallel=False, split=split, has_mlps=False)

    expected = [edge for edge in serial.edges(serial.full()) if "m" not in "".join(edge)]

    assert bare.edges(bare.full()) == expected
    into_heads = sum(dst != "logits" for _, dst in expected)
    assert bare.n_edges() == bare.full().sum() == len(expected) + 2 * split * into_heads


@pytest.mark.parametrize("how", ["shape", "cfg", "models", "split ports"])
def test_a_graph_past_the_limit_is_refused(load, how):
    edge = pl.DataFrame({"src": ["input"], "dst": ["m0"]})
    source, options = {
        "shape": (edge, {"shape": (80, 64, "serial")}),
        "cfg": (eap_json(cfg={"n_layers": 80, "n_heads": 64}), {}),
        "models": (pl.DataFrame({"n_layers": [80], "n_heads": [64], "blocks": ["serial"]}), {}),
        "split ports": (edge.with_columns(dst=pl.lit("a0.h0<q>")), {"shape": (48, 48, "serial")}),
    }[how]
    with pytest.raises(tc.InputError, match="edges, and the limit is 5,000,000"):
        load(source, **options)


def test_conditions_are_ordered_by_their_whole_numbers(load, cases):
    store, read = load(cases / "rates-edges.csv", None, order=[])
    assert store.conditions.rows() == [("1e-4", 1), ("3e-4", 2), ("1e-3", 3)]
    assert "1e-4 < 3e-4 < 1e-3" in notes(read)


@pytest.mark.parametrize(
    "ordered",
    [
        ["lr=5e-05", "lr=0.0001", "lr=1E-3"],
        ["-2", "-0.5", "0", ".25", "1"],
        ["shift_-3", "shift_-1", "shift_2"],
        ["step-9", "step-10", "step-1,000", "step-1.5k", "step-2M"],
        ["pythia-70m", "pythia-410m", "pythia-1.4b"],
    ],
)
def test_a_labels_number_is_read_as_it_is_written(ordered):
    ranked, _ = by_number(set(ordered))
    assert ranked.rows.sort_by("rank")["condition"].to_pylist() == ordered


def test_tied_ranks_are_refused():
    with pytest.raises(tc.InputError, match="cannot rank 'step1000' and 'step1k'"):
        by_number({"step1k", "step1000", "step5"})


@pytest.mark.parametrize("names", [("edges", "metrics"), ("metrics", "edges")])
def test_one_number_is_one_condition(load, cases, names):
    for name in names:
        store, _ = load(cases / f"numbered-{name}.csv", None)

    assert store.conditions["condition"].to_list() == ["1", "2", "10"]
    assert tc.analyze(store, "verdict")["n"].to_list() == [9]


def test_a_number_keeps_the_spelling_that_the_store_has(load):
    def edges(*conditions):
        return pl.DataFrame({"condition": conditions}).with_columns(
            model=pl.lit("gpt2"), draw=1, src=pl.lit("input"), dst=pl.lit("m0")
        )

    load(edges("1.0", "1e-04", "1.1"), None)
    store, read = load(edges("1", "0.0001", "1.10"), None)
    assert store.conditions["condition"].to_list() == ["1e-04", "1.0", "1.1", "1.10"]
    assert "the condition 1 is read as 1.0" in notes(read)

    store, _ = load(edges("1"), None, distinct_labels=True)
    assert {"1", "1.0"} <= set(store.conditions["condition"])


@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_the_row_names_of_r_are_left_out(load, cases, separator):
    store, _ = load((cases / "r-row-names.tsv").read_text().replace("\t", separator), None)

    names = ["row", "model", "condition", "draw", "src", "dst"]
    rows = pl.read_csv(
        cases / "r-row-names.tsv", separator="\t", skip_rows=1, has_header=False, new_columns=names
    )
    assert set(store.edges.select(names[1:]).rows()) == set(rows.drop("row").rows())


def test_rows_with_a_cell_too_many_are_not_shifted(load):
    with pytest.raises(tc.InputError, match="3 cells under 2 headings"):
        load("src\tdst\ninput\tm0\t0.5\nm0\tlogits\t0.2\n")


def test_a_general_verb_needs_only_the_table_that_it_reads(cli, cases, tmp_path):
    store = tmp_path / "store"
    cli("import", store, cases / "ceiling.csv", "--model", "gpt2")

    means = tc.analyze(store, "mean", table="metrics", value="value", by="condition")

    assert means.select("condition", "estimate").rows() == [("easy", 1), ("hard", 0.96)]
    said = cli("analyze", store, "mean", "--table", "outcomes", "--value", "correct", status=2)
    assert "has no outcomes" in said.err


@pytest.mark.parametrize("test", [tc.mann_whitney, tc.kruskal_wallis])
def test_a_small_tied_sample_gets_its_exact_p_value(cases, test):
    """Two of the 20 ways to split six values in half are as extreme."""
    result = test(pl.read_csv(cases / "ceiling.csv"), "accuracy", group="condition")
    assert result["p_value"].drop_nulls().to_list() == [pytest.approx(0.1)]


def test_a_sheet_whose_headings_are_not_ours_is_named_as_skipped(cli, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["model", "condition", "draw", "src", "dst"])
    book.active.append(["pythia-70m", "a", 1, "input", "m0"])
    book.create_sheet("Second draw").append(["origin", "goal"])
    book.save(tmp_path / "edges.xlsx")

    said = cli("import", tmp_path / "store", tmp_path / "edges.xlsx")

    assert "sheet Second draw: skipped" in said.out + said.err
    assert len(tc.open(tmp_path / "store").edges) == 1
