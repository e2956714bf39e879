"""Circuits from other tools, through the command."""

import json
import pickle
import random

import polars as pl
import pytest
import torch

import tidycircuits as tc
from circuit_files import (
    KEPT,
    SCORED,
    SELECTIONS,
    acdc_edges,
    drawing,
    eap_json,
    eap_tensors,
    prune_scores,
    saved,
    scores,
    ukp,
)
from tidycircuits.io.formats import registry
from tidycircuits.io.formats.parsed import ParsedCircuit, all_kept
from tidycircuits.io.importing.importer import _Importer

CELL = "--model toy --condition a --draw 1"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def edge_set(rows):
    return set(rows.select("src", "dst", "port").rows())


@pytest.fixture
def load(cli, tmp_path):
    """Imports a file whose name says nothing. Gives the store and the output, or the error."""

    def run(content, flags=CELL, status=0):
        file = write(tmp_path / "circuit.dat", content)
        store = tmp_path / "store"
        said = cli("import", store, file, *flags.split(), status=status)
        return said.err if status else (tc.open(store), said.out)

    return run


@pytest.mark.parametrize("name", SELECTIONS)
def test_every_format_gives_the_same_edges_and_is_named(load, name):
    store, said = load(SELECTIONS[name])

    assert edge_set(store.edges) == KEPT
    assert f"; {name.partition(',')[0]};" in said
    assert "split ports" in said
    assert tc.validate(store.path) == []


@pytest.mark.parametrize("name", SCORED)
def test_scores_need_a_rule_and_keep_their_sign(load, name):
    assert "pass --top-k N or --threshold T" in load(SCORED[name], status=2)

    store, said = load(SCORED[name], f"{CELL} --top-k 7 --threshold 5 --keep-dead-ends")

    stored = store.scores.select("src", "dst", "port", "score").rows()
    assert {row[:3]: row[3] for row in stored} == scores()
    by_size = sorted(scores(), key=lambda edge: -abs(scores()[edge]))
    assert edge_set(store.edges.filter(size=7)) == set(by_size[:7])
    assert edge_set(store.edges.filter(threshold=5)) == {
        e for e, s in scores().items() if abs(s) >= 5
    }
    assert "46 scores" in said


def test_the_real_files_give_their_published_counts(cli, reference, published, tmp_path):
    store = tmp_path / "store"
    mib = reference / "mib-ioi-eap-ig.json"
    flags = ["--model", "gpt2", "--condition", "ioi", "--draw", 1]

    assert (
        "380 of 1,324 edges" in cli("import", store, reference / "pythia_70m_low_draw_1.json").out
    )
    assert "756 of 32,491 edges" in cli("import", store, mib, *flags).out
    assert "276 of 32,491 edges" in cli("import", store, mib, *flags, "--top-k", 324).out
    assert (
        "667 of 11,611"
        in cli("import", store, mib, *flags, "--collapse-ports", "--variant", "j").out
    )

    edges = tc.open(store).edges
    same = published("edges").filter(model="pythia-70m", condition="low", draw=1)
    assert edge_set(edges.filter(model="pythia-70m")) == edge_set(
        same.with_columns(port=pl.lit("joint"))
    )
    collapsed = tc.collapse_ports(
        edges.filter(pl.col("size").is_null(), pl.col("variant").is_null(), model="gpt2")
    )
    assert edge_set(collapsed) == edge_set(edges.filter(variant="j"))


@pytest.mark.parametrize(("split", "parallel"), [(False, False), (False, True), (True, True)])
def test_the_shapes_of_prune_scores_give_the_graph(load, split, parallel):
    values = scores(split, parallel)

    store, _ = load(saved(prune_scores(values, split, parallel)), f"{CELL} --scores-only")

    assert {
        r[:3]: r[3] for r in store.scores.select("src", "dst", "port", "score").rows()
    } == values
    assert store.models.select("n_layers", "n_heads", "blocks", "ports", "n_edges").rows() == [
        (2, 2, "parallel" if parallel else "serial", "split" if split else "joint", len(values))
    ]


def test_prune_scores_without_mlps_per_position_and_nested(load):
    def scored(head):
        at = torch.tensor([[[0.0], [0.0]], [[0.0], [1.0]]]) * head
        later = torch.zeros(2, 2, 3).index_put_((*map(torch.tensor, (0, 0, 2)),), torch.tensor(1.0))
        hooks = {"blocks.0.hook_attn_in": at, "blocks.1.hook_attn_in": later}
        return hooks | {"blocks.1.hook_resid_post": torch.eye(5)[3:]}

    content = saved({"IOI": {"Mine": scored(1)}, "Docstring": {"Mine": scored(0)}})
    assert "pass --merge-positions" in load(content, "--model toy --draw 1", status=2)

    store, said = load(content, "--model toy --draw 1 --merge-positions")

    assert store.circuits.select("method", "condition", "n_edges").rows() == [
        ("Mine", "Docstring", 3),
        ("Mine", "IOI", 4),
    ]
    assert set(store.edges.filter(condition="IOI").select("src", "dst").rows()) == {
        ("input", "a0.h1"),
        ("a0.h1", "a1.h0"),
        ("a1.h0", "logits"),
        ("a1.h1", "logits"),
    }
    assert "attention-only" in said


def test_acdc_edges_that_carry_nothing_are_dropped_and_counted(load):
    cut, beside = ("m0", "a1.h0", "q"), ("a0.h1", "m0", "joint")
    content = saved(dict.fromkeys(acdc_edges(wired=KEPT - {cut}), True))

    store, said = load(content, f"{CELL} --shape 2 2 parallel")

    assert edge_set(store.edges) == KEPT - {cut, beside}
    assert "cut inside the head, dropped: 1" in said
    assert "MLP beside it, dropped: 1" in said


def test_edge_pruning_needs_to_be_told_of_unlisted_inputs_and_of_groups(load):
    bare, llama = '[["m0", "resid_post"]]', '[["embeds", "a0.h1.k"], ["embeds", "a0.h1.q"]]'
    assert "--input-edges all" in load(bare, status=2)
    assert "--shape" in load(bare, f"{CELL} --input-edges all", status=2)
    assert "--kv-groups" in load(llama, status=2)

    load(bare, f"{CELL} --input-edges all --shape 2 2 serial")
    load("[]", "--model toy --condition empty --draw 1 --input-edges listed")
    store, _ = load(llama, "--model big --condition a --draw 1 --shape 1 4 serial --kv-groups 2")

    inputs = {edge for edge in scores() if edge[0] == "input"}
    assert edge_set(store.edges.filter(model="toy")) == inputs | {("m0", "logits", "joint")}
    assert store.circuits.filter(condition="empty")["n_edges"].item() == 0
    assert edge_set(store.edges.filter(model="big")) == {
        ("input", "a0.h1", "q"),
        ("input", "a0.h2", "k"),
        ("input", "a0.h3", "k"),
    }


@pytest.mark.parametrize(
    "content",
    [ukp(), ukp(edges=None), ukp().replace(": 2,", ": 2.0,").replace(": 2}", ": 2.0}")],
    ids=range(3),
)
def test_a_ukp_file_names_its_own_circuit(load, content):
    store, _ = load(content, "")

    assert store.edges.select("model", "condition", "draw", "threshold", "src", "dst").rows() == [
        ("pythia-70m", "very_high", 2, 0.002, "input", "a1.h2"),
        ("pythia-70m", "very_high", 2, 0.002, "m0", "logits"),
    ]


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


class RunsCodeInsideATensor(RunsCode):
    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(RunsCode(self.path)),)


@pytest.mark.parametrize("save", [saved, pickle.dumps, lambda value: pickle.dumps(value, 0)])
@pytest.mark.parametrize("payload", [RunsCode, RunsCodeInsideATensor])
def test_no_file_gets_to_run_code(load, tmp_path, save, payload):
    error = load(save({"blocks.0.hook_attn_in": payload(tmp_path / "ran")}), status=2)

    assert "code is never run" in error
    assert "torch.save" in error
    assert not (tmp_path / "ran").exists()


_SCORES = prune_scores(scores())
_NAN = scores() | {("input", "m0", "joint"): float("nan")}
REFUSED = [
    (eap_json(nodes={"m0": {"score": 0.5}}), CELL, "no head or MLP is selected"),
    (eap_json(nodes={"m0.17": True}), CELL, "neuron-level"),
    (eap_tensors(neurons_in_graph=torch.ones(2)), CELL, "neuron-level"),
    (eap_tensors(edges_in_graph=torch.ones(2)), CELL, "shape [7, 15]"),
    (eap_json(values=_NAN), CELL, "input -> m0 is NaN"),
    (eap_json(edges={"m1->m0": {"in_graph": True}}), CELL, "backward edge"),
    (eap_json(edges={"input->m0": {"score": "high"}}), CELL, "'input->m0' is not"),
    (eap_json(values=scores() | {("m1", "logits", "joint"): 1e999}), CELL, "is infinite"),
    (eap_json()[:-9], CELL, "not valid JSON"),
    (eap_json(), "--model gpt2 --condition a --draw 1", "gpt2 has 12 layers"),
    (eap_json(), "--model toy", "pass --condition, --draw"),
    (eap_json(), f"{CELL} --top-k 47", "only 46 edges are scored"),
    (saved(_SCORES | {"blocks.0.hook_resid_mid": torch.ones(1)}), CELL, "unfactorised"),
    (saved(_SCORES | {"blocks.1.hook_mlp_in": torch.ones(2)}), CELL, "shape [2], not [6]"),
    (saved(_SCORES)[:-40], CELL, "cut short"),
    (pickle.dumps(_SCORES)[:-40], CELL, "not a readable pickle"),
    (saved({"weight": torch.ones(2)}), CELL, "it holds no EAP-IG graph"),
    (SELECTIONS["auto-circuit ACDC, torch"], f"{CELL} --top-k 3", "not effects"),
    (SELECTIONS["ACDC drawing"][:-20], CELL, "cut short"),
    ('digraph {\n"<m0>" [pos="1,2"];\n}', CELL, "a layout of nodes"),
    (drawing([("m0", "h3")]), CELL, "unknown node 'h3'"),
    (ukp(total_edges=3), "", "total_edges is 3, but 2"),
    (ukp(model="pythia-160m"), "", "graph has 11467"),
    (ukp(), "--condition low", "disagrees with low"),
    ('{"optimizer": {"lr": 1}}', CELL, "no known circuit format"),
]


@pytest.mark.parametrize(("content", "flags", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_what_cannot_be_compared_is_refused_by_name(load, tmp_path, content, flags, message):
    error = load(content, flags, status=2)

    assert message in error
    assert "circuit.dat" in error
    assert len(error.splitlines()) == 1
    assert not (tmp_path / "store").exists()


def test_a_folder_is_read_by_its_paths_and_what_is_left_out_is_said(cli, tmp_path, snapshot):
    folder = tmp_path / "run [1]"
    store = tmp_path / "store"
    for name in ("step1k/draw_1", "step1k/2", "very_late_step30000/01", "step512/1"):
        write(folder / f"{name}.JSON", eap_json())
    for stray in ("step512/._1.json", "__MACOSX/a/1.json", "~$metrics.xlsx", "config.json"):
        write(folder / stray, "junk")
    write(folder / "log.csv", "epoch,loss\n1,2\n")
    write(folder / "metrics.csv", "condition,draw,test_condition,metric,value\nstep1k,2,a,kl,1\n")
    flags = ["--model", "toy", "--order"]

    said = cli("import", store, folder, "--pattern", "{condition}/{draw}.json", *flags)

    found = tc.open(store)
    assert found.conditions.rows() == [
        ("step512", 512),
        ("step1k", 1000),
        ("very_late_step30000", 30000),
    ]
    assert found.circuits.filter(kind="discovered")["draw"].to_list() == [1, 2, 1, 1]
    assert len(found.metrics) == 1
    *skipped, order = said.err.splitlines()
    assert "order is step512 < step1k < very_late_step30000" in order
    assert [line.split(": ")[:2] for line in skipped] == [
        [str(folder / name), "skipped"] for name in ("config.json", "log.csv")
    ]
    before = snapshot(store)
    assert "Nothing new" in cli("import", store, folder / "{condition}/{draw}.json", *flags).out
    assert snapshot(store) == before
    assert (
        "matches the pattern"
        in cli("import", store, folder, "--pattern", "{draw}.pt", status=2).err
    )


def test_mib_paths_name_the_method_task_and_model(tmp_path):
    path = tmp_path / "EAP-IG-inputs_patching_edge/arc-easy_qwen2.5/importances.json"
    write(path, eap_json(kept=()))

    tc.import_files(tmp_path / "store", tmp_path, draw=1, scores_only=True)

    assert tc.open(tmp_path / "store").circuits.select(
        "model", "method", "variant", "condition"
    ).rows() == [("qwen2.5", "EAP-IG-inputs", "patching", "arc-easy")]


def test_slips_between_files_are_named(cli, tmp_path):
    one = write(tmp_path / "low/1.json", eap_json())
    write(tmp_path / "Low./1.json", eap_json(kept=list(KEPT)[:2]))
    store = tmp_path / "store"
    paths = [tmp_path / "{condition}/{draw}.json", "--model", "toy"]

    assert "tell them apart" in cli("import", store, tmp_path, *CELL.split(), status=2).err
    assert (
        "1.json: the condition 'low' differs from 'Low.'"
        in cli("import", store, *paths, status=2).err
    )
    cli("import", store, *paths, "--distinct-labels", "--top-k", 9)

    metrics = write(tmp_path / "m.csv", "test_condition,metric,value\nlow,accuracy,1\n")
    flags = ["--model", "toy", "--condition", "low", "--draw", 1]
    assert "--set size=9 selection=magnitude" in cli("import", store, metrics, *flags).err
    assert not cli("import", store, metrics, *flags, "--set", "size=9", "selection=magnitude").err
    assert (
        "no file has a column 'x'"
        in cli("import", store, one, metrics, *flags, "--column", "value=x", status=2).err
    )


def test_a_new_format_is_one_function_and_one_row(load, monkeypatch, cli, capsys):
    def read(file):
        pairs = [tuple(line.split(" feeds ")) for line in file.content.splitlines()]
        return [ParsedCircuit(all_kept(pairs))]

    row = registry.CircuitFormat("Prose", (".txt",), registry.TEXT, lambda t: " feeds " in t, read)
    monkeypatch.setattr(registry, "CIRCUIT_FORMATS", (*registry.CIRCUIT_FORMATS, row))

    store, said = load("embed feeds MLP 0\nMLP 0 feeds Resid End\n")

    assert edge_set(store.edges) == {("input", "m0", "joint"), ("m0", "logits", "joint")}
    assert "; Prose;" in said
    with pytest.raises(SystemExit):
        cli("import", "--help")
    assert "Prose" in capsys.readouterr().out


def _garbled(content, chance):
    """Bytes changed, cut or repeated; in JSON, also a value replaced by one of another type."""
    content = content if isinstance(content, bytes) else content.encode()
    if content[:1] in b"[{" and chance.random() < 0.7:
        parent = document = json.loads(content)
        while True:
            key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (isinstance(parent[key], dict | list) and parent[key]) or chance.random() < 0.3:
                break
            parent = parent[key]
        odd = [
            None,
            True,
            -1,
            10**400,
            1e308,
            float("inf"),
            "",
            "\ud800",
            "{x}",
            [],
            [[]],
            {},
            {"": []},
        ]
        parent[key] = chance.choice(odd)
        return json.dumps(document).encode()
    at = chance.randrange(min(len(content), 1500))
    n = chance.choice([1, 1, 2, 8])
    middle = chance.choice([chance.randbytes(n), b"", content[at : at + n] * 2])
    return content[:at] + middle + content[at + n :]


def fuzz(folder, rounds, seed, monkeypatch):
    """Garbled files must be read or refused. Nothing is committed, which would only take time."""
    monkeypatch.setattr(_Importer, "finish", lambda *_: False)
    chance = random.Random(seed)
    samples = [*SELECTIONS.values(), *SCORED.values(), ukp()]
    refused = 0
    for _ in range(rounds):
        sample = chance.choice(samples)
        path = write(folder / "garbled", _garbled(sample, chance))
        cell = {} if sample is samples[-1] else {"model": "toy", "condition": "a", "draw": 1}
        threshold = [1] if sample in SCORED.values() else []
        try:
            tc.import_files(folder / "store", path, threshold=threshold, **cell)
        except tc.InputError:
            refused += 1
    return refused


def test_garbled_files_are_read_or_refused_and_never_crash(tmp_path, monkeypatch):
    assert 100 < fuzz(tmp_path, 300, 0, monkeypatch) < 300
