"""The script that builds the reference folder, on made-up clones in the authors' layout."""

import json
import shutil
import subprocess
from itertools import product

import polars as pl
import pytest

import make_reference
from make_reference import CONDITIONS, COPIES, DRAWS, EAP_IG, MIB, MODELS, TABLES, UKP, fingerprint

POOL = list(range(100, 140))
CSV_FILES = {
    f"{make_reference.CONTROLS}/cross_draw_eval.csv": """\
model,band,source_draw,test_draw,is_same_draw,n_edges,accuracy,top5_accuracy
pythia-70m,low,draw_1,draw_1,True,2,0.9,0.9
pythia-70m,low,draw_1,draw_2,False,2,0.11,0.12
pythia-1b,low,draw_1,draw_2,False,2,0.9,0.9
""",
    f"{make_reference.CONTROLS}/threshold_eval_results.csv": """\
model,draw,threshold_k,test_band,n_edges,accuracy,top5_accuracy
pythia-70m,draw_2,3,high,2,0.21,0.22
""",
    f"{make_reference.CONTROLS}/cross_band_eval_results.csv": """\
model,draw,source_band,test_band,circuit_type,k_sample,n_edges,accuracy,top5_accuracy
pythia-70m,draw_2,low,high,cross_band,0,2,0.9,0.9
pythia-70m,draw_2,random,high,random,4,2,0.31,0.32
""",
    f"{make_reference.CONTROLS}/source_vs_edge_comparison.csv": """\
model,draw,test_band,source_level_acc,source_level_top5,source_level_prob,edge_level_acc
pythia-70m,draw_2,high,0.41,0.42,0.9,0.9
""",
    f"{make_reference.CONTROLS}/zero_ablation_edge_cross_band.csv": """\
model,draw,source_band,test_band,circuit_type,n_edges,accuracy,top5_accuracy
pythia-70m,draw_2,low,high,cross_band,2,0.51,0.52
""",
    f"{make_reference.CONTROLS}/zero_ablation_edge_universal.csv": """\
model,draw,test_band,circuit_type,n_edges,accuracy,top5_accuracy
pythia-70m,draw_2,high,universal_edge,2,0.61,0.62
""",
    make_reference.FEATURES: """\
model,band,draw,n_edges,skip_fraction
pythia-70m,low,draw_3,2,0.5
pythia-1.4b,low,draw_3,4,0.25
""",
    make_reference.COUNTS: '"token_id","token_string","count"\r\n'
    '"7","Ġ""","11000000000"\r\n"2",",","5"\r\n',
}


def measured(value, **more):
    return {"accuracy": value, "top5_accuracy": value, "mean_correct_prob": value} | more


def files_of_a_circuit(model, condition, draw):
    name = model.replace("-", "_")
    folder = f"{name}/{condition}/draw_{draw}"
    circuit = {"model": model, "band": condition, "draw": f"draw_{draw}", "threshold": 0.01}
    edge = {"src_type": "attn", "src_layer": 0, "src_head": draw, "dst_type": "mlp_in"}
    example = {"example_idx": 0, "correct": False, "top5_correct": True, "correct_prob": 0.25}
    files = {
        f"{make_reference.CIRCUITS}/{name}_{condition}_draw_{draw}.json": circuit
        | {"total_edges": 1, "edges": [edge | {"dst_layer": 2, "dst_head": None}]},
        f"{make_reference.DISCOVERY}/{folder}/metrics.json": {
            "base_metrics": measured(1.0),
            "ablation_metrics": measured(0.0, kl_div=3.0),
            "cross_band": {
                test: {"base": measured(1.0), "circuit": measured(index / 8, kl_div=2.0)}
                for index, test in enumerate(CONDITIONS)
            },
        },
    }
    for index, test in enumerate(CONDITIONS):
        examples = [example | {"top1_prediction": index}]
        files[f"{make_reference.OUTCOMES}/{folder}/{test}.json"] = {"examples": examples}
    return files


def json_files():
    files = {}
    for model, condition, draw in product(MODELS, CONDITIONS, DRAWS):
        files |= files_of_a_circuit(model, condition, draw)
    point = {"threshold": 0.01, "size_fraction": 0.1, "n_edges": 9, "kl_div": 0.5, "accuracy": 0.4}
    point |= {"retention": 0.8, "is_pareto_optimal": True}
    for model in MODELS:
        path = f"{make_reference.SWEEPS}/{model.replace('-', '_')}/pareto_analysis.json"
        files[path] = {"sweep_points": [point]}
    for condition in CONDITIONS:
        tokens = [{"token_id": token} for token in POOL]
        files[f"{make_reference.POOLS}/lsc_pool_{condition}.json"] = {"tokens": tokens}
    sequences = [POOL[start : start + 16] + POOL[start : start + 5] for start in range(4)]
    examples = [{"token_ids": ids, "target_token_id": ids[5]} for ids in sequences]
    for draw, condition, split in product(DRAWS, CONDITIONS, ["train", "test"]):
        path = f"{make_reference.SEQUENCES}/draw_{draw}/{condition}/{split}.json"
        files[path] = {"examples": examples}
    return files


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


@pytest.fixture(scope="module")
def clones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clones")
    for name, (repository, path) in COPIES.items():
        write(folder / repository.name / path, f"made-up {name}\n")
    for path, text in CSV_FILES.items():
        write(folder / UKP.name / path, text)
    for path, content in json_files().items():
        write(folder / UKP.name / path, json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def table(clones):
    return lambda name: TABLES[f"{name}.parquet"](clones / UKP.name)


@pytest.fixture
def made_up_digests(clones, tmp_path, monkeypatch):
    """Records what the made-up clones give, in place of the published results."""
    monkeypatch.setattr(make_reference, "RECORDED", {})
    assert make_reference.build(clones, tmp_path / "recorded") == {}
    recorded = {name: fingerprint(tmp_path / "recorded" / name) for name in [*TABLES, *COPIES]}
    monkeypatch.setattr(make_reference, "RECORDED", recorded)


def test_the_recorded_digests_are_those_of_the_reference_files(reference):
    names = {*TABLES, *COPIES} - {"LICENSE", "NOTICE"}
    assert {name: fingerprint(reference / name) for name in names} == make_reference.RECORDED


def test_the_tables_have_the_columns_of_the_reference_tables(table, published):
    for name in ["conditions", "edges", "outcomes", "metrics", "prompts", "sweep", "token_counts"]:
        assert table(name).schema == published(name).schema


def test_a_digest_ignores_only_row_order_and_the_last_digits(tmp_path):
    def digest(**columns):
        pl.DataFrame(columns).write_parquet(tmp_path / "table.parquet")
        return fingerprint(tmp_path / "table.parquet")

    expected = digest(draw=[1, 2], value=[0.3, 1e-9])
    assert digest(draw=[2, 1], value=[1e-9, 0.1 + 0.2]) == expected
    assert digest(draw=[2, 1], value=[0.3, 1e-9]) != expected
    assert digest(draw=[1, 2], value=[0.3, 1.00001e-9]) != expected
    assert digest(seed=[1, 2], value=[0.3, 1e-9]) != expected


def test_edges_and_outcomes_are_labelled_by_their_circuit(table):
    circuits = list(product(MODELS, CONDITIONS, DRAWS))
    assert table("edges").rows() == [
        (model, condition, draw, f"a0.h{draw}", "m2") for model, condition, draw in circuits
    ]
    assert table("outcomes").rows() == [
        (model, condition, draw, test, draw, 0, False, True, 0.25, index)
        for model, condition, draw in circuits
        for index, test in enumerate(CONDITIONS)
    ]


def test_each_kind_of_metric_comes_from_its_own_file(table):
    metrics = table("metrics")
    accuracies = metrics.filter(metric="accuracy", model="pythia-70m").drop("model", "metric")
    assert set(accuracies.rows()) >= {
        ("full", None, None, None, None, "high", 2, "resample", "edge", 1.0),
        ("discovered", "low", 2, None, None, "high", 2, "resample", "edge", 0.25),
        ("complement", "low", 2, None, None, "low", 2, "resample", "edge", 0.0),
        ("discovered", "low", 1, None, None, "low", 2, "resample", "edge", 0.11),
        ("core", None, 2, 3, None, "high", 2, "resample", "edge", 0.21),
        ("core_plus_random", None, 2, None, 4, "high", 2, "resample", "edge", 0.31),
        ("core", None, 2, 5, None, "high", 2, "resample", "source", 0.41),
        ("discovered", "low", 2, None, None, "high", 2, "zero", "edge", 0.51),
        ("core", None, 2, 5, None, "high", 2, "zero", "edge", 0.61),
    }
    assert set(metrics.filter(metric="kl").select("kind", "value").rows()) == {
        ("discovered", 2.0),
        ("complement", 3.0),
    }
    assert 0.9 not in metrics["value"]  # the value of every row and column that is to be left out
    assert metrics.drop("value").is_unique().all()


def test_the_small_tables(table):
    assert table("features").rows() == [("pythia-70m", "low", 3, 2, 0.5)]
    assert table("sweep").rows() == [(model, 0.01, 9, 0.5, 0.4, 0.8, True) for model in MODELS]
    assert table("token_counts").rows() == [(2, 5), (7, 11_000_000_000)]


def test_a_twin_differs_in_its_last_five_tokens(table):
    prompts = table("prompts")
    assert prompts.height == len(CONDITIONS) * len(DRAWS) * 2 * 4
    for clean, corrupt, answer, wrong in prompts["clean", "corrupt", "answer", "wrong"].rows():
        assert (clean[0], len(clean), len(corrupt)) == (0, 22, 22)
        assert corrupt[:17] == clean[:17]
        assert set(corrupt[17:]) <= set(POOL) - set(clean)
        assert answer == clean[6] != wrong


@pytest.mark.parametrize(("split", "n_examples"), [("train", 1050), ("test", 225)])
def test_the_seeds_give_the_published_twins_and_wrong_answers(published, split, n_examples):
    prompts = published("prompts").filter(condition="high")
    tokens = published("token_counts").filter(
        pl.col("token_id").is_in(set(prompts["clean"].explode()) - {0})
    )
    pool = tokens.sort("count")["token_id"].to_list()  # the authors' order
    expected = prompts.filter(draw=2, split=split).drop("condition", "draw", "split").to_dicts()
    seed, size = make_reference.SEED_AND_SIZE[split]

    # Examples that hold their own place in the file show which ones the seed picks.
    places = [{"token_ids": [], "target_token_id": place} for place in range(n_examples)]
    examples = [None] * n_examples
    picks = make_reference.prompt_pairs(places, pool, seed, size)
    for pick, row in zip(picks, expected, strict=True):
        examples[pick["answer"]] = {"token_ids": row["clean"][1:], "target_token_id": row["answer"]}

    assert list(make_reference.prompt_pairs(examples, pool, seed, size)) == expected


def test_files_that_differ_or_are_missing_are_named(clones, made_up_digests, tmp_path, capsys):
    changed, out = shutil.copytree(clones, tmp_path / "changed"), tmp_path / "out"
    write(changed / UKP.name / make_reference.COUNTS, "token_id,count\n2,6\n7,11000000000\n")
    write(changed / MIB.name / "circuits/ioi-eap-ig.json", "version https://git-lfs.github.com")
    shutil.rmtree(changed / UKP.name / make_reference.SWEEPS)

    assert make_reference.main([str(out), "--from", str(changed)]) == 1

    sweep, counts, circuit, _ = capsys.readouterr().err.splitlines()
    assert sweep.startswith("sweep.parquet cannot be made") and "pareto_analysis.json" in sweep
    assert counts.startswith("token_counts.parquet has 2 rows")
    assert circuit.startswith("mib-ioi-eap-ig.json has 34 bytes")
    assert not (out / "token_counts.parquet").exists()
    assert (out / "token_counts.parquet.rejected").exists()
    assert (out / "edges.parquet").exists()


def committed(repository, clones, folder):
    """The repository, served from a folder where a later commit has removed every file."""

    def git(*arguments):
        author = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        command = ["git", *author, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=served, text=True).strip()

    served = shutil.copytree(clones / repository.name, folder / repository.name)
    write(served / "large.bin", "not needed")
    git("init", "--quiet")
    git("config", "uploadpack.allowFilter", "true")
    git("add", ".")
    git("commit", "--quiet", "--message", "Release")
    commit = git("rev-parse", "HEAD")
    git("rm", "--quiet", "-r", ".")
    git("commit", "--quiet", "--message", "Remove")
    return repository._replace(url=served.as_uri(), commit=commit)


def test_only_the_needed_files_of_the_pinned_commit_are_cloned(
    clones, made_up_digests, tmp_path, monkeypatch, capsys
):
    served = [committed(repository, clones, tmp_path) for repository in (UKP, MIB, EAP_IG)]
    make_reference.clone(served[-1], tmp_path / "clone")
    assert {path.name for path in (tmp_path / "clone").iterdir()} == {".git", "data"}

    monkeypatch.setattr(make_reference, "REPOSITORIES", served)
    assert make_reference.main([str(tmp_path / "out")]) == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*TABLES, *COPIES, "CREDITS"}

    shutil.rmtree(tmp_path / MIB.name)
    assert make_reference.main([str(tmp_path / "partial")]) == 1
    assert f"Cannot get {served[1].url}" in capsys.readouterr().err
    assert (tmp_path / "partial/ioi-gpt2.csv").exists()
