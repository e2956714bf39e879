"""A store after its study was edited: equal to a fresh one, or the difference is announced."""

import shlex
import shutil
from functools import cache

import polars as pl
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tidycircuits as tc
from plain_models import save_tiny_model
from random_models import random_pairs
from tidycircuits_harness import extract

ANNOUNCED = "also holds what this study does not say"
TABLES = ("models", "conditions", "prompts", "circuits", "edges", "scores", "outcomes", "metrics")
USUAL = {
    "rows": "a=0 b=1",  # each condition in the file, and the seed of its rows
    "file": "prompts.parquet",
    "n_draws": 2,
    "task": "",
    "discovery": "method = 'eap'\nsize = 12",
    "controls": "derive = 'core'",
}
EDITS = {
    "rows": ["a=0 b=1", "a=0 b=1 c=2", "a=0 c=1", "a=0 b=3", "a=0"],
    "file": ["prompts.parquet", "other.parquet"],
    "n_draws": [1, 2, 3],
    "task": ["", "draws = 1", "conditions = 'a'", "ranks = { a = 1 }", "seed = 1"],
    "discovery": [USUAL["discovery"], "method = 'eap'\nsize = 8", "method = 'eap-ig'\nsize = 12"],
    "controls": ["", "derive = 'core'", "derive = 'union'", "random = 1", "random = 2"],
}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("edited") / "toy")


def write_study(toy, folder, **changes):
    said = USUAL | changes
    folder.mkdir(exist_ok=True)
    columns = ["clean", "corrupt", "answer", "wrong"]
    pl.concat(
        pl.DataFrame(
            dict(zip(columns, random_pairs(12, seed=int(seed)), strict=True))
        ).with_columns(condition=pl.lit(name))
        for name, seed in (pair.split("=") for pair in said["rows"].split())
    ).write_parquet(folder / said["file"])
    (folder / "study.toml").write_text(
        f"models = ['{toy}']\n[task]\nprompts = '{said['file']}'\nn_draws = {said['n_draws']}\n"
        f"shares = {{ train = 1, test = 1 }}\n{said['task']}\n"
        f"[[discovery]]\n{said['discovery']}\n[controls]\n{said['controls']}"
    )
    return folder / "study.toml"


@pytest.fixture(scope="module")
def fresh(toy, tmp_path_factory):
    @cache
    def store(**changes):
        folder = tmp_path_factory.mktemp("fresh")
        extract(write_study(toy, folder, **changes), folder / "store", progress=False)
        return folder / "store"

    return lambda **changes: store(**dict(sorted(changes.items() - USUAL.items())))


@pytest.fixture
def run(toy, cli, tmp_path):
    """Runs an edit of the usual study into `tmp_path / "store"`, and returns what it said."""

    def run(*flags, folder=tmp_path, store=tmp_path / "store", **changes):
        return cli("extract", write_study(toy, folder, **changes), "--store", store, *flags).err

    return run


def assert_equal(store, other):
    for name in TABLES:
        assert_frame_equal(tc.open(store).table(name), tc.open(other).table(name), abs_tol=1e-5)


def follow_advice(cli, said):
    commands = [line.partition("to drop it: ")[2] for line in said.splitlines()]
    for command in filter(None, commands):
        cli(*shlex.split(command)[1:])


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    edits=st.lists(
        st.one_of(st.tuples(st.just(k), st.sampled_from(v)) for k, v in EDITS.items()).map(
            lambda edit: dict([edit])
        ),
        min_size=2,
        max_size=4,
    )
)
@example(edits=[{"task": "ranks = { a = 1 }"}, {"task": ""}])
@example(edits=[{"controls": "random = 2"}, {"controls": "random = 1"}])
@example(edits=[{"n_draws": 3}, {"n_draws": 2, "task": "draws = 1"}])
def test_after_any_edits_the_store_equals_a_fresh_one_or_the_difference_is_named(
    run, fresh, tmp_path_factory, edits
):
    store, changes = tmp_path_factory.mktemp("store"), {}
    for edit in edits:
        changes |= edit
        said = run("--replace", store=store, **changes)

    assert tc.validate(store) == []
    if ANNOUNCED in said:
        with pytest.raises(AssertionError):
            assert_equal(store, fresh(**changes))
    else:
        assert_equal(store, fresh(**changes))


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({"n_draws": 3}, {}, "draw 3, which prompts.parquet no longer gives"),
        ({"n_draws": 3, "file": "old.parquet"}, {}, "draw 3, whose prompts have been dealt anew"),
        ({"rows": "a=0 b=1 c=2"}, {}, "condition c, which prompts.parquet no longer gives"),
        ({"rows": "a=0 typo=1"}, {}, "condition typo, which"),
        ({"rows": "x=0 y=1"}, {}, "condition y, which"),
    ],
)
def test_replace_removes_what_the_task_no_longer_gives(run, fresh, tmp_path, before, after, named):
    run(**before)

    said = run("--replace", **after)

    assert named in said
    assert ANNOUNCED not in said
    assert_equal(tmp_path / "store", fresh(**after))


def test_without_replace_a_deleted_condition_is_named_and_kept(run, tmp_path, snapshot):
    run(rows="a=0 b=1 c=2")
    before = snapshot(tmp_path / "store/jobs")

    for said in (run("--dry-run"), run()):
        assert "condition c, which prompts.parquet no longer gives. --replace removes it" in said

    assert snapshot(tmp_path / "store/jobs") == before


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"task": "conditions = 'a'"}, "condition b"),
        ({"task": "draws = 2"}, "draw 1"),
        ({"discovery": "method = 'eap-ig'\nsize = 12"}, "method eap"),
        ({"discovery": "method = 'eap'\nsize = 8"}, "method eap, size 12"),
        ({"controls": ""}, "kind core"),
        ({"rows": "c=2 d=3"}, "condition a"),
        ({"rows": "a=0 c=2", "file": "second.parquet"}, "condition b"),
        ({"rows": "a=0 c=2", "elsewhere": True}, "condition b"),
    ],
)
def test_a_part_or_a_second_study_loses_nothing_and_its_advice_gives_a_fresh_store(
    run, fresh, cli, tmp_path, changes, named
):
    run()
    changes = dict(changes)
    folder = tmp_path / "elsewhere" if changes.pop("elsewhere", False) else tmp_path

    said = run("--replace", folder=folder, **changes)

    store, before = tc.open(tmp_path / "store"), tc.open(fresh())
    kept = before.metrics.filter(pl.col("kind") != "core").drop("value")
    assert kept.join(store.metrics, kept.columns, "anti", nulls_equal=True).is_empty()
    assert f"\n  {named}; to drop it: tidycircuits remove" in said
    follow_advice(cli, said)
    assert ANNOUNCED not in run(folder=folder, **changes)
    assert_equal(tmp_path / "store", fresh(**changes))


def test_a_factor_that_is_added_later_reaches_the_store(run, cli, tmp_path):
    run(task="ranks = { a = 1, b = 2 }")
    file = tmp_path / "prompts.parquet"
    pl.read_parquet(file).with_columns(tense=pl.col("condition") + "!").write_parquet(file)

    cli("extract", tmp_path / "study.toml", "--store", tmp_path / "store")

    assert tc.open(tmp_path / "store").conditions.rows() == [("a", 1, "a!"), ("b", 2, "b!")]


def test_validate_finds_the_prompts_of_a_stale_draw_in_the_others(fresh, tmp_path):
    store = shutil.copytree(fresh(), tmp_path / "store")
    for job in tc.open(fresh(n_draws=3)).jobs:
        if job["kind"] == "prompts" and job["settings"]["draw"] == 3:
            shutil.copytree(fresh(n_draws=3) / "jobs" / job["id"], store / "jobs" / job["id"])

    faults = tc.validate(store)

    assert faults
    assert all(" and 3 of condition" in fault and "not independent" in fault for fault in faults)
    tc.remove_part(store, draw=3)
    assert tc.validate(store) == []


def test_removing_a_part_of_a_job_names_the_rest(write_study, tmp_path, caplog):
    store = tmp_path / "sizes"
    extract(write_study("method = 'eap'\nsize = [10, 20]"), store, progress=False)

    tc.remove_part(store, where={"size": 10})

    assert set(tc.open(store).circuits.filter(kind="discovered")["size"]) == {20}
    assert not caplog.text

    tc.remove_part(store, where={"table": "metrics"})

    assert tc.open(store).n_rows("outcomes") == 0
    assert caplog.text.count("outcomes of (") == 1
    assert tc.validate(store) == []


def test_a_copy_of_an_example_does_not_lose_more_than_was_asked_for(tmp_path, snapshot):
    tc.copy_store("two-route", tmp_path / "mine")
    before = snapshot(tmp_path / "mine")

    with pytest.raises(tc.InputError, match="jobs were joined and can only go whole"):
        tc.remove_part(tmp_path / "mine", draw=6)

    assert snapshot(tmp_path / "mine") == before


def test_removing_a_model_leaves_only_the_prompts(fresh, cli, tmp_path):
    store = shutil.copytree(fresh(), tmp_path / "store")

    cli("remove", store, "--model", "toy")

    assert [name for name in TABLES if tc.open(store).n_rows(name)] == ["prompts"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "say what to remove"),
        (["--condition", "bb"], "no condition 'bb'; did you mean 'b'?"),
        (["--draw", "one"], "no draw 'one'; choose from 1, 2"),
        (["--where", "siz=12"], "did you mean 'size'?"),
        (["--method", "none", "--where", "size=12"], "nothing that has all of"),
        (["import-0", "--draw", "1"], "not both"),
    ],
)
def test_a_part_that_is_not_there_is_refused(fresh, cli, snapshot, flags, cause):
    before = snapshot(fresh())

    assert cause in cli("remove", fresh(), *flags, status=2).err
    assert snapshot(fresh()) == before
