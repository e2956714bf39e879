"""Circuits and tables on their way out."""

import io
import json
import re
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from polars.testing import assert_frame_equal

import tidycircuits as tc
from circuit_files import KEPT, eap_json, prune_scores, scores
from designs import edge_frame
from tidycircuits.report.render import draw

AWKWARD = ["<script>", "$x_$", "=SUM(A1)", "../x", "语言", "a|b\\", "[1]*50%", "..", "_a_ `b`"]
MODELS = pl.DataFrame({"model": "toy", "n_layers": 2, "n_heads": 2, "blocks": "serial"})


def flat(edges, **columns):
    rows = pl.DataFrame(list(edges), ["src", "dst", "port"], orient="row")
    return rows.with_columns(**{name: pl.lit(value) for name, value in columns.items()})


@settings(max_examples=12)
@given(
    split=st.booleans(),
    parallel=st.booleans(),
    label=st.sampled_from(AWKWARD),
    ending=st.sampled_from([".json", ".pt"]),
    data=st.data(),
)
def test_export_then_import_is_the_identity_on_circuits(split, parallel, label, ending, data):
    every = list(scores(split, parallel))
    kept = data.draw(st.lists(st.sampled_from(every), unique=True, min_size=1) | st.just(every))
    values = data.draw(st.lists(st.floats(-1e6, 1e6), min_size=len(every), max_size=len(every)))
    cell = {"model": "toy", "method": label, "condition": label, "draw": 1}
    tables = [
        MODELS.with_columns(
            blocks=pl.lit("parallel" if parallel else "serial"),
            ports=pl.lit("split" if split else "joint"),
        ),
        flat(kept, **cell, threshold=0.1),
        flat(kept, **cell | {"condition": None, "kind": "core", "sharing": 2}),
        flat(every, **cell, kind="scored", meaning=label).with_columns(score=pl.Series(values)),
        pl.DataFrame(cell | {"draw": 2, "kind": "discovered", "n_edges": 0}),
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for i, rows in enumerate(tables):
            rows.write_parquet(folder / f"{i}.parquet")
        tc.import_files(folder / "first", folder)
        first = tc.open(folder / "first")
        pattern = "{kind}/{condition}/{draw}" + ending

        files = [
            f
            for t in ("edges", "scores")
            for f in tc.export_table(first, t, folder / "out" / pattern)
        ]
        tc.import_files(folder / "second", folder / "out")

        assert [file.resolve().parents[2] for file in files] == [(folder / "out").resolve()] * 4
        for table in ("circuits", "edges", "scores"):
            assert_frame_equal(
                tc.open(folder / "second").table(table), first.table(table), check_exact=True
            )


def test_exports_equal_what_the_tools_would_write(tmp_path):
    cell = {"model": "toy", "condition": "a", "draw": 1}
    scored = flat(scores(), **cell).with_columns(score=pl.Series(list(scores().values())))

    tc.export_circuits(scored, tmp_path / "scores.pt", models=MODELS)
    tc.export_circuits(flat(KEPT, **cell), tmp_path / "kept.json", models=MODELS)

    torch.testing.assert_close(
        torch.load(tmp_path / "scores.pt", weights_only=True), prune_scores(scores())
    )
    written = json.loads((tmp_path / "kept.json").read_text())
    ones = {edge: float(edge in KEPT) for edge in scores()}
    assert written["edges"] == json.loads(eap_json(values=ones))["edges"]
    assert {name for name, node in written["nodes"].items() if node["in_graph"]} == {
        end for edge in KEPT for end in edge[:2]
    }


def test_a_core_goes_to_eap_ig_with_all_three_ports(cli, tmp_path):
    circuits = {("a", 1): [0, 1, 5], ("b", 1): [1, 5, 9], ("a", 2): [0], ("b", 2): [0]}
    edge_frame(circuits, "pythia-14m").write_csv(tmp_path / "edges.csv")
    store = tmp_path / "store"
    cli("import", store, tmp_path / "edges.csv")
    core = tmp_path / "core.json"

    assert "put {draw} in it" in cli("export", store, "combine", "-o", core, status=2).err
    assert (
        "no row" in cli("export", store, "combine", "-o", core, "--where", "draw=3", status=2).err
    )
    cli("export", store, "combine", "-o", core, "--where", "draw=1")

    edges = json.loads(core.read_text())["edges"]
    assert {name for name, edge in edges.items() if edge["in_graph"]} == {
        f"input->{head}<{port}>" for head in ("a0.h1", "a1.h0") for port in "qkv"
    }
    assert "only edges and scores" in cli("export", store, "jaccard", "-o", core, status=2).err
    cli("export", store, "size", "-o", tmp_path / "size.tex")
    assert "\na & 2 {[}" in (tmp_path / "size.tex").read_text()


def test_labels_stay_text_in_markdown_latex_and_spreadsheets(tmp_path):
    rows = pl.DataFrame({"=p_value": AWKWARD, "x": 1 / 3, "empty": None})
    for ending in ("md", "tex", "tsv"):
        tc.write_table(rows, tmp_path / f"table.{ending}")
    markdown, latex, tsv = (
        (tmp_path / f"table.{e}").read_text("utf-8") for e in ("md", "tex", "tsv")
    )

    cells = [
        t.children for t in MarkdownIt("js-default", {"html": True}).parse(markdown) if t.children
    ]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert [cell[0].content for cell in cells[::2]] == ["=p_value", *AWKWARD]
    assert latex.split("\\midrule\n")[1].split(" \\\\\n")[:7] == [
        r"\textless{}script\textgreater{}",
        r"\$x\_\$",
        "=SUM(A1)",
        "../x",
        r"\ifdefined\Umathcode 语言\else(U+8BED U+8A00)\fi{}",
        r"a\textbar{}b\textbackslash{}",
        r"{[}1]{*}50\%",
    ]
    assert not re.search(r"(?m)^=", tsv)
    assert pl.read_csv(io.StringIO(tsv), separator="\t")["x"][0] == 1 / 3


def test_labels_stay_text_in_figures():
    rows = pl.DataFrame({"label": AWKWARD[:5], "estimate": 1.0, "conf_low": 0.0, "conf_high": 2.0})

    svg = ElementTree.fromstring(draw(tc.plot_estimates(rows, x="label")))

    assert {text.text for text in svg.findall(".//{*}text")} >= set(AWKWARD[:5])
    assert not svg.findall(".//{*}script")


def test_a_circuit_of_unknown_shape_or_outside_its_graph_is_not_written(tmp_path):
    rows = flat([("input", "m5", "joint")], model="toy", condition="a", draw=1)

    for models, message in ((None, "shape is unknown"), (MODELS, "unknown node 'm5'")):
        with pytest.raises(tc.InputError, match=message):
            tc.export_circuits(rows, tmp_path / "circuit.json", models=models)
    assert not list(tmp_path.iterdir())
