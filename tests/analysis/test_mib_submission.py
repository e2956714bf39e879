"""A submission to MIB, read back with the standard library and held to MIB's stated rules."""

import json

import numpy as np
import polars as pl
import pytest

import tidycircuits as tc
from plain_selection import on_a_path

N_EDGES = 32_491
PERCENTAGES = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)
LIMITS = [int(percentage / 100 * N_EDGES) for percentage in PERCENTAGES]
IOI = {"model": "gpt2", "condition": "ioi", "draw": 1}


def every_edge(n_layers, n_heads):
    """Of a model with serial blocks and split ports."""
    edges, sources = [], ["input"]
    for layer in range(n_layers):
        heads = [f"a{layer}.h{head}" for head in range(n_heads)]
        edges += [(src, head, port) for src in sources for head in heads for port in "qkv"]
        sources += heads
        edges += [(src, f"m{layer}", "joint") for src in sources]
        sources.append(f"m{layer}")
    return edges + [(src, "logits", "joint") for src in sources]


def positive_scores(n_layers=12, n_heads=12):
    rows = pl.DataFrame(every_edge(n_layers, n_heads), ["src", "dst", "port"], orient="row")
    return rows.with_columns(score=np.random.default_rng(0).permutation(len(rows)) + 1.0)


def add(store, rows, **options):
    rows.write_parquet(file := store.with_name("rows.parquet"))
    tc.import_files(store, file, **IOI | options)
    return store


def edge_name(src, dst, port):
    return f"{src}->{dst}" + ("" if port == "joint" else f"<{port}>")


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*json"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("mib") / "store"
    return add(path, positive_scores(), top_k=[20, *LIMITS, 20_000])


def test_mibs_own_example_comes_back_with_every_score(reference, cli, tmp_path):
    example = reference / "mib-ioi-eap-ig.json"
    tc.import_files(tmp_path / "store", example, **IOI | {"model": "openai-community/gpt2"})

    said = cli("export", tmp_path / "store", "scores", "-o", tmp_path / "out", "--mib")

    assert files_in(tmp_path / "out") == ["ioi_gpt2/importances.json"]
    ours = json.loads((tmp_path / "out/ioi_gpt2/importances.json").read_text())
    theirs = json.loads(example.read_text())
    assert {name: edge["score"] for name, edge in ours["edges"].items()} == {
        name: edge["score"] for name, edge in theirs["edges"].items()
    }
    assert ours["nodes"].keys() == theirs["nodes"].keys()
    for key in ("n_layers", "n_heads", "parallel_attn_mlp"):
        assert ours["cfg"][key] == theirs["cfg"][key]
    assert "needs at least two tasks and two models" in said.err


def test_the_nine_circuits_are_the_best_edges_within_mibs_sizes(store, tmp_path):
    files = tc.export_mib(store, "edges", tmp_path)

    assert files == sorted((tmp_path / "ioi_gpt2").iterdir())
    ranked = positive_scores().sort("score", descending=True).drop("score").rows()
    sizes = []
    for file, limit in zip(files, LIMITS, strict=True):
        edges = json.loads(file.read_text())["edges"]
        kept = {name for name, edge in edges.items() if edge["in_graph"]}
        assert len(edges) == N_EDGES
        assert kept == {edge_name(*edge) for edge in on_a_path(ranked[:limit])}
        sizes.append(len(kept))
    assert sizes[0] == 0 < sizes[-1]  # an empty circuit has its file too


def test_two_stores_make_one_submission(store, cli, tmp_path):
    qwen = {"model": "Qwen/Qwen2.5-0.5B", "condition": "mcqa", "shape": (24, 14, "serial")}
    other = add(tmp_path / "qwen", positive_scores(24, 14), **qwen, scores_only=True)

    cli("export", store, "scores", "-o", tmp_path / "out", "--mib")
    said = cli("export", other, "scores", "-o", tmp_path / "out", "--mib")

    names = ["ioi_gpt2/importances.json", "mcqa_qwen2.5/importances.json"]
    assert files_in(tmp_path / "out") == names
    assert "leaderboard" not in said.err


def test_each_refusal_names_the_flag_that_leads_on_to_a_submission(cli, tmp_path):
    store = tmp_path / "store"
    for condition, draw in (("abba", 1), ("baba", 1), ("abba", 2)):
        rows = positive_scores().with_columns(pl.col("score") * draw)
        add(store, rows, condition=condition, draw=draw, scores_only=True)
    command = ["export", store, "scores", "-o", tmp_path / "out", "--mib"]

    for flags in ("--mib-name ioi_gpt2", "--where condition=abba", "--where draw=1"):
        assert flags in cli(*command, status=2).err
        assert not (tmp_path / "out").exists()
        command += flags.split()
    cli(*command)

    edges = json.loads((tmp_path / "out/ioi_gpt2/importances.json").read_text())["edges"]
    assert max(edge["score"] for edge in edges.values()) == N_EDGES


@pytest.mark.parametrize(
    ("imported", "table", "asked", "message"),
    [
        ({"collapse_ports": True}, "scores", {}, 'joint ports, .* ports = "split"'),
        ({"collapse_ports": True, "top_k": LIMITS[:8]}, "edges", {}, "from 6,499 to 16,245 edges"),
        ({"model": "gpt2-medium"}, "scores", {}, "the model gpt2-medium is none of MIB's"),
        ({"condition": "mcqa"}, "scores", {}, "mcqa is none of MIB's tasks for gpt2, .*: ioi"),
        ({"model": "mine"}, "scores", {"mib_name": "ioi_gpt2"}, "mine: the model's shape is"),
        ({}, "scores", {"mib_name": "ioi_llama3"}, "has 32 layers .* but gpt2 has 12"),
        ({}, "scores", {"mib_name": "ioi-gpt2"}, "did you mean 'ioi_gpt2'"),
        ({}, "scores", {"where": {"draw": 2}}, "store: it has no scores with draw 2"),
        ({}, "scores", {"where": {"src": "m0"}}, "column of a circuit 'src' is unknown"),
        ({}, "edges", {}, "for ioi_gpt2, no circuit has from 33 to 64 edges, .* of 0.2%"),
        ({}, "metrics", {}, "of scores or of edges, and not of metrics"),
    ],
)
def test_what_mib_cannot_take_is_refused_with_its_cause(tmp_path, imported, table, asked, message):
    store = add(tmp_path / "store", positive_scores(), **{"top_k": 32} | imported)

    with pytest.raises(tc.InputError, match=message):
        tc.export_mib(store, table, tmp_path / "out", **asked)
    assert not (tmp_path / "out").exists()


def test_scores_of_only_some_edges_are_refused(tmp_path):
    store = add(tmp_path / "store", positive_scores().head(100), scores_only=True)

    with pytest.raises(tc.InputError, match="only 100 of the 32,491 edges have a score"):
        tc.export_mib(store, "scores", tmp_path / "out")


def test_a_folder_is_written_again_but_never_gets_both_layouts(store, tmp_path):
    assert tc.export_mib(store, "scores", tmp_path) == tc.export_mib(store, "scores", tmp_path)

    with pytest.raises(tc.InputError, match=r"already holds importances\.json"):
        tc.export_mib(store, "edges", tmp_path)
    for folder in (tmp_path / "ioi_gpt2/importances.json", tmp_path / "{draw}"):
        with pytest.raises(tc.InputError, match="the plain name of a folder"):
            tc.export_mib(store, "scores", folder)
    assert files_in(tmp_path) == ["ioi_gpt2/importances.json"]
