"""The positive control: its task, its certificate, the pipeline on it, and the shipped stores."""

import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tidycircuits as tc
from tidycircuits.core.result import VOCABULARY
from tidycircuits.questions.catalogue import KINDS
from tidycircuits.report import answers
from tidycircuits_harness import extract
from tidycircuits_harness.jobs.two_route.training import certificate_fault

STUDY = """
[two_route]
draws = 2
train = 40
test = 50
[[discovery]]
method = "acdc"
threshold = 0.01
[interventions]
draws = 1
das = { layers = [2], between = [["lookup", "lookup"]], rank = 1, steps = 10, random = 1 }
"""


@pytest.fixture(scope="module")
def control():
    """The shipped store; to save time, with the activations of only two layers."""
    store = tc.open("two-route")
    store.activations = store.activations.filter(pl.col("layer").is_in([1, 2]))
    return store


def estimates(rows, *keys):
    return {
        row[:-1] if keys[1:] else row[0]: row[-1] for row in rows.select(*keys, "estimate").rows()
    }


def copy_the_model(control, store):
    for job in [*control.path.glob("jobs/models-*"), *control.path.glob("jobs/train-*")]:
        shutil.copytree(job, store / "jobs" / job.name)
    shutil.copy(control.path / "tidycircuits.json", store)


def test_on_so_certain_a_model_eap_ig_follows_the_probability_and_acdc_fast_warns(
    control, cli, tmp_path
):
    (study := tmp_path / "study.toml").write_text(
        "two_route = {draws = 1, train = 40, test = 40}\ndiscovery = [\n"
        "{method = 'eap-ig', size = 40, objective = 'prob_diff'},\n"
        "{method = 'acdc-fast', threshold = 0.001, objective = 'prob_diff'},\n"
        "{method = 'acdc-fast', threshold = 0.5, objective = 'logit_diff'}]"
    )
    copy_the_model(control, tmp_path / "store")

    progress = cli("extract", study, "--store", tmp_path / "store").err

    metrics = tc.open(tmp_path / "store").metrics.filter(metric="prob_diff")
    own = metrics.filter(pl.col("condition") == pl.col("test_condition"))
    worst = dict(own.group_by("variant").agg(pl.col("value").min()).rows())
    warnings = [line for line in progress.splitlines() if "ACDC's rule allows" in line]
    assert min(worst["inputs prob_diff"], worst["logit_diff"]) > 0.9 > worst["prob_diff"]
    assert ["variant prob_diff" in line for line in warnings] == [True, True]


def test_the_pipeline_finds_the_shipped_model_genuine_and_a_subspace_reloads(control, tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY)
    copy_the_model(control, tmp_path / "store")
    extract(study, tmp_path / "store", progress=False)
    first = tc.open(tmp_path / "store")
    scored, (direction,) = first.das, first.das_bases["vector"].to_list()
    shutil.rmtree(*(tmp_path / "store").glob("jobs/das-*"))

    assert extract(study, tmp_path / "store", progress=False) == 1

    assert tc.analyze(first, "verdict")["verdict"].item() == "genuine"
    assert_frame_equal(tc.open(tmp_path / "store").das, scored, check_exact=True)
    assert np.linalg.norm(direction) == pytest.approx(1)


def test_a_model_that_fails_its_certificate_stops_the_run(tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY.replace("draws = 2", "steps = 2"))

    with pytest.raises(
        tc.InputError, match="seed 0 is no positive control: its accuracy on recall"
    ):
        extract(study, tmp_path / "store", progress=False)

    assert tc.open(tmp_path / "store").edges.is_empty()


@pytest.mark.parametrize(
    ("attention", "mlp", "fault"),
    [
        ((0.1, 1), (1, 0.1), None),
        ((0.6, 1), (1, 0.1), "ablating attention costs recall 0.400, and must cost at least 0.5"),
        ((0.1, 1), (0.8, 0.1), "ablating mlp costs recall 0.200, and must cost at most 0.1"),
        ((0.1, 1), (1, 1), "ablating mlp costs lookup 0.000, and must cost at least 0.5"),
    ],
)
def test_the_certificate_needs_a_double_dissociation(attention, mlp, fault):
    found = {"none": (1, 1), "attention": attention, "mlp": mlp}

    named = {lesion: {"recall": a, "lookup": b} for lesion, (a, b) in found.items()}

    assert certificate_fault(named) == fault


def test_the_answers_follow_the_cue(control):
    table = {}
    for row in control.prompts.to_dicts():
        for tokens, answer in ((row["clean"], row["answer"]), (row["corrupt"], row["wrong"])):
            if row["condition"] == "recall":
                assert answer == tokens[tokens.index(tokens[-1]) + 1]
            else:
                assert answer == table.setdefault(tokens[-1], answer)
        assert row["clean"][:2] == row["corrupt"][:2] and row["answer"] != row["wrong"]
    assert sorted(table.values()) == list(range(24))


@pytest.mark.parametrize(
    ("name", "verdict"), [("two-route", "genuine"), ("two-route-twin", "no_difference")]
)
def test_the_shipped_stores_give_their_verdicts_by_name(cli, name, verdict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert f",{verdict}," in cli("analyze", name, "verdict", "--format", "csv").out
    assert "is valid" in cli("validate", name).out


def test_the_measures_recover_the_planted_mechanisms(control):
    cost = estimates(tc.analyze(control, "dissociation").filter(term="cost"), "condition", "lesion")
    share = estimates(
        tc.analyze(control, "attribution").filter(term="attention_share"), "condition"
    )
    copies = estimates(tc.analyze(control, "copy-score"), "layer", "head")
    roles = tc.head_roles(control.attention.filter(condition="recall")).filter(layer=2, head=0)
    patched = tc.analyze(control, "interchange", by=["condition", "source_condition"])
    patched = patched.filter(
        pl.col("condition") == pl.col("source_condition"), site="attention", layer=2
    )
    moved = estimates(patched, "condition")

    assert min(cost["recall", "attention"], cost["lookup", "mlp"]) > 0.5
    assert max(cost["recall", "mlp"], cost["lookup", "attention"]) < 0.1
    assert share["recall"] > 0.5 > share["lookup"]
    assert roles["role"].item() == "induction" and copies[2, 0] > 0.9
    assert moved["recall"] > 0.9 and moved["lookup"] < 0.1


def test_a_learned_subspace_beats_random_ones_and_is_orthonormal(control):
    das = estimates(tc.analyze(control, "das").filter(condition="recall"), "term")

    assert das["learned"] > 0.9 and das["random"] < 0.2 and das["rank"] < 32
    for _, rows in control.das_bases.group_by("condition", "draw"):
        frame = np.array(rows["vector"].to_list())
        assert frame @ frame.T == pytest.approx(np.eye(32), abs=1e-5)


def test_a_circuit_loses_its_edges_into_sinks_and_controls_lose_as_many(control):
    sinks = tc.head_roles(control.attention).filter(role="bos_sink")
    names = [f"a{layer}.h{head}" for layer, head in sinks.select("layer", "head").rows()]
    edges = control.edges.filter(condition="recall", draw=1)
    intact = edges.filter(kind="discovered").select("src", "dst")

    spared = intact.filter(~pl.col("dst").is_in(names))

    assert len(spared) < len(intact)
    assert_frame_equal(edges.filter(kind="without_sinks").select("src", "dst"), spared)
    random = edges.filter(kind="without_random").group_by("replicate").agg("src", "dst", n=pl.len())
    assert set(random["n"]) == {len(spared)} and random.n_unique(["src", "dst"]) > 1


def test_the_twin_is_at_chance():
    twin = tc.open("two-route-twin")

    assert tc.analyze(twin, "purity")["estimate"].to_list() == pytest.approx([0.25] * 2, abs=0.03)
    assert tc.analyze(twin, "interchange").filter(term="gap")["estimate"].abs().max() < 0.1


def test_every_analysis_has_a_reading_and_one_vocabulary(control):
    for question in (*KINDS["representation"], *KINDS["heads"], *KINDS["interventions"]):
        name = question.name
        rows = tc.analyze(control, name)
        assert all(one.finding or one.reason for one in question.report.readings(rows))
        if name != "heads":
            assert rows.columns[rows.columns.index("term") :][: len(VOCABULARY)] == list(VOCABULARY)
            assert not rows.filter(pl.col("conf_low").is_null())["reason"].has_nulls()
        if name in ("probe", "heads", "copy-score"):
            answers.answer(control, question).plot.draw()


def test_representations_join_the_tables_of_the_general_verbs(control):
    depth = estimates(
        tc.analyze(control, "convergence").filter(lens="logit", term="layer"), "condition"
    )

    means = control.features.group_by("condition").agg(estimate=pl.col("convergence_layer").mean())

    assert estimates(means, "condition") == pytest.approx(depth)
    assert control.features["peak_probe_accuracy"].min() > 0.9
    assert tc.analyze(control, "condition-pairs")["cka"].item() < 0.5
