"""`compare`, through the command, on the trained model whose two mechanisms are known."""

import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tidycircuits as tc
from plain_models import Obvious
from possible import faults
from pretend_gpu import DEVICE, PretendGpu
from report_pages import Report, undefined_words, wording_faults
from tidycircuits import write_report
from tidycircuits.questions.comparison import QUESTIONS
from tidycircuits_cli import main
from tidycircuits_data import examples
from tidycircuits_harness import compare, extract
from tidycircuits_harness.jobs.circuits import swaps
from tidycircuits_harness.jobs.representation.columns import read_weights
from tidycircuits_harness.jobs.two_route.training import untrained
from tidycircuits_harness.study.two_route import TwoRoute
from tidycircuits_harness.tasks import task_file
from tidycircuits_harness.tasks.two_route import two_route_prompts
from tidycircuits_schemas.store.disk import DiskStore

PAIR = ["clean", "corrupt", "answer", "wrong"]
MLPS = {"m1", "m2", "m3"}


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with the `model`, and 150 prompts of each cue in `both.parquet`."""
    folder = tmp_path_factory.mktemp("compare")
    model = untrained(0)
    model.load_state_dict(read_weights(DiskStore(examples()["two-route"]), "two-route", "model"))
    model.save_pretrained(folder / "model")
    sets = two_route_prompts(TwoRoute(draws=1, train=150)).sets
    rows = pl.concat(pl.from_arrow(rows) for key, rows in sets.items() if key.split == "train")
    rows.select("condition", *PAIR).write_parquet(folder / "both.parquet")
    return folder


@pytest.fixture(scope="module")
def whole(desk):
    arguments = [desk / "both.parquet", "--model", desk / "model", "--store", desk / "whole"]
    assert main(["compare", *map(str, arguments)]) == 0
    return tc.open(desk / "whole")


@pytest.fixture
def rows(desk):
    return pl.read_parquet(desk / "both.parquet")


@pytest.fixture
def run(desk, cli, tmp_path, monkeypatch):
    """Compares frames, each saved under its name, at the chosen size alone and with no report."""
    monkeypatch.setattr("tidycircuits_harness.comparison._MULTIPLES", [2.0])
    monkeypatch.setattr(tc, "write_report", lambda *_: None)
    monkeypatch.chdir(tmp_path)

    def run(*flags, status=0, **frames):
        for name, frame in frames.items():
            frame.write_parquet(f"{name}.parquet")
        files = [f"{name}.parquet" for name in frames]
        options = ["--model", desk / "model", "--store", "store", *flags]
        output = cli("compare", *files, *options, status=status)
        return " ".join(output.out.split()), output.err

    return run


def test_the_two_routes_are_genuine_and_their_nodes_are_named(whole):
    nodes = tc.analyze(whole, "node-differences").filter(call="different")

    first = dict(nodes.group_by("larger_in").agg(pl.col("node").head(3)).rows())
    assert tc.analyze(whole, "verdict")["verdict"].item() == "genuine"
    assert "a2.h0" in first["recall"]
    assert MLPS & set(first["lookup"])
    assert re.search(r"Larger in recall: [^L]*a2\.h0", tc.summary(whole))
    assert "a2.h0" in (whole.path / "report.html").read_text()


def test_swapping_the_named_edges_takes_more_than_swapping_random_ones(whole):
    effects = tc.analyze(whole, "swap")

    assert effects.filter(term="excess")["conf_low"].item() > 0
    assert effects.filter(term="before")["estimate"].item() == pytest.approx(
        tc.analyze(whole, "pair-verdicts")["estimate"].item(), abs=0.05
    )


def assert_that_no_swap_gives_the_sweeps_results(store):
    size, metric = store.choices.select("size", "metric").row(0)
    own = pl.col("condition") == pl.col("test_condition")
    tried = store.metrics.filter(own, kind="sweep", size=size, metric=metric)

    both = store.swaps.filter(own, swapped="none").join(tried, ["condition", "draw"])

    assert len(both) == 10
    assert both["value"].to_numpy() == pytest.approx(both["value_right"].to_numpy(), abs=1e-3)


def test_a_swap_of_no_edges_changes_no_result(whole):
    assert_that_no_swap_gives_the_sweeps_results(whole)


def test_the_size_is_the_least_that_is_faithful_and_others_are_judged_too(whole):
    size = whole.choices["size"].item()
    means = whole.metrics.filter(test_split="validation", metric="logit_diff")
    means = means.group_by("kind", "size", "test_condition").agg(pl.mean("value"))
    worst = {}
    for tried, condition, value in means.filter(kind="sweep").drop("kind").rows():
        ends = dict(means.filter(test_condition=condition)["kind", "value"].rows())
        faithfulness = (value - ends["empty"]) / (ends["full"] - ends["empty"])
        worst[tried] = min(worst.get(tried, np.inf), faithfulness)

    assert size == min(tried for tried, value in worst.items() if value >= 0.85)
    assert tc.analyze(whole, "verdict").equals(tc.analyze(whole, "verdict", size=size))
    assert {size // 2, size, 2 * size} <= set(tc.analyze(whole, "verdict", size="all")["size"])


def test_a_circuits_result_is_that_of_plain_hooks(whole, desk):
    circuit = {"kind": "discovered", "condition": "recall", "draw": 2}
    circuit["size"] = whole.choices["size"].item()
    prompts = whole.prompts.filter(condition="lookup", draw=2, split="test").sort("prompt")
    edges = set(whole.edges.filter(**circuit)["src", "dst"].rows())

    log_probs = Obvious(desk / "model").patched(
        prompts["clean"].to_list(), prompts["corrupt"].to_list(), edges
    )

    places = range(len(prompts))
    gaps = (
        log_probs[places, prompts["answer"].to_list()]
        - log_probs[places, prompts["wrong"].to_list()]
    )
    ours = whole.outcomes.filter(**circuit, test_condition="lookup", test_split="test")
    assert len(prompts) == 120
    assert ours.sort("prompt")["logit_diff"].to_numpy() == pytest.approx(gaps.numpy(), abs=1e-3)


def test_the_mean_of_the_prompts_scores_is_the_score(whole):
    cell = {"condition": "recall", "draw": 3}
    vectors = np.stack(whole.prompt_scores.filter(**cell)["vector"].to_numpy())

    scores = whole.prompt_edges.join(whole.scores.filter(**cell), ["src", "dst"]).sort("position")

    assert vectors.shape == (30, len(scores))
    assert vectors.mean(0) == pytest.approx(scores["score"].to_numpy(), abs=1e-4)


@pytest.mark.parametrize("question", QUESTIONS, ids=lambda question: question.name)
def test_every_question_of_a_comparison_has_possible_answers(whole, question):
    rows = tc.analyze(whole, question.name)

    assert len(rows)
    assert question.returns_data or (
        rows["estimate"].count() == len(rows) and not faults(question.name, rows)
    )


def test_the_manuals_analyses_of_the_demo_work_on_any_comparison(whole, cli):
    page = Path(__file__).parents[2].joinpath("docs/compare.md").read_text()

    printed = [
        cli("analyze", whole.path, *line.split()).out
        for line in re.findall(r"(?m)^tidycircuits analyze runs/demo (.*)", page)
    ]

    assert len(printed) == 7
    assert all("recall" in table for table in printed)


def test_all_sizes_are_refused_where_one_is_needed(whole, cli):
    error = cli("analyze", whole.path, "edge-stability", "--size", "all", status=2).err

    assert "--size all: give a whole number" in error


def test_the_store_is_valid_and_its_study_file_has_nothing_left_to_do(whole, cli):
    assert "valid" in cli("validate", whole.path).out
    assert extract(whole.path / "study.toml", whole.path, progress=False) == 0


def test_a_cut_to_the_largest_edges_keeps_their_scores_and_ignores_the_labels(desk, rows, tmp_path):
    def recorded(name, rows, n_edges):
        rows.write_parquet(tmp_path / f"{name}.parquet")
        (tmp_path / f"{name}.toml").write_text(
            f"models = ['{desk / 'model'}']\n[task]\nprompts = '{name}.parquet'\nfolds = 3\n"
            f"[[discovery]]\nmethod = 'eap'\nper_prompt = true\nper_prompt_edges = {n_edges}"
        )
        extract(tmp_path / f"{name}.toml", tmp_path / name, progress=False)
        store = tc.open(tmp_path / name)
        vectors = np.stack(store.prompt_scores.sort("unit")["vector"].to_numpy())
        edges = store.prompt_edges.sort("position")["src", "dst"].rows()
        return dict(zip(edges, vectors.T, strict=True))

    every = recorded("all", rows, 4096)
    cut = recorded("cut", rows, 40)
    relabelled = recorded("other", rows.with_columns(pl.col("condition").shuffle(0)), 40)

    assert len(cut) == 40
    assert list(cut) == list(relabelled)
    assert set(sorted(every, key=lambda edge: -np.abs(every[edge]).mean())[:15]) < set(cut)
    for edge, scores in cut.items():
        assert scores == pytest.approx(every[edge], abs=1e-4)


def test_halves_of_one_condition_are_equivalent(run, rows):
    halves = rows.filter(condition="lookup").with_columns(half=pl.int_range(pl.len()) % 2)

    said, _ = run("--condition", "half", prompts=halves)

    assert "0 and 1: no difference" in said
    assert " 0 differ" in said


def test_one_condition_gets_its_stability_and_an_imported_circuit_is_held_against_it(
    run, rows, whole, cli
):
    said, _ = run(prompts=rows.filter(condition="recall"))
    size = whole.choices["size"].item()
    other = whole.edges.filter(kind="discovered", condition="lookup", draw=1, size=size)
    other.select("model", "src", "dst", "condition", "draw", method=pl.lit("theirs")).write_csv(
        "e.csv"
    )
    cli("import", "store", "e.csv")

    overlap = tc.analyze(tc.open("store"), "noise-overlap").filter(term="overlap")

    assert re.search(r"recall 0\.\d+ \(95% interval .* Stability recall: of the circuit's", said)
    assert overlap["p_value"].item() <= 0.05
    assert "theirs" in tc.summary("store")
    assert tc.analyze(tc.open("store"), "circuit")["kind"].unique().item() == "pooled"


def test_files_in_their_own_layouts_are_conditions_and_kl_serves_without_wrong_answers(run, rows):
    recall, lookup = (rows.filter(condition=c).drop("condition") for c in ("recall", "lookup"))
    other_layout = lookup.drop("wrong").rename({"corrupt": "Corrupted"})

    said, _ = run("--prompts", "40", first=recall, second=other_layout)

    assert "first (40), second (40)" in said
    assert "first and second: genuine" in said
    assert tc.open("store").choices["metric"].item() == "kl"
    assert_that_no_swap_gives_the_sweeps_results(tc.open("store"))


def test_nested_finds_the_circuits_warns_of_small_folds_and_eap_ig_tests_structure(
    run, rows, monkeypatch
):
    monkeypatch.setattr("tidycircuits_harness.study.methods.USUAL_STEPS", 8)

    said, err = run("--method", "nested", "--prompts", "40", prompts=rows)

    store = tc.open("store")
    assert "a fold has 8 prompts, and nested tends to overfit" in err
    assert "lookup and recall: genuine" in said
    assert set(store.circuits.filter(kind="discovered")["method"]) == {"nested"}
    assert set(store.prompt_scores["method"]) == {"eap-ig"}
    assert tc.analyze(store, "pair-verdicts")["gap_p_value"].item() <= 0.05


def test_a_warning_on_templates_reaches_the_answer_and_the_first_screen(run, rows, monkeypatch):
    warning = "Warning: they look alike"
    monkeypatch.setattr(task_file, "dependence_warning", lambda *_: f"{warning}; name them")
    monkeypatch.setattr("tidycircuits.report.render.draw", lambda plot: b"<svg/>")

    said, _ = run("--prompts", "40", prompts=rows)
    write_report("store", "report.html")

    report = Report("report.html")
    assert said.endswith(f"{warning}.")
    assert f"{warning}." in report.opening
    assert "Distinct prompts counted as independent" in report.soup.select_one("#methods").text
    assert wording_faults(report, tc.open("store")) == undefined_words(report) == []


def test_groups_are_the_units_of_every_test(run, rows):
    grouped = rows.with_columns(set=pl.int_range(pl.len()) % 10)

    run("--group", "set", "--prompts", "40", "--metric", "prob_diff", prompts=grouped)

    structure = tc.analyze(tc.open("store"), "score-structure")
    assert structure.select("n", "unit").row(0) == (10, "group of prompts")
    assert_that_no_swap_gives_the_sweeps_results(tc.open("store"))


def test_no_job_of_a_comparison_mixes_devices(run, rows):
    with PretendGpu() as gpu:
        said, _ = run("--prompts", "20", "--device", str(DEVICE), prompts=rows)

    assert gpu.n_calls > 1000
    assert "Swapping" in said


def test_a_killed_run_resumes_and_another_comparison_must_replace_it(run, rows, monkeypatch):
    few = "--prompts", "25"
    with monkeypatch.context() as patch:
        patch.setattr(
            swaps, "measure_outcomes", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        run(*few, prompts=rows, status=130)
    resumed, err = run(*few, prompts=rows)
    shutil.copytree("store", "resumed")

    assert "5 jobs written" in err
    assert "pass --replace" in run("--prompts", "20", prompts=rows, status=2)[1]
    assert "(20)" in run("--prompts", "20", "--replace", prompts=rows.filter(condition="recall"))[0]
    assert set(tc.open("store").prompts["condition"]) == {"recall"}
    assert run(*few, "--replace", prompts=rows)[0] == resumed
    for name in ("edges", "swaps", "choices"):
        assert_frame_equal(
            tc.open("store").table(name), tc.open("resumed").table(name), check_row_order=False
        )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        ({"answer": "wrong", "wrong": "answer"}, "cannot do the task on condition .*60% would do"),
        ({"corrupt": "clean"}, "twin makes the answer less likely for only 0%"),
    ],
)
def test_a_task_that_the_model_cannot_do_stops_before_any_scoring(run, rows, spoil, message):
    _, err = run(prompts=rows.with_columns(**spoil), status=2)

    assert re.search(message, err)
    assert tc.open("store").scores.is_empty()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prompts 9", "has 9 prompts, but each condition needs at least 20"),
        ("--method acdc", "--method acdc: "),
        ("--faithfulness 85", "give a fraction such as 0.85"),
        ("--condition cue", "no column 'cue' for --condition"),
        ("--column clean=text", "name it with --column clean=NAME"),
        ("--prompts 0", "--prompts 0"),
        ("--seed -1", "--seed -1"),
        ("--slurm gpu=1", "gpus"),
        ("-o .", "is a folder"),
    ],
)
def test_bad_input_is_refused_before_a_store_is_made(run, rows, tmp_path, flags, message):
    _, err = run(*flags.split(), prompts=rows, status=2)

    assert message in err
    assert not (tmp_path / "store").exists()


def test_python_gets_cures_in_its_own_words(desk, tmp_path):
    with pytest.raises(tc.InputError, match="no column 'cue' for `condition`"):
        compare(desk / "both.parquet", desk / "model", tmp_path, condition="cue")
    with pytest.raises(tc.InputError, match="holds no comparison"):
        tc.summary("two-route")
