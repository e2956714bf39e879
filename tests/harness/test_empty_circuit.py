"""The empty circuit and the probability difference, which every study scores."""

import shutil

import polars as pl
import pyarrow.compute as pc
import pytest

import tidycircuits as tc
from plain_models import Obvious
from tidycircuits_harness import extract
from tidycircuits_harness.running.plan import StudyPlan
from tidycircuits_harness.running.shards import Shard
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_key, entry_name
from tidycircuits_schemas.tables import EVALUATION
from toy_studies import toy_study

SEARCH = "method = 'eap'\nsize = 20"
CONTROLS = "[controls]\ndraws = [2]\nablations = ['zero']\ngranularities = ['edge', 'source']"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    extract(toy_study(folder)(SEARCH, more=CONTROLS), folder / "store", progress=False)
    return folder


def ways(store, kind):
    return set(store.outcomes.filter(kind=kind).select(EVALUATION).rows())


def test_it_is_scored_wherever_a_discovered_circuit_is_and_nowhere_else(folder):
    store = tc.open(folder / "store")

    assert ways(store, "empty") == ways(store, "discovered") > ways(store, "full")
    assert len(ways(store, "empty")) == 2 * 2 + 2 * 2
    named = store.circuits.filter(kind="empty").select("method", "condition", "draw", "n_edges")
    assert named.rows() == [("none", None, None, 0)]


@pytest.mark.parametrize(("kind", "twin"), [("full", "clean"), ("empty", "corrupt")])
def test_the_two_baselines_are_the_plain_model_on_each_twin(folder, kind, twin):
    store = tc.open(folder / "store")
    prompts = store.prompts.filter(condition="b", draw=1, split="test")

    p = Obvious(folder / "toy").plain(prompts[twin].to_list()).exp()

    expected = p[range(9), prompts["answer"].to_list()] - p[range(9), prompts["wrong"].to_list()]
    cell = {"kind": kind, "test_condition": "b", "test_draw": 1}
    stored = store.outcomes.filter(**cell)["prob_diff"].to_list()
    assert stored == pytest.approx(expected.tolist(), rel=1e-3)
    mean = store.table("metrics").filter(**cell, metric="prob_diff")["value"].item()
    assert mean == pytest.approx(float(expected.mean()), rel=1e-3)


def test_without_a_wrong_answer_there_is_no_probability_difference(write_study, tmp_path):
    prompts = tmp_path / "prompts.parquet"
    pl.read_parquet(prompts).drop("wrong").write_parquet(prompts)

    extract(write_study([]), tmp_path / "store", progress=False)

    store = tc.open(tmp_path / "store")
    assert ways(store, "empty") == ways(store, "full") != set()
    assert store.outcomes["prob_diff"].count() == 0
    assert "prob_diff" not in store.metrics["metric"]


def test_shards_share_its_evaluations_evenly(folder):
    work = StudyPlan(folder / "study.toml", DiskStore(folder / "store"), None).work

    shares = [Shard(i, 3).share(work) for i in range(3)]

    counts = [sum("the empty circuit" in piece.label for piece in share) for share in shares]
    assert sum(counts) == 8
    assert min(counts) > 0


def test_new_prompts_in_one_test_set_cost_no_result_on_another(folder):
    store = DiskStore(folder / "store")

    lost = store.lost_with([entry_name("prompts", "a", 1, "test")])

    keys = [entry_key(entry)[1] for entry in lost - {entry_name("prompts", "a", 1, "test")}]
    assert {(key.get("test_condition"), key.get("test_draw")) for key in keys} == {("a", 1)}


def copy_without_prob_diff(source, target, keep):
    """The jobs that `keep` accepts, as they were written before there was that metric."""
    copy = DiskStore(target, create=True)
    for job in filter(keep, DiskStore(source).jobs.values()):
        tables = {name: job.read(name) for name in job.n_rows}
        if job.recipe.kind == "evaluate":
            tables["outcomes"] = tables["outcomes"].drop_columns("prob_diff")
            tables["metrics"] = tables["metrics"].filter(pc.field("metric") != "prob_diff")
        copy.commit(job.recipe, tables, job.provenance)


@pytest.mark.parametrize(("had_a_curve", "n_lacking"), [(False, 9), (True, 4)])
def test_an_older_store_gains_only_what_it_lacks(
    folder, snapshot, tmp_path, had_a_curve, n_lacking
):
    def keep(job):
        if "circuits" not in job.n_rows or job.read("circuits")["kind"][0].as_py() != "empty":
            return True
        return had_a_curve and job.recipe.settings.get("ablation") != "zero"

    copy_without_prob_diff(folder / "store", tmp_path, keep)
    before = snapshot(tmp_path / "jobs")

    assert extract(folder / "study.toml", tmp_path, progress=False) == n_lacking

    store = tc.open(tmp_path)
    assert before.items() <= snapshot(tmp_path / "jobs").items()
    assert {job["id"] for job in store.jobs} == set(DiskStore(folder / "store").jobs)
    assert set(store.metrics.filter(metric="prob_diff")["kind"]) == {"empty"}
    assert tc.validate(tmp_path) == []


def test_it_is_exported_only_when_asked_for(folder, cli, tmp_path):
    cli("export", folder / "store", "edges", "-o", tmp_path / "all" / "{condition}{draw}.json")
    cli("export", folder / "store", "edges", "-o", tmp_path / "one.json", "--where", "kind=empty")

    assert sorted(path.stem for path in (tmp_path / "all").iterdir()) == ["a1", "a2", "b1", "b2"]
    assert (tmp_path / "one.json").exists()


def test_it_is_no_circuit_of_an_import_and_outlasts_one(write_study, cli, tmp_path):
    store, edges, results = tmp_path / "store", tmp_path / "edges.csv", tmp_path / "results.csv"
    edges.write_text("condition,draw,src,dst\na,1,input,logits\nb,1,input,logits\n")
    results.write_text("condition,draw,test_condition,metric,value\na,2,a,accuracy,0.5\n")
    study = write_study([], more="[controls]\nderive = ['core', 'complement']")
    cli("extract", study, "--store", store)
    shutil.copytree(store, tmp_path / "bare")
    assert "no edges" not in "".join(cli("import", tmp_path / "bare", results, "--model", "toy"))

    cli("import", store, edges, "--model", "toy")
    cli("extract", study, "--store", store)
    kinds = dict(tc.open(store).circuits["kind"].value_counts().rows())
    (name,) = (job["id"] for job in tc.open(store).jobs if job["kind"] == "import")
    cli("remove", store, name, "--with-derived")

    assert kinds == {"full": 1, "empty": 1, "discovered": 2, "complement": 2, "core": 1}
    assert set(tc.open(store).outcomes["kind"]) == {"full", "empty"}
    assert "no discovered circuits yet" in cli("status", store).out
